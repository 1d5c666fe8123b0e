// --verify: runs the self-test that a model carries. See docs/self-test.md.
#pragma once

#include <algorithm>
#include <iostream>

#include "engine.h"

namespace self_test {

// Returns why the runner has no score for an entry of the model's index, or nothing.
inline std::string gap(Model& model, const json::Value& step) {
  if (std::count(step.keys.begin(), step.keys.end(), "unchecked")) return step["unchecked"].text;
  bool is_sample = step["index"].integer() < model.count(step["method"].text);
  return is_sample ? "" : "by itself, the runner runs no scenarios";
}

// Prints each sample's score, and returns whether all were checked and passed.
inline bool run(const Engine& engine, Model& model) {
  auto text = model.index();
  if (text.empty()) {
    throw std::runtime_error("the model has no self-test; add one with `model-bundler add --self-test`, "
                             "or run `model-bundler verify` with --device");
  }
  auto samples = json::Parser(text).parse()["samples"].items;
  size_t passed = 0, failed = 0;
  for (size_t position = 0; position < samples.size(); ++position) {
    const auto& step = samples[position]["steps"].items.at(0);
    std::cout << step["method"].text << "[" << step["index"].text << "]: ";
    try {
      if (auto reason = gap(model, step); !reason.empty()) {
        std::cout << "unchecked (" << reason << ")\n";
        continue;
      }
      double score = model.score(step["method"].text, step["index"].integer(), position);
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
