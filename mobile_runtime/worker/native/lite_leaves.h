// Flattens arguments and outputs as leaves.py does, for the host to judge.
#pragma once

#include <ATen/core/ivalue.h>

#include <functional>

#include "reports.h"

namespace leaves {

using reports::Keys;
using Visit = std::function<void(const Keys&, const c10::IValue&)>;

inline reports::Elements elements(const at::Tensor& x) {
  return {x.data_ptr(), static_cast<int>(x.scalar_type()), static_cast<size_t>(x.element_size()),
          x.sizes().vec(), x.strides().vec()};
}

inline std::string scalar_text(const c10::IValue& value) {
  if (value.isBool()) return value.toBool() ? "True" : "False";
  if (value.isInt()) return std::to_string(value.toInt());
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice().str();
  return value.isDouble() ? reports::float_text(value.toDouble()) : "";
}

inline std::string python_type(const c10::IValue& value) {
  if (value.isBool()) return "bool";
  if (value.isInt()) return "int";
  if (value.isDouble()) return "float";
  if (value.isComplexDouble()) return "complex";
  if (value.isString()) return "str";
  if (value.isDevice()) return "device";
  if (value.isNone()) return "None";
  return value.isTuple() || value.isList() || value.isGenericDict() ? "empty" : "object";
}

inline bool is_number(const c10::IValue& value) {
  return value.isBool() || value.isInt() || value.isDouble() || value.isComplexDouble();
}

inline bool is_numbers(const c10::IValue& value) {
  if (!value.isList() || value.toListRef().empty()) return false;
  for (const auto& item : value.toListRef()) {
    if (!is_number(item) || python_type(item) != python_type(value.toListRef()[0])) return false;
  }
  return true;
}

inline void walk(const c10::IValue& value, Keys keys, bool whole_lists, const Visit& visit) {
  std::vector<std::pair<std::string, c10::IValue>> items;
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) {
      const auto& key = entry.key();
      std::string text = key.isBool() ? (key.toBool() ? "true" : "false") : scalar_text(key);
      items.emplace_back(is_number(key) ? text : json::quote(text), entry.value());
    }
  } else if (value.isTuple()) {
    for (const auto& x : value.toTupleRef().elements()) items.emplace_back(std::to_string(items.size()), x);
  } else if (value.isList() && !(whole_lists && is_numbers(value))) {
    for (const auto& x : value.toListRef()) items.emplace_back(std::to_string(items.size()), x);
  }
  if (items.empty()) visit(keys, value);
  keys.emplace_back();
  for (const auto& [key, item] : items) {
    keys.back() = key;
    walk(item, keys, whole_lists, visit);
  }
}

inline uint32_t checksum(const at::Tensor& x) {
  reports::Checksum take;
  reports::each_element(elements(x), true, take);
  if (x.is_quantized() && x.qscheme() == at::kPerTensorAffine) {
    double scale = x.q_scale();
    int64_t zero_point = x.q_zero_point();
    take(&scale, sizeof scale);
    take(&zero_point, sizeof zero_point);
  } else if (x.is_quantized()) {
    reports::each_element(elements(x.q_per_channel_scales()), false, take);
    reports::each_element(elements(x.q_per_channel_zero_points()), false, take);
  }
  return take.value();
}

inline std::string input_reports(const std::vector<c10::IValue>& arguments) {
  std::vector<std::string> rows;
  for (size_t i = 0; i < arguments.size(); ++i) {
    walk(arguments[i], {std::to_string(i)}, false, [&](const Keys& keys, const c10::IValue& value) {
      if (value.isTensor() && value.toTensor().layout() == at::kStrided) {
        rows.push_back(reports::tensor_input(keys, elements(value.toTensor()), checksum(value.toTensor())));
      } else {
        rows.push_back(reports::other_input(keys, python_type(value), scalar_text(value)));
      }
    });
  }
  return json::array(rows);
}

// In a dtype that NumPy has.
inline at::Tensor as_numbers(at::Tensor x) {
  if (x.is_quantized()) return x.dequantize();
  if (x.layout() != at::kStrided) x = x.to_dense();
  if (x.is_conj()) x = x.resolve_conj();
  if (x.is_neg()) x = x.resolve_neg();
  if (x.scalar_type() == at::kComplexHalf) return x.to(at::kComplexFloat);
  bool unusual = x.is_floating_point() && x.element_size() < 4 && x.scalar_type() != at::kHalf;
  return unusual ? x.to(at::kFloat) : x;
}

// Appends the number to `data`, and returns its NumPy type.
inline std::string append_number(const c10::IValue& value, std::string& data) {
  auto append = [&](auto number, const char* type) {
    reports::append(data, number);
    return type;
  };
  if (value.isBool()) return append(value.toBool(), "bool");
  if (value.isInt()) return append(value.toInt(), "int64");
  if (value.isDouble()) return append(value.toDouble(), "float64");
  return append(value.toComplexDouble(), "complex128");
}

// The reports for `output`. Its elements are appended to `data`.
inline std::vector<std::string> output_reports(const c10::IValue& output, const Keys& at, std::string& data) {
  std::vector<std::string> rows;
  walk(output, at, true, [&](const Keys& keys, const c10::IValue& value) {
    std::string dtype = python_type(value), stored_as = "uint8";
    std::vector<int64_t> shape;
    size_t offset = data.size();
    if (value.isTensor() && !value.toTensor().is_nested()) {
      auto x = as_numbers(value.toTensor());
      dtype = reports::dtype_name(static_cast<int>(value.toTensor().scalar_type()));
      stored_as = reports::dtype_name(static_cast<int>(x.scalar_type()));
      shape = x.sizes().vec();
      reports::each_element(elements(x), false, [&](const char* bytes, size_t size) { data.append(bytes, size); });
    } else if (is_number(value)) {
      stored_as = append_number(value, data);
    } else if (is_numbers(value)) {
      dtype = python_type(value.toListRef()[0]);
      shape = {static_cast<int64_t>(value.toListRef().size())};
      for (const auto& item : value.toListRef()) stored_as = append_number(item, data);
    } else if (dtype != "object") {
      data += scalar_text(value);
      shape = {static_cast<int64_t>(data.size() - offset)};
    }
    rows.push_back(reports::output(keys, dtype, shape, dtype == "object" ? "" : stored_as, offset));
  });
  return rows;
}

inline std::vector<at::Tensor> tensors(const c10::IValue& value) {
  std::vector<at::Tensor> found;
  walk(value, {}, true, [&](const Keys&, const c10::IValue& leaf) {
    if (leaf.isTensor() && leaf.toTensor().layout() == at::kStrided) found.push_back(leaf.toTensor());
  });
  return found;
}

inline c10::IValue as_key(const json::Value& key) { return key.quoted ? c10::IValue(key.text) : c10::IValue(key.integer()); }

// The part of `value` at the protocol's `keys`.
inline c10::IValue part(c10::IValue value, const json::Value& keys) {
  std::string path;
  for (const auto& key : keys.items) path += key.quoted ? "['" + key.text + "']" : "[" + key.text + "]";
  for (const auto& key : keys.items) {
    size_t index = key.quoted ? SIZE_MAX : key.integer();
    if (value.isGenericDict() && value.toGenericDict().contains(as_key(key))) {
      value = value.toGenericDict().at(as_key(key));
    } else if (value.isTuple() && index < value.toTupleRef().elements().size()) {
      value = c10::IValue(value.toTupleRef().elements()[index]);
    } else if (value.isList() && index < value.toListRef().size()) {
      value = c10::IValue(value.toListRef()[index]);
    } else {
      throw std::runtime_error("the earlier result has no part " + path);
    }
  }
  return value;
}

// A copy of `tree` that has `value` at `keys`, from their item `depth` on.
inline c10::IValue replaced(const c10::IValue& tree, const json::Value& keys, size_t depth, const c10::IValue& value) {
  if (depth == keys.items.size()) return value;
  const auto& key = keys.items[depth];
  auto inner = [&](const c10::IValue& item) { return replaced(item, keys, depth + 1, value); };
  if (tree.isGenericDict()) {
    auto copy = tree.toGenericDict().copy();
    copy.insert_or_assign(as_key(key), inner(copy.at(as_key(key))));
    return copy;
  }
  if (tree.isList()) {
    auto copy = tree.toList().copy();
    copy.set(key.integer(), inner(copy.get(key.integer())));
    return copy;
  }
  auto items = tree.toTupleRef().elements().vec();
  items.at(key.integer()) = inner(items.at(key.integer()));
  return c10::ivalue::Tuple::create(std::move(items));
}

}  // namespace leaves
