// ExecuTorch's loaded methods, and the values that go into them and come out. Only executorch.cpp
// includes this.
#pragma once

#include <executorch/runtime/platform/platform.h>

#include <algorithm>
#include <list>
#include <numeric>

#include "engine.h"
#include "executorch_module.h"

namespace {

namespace et = executorch::runtime;
using Tensor = executorch::aten::Tensor;
using reports::kBFloat16;

// The runtime returns only a number, and logs the cause.
std::vector<std::string> logged;

void log_message(et_timestamp_t, et_pal_log_level_t level, const char*, const char*, size_t, const char* message, size_t) {
  if (level == kFatal) std::fprintf(stderr, "%s\n", message);
  if (level == kError && logged.size() < 2) logged.emplace_back(message);
}

void check(et::Error error) {
  std::string said;
  for (const auto& line : logged) said += (said.empty() ? "" : "; ") + line;
  logged.clear();
  if (error == et::Error::Ok) return;
  throw std::runtime_error(said.empty() ? "ExecuTorch's error " + std::to_string(static_cast<int>(error)) : said);
}

reports::Elements elements(const Tensor& x) {
  return {x.const_data_ptr(), static_cast<int>(x.scalar_type()), static_cast<size_t>(x.element_size()),
          {x.sizes().begin(), x.sizes().end()}, {x.strides().begin(), x.strides().end()}};
}

std::string python_type(const et::EValue& value) {
  return value.isBool() ? "bool" : value.isInt() ? "int" : value.isDouble() ? "float" : value.isNone() ? "None" : "object";
}

// A loaded method, with the module that owns its memory.
struct Loaded {
  Loaded(std::shared_ptr<Module> owner, const std::string& name, et::EventTracer* tracer = nullptr)
      : module(std::move(owner)) {
    check(module->load_method(name, tracer));
    method = module->method(name);
    for (size_t i = 0; i < method->outputs_size(); ++i) {
      if (!method->get_output(i).isTensor() || method->get_output(i).toTensor().const_data_ptr()) continue;
      auto info = method->method_meta().output_tensor_meta(i);
      if (!info.ok() || info->is_memory_planned() || !info->nbytes()) continue;
      unplanned.emplace_back(info->nbytes());
      check(method->set_output_data_ptr(unplanned.back().data(), info->nbytes(), i));
    }
  }

  std::shared_ptr<Module> module;
  et::Method* method;
  std::list<std::vector<char>> unplanned;  // outputs that the caller has to give memory
};

std::string output_report(const et::EValue& value, size_t index, std::string& data) {
  reports::Keys keys = {std::to_string(index)};
  size_t offset = data.size();
  if (value.isTensor()) {
    auto x = elements(value.toTensor());
    reports::each_element(x, false, [&](const char* bytes, size_t size) {
      if (x.dtype != kBFloat16) return void(data.append(bytes, size));
      for (size_t i = 0; i < size; i += 2) data.append(2, '\0').append(bytes + i, 2);  // NumPy has only float32
    });
    std::string dtype = reports::dtype_name(x.dtype);
    bool known = x.dtype <= 11 ? x.dtype != 8 : x.dtype >= 27;
    return reports::output(keys, dtype, x.sizes, x.dtype == kBFloat16 ? "float32" : known ? dtype : "", offset);
  }
  if (value.isString()) {
    data.append(value.toString().data(), value.toString().size());
    return reports::output(keys, "str", {static_cast<int64_t>(data.size() - offset)}, "uint8", offset);
  }
  if (value.isNone()) return reports::output(keys, "None", {0}, "uint8", offset);
  if (value.isBool()) reports::append(data, value.toBool());
  if (value.isInt()) reports::append(data, value.toInt());
  if (value.isDouble()) reports::append(data, value.toDouble());
  const char* stored_as = value.isBool() ? "bool" : value.isInt() ? "int64" : value.isDouble() ? "float64" : "";
  return reports::output(keys, python_type(value), {}, stored_as, offset);
}

// A tensor with memory of its own, in the order of axes that a method reads it in.
struct OwnTensor {
  OwnTensor(reports::Dense tensor, std::vector<executorch::aten::DimOrderType> axes)
      : bytes(std::move(tensor.bytes)), sizes(tensor.sizes.begin(), tensor.sizes.end()), order(std::move(axes)),
        strides(sizes.size()),
        impl(static_cast<executorch::aten::ScalarType>(tensor.dtype), sizes.size(), sizes.data(), bytes.data(), order.data(), strides.data()) {
    int32_t step = 1;
    for (size_t i = order.size(); i--; step *= std::max(sizes[order[i]], 1)) strides[order[i]] = step;
  }

  std::string bytes;
  std::vector<executorch::aten::SizesType> sizes;
  std::vector<executorch::aten::DimOrderType> order;
  std::vector<executorch::aten::StridesType> strides;
  executorch::aten::TensorImpl impl;
};

// A flat list of values, with whatever keeps their memory alive.
struct Values {
  void own(size_t index, reports::Dense tensor, std::vector<executorch::aten::DimOrderType> order) {
    auto owned = std::make_shared<OwnTensor>(std::move(tensor), std::move(order));
    values.at(index) = Tensor(&owned->impl);
    owners.push_back(owned);
  }

  std::vector<et::EValue> values;
  std::vector<std::shared_ptr<const void>> owners;
};

struct Returned : Result, Values {
  std::vector<std::string> reports(std::string& data) const override {
    std::vector<std::string> rows;
    for (const auto& value : values) rows.push_back(output_report(value, rows.size(), data));
    return rows;
  }

  std::optional<reports::Dense> first_float_tensor() const override {
    for (const auto& value : values) {
      if (value.isTensor() && reports::is_float(elements(value.toTensor()).dtype)) return reports::dense(elements(value.toTensor()));
    }
    return std::nullopt;
  }

  std::shared_ptr<const Result> lasting() const override {
    auto copy = std::make_shared<Returned>(*this);
    for (size_t i = 0; i < values.size(); ++i) {
      if (!values[i].isTensor()) continue;
      const auto& x = values[i].toTensor();
      reports::Dense raw = {elements(x).dtype, elements(x).sizes, {x.const_data_ptr<char>(), x.nbytes()}};
      copy->own(i, std::move(raw), {x.dim_order().begin(), x.dim_order().end()});
    }
    return copy;
  }
};

// One call's arguments. A key is a position here.
struct Sample : Inputs, Values {
  // The outputs of a sample's own method, where that method left them.
  explicit Sample(Loaded maker, const std::vector<et::EValue>& arguments = {}) {
    auto loaded = std::make_shared<Loaded>(std::move(maker));
    check(loaded->method->set_inputs({arguments.data(), arguments.size()}));
    check(loaded->method->execute());
    for (size_t i = 0; i < loaded->method->outputs_size(); ++i) values.push_back(loaded->method->get_output(i));
    owners.push_back(loaded);
  }

  // From the protocol's Arguments, which the host has flattened.
  explicit Sample(const json::Value& arguments) {
    for (const auto& x : arguments.items) {
      auto& value = values.emplace_back();
      if (x["type"].text == "Tensor") {
        auto order = x["order"].integers();
        own(values.size() - 1, {reports::dtype_code(x["dtype"].text), x["shape"].integers(), x["data"].bytes()},
            {order.begin(), order.end()});
      } else if (x["kind"].text == "bool") {
        value = x["text"].text == "True";
      } else if (x["kind"].text == "int") {
        value = x["text"].integer();
      } else if (x["kind"].text == "float") {
        value = x["text"].number();
      }
    }
  }

  std::string reports() const override {
    std::vector<std::string> rows;
    for (const auto& value : values) {
      reports::Keys keys = {std::to_string(rows.size())};
      if (value.isTensor()) {
        reports::Checksum checksum;
        reports::each_element(elements(value.toTensor()), true, checksum);
        rows.push_back(reports::tensor_input(keys, elements(value.toTensor()), checksum.value()));
        continue;
      }
      std::string text = value.isBool() ? (value.toBool() ? "True" : "False")
                         : value.isInt() ? std::to_string(value.toInt())
                         : value.isDouble() ? reports::float_text(value.toDouble()) : "";
      rows.push_back(reports::other_input(keys, python_type(value), text));
    }
    return json::array(rows);
  }

  reports::Elements tensor(const json::Value& keys) const override { return elements(values.at(position(keys)).toTensor()); }

  std::shared_ptr<Inputs> copy() const override { return std::make_shared<Sample>(*this); }

  void put_tensor(const json::Value& keys, reports::Dense tensor) override {
    std::vector<executorch::aten::DimOrderType> order(tensor.sizes.size());
    std::iota(order.begin(), order.end(), 0);
    own(position(keys), std::move(tensor), order);
  }

  void put_integer(const json::Value& keys, int64_t value) override { values.at(position(keys)) = value; }

  void put_part(const json::Value& keys, const Result& result, const json::Value& source) override {
    const auto& earlier = static_cast<const Returned&>(result);
    values.at(position(keys)) = earlier.values.at(position(source));
    owners.insert(owners.end(), earlier.owners.begin(), earlier.owners.end());
  }

  static size_t position(const json::Value& keys) { return keys.items.at(0).integer(); }
};

}  // namespace
