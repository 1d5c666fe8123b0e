// The least that can generate: decoding MODEL RUNS TOKENS PROMPT... It takes a .pte whose forward
// is given tokens and their positions. Once loaded, it prints a line and waits for one. It then
// prints the median of its runs in decoded tokens a second, and the greedy tokens.
// As in `bench`, the timed runs feed tokens that were picked before. It shares no code with the
// runner.
#include <executorch/extension/module/module.h>
#include <executorch/extension/tensor/tensor.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

// Their header needs pthreadpool's, which the wheel does not ship.
namespace executorch::extension::threadpool {
class ThreadPool {
 public:
  bool _unsafe_reset_threadpool(uint32_t threads);
};
ThreadPool* get_threadpool();
}  // namespace executorch::extension::threadpool

using namespace executorch::extension;
using executorch::aten::ScalarType;
using Clock = std::chrono::steady_clock;

auto forward(Module& module, std::vector<int64_t> tokens, int64_t start) {
  int count = tokens.size();
  std::vector<int64_t> positions(count);
  std::iota(positions.begin(), positions.end(), start);
  auto ids = from_blob(tokens.data(), {1, count}, ScalarType::Long);
  auto places = from_blob(positions.data(), {count}, ScalarType::Long);
  return module.forward({ids, places}).get()[0].toTensor();
}

int64_t best(const executorch::aten::Tensor& logits) {
  auto end = logits.const_data_ptr<float>() + logits.numel();
  auto row = end - logits.size(logits.dim() - 1);
  return std::max_element(row, end) - row;
}

int main(int count, char** words) {
  threadpool::get_threadpool()->_unsafe_reset_threadpool(1);
  Module module(words[1]);
  std::vector<double> rates(1 + std::stoi(words[2]));  // the first run warms up
  std::vector<int64_t> tokens(std::stoi(words[3])), prompt;
  for (int i = 4; i < count; ++i) prompt.push_back(std::stoi(words[i]));
  auto decode = [&](size_t i) { return forward(module, {tokens[i - 1]}, prompt.size() + i - 1); };
  tokens[0] = best(forward(module, prompt, 0));
  for (size_t i = 1; i < tokens.size(); ++i) tokens[i] = best(decode(i));
  std::cout << std::endl;
  std::cin.get();
  for (auto& rate : rates) {
    forward(module, prompt, 0);
    auto start = Clock::now();
    for (size_t i = 1; i < tokens.size(); ++i) decode(i);
    rate = (tokens.size() - 1) / std::chrono::duration<double>(Clock::now() - start).count();
  }
  std::sort(rates.begin() + 1, rates.end());
  std::cout << rates[(rates.size() + 1) / 2];
  for (auto token : tokens) std::cout << " " << token;
  std::cout << "\n";
}
