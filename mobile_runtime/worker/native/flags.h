// The runner's command line, written as for speed_benchmark_torch: --name=value or --name value.
#pragma once

#include <cstdlib>
#include <cstring>
#include <map>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

constexpr const char* kHelp = R"(Usage: model-bundler-runner --model FILE [FLAGS]

Times a .ptl or a .pte as speed_benchmark_torch does, or checks it with its own self-test.

  --model FILE             The model.
  --data FILE[,FILE]       The .ptd files of a .pte.
  --verify                 Run the self-test that `model-bundler add --self-test` put in the model.
                           The exit status is 0 only if every sample was checked and passed.
  --method NAME            The method to time. The default is forward.
  --use_bundled_input N    The sample to time. The default is 0.
  --warmup N               The number of calls that are not timed. The default is 0.
  --iter N                 The number of timed calls. The default is 10.
  --threads N              The number of threads. --pthreadpool_size is the same.
  --report_pep             Print each call's time, for FAI-PEP.
  --help                   Print this text.

For a .ptl only:
  --use_caching_allocator  Keep tensors' memory between calls.
  --print_output           Print the output before timing.
  --input_dims 1,3;2       Time tensors of ones, unless --use_bundled_input is given.
  --input_type TYPES       For each of those tensors: float, uint8_t or int64.
  --input_memory_format F  For each of those tensors: contiguous_format or channels_last.
  --pytext_len N           Pass that length as a further tensor.
  --no_inputs              Call the method without arguments.
)";

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

inline std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> pieces;
  std::istringstream stream(text);
  for (std::string piece; std::getline(stream, piece, separator);) {
    if (!piece.empty()) pieces.push_back(piece);
  }
  return pieces;
}

inline int64_t whole_number(const std::string& flag, const std::string& text, int64_t least) {
  char* end = nullptr;
  int64_t value = std::strtoll(text.c_str(), &end, 10);
  if (*end || text.empty() || value < least) {
    throw UsageError(flag + " must be a whole number from " + std::to_string(least) + " up");
  }
  return value;
}

class Flags {
 public:
  Flags(int count, char** words) {
    for (int i = 1; i < count; ++i) {
      std::string word = std::strcmp(words[i], "-h") ? words[i] : "--help", name = word.substr(0, word.find('='));
      if (!values_.count(name)) throw UsageError("there is no flag " + name);
      bool value_follows = i + 1 < count && std::strncmp(words[i + 1], "--", 2) != 0;
      values_[name] = name != word ? word.substr(name.size() + 1) : value_follows ? words[++i] : "true";
    }
  }

  const std::string& text(const std::string& name) const { return values_.at(name); }
  int64_t number(const std::string& name, int64_t least) const { return whole_number(name, text(name), least); }

  bool is_on(const std::string& name) const {
    const auto& value = text(name);
    if (value == "true" || value == "True" || value == "1") return true;
    if (value == "false" || value == "False" || value == "0") return false;
    throw UsageError(name + " must be true or false, and not " + value);
  }

 private:
  std::map<std::string, std::string> values_ = {
      {"--model", ""}, {"--data", ""}, {"--verify", "false"}, {"--help", "false"}, {"--method", "forward"},
      {"--use_bundled_input", "-1"}, {"--warmup", "0"}, {"--iter", "10"}, {"--report_pep", "false"},
      {"--threads", "0"}, {"--pthreadpool_size", "0"}, {"--use_caching_allocator", "false"},
      {"--print_output", "false"}, {"--input_dims", ""}, {"--input_type", ""}, {"--input_memory_format", ""},
      {"--pytext_len", "0"}, {"--no_inputs", "false"}, {"--vulkan", "false"},
      {"--caffe2_log_level", ""}};  // which changes no result, and is ignored
};
