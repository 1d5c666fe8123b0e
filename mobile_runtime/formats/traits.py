"""What a model's file tells of its arithmetic and its methods, without loading it."""

import ast
import collections
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from mobile_runtime.formats import open_container
from mobile_runtime.formats.container import Container, all_operators, named_tensors
from mobile_runtime.formats.executorch.plans import Plan, Tree, filled
from mobile_runtime.formats.executorch.pte import PteContainer
from mobile_runtime.manifest.model import ACCESSORS
from mobile_runtime.support.files import PathLike

DEFINITION = re.compile(r"^(?:class|def) (\w+).*\n(?:(?!class |def ).*\n)*", re.MULTILINE)
QUALIFIED_NAME = re.compile(r"__torch__(?:\.\w+)+")  # of a class or function of the model
_HEADER = re.compile(r"^  (def .*?:)$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Precision:
    quantized: bool
    floats: tuple[str, ...]  # the dtypes of its weights, the most used first

    @classmethod
    def of(cls, container: Container) -> "Precision":
        elements: collections.Counter[str] = collections.Counter()
        for _, tensor in named_tensors([container.root(), container.constants()]):
            if "float" in tensor.dtype and tensor.shape:  # traces keep Python's floats as float64
                elements[tensor.dtype] += math.prod(tensor.shape)
        operators = all_operators(container)
        quantized = any(op.startswith(("quantized::", "aten::quantize")) for op in operators)
        dtypes = [dtype for dtype, _ in elements.most_common()]
        if isinstance(container, PteContainer):
            taken = [slot.dtype for plan in container.plans.values() for slot in plan.inputs]
            dtypes = [*taken, *dtypes, *sorted(container.delegated_dtypes())]
            quantized = "qint8" in dtypes or any(op.startswith("quantized_") for op in operators)
        return cls(quantized, tuple(dict.fromkeys(dtype for dtype in dtypes if "float" in dtype)))

    @classmethod
    def of_file(cls, path: PathLike) -> "Precision":
        with open_container(path) as container:
            return cls.of(container)


@dataclass(frozen=True)
class Parameter:
    name: str
    annotation: str
    default: str | None  # as TorchScript
    exported: Tree = None  # in a .pte: the `Slot` of each leaf, nested as the argument is


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]

    def __str__(self) -> str:
        parts = (
            f"{p.name}: {p.annotation}{'' if p.default is None else f' = {p.default}'}"
            for p in self.parameters
        )
        return f"{self.name}({', '.join(parts)})"


def definitions(container: Container) -> dict[str, str]:
    """The source of each class and function, by its qualified name."""
    return {
        f"{qualifier}.{found[1]}": found[0]
        for qualifier, source in container.sources().items()
        for found in DEFINITION.finditer(source)
    }


def signatures(
    container: Container, names: Mapping[str, Sequence[str]] | None = None
) -> list[Signature]:
    """Of the root module's own methods. A .pte takes its arguments' `names` from elsewhere."""
    if isinstance(container, PteContainer):
        return [_exported(p, (names or {}).get(name, ())) for name, p in container.plans.items()]
    source = definitions(container)[container.root().type_name]
    found = (_signature(header) for header in _HEADER.findall(source))
    return [s for s in found if not s.name.startswith(("__", *ACCESSORS))]


def _exported(plan: Plan, names: Sequence[str]) -> Signature:
    parameters = (
        Parameter(name, plan.annotation(tree), None, filled(tree, plan.inputs))
        for name, tree in zip(plan.argument_names(names), plan.arguments, strict=True)
    )
    return Signature(plan.name, tuple(parameters))


def _signature(header: str) -> Signature:
    def parameters(arguments: ast.arguments) -> Iterator[Parameter]:
        defaults = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
        for argument, default in list(zip(arguments.args, defaults, strict=True))[1:]:
            annotation = ast.get_source_segment(text, argument.annotation or argument)
            value = default and ast.get_source_segment(text, default)
            yield Parameter(argument.arg, annotation or "Tensor", value or None)

    text = f"{header} pass"
    function = ast.parse(text).body[0]
    if not isinstance(function, ast.FunctionDef):
        raise ValueError("a method's source is malformed")
    return Signature(function.name, tuple(parameters(function.args)))
