// What a call is measured with, beside the plain clock. meters.py is its twin.
#pragma once

#include <algorithm>
#include <cstdio>

#include "engine.h"

// Times calls, and adds up how long this thread stood waiting for a CPU during them.
class QueueClock : public Meter {
 public:
  bool exists() const { return queue_.waited_ns() >= 0; }

  void start() override {
    before_ = queue_.waited_ns();
    start_ = now_ns();
  }

  int64_t stop() override {
    int64_t elapsed = now_ns() - start_, wait = queue_.waited_ns() - before_;
    if (wait < elapsed) waited += wait;  // or else it fell just outside the call
    return elapsed;
  }

 private:
  os::RunQueue queue_;
  int64_t before_ = 0, start_ = 0;
};

// This counter does not work here, though another may.
struct NoCounter : std::runtime_error {
  using std::runtime_error::runtime_error;
};

class PerfCounter : public Meter {
 public:
  PerfCounter(int64_t kind, int64_t config) : event_(kind, config) {
    if (!event_.error.empty()) throw NoCounter(event_.error);
  }

  void start() override { event_.enable(true); }

  int64_t stop() override {
    event_.enable(false);
    int64_t before = total_;
    total_ = event_.total();
    if (total_ <= before) throw NoCounter("the counter missed part of a call");
    return total_ - before;
  }

 private:
  os::PerfEvent event_;
  int64_t total_ = 0;
};

// Steers the Callgrind that this process runs under, and reads what it writes.
class CallgrindCounter : public Meter {
 public:
  explicit CallgrindCounter(const std::string& prefix) : prefix_(prefix + "." + std::to_string(getpid()) + ".") {
    os::ask_valgrind(kInstrument);
  }

  void start() override { os::ask_valgrind(kZero); }

  int64_t stop() override {
    os::ask_valgrind(kDump);
    const std::string path = prefix_ + std::to_string(++dumps_), label = "totals: ";
    std::ifstream file(path);
    std::remove(path.c_str());
    for (std::string line; std::getline(file, line);) {
      if (line.rfind(label, 0) == 0) return std::stoll(line.substr(label.size()));
    }
    throw NoCounter("Callgrind wrote no count to " + path);
  }

 private:
  static constexpr uint64_t kDump = 0x43540000, kZero = kDump + 1, kInstrument = kDump + 4;
  std::string prefix_;
  int dumps_ = 0;
};

// `wanted` is the protocol's PerfEvent or Callgrind.
inline std::unique_ptr<Meter> open_counter(const json::Value& wanted) {
  if (wanted["type"].text == "Callgrind") return std::make_unique<CallgrindCounter>(wanted["prefix"].text);
  return std::make_unique<PerfCounter>(wanted["kind"].integer(), wanted["config"].integer());
}
