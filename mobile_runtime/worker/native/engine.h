// What the worker needs of a runtime. engines/base.py is its twin.
#pragma once

#include <dlfcn.h>

#include <chrono>
#include <functional>
#include <memory>
#include <optional>

#include "reports.h"
#include "system.h"

#ifdef PORTABLE
constexpr const char* kBuildNote = " (Linux build)";  // on Android too, whose apps have another
#else
constexpr const char* kBuildNote = "";
#endif

inline int64_t now_ns() {
  auto since = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::duration_cast<std::chrono::nanoseconds>(since).count();
}

// Measures a call in place of the plain clock: see meters.h.
struct Meter {
  virtual ~Meter() = default;
  virtual void start() = 0;
  virtual int64_t stop() = 0;
  int64_t waited = 0;  // for a CPU, if the meter tells
};

// The meter's reading for one call, or without a meter its nanoseconds.
template <typename Call>
int64_t metered(Meter* meter, Call call) {
  if (!meter) {
    int64_t start = now_ns();
    call();
    return now_ns() - start;
  }
  meter->start();
  try {
    call();
  } catch (...) {
    meter->stop();
    throw;
  }
  return meter->stop();
}

struct LoadFailure : std::runtime_error {
  LoadFailure(const std::string& file, const std::string& cause) : std::runtime_error(cause), path(file) {}
  std::string path;
};

// What a call returned. It is valid until the model's next call.
struct Result {
  virtual ~Result() = default;
  // The reports for its outputs, whose elements are appended to `data`.
  virtual std::vector<std::string> reports(std::string& data) const = 0;
  virtual std::optional<reports::Dense> first_float_tensor() const = 0;
  // A copy that stays valid.
  virtual std::shared_ptr<const Result> lasting() const = 0;
  int64_t elapsed = 0;  // in nanoseconds
};

// One call's arguments. Only methods of the same engine can take them. `keys` are the protocol's.
struct Inputs {
  virtual ~Inputs() = default;
  virtual std::string reports() const = 0;
  // One for each tensor that a call could write into without returning it.
  virtual std::vector<uint32_t> checksums() const { return {}; }
  // The reports, as outputs, for the tensors that have changed since `checksums` were taken.
  virtual std::vector<std::string> written(const std::vector<uint32_t>&, std::string&) const { return {}; }
  virtual reports::Elements tensor(const json::Value& keys) const = 0;
  // A copy that shares the tensors, and in which the functions below can replace some.
  virtual std::shared_ptr<Inputs> copy() const = 0;
  virtual void put_tensor(const json::Value& keys, reports::Dense tensor) = 0;
  virtual void put_integer(const json::Value& keys, int64_t value) = 0;
  virtual void put_part(const json::Value& keys, const Result& result, const json::Value& source) = 0;
};

// A tensor whose elements are all `value`.
struct Filled {
  std::vector<int64_t> sizes;
  int dtype;  // torch's ScalarType number
  bool channels_last;
  int64_t value;
};

struct Method {
  virtual ~Method() = default;
  // Nanoseconds for one call. Handing over the arguments and freeing the result are left out.
  virtual int64_t time(const Inputs& inputs) = 0;
  virtual std::unique_ptr<Result> run(const Inputs& inputs) = 0;
  virtual std::string printed_output(const Inputs&) {
    throw std::runtime_error("--print_output is only for a .ptl; leave it out");
  }
  // The protocol's Profile.
  virtual std::string profile(const std::vector<std::shared_ptr<Inputs>>& calls) = 0;
  Meter* meter = nullptr;  // with one, `time` and `run` give its readings
};

struct Model {
  virtual ~Model() = default;
  virtual std::vector<std::string> methods_with_samples() = 0;
  virtual int64_t count(const std::string& method) = 0;
  virtual std::shared_ptr<Inputs> inputs(const std::string& method, int64_t index) = 0;
  virtual std::unique_ptr<Method> method(const std::string& name) = 0;
  // The JSON that comes with a self-test, or nothing.
  virtual std::string index() = 0;
  // What run_bundled_self_test() gives, if there is one; and the score of a sample that it leaves out.
  virtual std::vector<double> scores() = 0;
  virtual double score(const std::string&, int64_t) { throw std::runtime_error("it has no check of its own"); }
};

struct Engine {
  virtual ~Engine() = default;
  virtual std::string runtime() const = 0;
  virtual std::shared_ptr<Model> load(const std::string& path, const std::vector<std::string>& data,
                                      bool shared_state) const = 0;
  // Loads the runtime's own library for that kernel, unless it is registered.
  virtual void load_kernel(const std::string&) const {}
  virtual void set_threads(int count) const = 0;
  // Selects it if this runtime has it, and returns the one in force. Weights are packed for an
  // engine as they load, so call this first.
  virtual std::string select_quantized_engine(const std::string&) const { return ""; }
  // Keeps tensors' memory between calls from now on. Returns false if this runtime cannot.
  virtual bool cache_allocations() const { return false; }
  virtual std::shared_ptr<Inputs> filled(const std::vector<Filled>&) const {
    throw std::runtime_error("a .pte runs only on its samples; choose one with --use_bundled_input");
  }
  // The arguments of the protocol's HostCall.
  virtual std::shared_ptr<Inputs> unpacked(const json::Value& arguments) const = 0;
  // Changes whenever a random number is drawn.
  virtual uint32_t random_state() const { return 0; }
};

// Each is in a source file of its own, as the two runtimes' headers do not mix.
extern "C" const Engine* lite_engine();
extern "C" const Engine* executorch_engine();

inline const Engine& engine_called(const std::string& name) {
  os::check_files_for(name);
#if defined(WITH_LITE) && defined(WITH_EXECUTORCH)
  // Linked together, one runtime would call the other's copy of cpuinfo, BLAS or the thread pool.
  void* library = dlopen((os::kLibraryPrefix + ("libengine_" + name) + ".so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, (name + "_engine").c_str()) : nullptr;
  if (!entry) throw std::runtime_error(std::string(dlerror()) + "; build the runner again");
  return *reinterpret_cast<const Engine* (*)()>(entry)();
#elif defined(WITH_LITE)
  if (name == "lite") return *lite_engine();
#elif defined(WITH_EXECUTORCH)
  if (name == "executorch") return *executorch_engine();
#endif
  throw std::runtime_error("its runner was built without the engine " + name +
                           "; run `model-bundler runner build --engine " + name + "`");
}

// `file` is the protocol's ModelFile.
inline std::shared_ptr<Model> load(const json::Value& file) {
  std::vector<std::string> data;
  for (const auto& path : file["data"].items) data.push_back(path.text);
  return engine_called(file["engine"].text).load(file["path"].text, data, file["shared_state"].flag());
}

// Only the lite engine's errors have more to them: a backtrace.
inline std::string cause(const std::exception& error) {
  std::string text = error.what();
  return text.substr(0, text.find("\nException raised from"));
}
