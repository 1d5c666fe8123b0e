#undef _GLIBCXX_USE_CXX11_ABI  // which is set for libtorch; ExecuTorch has the compiler's default
#include "executorch_module.h"

#include <executorch/extension/module/module.h>

#include <algorithm>
#include <stdexcept>

namespace et = executorch::runtime;

struct Module::Wrapped : executorch::extension::Module {
  using executorch::extension::Module::Module;
};

namespace {

// A template, as older releases lack the constructor that shares arenas.
template <class M>
std::shared_ptr<M> opened(const std::string& path, const std::vector<std::string>& data, bool share) {
  if (!share) return std::make_shared<M>(path, data);
  using Null = std::nullptr_t;
  if constexpr (std::is_constructible_v<M, std::string, std::vector<std::string>, typename M::LoadMode, Null, Null, Null, bool>) {
    return std::make_shared<M>(path, data, M::LoadMode::File, nullptr, nullptr, nullptr, true);
  }
  throw std::runtime_error("its methods share buffers, which the runner's release of ExecuTorch cannot do");
}

}  // namespace

Module::Module(std::string_view path, const std::vector<std::string_view>& data, bool share_memory_arenas)
    : module_(opened<Wrapped>(std::string(path), {data.begin(), data.end()}, share_memory_arenas)) {}

Module::Module(std::shared_ptr<et::Program> program) : module_(std::make_shared<Wrapped>(std::move(program))) {}

et::Error Module::load() { return module_->load(); }

std::shared_ptr<et::Program> Module::program() const { return module_->program(); }

std::vector<std::string_view> Module::method_names() const {
  std::vector<std::string_view> names;
  for (size_t i = 0; i < program()->num_methods(); ++i) {
    if (auto name = program()->get_method_name(i); name.ok()) names.emplace_back(*name);
  }
  return names;
}

bool Module::has_method(std::string_view name) const {
  auto names = method_names();
  return std::find(names.begin(), names.end(), name) != names.end();
}

et::Error Module::load_method(std::string_view name, et::EventTracer* tracer) {
  return module_->load_method(std::string(name), nullptr, tracer);
}

// Module::execute would time its copying too.
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
et::Method* Module::method(std::string_view name) { return module_->method(std::string(name)).get(); }
