// Makes the arguments of each call of a scenario. feeds.py is its twin.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine.h"

// A loaded model, with the methods that have been called on it.
class Callee {
 public:
  explicit Callee(const json::Value& file) : model_(load(file)) {}

  Model& model() const { return *model_; }

  // The one that the protocol's Call names.
  Method& called_by(const json::Value& call) { return method(call[call["callee"].text.empty() ? "method" : "callee"].text); }

  Method& method(const std::string& name) {
    auto& method = methods_[name];
    if (!method) method = model_->method(name);
    return *method;
  }

 private:
  std::shared_ptr<Model> model_;
  std::map<std::string, std::unique_ptr<Method>> methods_;
};

// Holds what the calls of one run of a scenario pass on to later ones. A `call` is the protocol's.
class Feeder {
 public:
  explicit Feeder(Model& bundle) : bundle_(bundle) {}

  // Regenerates and returns the call's sample, unless the call before had the same one.
  const Inputs* advance(const json::Value& call) {
    std::pair<std::string, int64_t> sample = {call["method"].text, call["index"].integer()};
    if (stored_ && sample == sample_) return nullptr;
    stored_ = bundle_.inputs(sample.first, sample.second);
    sample_ = sample;
    return stored_.get();
  }

  void forget_sample() { stored_.reset(); }

  std::shared_ptr<Inputs> arguments(const json::Value& call) const {
    if (call["feeds"].items.empty()) return stored_;
    auto arguments = stored_->copy();
    for (const auto& feed : call["feeds"].items) {
      const auto& keys = feed["keys"];
      if (feed["type"].text == "Link") {
        arguments->put_part(keys, *results_.at(feed["slot"].integer()), feed["source"]);
      } else if (feed["type"].text == "Chunk") {
        arguments->put_tensor(keys, chunk(stored_->tensor(keys), feed));
      } else if (feed["dtype"].text == "int") {
        arguments->put_integer(keys, integer(feed["values"].items.at(0)));
      } else {
        arguments->put_tensor(keys, integers(feed));
      }
    }
    return arguments;
  }

  void keep(const json::Value& call, const Result& result) {
    if (!call["keep"].null) results_[call["keep"].integer()] = result.lasting();
  }

  // Picks the top token of the call's row of logits, and reports that row as the only output.
  std::string pick(const json::Value& call, const Result& result, std::string& data) {
    auto logits = result.first_float_tensor();
    if (!logits || logits->sizes.empty() || logits->bytes.empty()) {
      throw std::runtime_error("it returns no logits to choose a token from");
    }
    size_t width = logits->width(), count = logits->sizes.back(), rows = logits->bytes.size() / width / count;
    data = logits->bytes.substr(std::min<size_t>(call["row"].integer(), rows - 1) * count * width, count * width);
    std::vector<double> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = reports::float_at(data.data() + i * width, logits->dtype);
    picked_.push_back(std::max_element(values.begin(), values.end()) - values.begin());
    std::string dtype = reports::dtype_name(logits->dtype);
    if (logits->dtype != reports::kBFloat16) {
      return json::array({reports::output({}, dtype, {logits->sizes.back()}, dtype, 0)});
    }
    data.clear();  // NumPy has no bfloat16
    for (double value : values) reports::append(data, static_cast<float>(value));
    return json::array({reports::output({}, dtype, {logits->sizes.back()}, "float32", 0)});
  }

 private:
  int64_t integer(const json::Value& value) const {
    return value.integer() >= 0 ? value.integer() : picked_.at(-1 - value.integer());
  }

  reports::Dense integers(const json::Value& feed) const {
    reports::Dense tensor = {reports::dtype_code(feed["dtype"].text), {}, ""};
    for (const auto& size : feed["shape"].items) tensor.sizes.push_back(size.integer());
    size_t width = tensor.dtype == reports::kInt64 ? 8 : tensor.dtype == reports::kInt32 ? 4 : 1;
    for (const auto& value : feed["values"].items) {
      int64_t number = integer(value);  // whose low bytes come first
      tensor.bytes.append(reinterpret_cast<const char*>(&number), width);
    }
    return tensor;
  }

  // Zeros fill the last chunk.
  static reports::Dense chunk(reports::Elements whole, const json::Value& feed) {
    size_t axis = feed["axis"].integer(), inner = whole.width;
    int64_t start = feed["start"].integer(), size = feed["size"].integer();
    int64_t length = std::min(size, whole.sizes.at(axis) - start);
    for (size_t i = axis + 1; i < whole.sizes.size(); ++i) inner *= whole.sizes[i];
    whole.data = static_cast<const char*>(whole.data) + start * whole.strides[axis] * whole.width;
    whole.sizes[axis] = length;
    auto part = reports::dense(whole);
    reports::Dense chunk = {part.dtype, part.sizes, ""};
    chunk.sizes[axis] = size;
    for (size_t at = 0; at < part.bytes.size(); at += length * inner) {
      chunk.bytes.append(part.bytes, at, length * inner).append((size - length) * inner, '\0');
    }
    return chunk;
  }

  Model& bundle_;
  std::pair<std::string, int64_t> sample_;
  std::shared_ptr<Inputs> stored_;
  std::map<int64_t, std::shared_ptr<const Result>> results_;
  std::vector<int64_t> picked_;
};
