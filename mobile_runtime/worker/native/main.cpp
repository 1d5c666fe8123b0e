// model-bundler's native runner. With --worker it serves the host. By itself it checks or times a
// model: see flags.h.
#include "self_test.h"
#include "speed_benchmark.h"
#include "worker.h"

namespace {

constexpr int kFailed = 1, kError = 2;  // exit statuses, as model-bundler's own

int run(const Flags& flags) {
  if (flags.is_on("--help")) {
    std::cout << kHelp;
    return 0;
  }
  const auto& path = flags.text("--model");
  if (path.empty()) throw UsageError("--model is missing");
  if (flags.is_on("--vulkan")) throw UsageError("the runner cannot move inputs to Vulkan; leave out --vulkan");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path + " (" + std::strerror(errno) + "); check --model");
  char head[9] = {};
  file.read(head, 8);
  const auto& engine = engine_called(std::string(head + 4) == "ET12" ? "executorch" : "lite");
  for (const char* name : {"--pthreadpool_size", "--threads"}) {
    if (flags.number(name, 0)) engine.set_threads(flags.number(name, 0));
  }
  os::keep_freed_memory();
  engine.select_quantized_engine("qnnpack");
  auto model = engine.load(path, split(flags.text("--data"), ','), false);
  if (flags.is_on("--verify")) return self_test::run(engine, *model) ? 0 : kFailed;
  speed_benchmark::run(flags, engine, *model);
  return 0;
}

}  // namespace

int main(int count, char** words) {
  if (count == 2 && std::string(words[1]) == "--worker") {
    Worker().serve();
    _exit(0);
  }
  try {
    return run(Flags(count, words));
  } catch (const UsageError& error) {
    std::cerr << "Error: " << error.what() << ". --help lists the flags.\n";
  } catch (const std::exception& error) {
    std::cerr << "Error: " << cause(error) << "\n";
  }
  return kError;
}
