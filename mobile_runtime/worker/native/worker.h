// The worker's side of the protocol: see protocol.py, and serve.py for its twin.
#pragma once

#include <dlfcn.h>
#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

#include "heat.h"
#include "measure.h"

class Worker {
 public:
  static constexpr int kProtocol = 4;

  Worker() : channel_(dup(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }  // models may print

  void serve() {
    attempt([&] {
      // Parsed scenarios take ten times the memory, and each fork takes time for all that it inherits.
      request_ = json::Parser(read_line(), "scenarios").parse();
      if (request_["protocol"].integer() != kProtocol) {
        throw std::runtime_error("the runner is from another version of model-bundler; build it again");
      }
      prepare();
      if (request_["session"].flag()) return in_child([&] { answer_calls(); });
      if (scenarios().empty()) return in_child([&] { count(); });
      if (request_["timing"].null) return in_child([&] { run_all(); });
      heat::Thermostat thermostat;
      for (int64_t process = 0; process < request_["timing"]["processes"].integer(); ++process) {
        for (size_t number = 0; number < scenarios().size(); ++number) {
          if (int seconds = thermostat.cool([&] { announce(number); })) {
            say(json::object({{"type", "\"Cooled\""}, {"seconds", std::to_string(seconds)}}));
          }
          in_child([&] { time(number, process); });
        }
      }
    });
  }

 private:
  const json::Value& workload() const { return request_["workloads"].items[0]; }
  const std::vector<json::Value>& scenarios() const { return workload()["scenarios"].items; }

  static json::Value scenario_of(const json::Value& workload, size_t number) {
    return json::Parser(workload["scenarios"].items[number].text).parse();
  }

  // Empty once the host has closed our stdin.
  static std::string read_line() {
    static char* buffer = nullptr;
    static size_t capacity = 0;
    ssize_t size = getline(&buffer, &capacity, stdin);
    return size > 0 ? std::string(buffer, size) : "";
  }

  void say(const std::string& event, const std::string& data = "") const {
    std::string bytes = event + "\n" + data;
    for (size_t done = 0; done < bytes.size();) {
      ssize_t written = write(channel_, bytes.data() + done, bytes.size() - done);
      if (written < 0) _exit(1);
      done += written;
    }
  }

  [[noreturn]] void fail(const std::string& message, const std::string& loading = "", int signal = 0) const {
    say(json::object({{"type", "\"Failed\""}, {"message", json::quote(message)},
                      {"loading", json::quote(loading)}, {"signal", std::to_string(signal)}}));
    _exit(1);
  }

  void attempt(const std::function<void()>& step) const {
    try {
      step();
    } catch (const LoadFailure& error) {
      fail(error.what(), error.path);
    } catch (const std::exception& error) {
      fail(cause(error));
    }
  }

  // In a process in which no model has run, and whose crash can be reported.
  void in_child(const std::function<void()>& step) const {
    int alive[2];  // closes when the child ends
    pid_t child = pipe(alive) ? -1 : fork();
    if (child < 0) throw std::runtime_error(std::string("cannot fork: ") + std::strerror(errno));
    if (child == 0) {
      os::die_with_parent();
      for (const auto* engine : engines_) {
        if (!request_["threads"].null) engine->set_threads(request_["threads"].integer());
      }
      attempt(step);
      _exit(0);
    }
    close(alive[1]);
    // The host holds our stdin open for as long as it listens. A session's calls come that way too.
    short closing = request_["session"].flag() ? os::kPeerClosed : POLLIN;
    pollfd ends[] = {{STDIN_FILENO, closing, 0}, {alive[0], POLLIN, 0}};
    while (poll(ends, 2, -1) < 0 && errno == EINTR) {}
    if (ends[0].revents) {
      kill(child, SIGKILL);
      _exit(1);
    }
    close(alive[0]);
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status)) fail("", "", WTERMSIG(status));
    if (WEXITSTATUS(status)) _exit(1);
  }

  void prepare() {
    std::vector<int64_t> cpus;
    for (const auto& cpu : request_["cpus"].items) cpus.push_back(cpu.integer());
    os::pin_to(cpus);
    std::string runtimes, quantized;
    for (const auto& workload : request_["workloads"].items) {
      const auto* engine = &engine_called(workload["model"]["engine"].text);
      if (std::count(engines_.begin(), engines_.end(), engine)) continue;
      runtimes += (engines_.empty() ? "" : " and ") + engine->runtime();
      quantized += engine->select_quantized_engine(request_["quantized_engine"].text);
      engines_.push_back(engine);
    }
    for (const auto& library : request_["libraries"].items) {
      if (!dlopen(library.text.c_str(), RTLD_NOW | RTLD_LOCAL)) throw std::runtime_error(dlerror());
    }
    for (const auto& workload : request_["workloads"].items) {
      for (const auto& name : workload["kernels"].items) engine_called(workload["model"]["engine"].text).load_kernel(name.text);
    }
    say(json::object({{"type", "\"Started\""}, {"runtime", json::quote(runtimes + kBuildNote)}, {"quantized_engine", json::quote(quantized)}}));
  }

  void count() const {
    auto bundle = load(workload()["bundle"]);
    std::string counts;
    for (const auto& method : bundle->methods_with_samples()) {
      counts += (counts.empty() ? "" : ",") + json::quote(method) + ":" + std::to_string(bundle->count(method));
    }
    say(json::object({{"type", "\"Counted\""}, {"counts", "{" + counts + "}"}}));
  }

  // In case the host is gone without a word.
  void set_alarm() const { alarm(std::min(request_["timeout"].number(), 1e8) + 10); }

  void began(size_t number) const {
    set_alarm();
    announce(number);
  }

  void announce(size_t number) const {
    say(json::object({{"type", "\"Began\""}, {"scenario", std::to_string(number)}}));
  }

  // Says that a scenario begins, and returns what says so again if that was a while ago.
  std::function<void()> heartbeat(size_t number) const {
    auto beat = [this, number, due = std::make_shared<int64_t>(0)] {
      if (now_ns() < *due) return;
      began(number);
      *due = now_ns() + 500'000'000;
    };
    beat();
    return beat;
  }

  // The fields of the protocol's Ran, as JSON, and the bytes that follow it.
  struct Trial {
    std::string inputs = "null", outputs = "[]", randomness, error = "null", data;
  };

  void ran(size_t number, const Trial& trial) const {
    say(json::object({{"type", "\"Ran\""}, {"scenario", std::to_string(number)},
                      {"engine", json::quote(workload()["model"]["engine"].text)},
                      {"inputs", trial.inputs}, {"outputs", trial.outputs}, {"randomness", json::quote(trial.randomness)},
                      {"error", trial.error}, {"data_bytes", std::to_string(trial.data.size())}}), trial.data);
  }

  Trial make_call(Callee& callee, Feeder& feeder, const json::Value& call) const {
    Trial trial;
    try {
      uint32_t before = engines_[0]->random_state();
      const auto* stored = feeder.advance(call);
      uint32_t between = engines_[0]->random_state();
      trial.inputs = stored ? stored->reports() : "[]";
      auto arguments = feeder.arguments(call);
      auto checksums = arguments->checksums();
      auto result = callee.called_by(call).run(*arguments);
      feeder.keep(call, *result);
      if (call["row"].null) {
        auto outputs = result->reports(trial.data);
        for (auto& written : arguments->written(checksums, trial.data)) outputs.push_back(written);
        trial.outputs = json::array(outputs);
      } else {
        trial.outputs = feeder.pick(call, *result, trial.data);
      }
      trial.randomness = before != between ? "input" : between != engines_[0]->random_state() ? "method" : "";
    } catch (const LoadFailure&) {
      throw;
    } catch (const std::exception& failure) {
      trial.error = json::quote(cause(failure));
    }
    return trial;
  }

  void run_all() const {
    const auto& files = workload();
    std::optional<Callee> callee;
    std::shared_ptr<Model> companion;
    for (size_t number = 0; number < scenarios().size(); ++number) {
      auto beat = heartbeat(number);
      const auto scenario = scenario_of(files, number);
      if (!callee || scenario["reset"].flag()) callee.emplace(files["model"]);
      if (!companion && files["bundle"]["path"].text != files["model"]["path"].text) companion = load(files["bundle"]);
      Feeder feeder(companion ? *companion : callee->model());
      for (const auto& call : scenario["calls"].items) {
        beat();
        auto trial = make_call(*callee, feeder, call);
        ran(number, trial);
        if (trial.error != "null") break;
      }
    }
  }

  void answer_calls() const {
    std::optional<Callee> callee;
    size_t number = 0;
    for (std::string line; !(line = read_line()).empty(); ++number) {
      set_alarm();
      auto call = json::Parser(std::move(line)).parse();
      if (!callee || call["reset"].flag()) callee.emplace(workload()["model"]);
      auto& method = callee->method(call["method"].text);
      Trial trial;
      try {
        auto arguments = engines_[0]->unpacked(call["arguments"]);
        trial.outputs = json::array(method.run(*arguments)->reports(trial.data));
      } catch (const std::exception& failure) {
        trial.error = json::quote(cause(failure));
        callee.reset();
      }
      alarm(0);  // the host may take its time
      ran(number, trial);
    }
  }

  std::unique_ptr<Meter> choose_meter() const {
    if (!request_["timing"]["counter"].null) return open_counter(request_["timing"]["counter"]);
    // With more threads, a model could be waiting for its own.
    if (request_["workloads"].items.size() == 1 || request_["threads"].number() != 1) return nullptr;
    auto clock = std::make_unique<QueueClock>();
    return clock->exists() ? std::move(clock) : nullptr;
  }

  void time(size_t number, int64_t process) const {
    auto beat = heartbeat(number);
    os::keep_freed_memory();
    const auto& files = request_["workloads"].items;
    const auto& timing = request_["timing"];
    std::unique_ptr<Meter> meter;
    std::vector<json::Value> own_scenarios;  // of each workload
    for (const auto& file : files) own_scenarios.push_back(scenario_of(file, number));
    std::deque<measure::Contender> contenders;
    measure::Padding padding;
    std::vector<std::string> reports;
    try {
      padding.add();
      for (size_t i = 0; i < files.size(); ++i) {
        size_t which = process % 2 ? files.size() - 1 - i : i;
        contenders.emplace_back(files[which], own_scenarios[which], beat);
        padding.add();
      }
      meter = choose_meter();
      for (auto& contender : contenders) contender.use(meter.get());
      measure::run(contenders, timing, beat);
      for (auto& contender : contenders) {
        reports.push_back(contender.report(timing["profile"].flag() && !process, !timing["counter"].null));
      }
    } catch (const NoCounter& error) {
      say(json::object({{"type", "\"Failed\""}, {"message", json::quote(error.what())}, {"uncounted", "true"}}));
      _exit(1);
    } catch (const LoadFailure&) {
      throw;
    } catch (const std::exception& failure) {
      Trial trial;
      trial.error = json::quote(cause(failure));
      return ran(number, trial);
    }
    if (process % 2) std::reverse(reports.begin(), reports.end());
    say(json::object({{"type", "\"Timed\""}, {"scenario", std::to_string(number)},
                      {"subjects", json::array(reports)}}));
  }

  int channel_;
  json::Value request_;
  std::vector<const Engine*> engines_;  // of the request's workloads
};
