"""The operators that generated code may call. Each is in every lite runtime from 1.11 on, unless
`mobile_runtime.formats.torchscript.versions` says otherwise.

Every argument is passed, because bytecode before version 6 cannot say how many were left out.
"""

import ast
import collections
import re
from collections.abc import Sequence
from dataclasses import dataclass

_FACTORY = "dtype=None, layout=None, device=None, pin_memory=None"
# An operator and its overload; the types of the arguments that pick it; further arguments with
# their defaults; the result. T is the type of a list's items, and Dict[str any dict with such keys.
_TABLE = f"""
len.t(List) int
len.Dict_str(Dict[str) int
len.Dict_int(Dict[int) int
append.t(List, Any) List
pop.t(List, idx=-1) T
__getitem__.t(List, int) T
__getitem__.Dict_str(Dict, str) Any
__getitem__.Dict_int(Dict, int) Any
prim::TupleUnpack(Any) None
__is__(Any, Any) bool
__isnot__(Any, Any) bool
slice.t(List, start=None, end=None, step=1) List
slice.str(str, start=None, end=None, step=1) str
_set_item.str(Dict, str, Any) None
_set_item.int(Dict, int, Any) None
_set_item.bool(Dict, bool, Any) None
_set_item.float(Dict, float, Any) None
device(str) Device
add.int(int, int) int
sub.int(int, int) int
eq.int(int, int) bool
eq.int_list(List, List) bool
eq.str(str, str) bool
ne.int(int, int) bool
ne.str(str, str) bool
str(Any) str
ne.bool(bool, bool) bool
gt.int(int, int) bool
Int.Tensor(Tensor) int
Float.Tensor(Tensor) float
prim::dtype(Tensor) int
prim::tolist(Tensor, int, int) List[int]
prim::RaiseException(str, cls=None) None
size(Tensor) List[int]
numel(Tensor) int
is_floating_point(Tensor) bool
equal(Tensor, Tensor) bool
tensor.bool(bool, dtype=None, device=None, requires_grad=False) Tensor
tensor.int(int, dtype=None, device=None, requires_grad=False) Tensor
tensor.float(float, dtype=None, device=None, requires_grad=False) Tensor
tensor(List, dtype=None, device=None, requires_grad=False) Tensor
arange.start(int, int, {_FACTORY}) Tensor
arange(int, {_FACTORY}) Tensor
empty.memory_format(List, {_FACTORY}, memory_format=None) Tensor
zeros(List, {_FACTORY}) Tensor
full_like(Tensor, Scalar, {_FACTORY}, memory_format=None) Tensor
select.int(Tensor, int, int) Tensor
slice.Tensor(Tensor, int, start=None, end=None, step=1) Tensor
split.Tensor(Tensor, int, dim=0) List[Tensor]
as_strided(Tensor, List, List, int) Tensor
flatten.using_ints(Tensor, start_dim=0, end_dim=-1) Tensor
view.dtype(Tensor, dtype=None) Tensor
clone(Tensor, memory_format=None) Tensor
contiguous(Tensor, memory_format=0) Tensor
to.dtype(Tensor, int, non_blocking=False, copy=False, memory_format=None) Tensor
copy_(Tensor, Tensor, non_blocking=False) Tensor
set_.source_Tensor_storage_offset(Tensor, Tensor, int, List, List) Tensor
add_.Tensor(Tensor, Tensor, alpha=1) Tensor
add_.Scalar(Tensor, Scalar, alpha=1) Tensor
mul.Tensor(Tensor, Tensor) Tensor
mul_.Tensor(Tensor, Tensor) Tensor
mul_.Scalar(Tensor, Scalar) Tensor
true_divide_.Tensor(Tensor, Tensor) Tensor
addcdiv_(Tensor, Tensor, Tensor, value=1) Tensor
remainder_.Tensor(Tensor, Tensor) Tensor
clamp_min_.Tensor(Tensor, Tensor) Tensor
clamp_max_.Tensor(Tensor, Tensor) Tensor
lt_.Tensor(Tensor, Tensor) Tensor
__rshift__.Scalar(Tensor, Scalar) Tensor
bitwise_right_shift_.Tensor(Tensor, Tensor) Tensor
bitwise_and_.Tensor(Tensor, Tensor) Tensor
bitwise_xor_.Tensor(Tensor, Tensor) Tensor
cumsum_(Tensor, int, dtype=None) Tensor
index_select(Tensor, int, Tensor) Tensor
index_copy_(Tensor, int, Tensor, Tensor) Tensor
repeat_interleave.self_Tensor(Tensor, Tensor, dim=None, output_size=None) Tensor
mm(Tensor, Tensor) Tensor
cat(List, int) Tensor
detach(Any) Tensor
dequantize.self(Tensor) Tensor
reshape(Tensor, List) Tensor
add.Tensor(Tensor, Tensor, alpha=1) Tensor
true_divide.Tensor(Tensor, Tensor) Tensor
floor_divide(Tensor, Tensor) Tensor
remainder.Tensor(Tensor, Tensor) Tensor
bitwise_xor.Tensor(Tensor, Tensor) Tensor
lt.Tensor(Tensor, Tensor) Tensor
le.Tensor(Tensor, Tensor) Tensor
where.self(Tensor, Tensor, Tensor) Tensor
maximum(Tensor, Tensor) Tensor
abs(Tensor) Tensor
sqrt(Tensor) Tensor
sum.dim_IntList(Tensor, List, bool, dtype=None) Tensor
amax(Tensor, List, bool) Tensor
argmax(Tensor, int, bool) Tensor
index_add_(Tensor, int, Tensor, Tensor, alpha=1) Tensor
index_fill_.int_Scalar(Tensor, int, Tensor, Scalar) Tensor
_make_per_tensor_quantized_tensor(Tensor, float, int) Tensor
_make_per_channel_quantized_tensor(Tensor, Tensor, Tensor, int) Tensor
"""
_LINE = re.compile(r"^(?:(\w+)::)?(\w+)\.?(\w*)\((.*)\) (.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Operator:
    name: str  # with its namespace
    overload: str
    required: tuple[str, ...]
    defaults: dict[str, object]
    result: str

    def takes(self, types: Sequence[str]) -> bool:
        count = len(self.required)
        fits = all(map(_fits, types, self.required))
        return fits and count <= len(types) <= count + len(self.defaults)

    def result_type(self, types: Sequence[str]) -> str:
        if self.result == "T":
            return types[0][len("List[") : -1] if types[0].startswith("List[") else "Any"
        return types[0] if self.result == "List" else self.result


def _fits(given: str, wanted: str) -> bool:
    if wanted == "Scalar":
        return given in ("int", "float")
    return wanted in ("Any", given.partition("[")[0], given.partition(",")[0]) or (
        given,
        wanted,
    ) == ("Any", "List")


def _overloads() -> dict[str, list[Operator]]:
    table = collections.defaultdict(list)
    for space, name, overload, text, result in _LINE.findall(_TABLE):
        arguments = [argument.partition("=") for argument in text.split(", ")]
        required = tuple(kind for kind, _, default in arguments if not default)
        defaults = {key: ast.literal_eval(default) for key, _, default in arguments if default}
        qualified = f"{space or 'aten'}::{name}"
        table[name].append(Operator(qualified, overload, required, defaults, result))
    return dict(table)


_OVERLOADS = _overloads()
TENSOR_OPERATORS = {  # those that a build with only some operators can lack
    f"{operator.name}.{operator.overload}".rstrip(".")
    for overloads in _OVERLOADS.values()
    for operator in overloads
    if "Tensor" in operator.result or operator.name.startswith("prim::")
}


def find_operator(name: str, types: Sequence[str]) -> Operator:
    for operator in _OVERLOADS.get(name, ()):
        if operator.takes(types):
            return operator
    raise NotImplementedError(f"The table of operators lacks {name}({', '.join(types)}).")
