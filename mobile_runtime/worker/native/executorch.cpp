// Programs on ExecuTorch, without libtorch. engines/executorch.py is its twin.
#include <executorch/runtime/kernel/operator_registry.h>
#include <executorch/runtime/platform/platform.h>
#include <executorch/runtime/platform/runtime.h>
// A static build leaves tracing off by default, and does not install this header.
#if defined(ET_EVENT_TRACER_ENABLED) && __has_include(<executorch/devtools/etdump/etdump_flatcc.h>)
#include <executorch/devtools/etdump/etdump_flatcc.h>
#define HAS_ETDUMP
#endif

#include <algorithm>
#include <cstring>

#include "executorch_values.h"

// Their header needs pthreadpool's, which the wheel does not ship.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

namespace {

// Each module has its own methods and memory, and all share the program and its data.
class Program : public Model, public std::enable_shared_from_this<Program> {
 public:
  Program(const std::string& path, const std::vector<std::string>& data, bool shared_state)
      : path_(path), data_(data), shared_state_(shared_state), module_(opened()) {}

  std::vector<std::string> methods_with_samples() override {
    std::vector<std::string> found;
    for (auto name : module_->method_names()) {
      if (name.rfind(kCount, 0) == 0) found.emplace_back(name.substr(std::strlen(kCount)));
    }
    return found;
  }

  int64_t count(const std::string& method) override { return Sample(own(kCount + method)).values.at(0).toInt(); }

  std::shared_ptr<Inputs> inputs(const std::string& method, int64_t index) override {
    return std::make_shared<Sample>(own("get_bundled_input_for_" + method + "_" + std::to_string(index)));
  }

  std::unique_ptr<Method> method(const std::string& name) override;

  std::string index() override {
    if (!module_->has_method(kIndex)) return "";
    Sample returned(own(kIndex));
    auto text = returned.values.at(0).toString();
    return {text.data(), text.size()};
  }

  std::vector<double> scores() override {
    if (!module_->has_method(kSelfTest)) return {};
    Sample returned(Loaded(opened(), kSelfTest));
    auto scores = returned.values.at(0).toTensor();
    return std::vector<double>(scores.const_data_ptr<float>(), scores.const_data_ptr<float>() + scores.numel());
  }

  double score(const std::string& method, int64_t index) override {
    auto sample = method + "_" + std::to_string(index);
    Sample inputs(own("get_bundled_input_for_" + sample));
    Sample outputs(Loaded(opened(), method), inputs.values);  // loaded again, as the method may keep state
    Sample verdict(own("check_bundled_output_for_" + sample), outputs.values);
    return *verdict.values.at(0).toTensor().const_data_ptr<float>();
  }

  std::shared_ptr<Module> opened() const {
    auto module = std::make_shared<Module>(path_, std::vector<std::string_view>(data_.begin(), data_.end()), shared_state_);
    try {
      check(module->load());
    } catch (const std::runtime_error& error) {
      throw LoadFailure(path_, error.what());
    }
    return module;
  }

 private:
  static constexpr const char* kCount = "get_num_bundled_inputs_for_";
  static constexpr const char* kIndex = "get_bundled_index";
  static constexpr const char* kSelfTest = "run_bundled_self_test";

  Loaded own(const std::string& name) const {
    try {
      return Loaded(std::make_shared<Module>(module_->program()), name);
    } catch (const std::runtime_error&) {  // asking first would list every sample's method each time
      if (!module_->has_method(name)) throw std::runtime_error("there is no method " + name);
      throw;
    }
  }

  std::string path_;
  std::vector<std::string> data_;
  bool shared_state_;
  std::shared_ptr<Module> module_;
};

class ProgramMethod : public Method {
 public:
  ProgramMethod(std::shared_ptr<Program> program, Loaded loaded, const std::string& name)
      : program_(std::move(program)), loaded_(std::move(loaded)), name_(name) {}

  int64_t time(const Inputs& inputs) override { return time_on(*loaded_.method, inputs); }

  std::unique_ptr<Result> run(const Inputs& inputs) override {
    auto result = std::make_unique<Returned>();
    result->elapsed = time(inputs);
    for (size_t i = 0; i < loaded_.method->outputs_size(); ++i) result->values.push_back(loaded_.method->get_output(i));
    return result;
  }

#ifdef HAS_ETDUMP
  std::string profile(const std::vector<std::shared_ptr<Inputs>>& calls) override {
    executorch::etdump::ETDumpGen tracer;
    Loaded traced(program_->opened(), name_, &tracer);
    for (const auto& inputs : calls) time_on(*traced.method, *inputs);
    auto dump = tracer.get_etdump_data();  // the process ends before this would need freeing
    return dump.size ? json::base64(static_cast<const uint8_t*>(dump.buf), dump.size) : "[]";
  }
#else
  std::string profile(const std::vector<std::shared_ptr<Inputs>>&) override { return "[]"; }
#endif

 private:
  // A call may reuse its inputs' memory, so they are set again for each.
  int64_t time_on(et::Method& method, const Inputs& inputs) const {
    const auto& values = static_cast<const Sample&>(inputs).values;
    check(method.set_inputs({values.data(), values.size()}));
    decltype(method.execute()) error{};
    int64_t elapsed = metered(meter, [&] { error = method.execute(); });
    check(error);
    return elapsed;
  }

  std::shared_ptr<Program> program_;
  Loaded loaded_;
  std::string name_;
};

std::unique_ptr<Method> Program::method(const std::string& name) {
  try {
    return std::make_unique<ProgramMethod>(shared_from_this(), Loaded(module_, name), name);
  } catch (const std::runtime_error& error) {
    throw LoadFailure(path_, error.what());
  }
}

struct ExecuTorch : Engine {
  ExecuTorch() {
    et::runtime_init();
    et::register_pal(et::PalImpl::create(log_message, __FILE__));
  }
  std::string runtime() const override { return "executorch " EXECUTORCH_VERSION; }
  std::shared_ptr<Model> load(const std::string& path, const std::vector<std::string>& data,
                              bool shared_state) const override {
    return std::make_shared<Program>(path, data, shared_state);
  }
  std::shared_ptr<Inputs> unpacked(const json::Value& arguments) const override {
    return std::make_shared<Sample>(arguments);
  }
#ifdef WITH_LLM_KERNELS
  // Only on demand, as it brings libtorch: see CMakeLists.txt.
  void load_kernel(const std::string& name) const override {
    if (name.rfind("llama::", 0) || et::registry_has_op_function(name.c_str())) return;
    if (!dlopen("libllm_kernels.so", RTLD_NOW | RTLD_LOCAL)) throw std::runtime_error(std::string(dlerror()) + "; build the runner again");
  }
#endif
  void set_threads(int count) const override {
    executorch::extension::threadpool::get_threadpool()->_unsafe_reset_threadpool(count);
  }
};

}  // namespace

const Engine* executorch_engine() {
  static ExecuTorch engine;
  return &engine;
}
