// Runs a TorchScript model on each of the `samples` of a second module, and saves the outputs.
// Arguments: the model, that module, the file to write, and "xnnpack" to optimise for mobile first.
#include <ATen/Context.h>
#include <torch/csrc/jit/passes/xnnpack_rewrite.h>
#include <torch/csrc/jit/serialization/import.h>

#include <fstream>

int main(int count, char** words) {
  at::globalContext().setQEngine(at::QEngine::QNNPACK);
  at::globalContext().setUserEnabledMkldnn(false);  // phones have none
  at::NoGradGuard no_gradients;
  auto model = torch::jit::load(words[1]);
  if (count > 4) model = torch::jit::optimizeForMobile(model);
  std::ofstream file(words[3], std::ios::binary);
  for (const auto& sample : torch::jit::load(words[2]).attr("samples").toTensorVector()) {
    auto output = model.forward({sample}).toTensor().contiguous();
    file.write(static_cast<const char*>(output.data_ptr()), output.nbytes());
  }
}
