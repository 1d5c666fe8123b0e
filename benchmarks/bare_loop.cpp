// The least that can time a method: bare_loop MODEL BATCHES CALLS. Once loaded, it prints a line
// and waits for one. It then prints the median of the batches, in microseconds for one call.
// It shares no code with the runner.
#include <ATen/Parallel.h>
#include <torch/csrc/jit/mobile/import.h>
#include <torch/csrc/jit/mobile/module.h>

#include <malloc.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <random>

// Without this, every process would have the same layout of the heap, which may be a slow one.
void shift_heap() {
  std::random_device random;
  for (int bits = 11; bits < 17; ++bits) {
    [[maybe_unused]] void* volatile kept = malloc((1 << bits) + random() % (1 << bits));
  }
}

int main(int, char** words) {
  // As our workers do. Without it the loop would pay for page faults that they are spared.
  mallopt(M_TRIM_THRESHOLD, INT32_MAX);
  mallopt(M_MMAP_THRESHOLD, 1 << 25);
  c10::NoGradGuard no_gradients;
  at::set_num_threads(1);
  shift_heap();
  auto module = torch::jit::_load_for_mobile(words[1]);
  shift_heap();
  auto inputs = module.run_method("get_bundled_input_for_forward", 0).toTupleRef().elements().vec();
  auto forward = module.get_method("forward");
  std::vector<double> times(std::stoi(words[2]));
  int calls = std::stoi(words[3]);
  std::cout << std::endl;
  std::cin.get();
  for (int i = 0; i < 10; ++i) forward(inputs);
  for (auto& time : times) {
    auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i) forward(inputs);
    time = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
  }
  std::sort(times.begin(), times.end());
  std::cout << times[times.size() / 2] << "\n";
}
