// Calls a method on ExecuTorch 1.0's own runtime. Its wheel has no header for Module, and its
// Python binding needs an older torch, so this declares the two functions that it takes.
#include <executorch/runtime/core/evalue.h>
#include <executorch/runtime/core/result.h>

#include <fstream>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

namespace executorch::runtime {
class EventTracer {};
}  // namespace executorch::runtime

namespace executorch::extension::module {
class Module {
 public:
  enum class LoadMode { File };
  Module(const std::string& path, LoadMode, std::unique_ptr<runtime::EventTracer>);
  runtime::Result<std::vector<runtime::EValue>> execute(const std::string&, const std::vector<runtime::EValue>&);

 private:
  alignas(16) char fields_[4096];
};
}  // namespace executorch::extension::module

// Calls the methods, whose names spaces separate, each on the results of the last. Writes the bytes of
// all results. Returns the error.
extern "C" int run_methods(const char* program, const char* output, const char* methods) {
  using executorch::extension::module::Module;
  auto* module = new Module(program, Module::LoadMode::File, nullptr);
  std::ofstream file(output, std::ios::binary);
  std::vector<executorch::runtime::EValue> values;
  std::istringstream names(methods);
  for (std::string method; names >> method;) {
    auto result = module->execute(method, values);
    if (!result.ok()) return static_cast<int>(result.error());
    values = *result;
    for (const auto& value : values) file.write(value.toTensor().const_data_ptr<char>(), value.toTensor().nbytes());
  }
  return 0;
}
