// A model on the lite interpreter, and the samples that it carries. engines.py is its twin.
#pragma once

#include <ATen/Context.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>

#include <chrono>

using Arguments = std::vector<c10::IValue>;

inline int64_t now_ns() {
  auto since = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since).count();
}

struct LoadFailure : std::runtime_error {
  LoadFailure(const std::string& file, const char* cause) : std::runtime_error(cause), path(file) {}
  std::string path;
};

inline std::string cause(const std::exception& error) {
  auto from_torch = dynamic_cast<const c10::Error*>(&error);
  return from_torch ? from_torch->what_without_backtrace() : error.what();
}

// Selects the engine if this runtime has it, and returns the one in force. Weights are packed for
// an engine as they load, so call this first.
inline std::string select_quantized_engine(const std::string& wanted) {
  auto name = [](at::QEngine engine) {
    std::string text = engine == at::kNoQEngine ? "none" : c10::toString(engine);
    for (auto& c : text) c = static_cast<char>(std::tolower(c));
    return text;
  };
  for (auto engine : at::globalContext().supportedQEngines()) {
    if (name(engine) == wanted) at::globalContext().setQEngine(engine);
  }
  return name(at::globalContext().qEngine());
}

class Model {
 public:
  explicit Model(const std::string& path) try : module_(torch::jit::_load_for_mobile(path)) {
  } catch (const std::exception& error) {
    throw LoadFailure(path, cause(error).c_str());
  }

  bool has(const std::string& method) const { return module_.find_method(method).has_value(); }
  torch::jit::mobile::Method method(const std::string& name) const { return module_.get_method(name); }

  std::vector<std::string> methods_with_samples() const {
    std::vector<std::string> names;
    if (has("get_bundled_inputs_functions_and_info")) {
      auto info = method("get_bundled_inputs_functions_and_info")({}).toGenericDict();
      for (const auto& entry : info) names.push_back(entry.key().toStringRef());
    } else if (has("get_all_bundled_inputs")) {
      names.emplace_back("forward");
    }
    return names;
  }

  int64_t count(const std::string& name) const { return all(name).toListRef().size(); }

  Arguments inputs(const std::string& name, int64_t index) const {
    if (has("get_bundled_input_for_" + name)) {
      return method("get_bundled_input_for_" + name)({index}).toTupleRef().elements().vec();
    }
    // Upstream hands out the model's own tensors, which a method could spoil. A deep copy would
    // close the gaps in a view, which only our own accessors, with their fresh tensors, must keep.
    auto row = all(name).toList().get(index);
    return (has_own_tensors(name) ? row.deepcopy() : row).toTupleRef().elements().vec();
  }

 private:
  bool has_own_tensors(const std::string& name) const {
    return module_.attr("_bundled_inputs_deflated_" + name, c10::IValue()).isList();
  }

  c10::IValue all(const std::string& name) const {
    std::string accessor = "get_all_bundled_inputs_for_" + name;
    return method(has(accessor) || name != "forward" ? accessor : "get_all_bundled_inputs")({});
  }

  torch::jit::mobile::Module module_;
};

// Nanoseconds for one call. Copying the arguments and freeing the result are left out.
inline int64_t timed_call(const torch::jit::mobile::Method& method, Arguments stack) {
  stack.reserve(stack.size() + 1);  // for `self`
  int64_t start = now_ns();
  method.run(stack);
  return now_ns() - start;
}
