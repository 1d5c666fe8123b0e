// torch 1.11's wheels hold the lite interpreter, but not its headers. This declares as much of it
// as the runner calls. The functions without a body are the library's own.
#pragma once
#include <ATen/core/class_type.h>
#include <ATen/core/ivalue.h>
#include <ATen/core/jit_type.h>

namespace torch::jit::mobile {

struct Method {
  void run(std::vector<c10::IValue>& stack) const;
  c10::IValue operator()(std::vector<c10::IValue> stack) const;
  const void *owner, *function;
};

struct Module {
  Method get_method(const std::string& name) const;
  c10::optional<Method> find_method(const std::string& name) const;

  template <class... Arguments>
  c10::IValue run_method(const std::string& name, Arguments... arguments) {
    return get_method(name)({c10::IValue(arguments)...});
  }

  c10::IValue attr(const std::string& name, c10::IValue otherwise) const {
    auto slot = object->type()->findAttributeSlot(name);
    return slot ? object->getSlot(*slot) : otherwise;
  }

  c10::intrusive_ptr<c10::ivalue::Object> object;
  char rest[1024];  // room for the other members, which are never freed
};

}  // namespace torch::jit::mobile

#define is_nested is_mkldnn  // 1.11 has no nested tensors, and its arm64 build has none of these
