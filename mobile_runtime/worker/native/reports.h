// The protocol's InputReport and OutputReport, for the tensors of either runtime.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <map>

#include "json.h"

namespace reports {

using Keys = std::vector<std::string>;  // each as JSON
using Sizes = std::vector<int64_t>;

struct Elements {
  const void* data;
  int dtype;  // torch's ScalarType number, as older headers lack the newer names
  size_t width;
  Sizes sizes, strides;
};

constexpr int kInt32 = 3, kInt64 = 4, kFloat16 = 5, kFloat32 = 6, kFloat64 = 7, kBFloat16 = 15;

inline const std::map<int, const char*>& dtype_names() {
  static const std::map<int, const char*> names = {
      {0, "uint8"},      {1, "int8"},         {2, "int16"},        {3, "int32"},
      {4, "int64"},      {5, "float16"},      {6, "float32"},      {7, "float64"},
      {8, "complex32"},  {9, "complex64"},    {10, "complex128"},  {11, "bool"},
      {12, "qint8"},     {13, "quint8"},      {14, "qint32"},      {15, "bfloat16"},
      {23, "float8_e5m2"}, {24, "float8_e4m3fn"}, {25, "float8_e5m2fnuz"}, {26, "float8_e4m3fnuz"},
      {27, "uint16"},    {28, "uint32"},      {29, "uint64"}};
  return names;
}

inline std::string dtype_name(int code) {
  auto found = dtype_names().find(code);
  return found == dtype_names().end() ? "dtype " + std::to_string(code) : found->second;
}

inline int dtype_code(const std::string& name) {
  for (const auto& [code, own] : dtype_names()) {
    if (name == own) return code;
  }
  throw std::runtime_error("there is no dtype " + name);
}

inline bool is_float(int code) { return (code >= kFloat16 && code <= kFloat64) || code == kBFloat16; }

// Reads one element of a dtype that `is_float`.
inline double float_at(const char* bytes, int dtype) {
  auto read = [&](auto number) {
    std::memcpy(&number, bytes, sizeof number);
    return number;
  };
  if (dtype == kFloat64) return read(0.0);
  if (dtype == kFloat32) return read(0.0f);
  int bits = read(uint16_t{}), digits = dtype == kFloat16 ? 10 : 7, bias = dtype == kFloat16 ? 15 : 127;
  int exponent = (bits & 0x7FFF) >> digits, fraction = bits & ((1 << digits) - 1);
  double magnitude = exponent == 2 * bias + 1 ? (fraction ? NAN : INFINITY)
      : std::ldexp(fraction + (exponent ? 1 << digits : 0), std::max(exponent, 1) - bias - digits);
  return bits & 0x8000 ? -magnitude : magnitude;
}

// Calls `take` on each element's bytes in row-major order. It uses no operator, as an app's
// selective build may lack any of them.
template <typename Take>
void each_element(const Elements& x, bool skip_expanded, Take&& take, size_t axis = 0, int64_t at = 0) {
  for (int64_t size : x.sizes) {
    if (!size) return;
  }
  const char* start = static_cast<const char*>(x.data) + at * x.width;
  if (axis == x.sizes.size()) return take(start, x.width);
  if (axis + 1 == x.sizes.size() && x.strides[axis] == 1) return take(start, x.sizes[axis] * x.width);
  int64_t count = skip_expanded && x.strides[axis] == 0 ? 1 : x.sizes[axis];
  for (int64_t i = 0; i < count; ++i) each_element(x, skip_expanded, take, axis + 1, at + i * x.strides[axis]);
}

// A tensor in row-major order, with memory of its own.
struct Dense {
  int dtype;
  Sizes sizes;
  std::string bytes;

  // Of an element, in a tensor that has any.
  size_t width() const {
    size_t width = bytes.size();
    for (int64_t size : sizes) width /= size;
    return width;
  }
};

inline Dense dense(const Elements& x) {
  Dense copy = {x.dtype, x.sizes, ""};
  each_element(x, false, [&](const char* bytes, size_t size) { copy.bytes.append(bytes, size); });
  return copy;
}

class Checksum {
 public:
  void operator()(const void* data, size_t size) {
    static const auto table = [] {
      std::array<uint32_t, 256> entries{};
      for (uint32_t i = 0; i < 256; ++i) {
        entries[i] = i;
        for (int bit = 0; bit < 8; ++bit) entries[i] = (entries[i] >> 1) ^ (entries[i] & 1 ? 0xEDB88320 : 0);
      }
      return entries;
    }();
    auto bytes = static_cast<const uint8_t*>(data);
    for (size_t i = 0; i < size; ++i) crc_ = table[(crc_ ^ bytes[i]) & 0xFF] ^ (crc_ >> 8);
  }
  uint32_t value() const { return ~crc_; }

 private:
  uint32_t crc_ = ~0u;
};

inline std::string float_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.16e", value);
  return text;
}

inline std::string tensor_input(const Keys& keys, const Elements& x, uint32_t checksum) {
  return json::object({{"keys", json::array(keys)},
                       {"dtype", json::quote(dtype_name(x.dtype))},
                       {"shape", json::integers(x.sizes)},
                       {"strides", json::integers(x.strides)},
                       {"checksum", std::to_string(checksum)}});
}

inline std::string other_input(const Keys& keys, const std::string& type, const std::string& text) {
  return json::object({{"keys", json::array(keys)}, {"dtype", json::quote(type)}, {"text", json::quote(text)}});
}

// `stored_as` is empty for a value whose insides cannot be seen.
inline std::string output(const Keys& keys, const std::string& dtype, const Sizes& shape,
                          const std::string& stored_as, size_t offset) {
  return json::object({{"keys", json::array(keys)},
                       {"dtype", json::quote(dtype)},
                       {"shape", json::integers(shape)},
                       {"stored_as", stored_as.empty() ? "null" : json::quote(stored_as)},
                       {"offset", std::to_string(offset)}});
}

template <typename Number>
void append(std::string& data, Number number) {
  data.append(reinterpret_cast<const char*>(&number), sizeof number);
}

}  // namespace reports
