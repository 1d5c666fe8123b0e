// Times one call as speed_benchmark_torch does, and prints its lines, for harnesses that parse them.
#pragma once

#include <algorithm>
#include <iostream>

#include "engine.h"
#include "flags.h"

namespace speed_benchmark {

inline std::vector<Filled> tensors_asked_for(const Flags& flags) {
  auto shapes = split(flags.text("--input_dims"), ';'), types = split(flags.text("--input_type"), ';');
  auto layouts = split(flags.text("--input_memory_format"), ';');
  if (layouts.empty()) layouts.resize(shapes.size(), "contiguous_format");
  if (types.size() != shapes.size() || layouts.size() != shapes.size()) {
    throw UsageError("--input_type and --input_memory_format need an item for each shape in --input_dims");
  }
  static const std::map<std::string, int> dtypes = {{"uint8_t", 0}, {"int64", 4}, {"float", 6}};
  std::vector<Filled> tensors;
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!dtypes.count(types[i])) throw UsageError("--input_type must be float, uint8_t or int64");
    Filled tensor{{}, dtypes.at(types[i]), layouts[i] == "channels_last", 1};
    for (const auto& size : split(shapes[i], ',')) tensor.sizes.push_back(whole_number("each of --input_dims", size, 0));
    if (tensor.channels_last ? tensor.sizes.size() != 4 : layouts[i] != "contiguous_format") {
      throw UsageError("--input_memory_format must be contiguous_format, or channels_last for four dimensions");
    }
    tensors.push_back(tensor);
  }
  if (int64_t length = flags.number("--pytext_len", 0)) tensors.push_back({{1}, dtypes.at("int64"), false, length});
  return tensors;
}

inline std::shared_ptr<Inputs> arguments(const Flags& flags, const Engine& engine, Model& model) {
  int64_t index = flags.number("--use_bundled_input", -1);
  if (index < 0 && flags.is_on("--no_inputs")) return engine.filled({});
  if (index < 0 && !flags.text("--input_dims").empty()) return engine.filled(tensors_asked_for(flags));
  const auto& name = flags.text("--method");
  auto bundled = model.methods_with_samples();
  if (!std::count(bundled.begin(), bundled.end(), name)) {
    throw std::runtime_error("the model has no samples for " + name + "; add some with `model-bundler add`");
  }
  return model.inputs(name, std::max<int64_t>(index, 0));
}

inline void run(const Flags& flags, const Engine& engine, Model& model) {
  int64_t warmup = flags.number("--warmup", 0), runs = flags.number("--iter", 1);
  bool report_each = flags.is_on("--report_pep");
  auto inputs = arguments(flags, engine, model);
  auto method = model.method(flags.text("--method"));
  if (flags.is_on("--print_output")) std::cout << method->printed_output(*inputs) << "\n";
  if (flags.is_on("--use_caching_allocator") && !engine.cache_allocations()) {
    std::cerr << "Note: " << engine.runtime() << " offers no caching allocator, so that flag changes nothing.\n";
  }

  std::cout << "Starting benchmark.\nRunning warmup runs." << std::endl;
  for (int64_t i = 0; i < warmup; ++i) method->time(*inputs);
  std::cout << "Main runs." << std::endl;
  std::vector<int64_t> times(runs);
  for (auto& time : times) time = method->time(*inputs);
  double mean = 0;
  for (int64_t time : times) {
    mean += time / 1000.0 / runs;
    if (!report_each) continue;
    std::cout << R"(PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": ")"
              << time / 1000 << "\"}\n";
  }
  std::cout << "Main run finished. Microseconds per iter: " << mean << ". Iters per second: " << 1e6 / mean << std::endl;
}

}  // namespace speed_benchmark
