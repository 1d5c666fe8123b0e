// Times one scenario, on one model or on two by turns. stopwatch.py is its twin: keep them alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <deque>
#include <random>
#include <thread>

#include "contender.h"

namespace measure {

constexpr size_t kBlock = 5, kLeastRuns = 5;

// Blocks of random sizes, untouched, which move what the heap gives out next. See memory.py.
class Padding {
 public:
  void add() {
    constexpr int kBlocks = 8, kLeastBits = 11, kMostBits = 17;
    std::uniform_real_distribution<double> bits(kLeastBits, kMostBits);
    for (int i = 0; i < kBlocks; ++i) blocks_.emplace_back(new char[static_cast<size_t>(std::exp2(bits(random_)))]);
  }

 private:
  std::random_device random_;
  std::vector<std::unique_ptr<char[]>> blocks_;
};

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

// Calls the contenders by turns, in an order that flips each round: AB, BA, AB, ...
inline void run(std::deque<Contender>& contenders, const json::Value& timing, const std::function<void()>& heartbeat) {
  const double budget = timing["seconds"].number() * 1e9, pause = timing["pause"].number();
  auto round = [&](bool warming) {
    heartbeat();
    size_t flip = (warming ? contenders[0].warmup : contenders[0].times).size() % 2;
    for (size_t i = 0; i < contenders.size(); ++i) {
      if (pause > 0) std::this_thread::sleep_for(std::chrono::duration<double>(pause));
      contenders[flip ? contenders.size() - 1 - i : i].run(warming);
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
  while (!warm()) round(true);

  start = now_ns();
  auto enough = [&] {
    if (!timing["runs"].null) return static_cast<int64_t>(times.size()) >= timing["runs"].integer();
    if (times.size() < kLeastRuns) return false;
    if (times.size() >= kMostRuns || now_ns() - start > budget) return true;
    const auto& precision = timing["precision"];
    return !precision.null && all([&](const Contender& contender) { return precise(contender.times, precision.number()); });
  };
  while (!enough()) round(false);
}

}  // namespace measure
