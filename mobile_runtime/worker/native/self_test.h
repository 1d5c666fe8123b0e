// --verify: runs the self-test that a model carries. See docs/apps.md.
#pragma once

#include <algorithm>
#include <iostream>

#include "engine.h"

namespace self_test {

inline std::string field(const json::Value& entry, const std::string& name) {
  return std::count(entry.keys.begin(), entry.keys.end(), name) ? entry[name].text : "";
}

// Returns why a step of an entry of the model's index is not judged, or nothing.
inline std::string unchecked(const json::Value& sample) {
  for (const auto& step : sample["steps"].items) {
    if (auto reason = field(step, "unchecked"); !reason.empty()) return reason;
  }
  return "";
}

// Prints each sample's score, and returns whether all were checked and passed.
inline bool run(const Engine& engine, Model& model) {
  auto text = model.index();
  if (text.empty()) {
    throw std::runtime_error("the model has no self-test; add one with `model-bundler add --self-test`, "
                             "or run `model-bundler verify` with --device");
  }
  auto index = json::Parser(text).parse();
  const auto& samples = index["samples"].items;
  std::vector<double> scores;
  try {
    scores = model.scores();
  } catch (const std::exception& error) {
    std::cout << "FAILED: error (" << cause(error) << ") on " << engine.runtime() << kBuildNote << std::endl;
    return false;
  }
  size_t passed = 0, failed = 0, next = 0;
  for (const auto& sample : samples) {
    const auto& step = sample["steps"].items.at(0);
    std::cout << step["method"].text << "[" << step["index"].text << "]: ";
    try {
      auto left_out = field(sample, "left_out"), gap = unchecked(sample);
      double score = 0;
      if (left_out.empty() && !scores.empty()) {
        score = scores.at(next++);
        // Lite files of version 0.2.0 give NaN for what they cannot judge.
        if (!gap.empty() && field(index, "model").empty()) score = 0;
      } else if (gap.empty() && step["index"].integer() < model.count(step["method"].text)) {
        score = model.score(step["method"].text, step["index"].integer());
      } else if (gap.empty()) {
        gap = left_out.empty() ? "its self-test is older; renew it with `model-bundler add --self-test`" : left_out;
      }
      if (score <= 1 && !gap.empty()) {
        std::cout << "unchecked (" << gap << ")\n";
        continue;
      }
      ++(score <= 1 ? passed : failed);  // NaN fails
      std::cout << (score <= 1 ? "ok" : "wrong output") << " (score " << score << ")\n";
    } catch (const std::exception& error) {
      ++failed;
      std::cout << "error (" << cause(error) << ")\n";
    }
  }
  std::cout << (failed ? "FAILED" : passed < samples.size() ? "PARTLY CHECKED" : "OK") << ": " << passed << " of "
            << samples.size() << " passed on " << engine.runtime() << kBuildNote << std::endl;
  return passed == samples.size();
}

}  // namespace self_test
