// ExecuTorch's Module, with no std::string in its interface. An old libtorch forces libstdc++'s old
// strings on the rest of the runner, while ExecuTorch's wheel has the new ones.
#pragma once

#include <executorch/runtime/executor/program.h>

#include <memory>
#include <string_view>
#include <vector>

class Module {
 public:
  Module(std::string_view path, const std::vector<std::string_view>& data, bool share_memory_arenas);
  // With methods and memory of its own.
  explicit Module(std::shared_ptr<executorch::runtime::Program> program);

  executorch::runtime::Error load();
  std::shared_ptr<executorch::runtime::Program> program() const;
  std::vector<std::string_view> method_names() const;
  bool has_method(std::string_view name) const;
  executorch::runtime::Error load_method(std::string_view name, executorch::runtime::EventTracer* tracer);
  // It must have been loaded.
  executorch::runtime::Method* method(std::string_view name);

 private:
  struct Wrapped;
  std::shared_ptr<Wrapped> module_;
};
