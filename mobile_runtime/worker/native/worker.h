// The worker's side of the protocol: see protocol.py, and worker.py for its twin.
#pragma once

#include <dlfcn.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <iostream>
#include <random>

#include "measure.h"

class Worker {
 public:
  static constexpr int kProtocol = 2;

  Worker() : channel_(dup(STDOUT_FILENO)) { dup2(STDERR_FILENO, STDOUT_FILENO); }  // models may print

  void serve() {
    attempt([&] {
      std::string line;
      std::getline(std::cin, line);
      job_ = json::Parser(line).parse();
      if (job_["protocol"].integer() != kProtocol) {
        throw std::runtime_error("the runner is from another version of model-bundler; build it again");
      }
      prepare();
      if (job_["timing"].null) return in_child([&] { run_all(); });
      auto calls = list_calls();
      for (int64_t process = 0; process < job_["timing"]["processes"].integer(); ++process) {
        for (const auto& call : calls) in_child([&] { time(call, process); });
      }
    });
  }

 private:
  struct Call {
    std::string method;
    std::vector<int64_t> indices;  // one for each subject
    bool stateful;
  };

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
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      for (const auto* engine : engines_) {
        if (!job_["threads"].null) engine->set_threads(job_["threads"].integer());
      }
      attempt(step);
      _exit(0);
    }
    close(alive[1]);
    // The host holds our stdin open for as long as it listens. The child dies with this process.
    pollfd ends[] = {{STDIN_FILENO, POLLIN, 0}, {alive[0], POLLIN, 0}};
    while (poll(ends, 2, -1) < 0 && errno == EINTR) {}
    if (ends[0].revents) _exit(1);
    close(alive[0]);
    int status = 0;
    waitpid(child, &status, 0);
    if (WIFSIGNALED(status)) fail("", "", WTERMSIG(status));
    if (WEXITSTATUS(status)) _exit(1);
  }

  void prepare() {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (const auto& cpu : job_["cpus"].items) CPU_SET(cpu.integer(), &cpus);
    if (CPU_COUNT(&cpus) && sched_setaffinity(0, sizeof cpus, &cpus)) {
      throw std::runtime_error("the device has no such CPU; check --cpus");
    }
    std::string runtimes, quantized;
    for (const auto& subject : job_["subjects"].items) {
      const auto* engine = &engine_called(subject["model"]["engine"].text);
      if (std::count(engines_.begin(), engines_.end(), engine)) continue;
      runtimes += (engines_.empty() ? "" : " and ") + engine->runtime();
      quantized += engine->select_quantized_engine(job_["quantized_engine"].text);
      engines_.push_back(engine);
    }
    for (const auto& library : job_["libraries"].items) {
      if (!dlopen(library.text.c_str(), RTLD_NOW | RTLD_LOCAL)) throw std::runtime_error(dlerror());
    }
    say(json::object({{"type", "\"Started\""}, {"runtime", json::quote(runtimes)}, {"quantized_engine", json::quote(quantized)}}));
  }

  std::vector<Call> list_calls() const {
    std::vector<Call> calls;
    std::shared_ptr<Model> loaded;
    auto samples = [&]() -> Model& {
      if (!loaded) loaded = load(job_["subjects"].items[0]["samples"]);
      return *loaded;
    };
    auto add_all = [&](const std::string& method) {
      for (int64_t i = 0, count = samples().count(method); i < count; ++i) calls.push_back({method, {i, i}, true});
    };
    if (job_["tasks"].null) {
      for (const auto& method : samples().methods_with_samples()) add_all(method);
    }
    for (const auto& task : job_["tasks"].items) {
      if (task["indices"].null) add_all(task["method"].text);
      const auto &own = task["indices"].items, &other = task["other_indices"].items;
      for (size_t i = 0; i < own.size(); ++i) {
        int64_t second = (other.empty() ? own : other)[i].integer();
        calls.push_back({task["method"].text, {own[i].integer(), second}, task["stateful"].flag()});
      }
    }
    return calls;
  }

  void began(const Call& call) const {
    alarm(std::min(job_["timeout"].number(), 1e8) + 10);  // in case the host is gone without a word
    say(json::object({{"type", "\"Began\""}, {"method", json::quote(call.method)}, {"index", std::to_string(call.indices[0])}}));
  }

  void ran(const Call& call, const std::string& inputs, const std::string& outputs, const std::string& data,
           const std::string& randomness, const std::string& error) const {
    say(json::object({{"type", "\"Ran\""}, {"method", json::quote(call.method)},
                      {"index", std::to_string(call.indices[0])}, {"engine", json::quote(job_["subjects"].items[0]["model"]["engine"].text)},
                      {"inputs", inputs}, {"outputs", outputs}, {"randomness", json::quote(randomness)},
                      {"error", error}, {"data_bytes", std::to_string(data.size())}}), data);
  }

  void run_all() const {
    const auto& files = job_["subjects"].items[0];
    auto random_state = [&] { return engines_[0]->random_state(); };
    std::shared_ptr<Model> model, companion;
    for (const auto& call : list_calls()) {
      began(call);
      if (!model) model = load(files["model"]);
      if (!companion && files["samples"]["path"].text != files["model"]["path"].text) companion = load(files["samples"]);
      std::string inputs = "null", outputs = "[]", data, randomness, error = "null";
      try {
        uint32_t before = random_state();
        auto arguments = (companion ? companion : model)->inputs(call.method, call.indices[0]);
        uint32_t between = random_state();
        inputs = arguments->reports();
        outputs = model->method(call.method)->run(*arguments, data);
        randomness = before != between ? "input" : between != random_state() ? "method" : "";
      } catch (const LoadFailure&) {
        throw;
      } catch (const std::exception& failure) {
        error = json::quote(cause(failure));
      }
      ran(call, inputs, outputs, data, randomness, error);
      if (call.stateful) model.reset();  // each sample starts from the saved state
    }
  }

  void time(const Call& call, int64_t process) const {
    began(call);
    measure::keep_freed_memory();
    const auto& files = job_["subjects"].items;
    std::vector<measure::Subject> subjects;
    std::vector<std::vector<char>> padding;
    std::random_device random;
    std::vector<std::string> reports;
    try {
      // Where a model lies in memory moves its time, so that varies between processes.
      for (size_t i = 0; i < files.size(); ++i) {
        size_t which = process % 2 ? files.size() - 1 - i : i;
        padding.emplace_back(random() % 65536);
        subjects.emplace_back(files[which], call.method, call.indices[which]);
      }
      measure::run(subjects, job_["timing"], [&] { began(call); });
      for (auto& subject : subjects) reports.push_back(subject.report(job_["timing"]["profile"].flag() && !process));
    } catch (const LoadFailure&) {
      throw;
    } catch (const std::exception& failure) {
      return ran(call, "null", "[]", "", "", json::quote(cause(failure)));
    }
    if (process % 2) std::reverse(reports.begin(), reports.end());
    say(json::object({{"type", "\"Timed\""}, {"method", json::quote(call.method)},
                      {"index", std::to_string(call.indices[0])}, {"subjects", json::array(reports)}}));
  }

  int channel_;
  json::Value job_;
  std::vector<const Engine*> engines_;  // of the job's subjects
};
