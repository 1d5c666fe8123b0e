// Times one sample, on one model or on two by turns. stopwatch.py is its twin: keep them alike.
#pragma once

#include <malloc.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <thread>

#include "engine.h"

namespace measure {

constexpr size_t kBlock = 5, kMostWarmup = 200, kLeastRuns = 5, kMostRuns = 10000;
constexpr size_t kRegenerations = 5, kProfiled = 5;
using Times = std::vector<int64_t>;

inline int64_t status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.rfind(field + ":", 0) == 0) return 1024 * std::stoll(line.substr(field.size() + 1));
  }
  return 0;
}

// Resident bytes, less the pages of libraries.
inline int64_t own_memory(const char* field) { return status_bytes(field) - status_bytes("RssFile"); }

// See keep_freed_memory in memory.py.
inline void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  mallopt(M_MMAP_THRESHOLD, 1 << 25);
#endif
}

inline int64_t median(Times times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

// Whether the last block of calls was no longer faster than the one before.
inline bool steady(const Times& times) {
  if (times.size() < 2 * kBlock) return false;
  auto last = times.end() - kBlock;
  return median({last, times.end()}) >= 0.98 * median({last - kBlock, last});
}

// Whether the median's 95% interval is within `precision` of it.
inline bool precise(const Times& taken, double precision) {
  if (taken.size() % (4 * kBlock)) return false;
  Times times = taken;
  std::sort(times.begin(), times.end());
  size_t middle = times.size() / 2, reach = std::ceil(0.98 * std::sqrt(times.size()));
  return times[middle + reach] - times[middle - reach] <= 2 * precision * times[middle];
}

// One model with its sample, loaded and called once.
class Contender {
 public:
  // `files` is the protocol's Subject, and `sample` its Call.
  Contender(const json::Value& files, const json::Value& sample)
      : engine_(files["model"]["engine"].text), name_(sample["method"].text), index_(sample["index"].integer()) {
    warmup.reserve(kMostWarmup);  // so that measuring leaves the heap as the model left it
    times.reserve(kMostRuns);
    baseline_ = own_memory("VmRSS");
    int64_t start = now_ns();
    model_ = load(files["model"]);
    method_ = model_->method(name_);
    load_ = now_ns() - start;
    bundle_ = files["bundle"]["path"].text == files["model"]["path"].text ? model_ : load(files["bundle"]);
    inputs_ = regenerate();
    auto before = inputs_->reports();
    std::ofstream("/proc/self/clear_refs") << "5";
    first_ = call();
    spoils_inputs_ = inputs_->reports() != before;
  }

  int64_t call() { return method_->time(*(spoils_inputs_ ? regenerate() : inputs_)); }

  std::string report(bool profile) {
    int64_t peak = own_memory("VmHWM");
    Times regenerations;
    while (regenerations.size() < kRegenerations) {
      int64_t start = now_ns();
      regenerate();
      regenerations.push_back(now_ns() - start);
    }
    return json::object({{"engine", json::quote(engine_)},
                         {"load_ns", std::to_string(load_)},
                         {"regenerate_ns", json::integers(regenerations)},
                         {"first_ns", std::to_string(first_)},
                         {"warmup_ns", json::integers(warmup)},
                         {"times_ns", json::integers(times)},
                         {"peak_memory_bytes", peak ? std::to_string(std::max<int64_t>(peak - baseline_, 0)) : "null"},
                         {"profile", profile ? profiled() : "[]"}});
  }

  Times warmup, times;

 private:
  std::shared_ptr<Inputs> regenerate() const { return bundle_->inputs(name_, index_); }

  std::string profiled() const {
    std::vector<std::shared_ptr<Inputs>> calls;
    while (calls.size() < kProfiled) calls.push_back(regenerate());
    return method_->profile(calls);
  }

  std::string engine_, name_;
  int64_t index_, baseline_, load_, first_;
  std::shared_ptr<Model> model_, bundle_;
  std::unique_ptr<Method> method_;
  std::shared_ptr<Inputs> inputs_;
  bool spoils_inputs_ = false;
};

// Calls the contenders by turns, in an order that flips each round: AB, BA, AB, ...
inline void run(std::vector<Contender>& contenders, const json::Value& timing, const std::function<void()>& heartbeat) {
  const double budget = timing["seconds"].number() * 1e9, pause = timing["pause"].number();
  int64_t next_beat = 0;
  auto round = [&](Times Contender::*kept) {
    if (now_ns() > next_beat) {
      heartbeat();
      next_beat = now_ns() + 500'000'000;
    }
    size_t flip = (contenders[0].*kept).size() % 2;
    for (size_t i = 0; i < contenders.size(); ++i) {
      auto& contender = contenders[flip ? contenders.size() - 1 - i : i];
      if (pause > 0) std::this_thread::sleep_for(std::chrono::duration<double>(pause));
      (contender.*kept).push_back(contender.call());
    }
  };
  auto all = [&](auto holds) { return std::all_of(contenders.begin(), contenders.end(), holds); };

  const Times &warmup = contenders[0].warmup, &times = contenders[0].times;
  int64_t start = now_ns();
  auto warm = [&] {
    if (!timing["warmup"].null) return static_cast<int64_t>(warmup.size()) >= timing["warmup"].integer();
    if (warmup.size() >= kMostWarmup || (warmup.size() >= 2 && now_ns() - start > budget)) return true;
    return all([](const Contender& contender) { return steady(contender.warmup); });
  };
  while (!warm()) round(&Contender::warmup);

  start = now_ns();
  auto enough = [&] {
    if (!timing["runs"].null) return static_cast<int64_t>(times.size()) >= timing["runs"].integer();
    if (times.size() < kLeastRuns) return false;
    if (times.size() >= kMostRuns || now_ns() - start > budget) return true;
    const auto& precision = timing["precision"];
    return !precision.null && all([&](const Contender& contender) { return precise(contender.times, precision.number()); });
  };
  while (!enough()) round(&Contender::times);
}

}  // namespace measure
