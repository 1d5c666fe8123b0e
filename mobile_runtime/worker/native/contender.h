// One model with its scenario, as measure.h times it. contender.py is its twin.
#pragma once

#include <numeric>
#include <optional>

#include "feeds.h"
#include "meters.h"

namespace measure {

constexpr size_t kMostWarmup = 200, kMostRuns = 10000, kRegenerations = 5, kProfiled = 5;
using Times = std::vector<int64_t>;

// Making one loads the model, and runs the scenario once.
class Contender {
 public:
  // `workload` and `scenario` are the protocol's.
  Contender(const json::Value& workload, const json::Value& scenario, std::function<void()> heartbeat)
      : workload_(workload), calls_(scenario["calls"].items), lifetime_(scenario["lifetime"].integer()),
        heartbeat_(std::move(heartbeat)) {
    warmup.reserve(kMostWarmup);  // so that measuring leaves the heap as the model left it
    times.reserve(kMostRuns);
    waits_.reserve(kMostRuns);
    baseline_ = os::own_memory();
    int64_t start = now_ns();
    load_model();
    load_ = now_ns() - start;
    if (workload["bundle"]["path"].text != workload["model"]["path"].text) companion_ = load(workload["bundle"]);
    if (calls_.size() == 1 && calls_[0]["feeds"].items.empty()) reusable_ = regenerate();
    auto before = reusable_ ? reusable_->reports() : "";
    os::reset_peak_memory();
    first_ = run_calls();
    if (reusable_ && reusable_->reports() != before) reusable_.reset();
  }

  // From now on, measures with this in place of the plain clock.
  void use(Meter* meter) {
    meter_ = meter;
    for (const auto& call : calls_) callee_->called_by(call).meter = meter;
  }

  // Measures the scenario once. A model whose state overruns is loaded again, unmeasured.
  void run(bool warming) {
    if (age_ == lifetime_) restore();
    int64_t elapsed;
    try {
      elapsed = run_calls();
    } catch (const NoCounter&) {
      throw;
    } catch (const std::exception&) {
      if (!age_) throw;
      lifetime_ = age_;
      restore();
      elapsed = run_calls();
    }
    ++age_;
    (warming ? warmup : times).push_back(elapsed);
    if (!warming && meter_) waits_.push_back(meter_->waited);
    if (!warming && calls_.size() > 1) call_times_.push_back(json::integers(last_calls_));
  }

  // The protocol's Measurement.
  std::string report(bool profile, bool counting) {
    use(nullptr);
    int64_t peak = os::own_peak_memory();
    Times regenerations;
    while (regenerations.size() < (counting ? 1 : kRegenerations)) {  // each is slow under Callgrind
      int64_t start = now_ns();
      regenerate();
      regenerations.push_back(now_ns() - start);
    }
    return json::object({{"engine", json::quote(workload_["model"]["engine"].text)},
                         {"load_ns", std::to_string(load_)},
                         {"regenerate_ns", json::integers(regenerations)},
                         {"first_ns", std::to_string(first_)},
                         {"warmup_ns", json::integers(warmup)},
                         {"times_ns", json::integers(times)},
                         {"waits_ns", json::integers(waits_)},
                         {"calls_ns", json::array(call_times_)},
                         {"restores", std::to_string(restores_)},
                         {"peak_memory_bytes", peak ? std::to_string(std::max<int64_t>(peak - baseline_, 0)) : "null"},
                         {"profile", profile ? profiled() : "[]"}});
  }

  Times warmup, times;

 private:
  Model& bundle() const { return companion_ ? *companion_ : callee_->model(); }

  std::shared_ptr<Inputs> regenerate() const {
    return bundle().inputs(calls_[0]["method"].text, calls_[0]["index"].integer());
  }

  void load_model() {
    callee_.emplace(workload_["model"]);
    use(meter_);  // which loads the methods
    first_method_ = &callee_->called_by(calls_[0]);
  }

  void restore() {
    bool reuses = reusable_ != nullptr;
    reusable_.reset();
    load_model();
    if (reuses) reusable_ = regenerate();
    age_ = 0;
    ++restores_;
  }

  int64_t feed_and_time(Feeder& feeder, const json::Value& call) {
    heartbeat_();
    feeder.advance(call);
    auto& method = callee_->called_by(call);
    auto arguments = feeder.arguments(call);
    if (call["keep"].null) return method.time(*arguments);
    auto result = method.run(*arguments);
    feeder.keep(call, *result);
    return result->elapsed;
  }

  int64_t run_calls() {
    if (meter_) meter_->waited = 0;
    if (reusable_) return first_method_->time(*reusable_);
    Feeder feeder(bundle());
    last_calls_.clear();
    for (const auto& call : calls_) last_calls_.push_back(feed_and_time(feeder, call));
    return std::accumulate(last_calls_.begin(), last_calls_.end(), int64_t{0});
  }

  // Profiles the scenario's last call, from the saved state if that has to be restored.
  std::string profiled() {
    if (lifetime_) restore();
    Feeder feeder(bundle());
    for (size_t i = 0; i + 1 < calls_.size(); ++i) feed_and_time(feeder, calls_[i]);
    std::vector<std::shared_ptr<Inputs>> calls;
    while (calls.size() < std::min(lifetime_ ? lifetime_ : kProfiled, kProfiled)) {
      feeder.forget_sample();
      feeder.advance(calls_.back());
      calls.push_back(feeder.arguments(calls_.back()));
    }
    return callee_->called_by(calls_.back()).profile(calls);
  }

  const json::Value& workload_;
  const std::vector<json::Value>& calls_;
  size_t lifetime_, age_ = 1, restores_ = 0;  // the first two in runs since the model was loaded
  std::function<void()> heartbeat_;
  int64_t baseline_, load_, first_;
  std::optional<Callee> callee_;
  Method* first_method_;
  std::shared_ptr<Model> companion_;
  std::shared_ptr<Inputs> reusable_;  // the arguments of a single call that does not overwrite them
  Meter* meter_ = nullptr;
  Times last_calls_, waits_;
  std::vector<std::string> call_times_;
};

}  // namespace measure
