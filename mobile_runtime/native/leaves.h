// Flattens arguments and outputs as leaves.py does, for the host to judge.
#pragma once

#include <ATen/core/ivalue.h>

#include <array>
#include <functional>
#include <map>

#include "json.h"

namespace leaves {

using Keys = std::vector<std::string>;  // each as JSON
using Visit = std::function<void(const Keys&, const c10::IValue&)>;

inline std::string dtype_name(at::ScalarType type) {
  // By torch's ScalarType number, as older headers lack the newer names.
  static const std::map<int, const char*> names = {
      {0, "uint8"},      {1, "int8"},         {2, "int16"},        {3, "int32"},
      {4, "int64"},      {5, "float16"},      {6, "float32"},      {7, "float64"},
      {8, "complex32"},  {9, "complex64"},    {10, "complex128"},  {11, "bool"},
      {12, "qint8"},     {13, "quint8"},      {14, "qint32"},      {15, "bfloat16"},
      {23, "float8_e5m2"}, {24, "float8_e4m3fn"}, {25, "float8_e5m2fnuz"}, {26, "float8_e4m3fnuz"},
      {27, "uint16"},    {28, "uint32"},      {29, "uint64"}};
  auto found = names.find(static_cast<int>(type));
  return found == names.end() ? c10::toString(type) : found->second;
}

inline std::string scalar_text(const c10::IValue& value) {
  if (value.isBool()) return value.toBool() ? "True" : "False";
  if (value.isInt()) return std::to_string(value.toInt());
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice().str();
  if (!value.isDouble()) return "";
  char text[32];
  std::snprintf(text, sizeof text, "%.16e", value.toDouble());
  return text;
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

// Calls `take` on each element's bytes in row-major order. It uses no operator, as an app's
// selective build may lack any of them.
template <typename Take>
void each_element(const at::Tensor& x, bool skip_expanded, Take take, int64_t axis = 0, int64_t at = 0) {
  const char* start = static_cast<const char*>(x.data_ptr()) + at * x.element_size();
  if (axis == x.dim()) return take(start, x.element_size());
  if (axis == x.dim() - 1 && x.stride(axis) == 1) return take(start, x.size(axis) * x.element_size());
  int64_t count = skip_expanded && x.stride(axis) == 0 ? 1 : x.size(axis);
  for (int64_t i = 0; i < count; ++i) each_element(x, skip_expanded, take, axis + 1, at + i * x.stride(axis));
}

inline uint32_t checksum(const at::Tensor& x) {
  static const auto table = [] {
    std::array<uint32_t, 256> entries{};
    for (uint32_t i = 0; i < 256; ++i) {
      entries[i] = i;
      for (int bit = 0; bit < 8; ++bit) entries[i] = (entries[i] >> 1) ^ (entries[i] & 1 ? 0xEDB88320 : 0);
    }
    return entries;
  }();
  uint32_t crc = ~0u;
  auto take = [&](const void* data, size_t size) {
    auto bytes = static_cast<const uint8_t*>(data);
    for (size_t i = 0; i < size; ++i) crc = table[(crc ^ bytes[i]) & 0xFF] ^ (crc >> 8);
  };
  if (x.numel()) each_element(x, true, take);
  if (x.is_quantized() && x.qscheme() == at::kPerTensorAffine) {
    double scale = x.q_scale();
    int64_t zero_point = x.q_zero_point();
    take(&scale, sizeof scale);
    take(&zero_point, sizeof zero_point);
  } else if (x.is_quantized()) {
    each_element(x.q_per_channel_scales(), false, take);
    each_element(x.q_per_channel_zero_points(), false, take);
  }
  return ~crc;
}

inline std::string input_reports(const std::vector<c10::IValue>& arguments) {
  std::vector<std::string> reports;
  for (size_t i = 0; i < arguments.size(); ++i) {
    walk(arguments[i], {std::to_string(i)}, false, [&](const Keys& keys, const c10::IValue& value) {
      if (value.isTensor() && value.toTensor().layout() == at::kStrided) {
        const auto& x = value.toTensor();
        reports.push_back(json::object({{"keys", json::array(keys)},
                                        {"dtype", json::quote(dtype_name(x.scalar_type()))},
                                        {"shape", json::integers(x.sizes())},
                                        {"strides", json::integers(x.strides())},
                                        {"checksum", std::to_string(checksum(x))}}));
      } else {
        reports.push_back(json::object({{"keys", json::array(keys)},
                                        {"dtype", json::quote(python_type(value))},
                                        {"text", json::quote(scalar_text(value))}}));
      }
    });
  }
  return json::array(reports);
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
    data.append(reinterpret_cast<const char*>(&number), sizeof number);
    return type;
  };
  if (value.isBool()) return append(value.toBool(), "bool");
  if (value.isInt()) return append(value.toInt(), "int64");
  if (value.isDouble()) return append(value.toDouble(), "float64");
  return append(value.toComplexDouble(), "complex128");
}

// The reports for `output`. Its elements are appended to `data`.
inline std::string output_reports(const c10::IValue& output, std::string& data) {
  std::vector<std::string> reports;
  walk(output, {}, true, [&](const Keys& keys, const c10::IValue& value) {
    std::string dtype = python_type(value), stored_as = "uint8";
    std::vector<int64_t> shape;
    size_t offset = data.size();
    if (value.isTensor() && !value.toTensor().is_nested()) {
      auto x = as_numbers(value.toTensor());
      dtype = dtype_name(value.toTensor().scalar_type());
      stored_as = dtype_name(x.scalar_type());
      shape = x.sizes().vec();
      if (x.numel()) each_element(x, false, [&](const char* bytes, size_t size) { data.append(bytes, size); });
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
    reports.push_back(json::object({{"keys", json::array(keys)},
                                    {"dtype", json::quote(dtype)},
                                    {"shape", json::integers(shape)},
                                    {"stored_as", dtype == "object" ? "null" : json::quote(stored_as)},
                                    {"offset", std::to_string(offset)}}));
  });
  return json::array(reports);
}

}  // namespace leaves
