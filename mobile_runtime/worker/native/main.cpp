// model-bundler's native runner. With --worker it serves the host; with the flags of
// speed_benchmark_torch it prints that tool's lines, for harnesses that parse them.
#include <map>

#include "worker.h"

namespace {

constexpr const char* kUsage =
    "Usage: model-bundler-runner --model FILE [--use_bundled_input N] [--warmup N] [--iter N]\n"
    "                            [--report_pep] [--method NAME] [--threads N]\n";

std::map<std::string, std::string> parse_flags(int count, char** words) {
  std::map<std::string, std::string> flags = {
      {"--model", ""},  {"--use_bundled_input", "0"}, {"--warmup", "0"}, {"--iter", "10"},
      {"--report_pep", "false"}, {"--method", "forward"}, {"--threads", "0"},
      {"--input_type", ""}};  // harnesses pass it even with bundled inputs, where it means nothing
  for (int i = 1; i < count; ++i) {
    std::string word = words[i], name = word.substr(0, word.find('='));
    if (!flags.count(name)) throw std::invalid_argument("there is no flag " + name);
    bool value_follows = i + 1 < count && std::strncmp(words[i + 1], "--", 2) != 0;
    flags[name] = name != word ? word.substr(name.size() + 1) : value_follows ? words[++i] : "true";
  }
  if (flags["--model"].empty()) throw std::invalid_argument("--model is missing");
  return flags;
}

void speed_benchmark(std::map<std::string, std::string> flags) {
  auto number = [&](const std::string& name, int64_t least) {
    char* end = nullptr;
    int64_t value = std::strtoll(flags[name].c_str(), &end, 10);
    if (*end || flags[name].empty() || value < least) {
      throw std::invalid_argument(name + " must be a whole number from " + std::to_string(least) + " up");
    }
    return value;
  };
  int64_t index = number("--use_bundled_input", 0), warmup = number("--warmup", 0), runs = number("--iter", 1);
  char head[9] = {};
  std::ifstream(flags["--model"], std::ios::binary).read(head, 8);
  const auto& engine = engine_called(std::string(head + 4) == "ET12" ? "executorch" : "lite");
  if (number("--threads", 0)) engine.set_threads(number("--threads", 0));
  os::keep_freed_memory();
  engine.select_quantized_engine("qnnpack");
  auto model = engine.load(flags["--model"], {});
  const auto& name = flags["--method"];
  auto bundled = model->methods_with_samples();
  if (!std::count(bundled.begin(), bundled.end(), name)) {
    throw std::runtime_error("the model has no samples for " + name + "; add some with `model-bundler add`");
  }
  auto arguments = model->inputs(name, index);
  auto method = model->method(name);

  std::cout << "Starting benchmark.\nRunning warmup runs." << std::endl;
  for (int64_t i = 0; i < warmup; ++i) method->time(*arguments);
  std::cout << "Main runs." << std::endl;
  measure::Times times(runs);
  for (auto& time : times) time = method->time(*arguments);
  bool each = flags["--report_pep"] == "true" || flags["--report_pep"] == "True" || flags["--report_pep"] == "1";
  double mean = 0;
  for (int64_t time : times) {
    mean += time / 1000.0 / runs;
    if (!each) continue;
    std::cout << R"(PyTorchObserver {"type": "NET", "unit": "us", "metric": "latency", "value": ")"
              << time / 1000 << "\"}\n";
  }
  std::cout << "Main run finished. Microseconds per iter: " << mean << ". Iters per second: " << 1e6 / mean << std::endl;
}

}  // namespace

int main(int count, char** words) {
  if (count == 2 && std::string(words[1]) == "--worker") {
    Worker().serve();
    _exit(0);
  }
  try {
    speed_benchmark(parse_flags(count, words));
    return 0;
  } catch (const std::invalid_argument& error) {
    std::cerr << "Error: " << error.what() << ".\n" << kUsage;
  } catch (const std::exception& error) {
    std::cerr << "Error: " << cause(error) << "\n";
  }
  return 2;
}
