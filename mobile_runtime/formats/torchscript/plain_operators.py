"""Copies a model from optimize_for_mobile, with plain operators in place of XNNPACK's.

Such a file holds each layer's weights as they were, in a context of XNNPACK's, and its source.
In the copy, the contexts are TorchScript classes that take the same state.
"""

import contextlib
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mobile_runtime.formats.container import parsing
from mobile_runtime.formats.torchscript.zipped import DEBUG_RECORD
from mobile_runtime.support.files import access_error

PLAIN_ENGINE = "plain"  # what a trial names as its engine if the copy ran
_XNNPACK = "__torch__.torch.classes.xnnpack"
_PLAIN = "__torch__.plain.classes.xnnpack"  # as long, since pickles count the bytes of a type
_CONVOLUTION = {"stride": "List[int]", "padding": "List[int]"}
_SPREAD = {"dilation": "List[int]", "groups": "int"}


@dataclass(frozen=True)
class _Context:
    name: str
    prefix: str  # of its operators in the namespace `prepacked`
    settings: dict[str, str]  # the types of what its state has between the bias and the bounds
    call: str

    def source(self) -> str:
        weights = {"weight": "Tensor", "bias": "Optional[Tensor]"}
        fields = weights | self.settings | dict.fromkeys(("low", "high"), "Optional[number]")
        own, state = f"{_PLAIN}.{self.name}", f"Tuple[{', '.join(fields.values())}]"
        typed = ", ".join(f"{name}: {kind}" for name, kind in fields.items() if name in weights)
        rest = (
            f"{name}: {kind}{'=None' if kind.startswith('Optional') else ''}"
            for name, kind in fields.items()
            if name not in weights
        )
        lines = [
            f"class {self.name}:",
            *(f"  {name} : {kind}" for name, kind in fields.items()),
            f"  def __getstate__(self: {own}) -> {state}:",
            f"    return ({', '.join(f'self.{name}' for name in fields)})",
            f"  def __setstate__(self: {own}, state: {state}) -> NoneType:",
            *(f"    self.{name} = state[{index}]" for index, name in enumerate(fields)),
            "    return None",
            f"def {self.prefix}_clamp_prepack({typed}, {', '.join(rest)}) -> {own}:",
            f"  c = {own}.__new__({own})",
            *(f"  c.{name} = {name}" for name in fields),
            "  return c",
            f"def {self.prefix}_clamp_run(x: Tensor, c: {own}) -> Tensor:",
            f"  y = torch.{self.call}",
            "  if torch.__is__(c.low, None) and torch.__is__(c.high, None):",
            "    clamped = y",
            "  else:",
            "    clamped = torch.clamp(y, c.low, c.high)",
            "  return clamped",
        ]
        return "".join(f"{line}\n" for line in lines)


_CONTEXTS = (
    _Context("LinearOpContext", "linear", {}, "linear(x, c.weight, c.bias)"),
    _Context(
        "Conv2dOpContext",
        "conv2d",
        _CONVOLUTION | _SPREAD,
        "conv2d(x, c.weight, c.bias, c.stride, c.padding, c.dilation, c.groups)",
    ),
    _Context(
        "TransposeConv2dOpContext",
        "conv2d_transpose",
        _CONVOLUTION | {"output_padding": "List[int]"} | _SPREAD,
        "conv_transpose2d("
        "x, c.weight, c.bias, c.stride, c.padding, c.output_padding, c.groups, c.dilation)",
    ),
)


@contextlib.contextmanager
def plain_copy(path: str) -> Iterator[str]:
    """Yield the path of a temporary copy that full TorchScript can load without XNNPACK."""
    with tempfile.TemporaryDirectory(prefix="model-bundler-") as folder:
        copy = Path(folder, "plain.pt")
        with parsing(path):
            try:
                with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
                    _rewrite(source, target)
            except OSError as error:
                raise access_error("write", copy, error) from error
        yield str(copy)


def _rewrite(source: zipfile.ZipFile, target: zipfile.ZipFile) -> None:
    for record in source.infolist():
        name = record.filename.partition("/")[2]
        if DEBUG_RECORD.fullmatch(name) or name == "bytecode.pkl" or record.is_dir():
            continue
        if name in ("data.pkl", "constants.pkl") or name.startswith("code/"):
            data = source.read(record).replace(_XNNPACK.encode(), _PLAIN.encode())
            if name.startswith("code/"):
                data = data.replace(b"ops.prepacked.", f"{_PLAIN}.".encode())
            target.writestr(f"plain/{name}", data)
        else:
            with (
                source.open(record) as old,
                target.open(f"plain/{name}", "w", force_zip64=True) as new,
            ):
                shutil.copyfileobj(old, new)
    definitions = "".join(context.source() for context in _CONTEXTS)
    target.writestr(f"plain/code/{_PLAIN.replace('.', '/')}.py", definitions)
