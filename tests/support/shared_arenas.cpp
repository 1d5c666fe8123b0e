// Calls forward twice on a program's first sample, in a Module whose methods share their arenas.
// Prints the first value of each result.
#include <executorch/extension/module/module.h>

#include <cstdio>

int main(int, char** arguments) {
  using executorch::extension::Module;
  Module module(arguments[1], Module::LoadMode::File, nullptr, nullptr, nullptr, /*share_memory_arenas=*/true);
  auto inputs = module.execute("get_bundled_input_for_forward_0");
  for (int call = 0; call < 2; ++call) {
    std::printf("%.9g\n", module.forward(*inputs)->at(0).toTensor().const_data_ptr<float>()[0]);
  }
}
