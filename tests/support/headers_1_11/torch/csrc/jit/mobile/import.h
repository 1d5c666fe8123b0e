#pragma once
#include "module.h"

namespace torch::jit {
mobile::Module _load_for_mobile(const std::string& path, c10::optional<c10::Device> device = {});
}
