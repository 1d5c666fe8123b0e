// Models on the lite interpreter. engines/torchscript.py is its twin.
#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/EmptyTensor.h>
#include <ATen/Parallel.h>
#include <ATen/ops/full.h>
#include <ATen/record_function.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>
#include <torch/version.h>
#if __has_include(<c10/mobile/CPUCachingAllocator.h>)  // older wheels leave it out
#include <c10/mobile/CPUCachingAllocator.h>
#define HAS_CACHING_ALLOCATOR
#endif

#include <algorithm>

#include "engine.h"
#include "lite_leaves.h"

// Older wheels leave its header out.
namespace c10 {
TypePtr parseType(const std::string& annotation);
}

namespace {

using Stack = std::vector<c10::IValue>;

// Without an operator, as an app's selective build may lack any of them.
at::Tensor tensor_of(const reports::Dense& tensor) {
  auto made = at::detail::empty_cpu(tensor.sizes, static_cast<at::ScalarType>(tensor.dtype));
  if (!tensor.bytes.empty()) std::memcpy(made.data_ptr(), tensor.bytes.data(), tensor.bytes.size());
  return at::Tensor(std::move(made));
}

// Reads the protocol's Argument.
c10::IValue value_of(const json::Value& x) {
  if (x["type"].text == "Tensor") {
    auto sizes = x["shape"].integers(), order = x["order"].integers(), strides = sizes;
    int64_t step = 1;
    for (size_t i = order.size(); i--; step *= std::max<int64_t>(sizes[order[i]], 1)) strides[order[i]] = step;
    auto tensor = tensor_of({reports::dtype_code(x["dtype"].text), sizes, x["data"].bytes()});
    tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
    return tensor;
  }
  const auto& kind = x["kind"].text;
  if (kind == "NoneType") return {};
  if (kind == "bool") return x["text"].text == "True";
  if (kind == "int") return x["text"].integer();
  if (kind == "float") return x["text"].number();
  if (kind == "str") return x["text"].text;
  Stack items;
  for (const auto& item : x["items"].items) items.push_back(value_of(item));
  if (kind == "Tuple") return c10::ivalue::Tuple::create(std::move(items));
  auto type = c10::parseType(x["annotation"].text);
  if (kind == "List") {
    c10::impl::GenericList list(type->containedType(0));
    for (auto& item : items) list.push_back(std::move(item));
    return list;
  }
  c10::impl::GenericDict dict(type->containedType(0), type->containedType(1));
  for (size_t i = 0; i < items.size(); ++i) dict.insert(value_of(x["keys"].items.at(i)), std::move(items[i]));
  return dict;
}

struct Returned : Result {
  explicit Returned(c10::IValue result) : value(std::move(result)) {}

  std::vector<std::string> reports(std::string& data) const override { return leaves::output_reports(value, {}, data); }

  std::optional<reports::Dense> first_float_tensor() const override {
    for (const auto& x : leaves::tensors(value)) {
      if (reports::is_float(static_cast<int>(x.scalar_type()))) return reports::dense(leaves::elements(x));
    }
    return std::nullopt;
  }

  std::shared_ptr<const Result> lasting() const override { return std::make_shared<Returned>(value); }

  c10::IValue value;
};

struct Arguments : Inputs {
  explicit Arguments(const c10::IValue& row) : values(row.toTupleRef().elements().vec()) {}

  std::string reports() const override { return leaves::input_reports(values); }

  std::vector<uint32_t> checksums() const override {
    watched = leaves::tensors(whole());
    std::vector<uint32_t> sums;
    for (const auto& x : watched) sums.push_back(leaves::checksum(x));
    return sums;
  }

  std::vector<std::string> written(const std::vector<uint32_t>& before, std::string& data) const override {
    std::vector<std::string> rows;
    for (size_t i = 0; i < watched.size(); ++i) {
      if (leaves::checksum(watched[i]) == before.at(i)) continue;
      rows.push_back(leaves::output_reports(watched[i], {"\"<input>\"", std::to_string(rows.size())}, data).at(0));
    }
    return rows;
  }

  reports::Elements tensor(const json::Value& keys) const override {
    return leaves::elements(leaves::part(whole(), keys).toTensor());
  }

  std::shared_ptr<Inputs> copy() const override { return std::make_shared<Arguments>(whole()); }

  void put_tensor(const json::Value& keys, reports::Dense tensor) override { put(keys, tensor_of(tensor)); }

  void put_integer(const json::Value& keys, int64_t value) override { put(keys, value); }

  void put_part(const json::Value& keys, const Result& result, const json::Value& source) override {
    put(keys, leaves::part(static_cast<const Returned&>(result).value, source));
  }

  c10::IValue whole() const { return c10::ivalue::Tuple::create(values); }

  void put(const json::Value& keys, const c10::IValue& value) {
    auto& argument = values.at(keys.items.at(0).integer());
    argument = leaves::replaced(argument, keys, 1, value);
  }

  Stack values;
  mutable std::vector<at::Tensor> watched;  // whose checksums were taken
};

class LiteMethod : public Method {
 public:
  explicit LiteMethod(torch::jit::mobile::Method method) : method_(method) {}

  int64_t time(const Inputs& inputs) override {
    int64_t elapsed = call(inputs);
    stack_.clear();
    return elapsed;
  }

  std::unique_ptr<Result> run(const Inputs& inputs) override {
    int64_t elapsed = call(inputs);
    auto result = std::make_unique<Returned>(stack_.at(0));
    result->elapsed = elapsed;
    return result;
  }

  std::string printed_output(const Inputs& inputs) override {
    call(inputs);
    return c10::str(stack_.at(0));
  }

  // Time by the operators that the model itself calls. Empty if this build records none.
  // Each use counts with its median over the calls, as in wire/profiles.py.
  std::string profile(const std::vector<std::shared_ptr<Inputs>>& calls) override {
    using Numbers = std::vector<int64_t>;
    static std::map<std::string, std::map<size_t, Numbers>> uses;  // nanoseconds, by operator and call
    static int64_t depth, start;
    static size_t number;
    uses.clear();
    auto begin = [](const at::RecordFunction&) -> std::unique_ptr<at::ObserverContext> {
      if (depth++ == 0) start = now_ns();
      return nullptr;
    };
    auto end = [](const at::RecordFunction& record, at::ObserverContext*) {
      if (--depth) return;
      int64_t elapsed = now_ns() - start;
      uses[record.name()][number].push_back(elapsed);
    };
    auto handle = at::addThreadLocalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::FUNCTION}));
    for (number = 0; number < calls.size(); ++number) time(*calls[number]);
    at::removeCallback(handle);
    std::vector<std::string> rows;
    auto median = [&](const std::map<size_t, Numbers>& own, auto figure) {
      Numbers values(calls.size());
      for (const auto& [call, times] : own) values[call] = figure(times);
      std::sort(values.begin(), values.end());
      return values[(values.size() - 1) / 2];
    };
    for (const auto& [name, own] : uses) {
      size_t count = median(own, [](const Numbers& times) { return times.size(); });
      int64_t total = 0;
      for (size_t use = 0; use < count; ++use) {
        total += median(own, [use](const Numbers& times) { return use < times.size() ? times[use] : 0; });
      }
      rows.push_back(json::array({json::quote(name), std::to_string(count), std::to_string(total)}));
    }
    return json::array(rows);
  }

 private:
  // One stack serves every call, so that measuring leaves the heap as the model left it.
  int64_t call(const Inputs& inputs) {
    const auto& values = static_cast<const Arguments&>(inputs).values;
    stack_.reserve(values.size() + 1);  // for `self`
    stack_.assign(values.begin(), values.end());
    return metered(meter, [&] { method_.run(stack_); });
  }

  torch::jit::mobile::Method method_;
  Stack stack_;
};

class LiteModel : public Model {
 public:
  explicit LiteModel(const std::string& path) try : module_(torch::jit::_load_for_mobile(path)) {
  } catch (const std::exception& error) {
    throw LoadFailure(path, cause(error));
  }

  std::unique_ptr<Method> method(const std::string& name) override {
    return std::make_unique<LiteMethod>(module_.get_method(name));
  }

  std::vector<std::string> methods_with_samples() override {
    std::vector<std::string> names;
    if (has("get_bundled_inputs_functions_and_info")) {
      auto info = module_.run_method("get_bundled_inputs_functions_and_info").toGenericDict();
      for (const auto& entry : info) names.push_back(entry.key().toStringRef());
    } else if (has("get_all_bundled_inputs")) {
      names.emplace_back("forward");
    }
    return names;
  }

  int64_t count(const std::string& name) override { return all(name).toListRef().size(); }

  std::shared_ptr<Inputs> inputs(const std::string& name, int64_t index) override {
    if (has("get_bundled_input_for_" + name)) {
      return std::make_shared<Arguments>(module_.run_method("get_bundled_input_for_" + name, index));
    }
    // Upstream hands out the model's own tensors, which a method could change. A deep copy would
    // close the gaps in a view, which only our own accessors, with their fresh tensors, must keep.
    auto row = all(name).toList().get(index);
    return std::make_shared<Arguments>(has_own_tensors(name) ? row.deepcopy() : row);
  }

  std::string index() override {
    return has("get_bundled_index") ? module_.run_method("get_bundled_index").toStringRef() : "";
  }

  std::vector<double> scores() override {
    std::vector<double> scores;
    auto named = module_.run_method("run_bundled_self_test").toGenericDict();
    for (const auto& entry : named) scores.push_back(entry.value().toDouble());
    return scores;
  }

 private:
  bool has(const std::string& method) const { return module_.find_method(method).has_value(); }

  bool has_own_tensors(const std::string& name) const {
    return module_.attr("_bundled_inputs_deflated_" + name, c10::IValue()).isList();
  }

  c10::IValue all(const std::string& name) const {
    std::string accessor = "get_all_bundled_inputs_for_" + name;
    return module_.get_method(has(accessor) || name != "forward" ? accessor : "get_all_bundled_inputs")({});
  }

  torch::jit::mobile::Module module_;
};

struct Lite : Engine {
  Lite() { c10::GradMode::set_enabled(false); }

  std::string runtime() const override {
    return "torch " + std::to_string(TORCH_VERSION_MAJOR) + "." + std::to_string(TORCH_VERSION_MINOR) + "." +
           std::to_string(TORCH_VERSION_PATCH);
  }

  std::shared_ptr<Model> load(const std::string& path, const std::vector<std::string>&, bool) const override {
    return std::make_shared<LiteModel>(path);
  }

  void set_threads(int count) const override { at::set_num_threads(count); }

  std::string select_quantized_engine(const std::string& wanted) const override {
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

#ifdef HAS_CACHING_ALLOCATOR
  bool cache_allocations() const override {
    c10::SetCPUAllocator(c10::GetDefaultMobileCPUAllocator(), UINT8_MAX);  // the only one that uses the cache
    new c10::WithCPUCachingAllocatorGuard(new c10::CPUCachingAllocator);  // both must outlive every tensor
    return true;
  }
#endif

  std::shared_ptr<Inputs> filled(const std::vector<Filled>& tensors) const override {
    Stack values;
    for (const auto& x : tensors) {
      auto layout = x.channels_last ? at::MemoryFormat::ChannelsLast : at::MemoryFormat::Contiguous;
      values.emplace_back(at::full(x.sizes, x.value, static_cast<at::ScalarType>(x.dtype)).contiguous(layout));
    }
    return std::make_shared<Arguments>(c10::ivalue::Tuple::create(std::move(values)));
  }

  std::shared_ptr<Inputs> unpacked(const json::Value& arguments) const override {
    Stack values;
    for (const auto& x : arguments.items) values.push_back(value_of(x));
    return std::make_shared<Arguments>(c10::ivalue::Tuple::create(std::move(values)));
  }

  uint32_t random_state() const override { return leaves::checksum(at::detail::getDefaultCPUGenerator().get_state()); }
};

}  // namespace

const Engine* lite_engine() {
  static Lite engine;
  return &engine;
}
