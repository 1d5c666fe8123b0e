"""Runs a call as another machine might, to see how far harmless changes move its outputs.

Machines differ in the order of their sums and in how they approximate functions. So under a probe
the results of such operators are rounded differently at random, and the number of threads changes.
Operators that IEEE 754 defines exactly are left alone. The probe also sees what the call really
computes in, and whether it runs anything in training mode.
"""

import re
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from mobile_runtime.formats.precision import BATCH_NORM, DROPOUT, QUANTIZED

_SUMS = re.compile(
    r"conv|mm$|mv$|dot$|linear|attention|lstm|gru|rnn|fft|avg_pool|linalg|_norm$|grid_sampler"
    r"|upsample_(bi|tri)|^(nansum|cumsum|sum|mean|var|var_mean|std|std_mean|norm)$"
)
_FUNCTIONS = re.compile(
    r"softmax|^(exp|expm1|exp2|log|log1p|log2|log10|a?sin|a?cos|a?tan|tanh|sigmoid|pow|rsqrt|erf"
    r"|prod|cumprod|gelu|silu|elu|mish|softplus|hardswish|hardsigmoid)_?$"
)
_QUANTIZES_INPUT = re.compile(r"^(linear|conv|quantized_).*_dynamic$|^quantized_(lstm|gru)$")
_COPIES = re.compile(r"embedding|index|index_select|gather|cat|stack|clone|(empty|zeros|ones)\w*")
_BIAS_FIRST = ("addmm", "addmv", "addbmm", "baddbmm")
_JITTERED = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
_FLOAT32_ULPS = 4  # a long sum is off by several; half types sum in float32, and round once
_FLIPPED_ONE_IN = 512  # of the integers of a quantized tensor
_LEAST_FLIPPED = 2
_LEVELS = 255
_TRAINING_FLAG = 5  # its position among the arguments of native_batch_norm
_RUNNING_MEAN = 3
_NO_FLOATS = "integers"  # since to report nothing means that the call could not be watched


class Probe(TorchDispatchMode):
    """A context in which TorchScript runs with jittered rounding. `seed` is 1 or more."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)
        self._threads = torch.get_num_threads()
        self._other_threads = [n for n in (1, 2, 3) if n != self._threads][seed % 2]
        self._seen: set[str] = set()
        self._previous = ""

    @property
    def seen(self) -> tuple[str, ...]:
        """The float dtypes that were computed in, and `QUANTIZED`, `DROPOUT` or `BATCH_NORM`."""
        return tuple(sorted(self._seen)) or (_NO_FLOATS,)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __enter__(self) -> Self:
        torch.set_num_threads(self._other_threads)
        super().__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        torch.set_num_threads(self._threads)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        namespace, _, name = func._schema.name.partition("::")
        self._watch_training(name, args)
        # What unpacks weights, or is the user's own, may return a tensor that the model keeps.
        known = namespace in ("aten", "quantized", "prepacked") and "pack" not in name
        if known and _QUANTIZES_INPUT.search(name):
            self._seen.add(QUANTIZED)
            args = (self._with_steps(args[0]), *args[1:])
        elif name.startswith(("fake_quantize", "_fake_quantize", "quantize_per")):
            self._seen.add(QUANTIZED)
        elif known and _SUMS.search(name) and not func._schema.is_mutable:
            args = self._with_jittered_terms(args, first=int(name in _BIAS_FIRST))
        result = func(*args, **(kwargs or {}))
        if func.is_view or _COPIES.fullmatch(name):  # which compute nothing
            return result
        inexact = known and bool(_SUMS.search(name) or _FUNCTIONS.search(name))
        for tensor in tree_leaves(result):
            if isinstance(tensor, torch.Tensor) and _is_plain(tensor):
                self._disturb(tensor, inexact=inexact)
        return result

    def _watch_training(self, name: str, args: Any) -> None:
        if name == "native_batch_norm" and args[_TRAINING_FLAG] and args[_RUNNING_MEAN] is not None:
            self._seen.add(BATCH_NORM)
        if (self._previous, name) == ("bernoulli_", "div_"):  # what dropout becomes on a CPU
            self._seen.add(DROPOUT)
        if name == "native_dropout" and args[1] and args[2] is not False:
            self._seen.add(DROPOUT)
        self._previous = name

    def _with_jittered_terms(self, args: Any, first: int) -> Any:
        """Jitter one operand, as the error of a sum goes by its terms and not by its result."""
        for position, operand in enumerate(args[first : first + 2], first):
            if isinstance(operand, torch.Tensor) and _has_fractions(operand):
                moved = _jittered(operand, self._generator).to(operand.dtype)
                return (*args[:position], moved, *args[position + 1 :])
        return args

    def _disturb(self, tensor: torch.Tensor, *, inexact: bool) -> None:
        if tensor.is_quantized:
            self._seen.add(QUANTIZED)
            if inexact and tensor.dtype in (torch.quint8, torch.qint8):
                self._flip(tensor)
        elif tensor.is_floating_point() or tensor.is_complex():
            self._seen.add(str(tensor.dtype).removeprefix("torch."))
            if inexact and _has_fractions(tensor):
                tensor.copy_(_jittered(tensor, self._generator))

    def _places(self, count: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Choose a few positions, and a step of 1 or -1 for each."""
        size = (max(count // _FLIPPED_ONE_IN, _LEAST_FLIPPED),)
        places = torch.randint(count, size, generator=self._generator)
        return places, torch.randint(2, size, generator=self._generator) * 2 - 1

    def _flip(self, tensor: torch.Tensor) -> None:
        """Move a few of a quantized tensor's integers by one, as another rounding would."""
        kind = torch.uint8 if tensor.dtype == torch.quint8 else torch.int8
        integers = torch.empty(0, dtype=kind).set_(tensor.untyped_storage())
        places, steps = self._places(integers.numel())
        limits = torch.iinfo(kind)
        integers[places] = (integers[places] + steps).clamp(limits.min, limits.max).to(kind)

    def _with_steps(self, tensor: Any) -> Any:
        """Move a few values of a float tensor by one quantization step, before it is quantized."""
        if not isinstance(tensor, torch.Tensor) or not tensor.numel():
            return tensor
        moved = tensor.clone(memory_format=torch.contiguous_format)
        places, steps = self._places(moved.numel())
        moved.view(-1)[places] += steps * (moved.max() - moved.min()) / _LEVELS
        return moved


def nudged(arguments: Any, seed: int, amount: float) -> Any:
    """Return arguments whose floats moved by rounding, or by the relative `amount` if that is more.

    This stands in for a probe where the operators cannot be reached, as in ExecuTorch.
    """
    generator = torch.Generator().manual_seed(seed)

    def nudge(tensor: torch.Tensor) -> torch.Tensor:
        if not _has_fractions(tensor):
            return tensor
        return tensor.clone().copy_(_jittered(tensor, generator, amount))

    return tree_map_only(torch.Tensor, nudge, arguments)


def _is_plain(tensor: torch.Tensor) -> bool:
    dense = tensor.layout == torch.strided and not tensor.is_nested
    return dense and tensor.is_cpu and tensor.numel() > 0


def _has_fractions(tensor: torch.Tensor) -> bool:
    """Return False for masks and counts, which are exact on every machine."""
    if tensor.dtype not in _JITTERED or not _is_plain(tensor):
        return False
    row = tensor[(0,) * (tensor.dim() - 1)]  # spares most tensors a whole pass
    return bool(row.frac().any() or tensor.frac().any())


def _jittered(tensor: torch.Tensor, generator: torch.Generator, least: float = 0) -> torch.Tensor:
    wide = tensor if tensor.dtype == torch.float64 else tensor.float()
    ulps = _FLOAT32_ULPS if tensor.dtype == wide.dtype else 1 / 2
    amount = max(least, ulps * torch.finfo(tensor.dtype).eps)
    return torch.empty_like(wide).uniform_(1 - amount, 1 + amount, generator=generator).mul_(wide)
