// Just enough JSON for the protocol, so that a cross build needs nothing but the runtime.
#pragma once

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

namespace json {

constexpr const char* kBase64 = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

// What the host sends. Numbers and literals stay text until they are asked for.
struct Value {
  std::string text;
  std::vector<std::string> keys;  // of an object, whose values are `items`
  std::vector<Value> items;
  bool null = false, quoted = false;

  const Value& operator[](const std::string& key) const {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (keys[i] == key) return items[i];
    }
    throw std::runtime_error("the request has no " + key + "; build the runner again");
  }
  double number() const { return std::strtod(text.c_str(), nullptr); }
  int64_t integer() const { return std::strtoll(text.c_str(), nullptr, 10); }
  bool flag() const { return text == "true"; }

  std::vector<int64_t> integers() const {
    std::vector<int64_t> values;
    for (const auto& item : items) values.push_back(item.integer());
    return values;
  }

  // Reads base64.
  std::string bytes() const {
    std::array<uint8_t, 256> worth{};
    for (uint8_t i = 0; i < 64; ++i) worth[static_cast<uint8_t>(kBase64[i])] = i;
    std::string out(text.size() / 4 * 3, '\0');
    auto in = reinterpret_cast<const uint8_t*>(text.data());
    for (char *at = out.data(), *end = at + out.size(); at < end; at += 3, in += 4) {
      uint32_t group = worth[in[0]] << 18 | worth[in[1]] << 12 | worth[in[2]] << 6 | worth[in[3]];
      at[0] = group >> 16, at[1] = group >> 8, at[2] = group;
    }
    out.resize(out.size() - (text.size() - (text.find_last_not_of('=') + 1)));
    return out;
  }
};

class Parser {
 public:
  // The items of an array under the key `deferred` stay JSON in their `text`, to be parsed later.
  explicit Parser(std::string source, const char* deferred = nullptr) : source_(std::move(source)), deferred_(deferred) {}

  // The host writes no white space, and escapes only ASCII.
  Value parse() {
    Value value;
    if (take('"')) {
      value.quoted = true;
      while (!take('"')) {
        size_t plain = std::strcspn(source_.c_str() + at_, "\"\\");  // a tensor is one long stretch
        value.text.append(source_, at_, plain);
        at_ += plain;
        if (!plain) value.text += take('\\') ? escaped() : source_.at(at_++);
      }
    } else if (take('[')) {
      for (; !take(']'); take(',')) value.items.push_back(parse());
    } else if (take('{')) {
      for (; !take('}'); take(',')) {
        value.keys.push_back(parse().text);
        take(':');
        value.items.push_back(deferred_ && value.keys.back() == deferred_ ? unparsed_items() : parse());
      }
    } else {
      size_t end = source_.find_first_of(",]}", at_);
      if (end == std::string::npos || end == at_) throw std::runtime_error("the request is not JSON");
      value.text = source_.substr(at_, end - at_);
      value.null = value.text == "null";
      at_ = end;
    }
    return value;
  }

 private:
  bool take(char wanted) { return source_.at(at_) == wanted && ++at_; }

  Value unparsed_items() {
    Value array;
    if (!take('[')) return parse();
    for (; !take(']'); take(',')) {
      size_t start = at_;
      parse();
      array.items.emplace_back().text = source_.substr(start, at_ - start);
    }
    return array;
  }

  char escaped() {
    char code = source_.at(at_++);
    if (code == 'u') {
      at_ += 4;
      return static_cast<char>(std::stoi(source_.substr(at_ - 4, 4), nullptr, 16));
    }
    size_t known = std::string("bfnrt").find(code);
    return known == std::string::npos ? code : "\b\f\n\r\t"[known];
  }

  std::string source_;
  const char* deferred_;
  size_t at_ = 0;
};

// The functions below return JSON as text.

inline std::string quote(const std::string& text) {
  std::string out = "\"";
  for (unsigned char c : text) {
    char code[8];
    std::snprintf(code, sizeof code, c < 0x20 || c == '"' || c == '\\' ? "\\u%04x" : "%c", c);
    out += code;
  }
  return out + '"';
}

inline std::string base64(const uint8_t* data, size_t size) {
  std::string out = "\"";
  for (size_t at = 0; at < size; at += 3) {
    uint32_t group = 0;
    for (size_t i = 0; i < 3; ++i) group = group << 8 | (at + i < size ? data[at + i] : 0);
    for (size_t i = 0; i < 4; ++i) out += at + i <= size ? kBase64[group >> (18 - 6 * i) & 63] : '=';
  }
  return out + '"';
}

inline std::string array(const std::vector<std::string>& items) {
  std::string out;
  for (const auto& item : items) out += (out.empty() ? "" : ",") + item;
  return "[" + out + "]";
}

template <typename Integers>
std::string integers(const Integers& values) {
  std::vector<std::string> items;
  for (int64_t value : values) items.push_back(std::to_string(value));
  return array(items);
}

inline std::string object(std::initializer_list<std::pair<const char*, std::string>> fields) {
  std::string out;
  for (const auto& [key, value] : fields) out += (out.empty() ? "" : ",") + quote(key) + ":" + value;
  return "{" + out + "}";
}

}  // namespace json
