// The protocol's InputReport and OutputReport, for the tensors of either runtime.
#pragma once

#include <array>
#include <cstdint>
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

inline std::string dtype_name(int code) {
  static const std::map<int, const char*> names = {
      {0, "uint8"},      {1, "int8"},         {2, "int16"},        {3, "int32"},
      {4, "int64"},      {5, "float16"},      {6, "float32"},      {7, "float64"},
      {8, "complex32"},  {9, "complex64"},    {10, "complex128"},  {11, "bool"},
      {12, "qint8"},     {13, "quint8"},      {14, "qint32"},      {15, "bfloat16"},
      {23, "float8_e5m2"}, {24, "float8_e4m3fn"}, {25, "float8_e5m2fnuz"}, {26, "float8_e4m3fnuz"},
      {27, "uint16"},    {28, "uint32"},      {29, "uint64"}};
  auto found = names.find(code);
  return found == names.end() ? "dtype " + std::to_string(code) : found->second;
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
