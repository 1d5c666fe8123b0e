"""Generates the self-test of a TorchScript or lite model: methods that check its outputs."""

import collections
import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from bundler.targets.index import bundled_index
from bundler.targets.self_tests import Judges, Keys, OtherFormError, written_inputs
from bundler.targets.torchscript.accessors import is_plain_row
from bundler.targets.torchscript.judge import Encoded, judge_source
from bundler.targets.torchscript.literals import literal, source_of
from inflaters.dtypes import BY_NAME, DType
from inflaters.errors import InvalidValueError
from mobile_runtime.formats import ANY, ModelInfo, ValueType
from mobile_runtime.manifest import (
    ATTRIBUTE,
    GET_INDEX,
    GET_ONE,
    JUDGE,
    RUN_SELF_TEST,
    CheckId,
    Key,
    Manifest,
    ModelDigest,
    Payload,
    RecordedOutput,
)
from mobile_runtime.selftest import HostOnlyError, Program, program_for, takes_any_float

_NUMBERS = {"bool": BY_NAME["bool"], "int": BY_NAME["int64"], "float": BY_NAME["float64"]}
_DECLARED = ("Tensor", "List", "Dict", "str", *_NUMBERS)  # whose operators `bytecode` picks by type
_KNOWN = (*_DECLARED, "Tuple", "Optional", "NoneType")
_MOST_CONDITIONS = 60  # as Python parses only so many levels of indentation
_FROZEN = "frozen since: add the self-test last"


@dataclass(frozen=True)
class _Call:
    lines: tuple[str, ...]  # that call the method on sample `i`, and judge its result
    program: Program
    forms: list[tuple[int, Sequence[int]]]


class SelfTest:
    def __init__(
        self,
        model: ModelInfo,
        results: Mapping[str, ValueType],
        manifest: Manifest,
        uncallable: Collection[str],
        class_name: str,
        digest: ModelDigest,
    ) -> None:
        """`results` has each method's return type. Generated code cannot call the `uncallable`."""
        if manifest.companion:
            raise InvalidValueError(
                f"A companion of {model.path} cannot call its methods, as a self-test must. "
                "Leave out --self-test or --companion."
            )
        self._model, self._results, self._manifest = model, results, manifest
        self._uncallable, self._class_name, self._digest = uncallable, class_name, digest
        self._changing: Key | None = None  # the one sample that may change the model; it runs last
        self._judges = Judges(manifest, self._call)

    def notes(self) -> Iterator[str]:
        yield from self._judges.notes()
        if self._changing:
            yield (
                f"{self._manifest.place(self._changing)} changes the model's state. Call "
                f"{RUN_SELF_TEST} on a model that was just loaded, and load it again for use."
            )

    def source(self, payload: Payload) -> str:
        manifest, instructions = self._manifest, set[int]()
        groups = collections.defaultdict(list)  # samples that share their code
        for key, call in sorted(self._judges.found.items(), key=lambda x: x[0] == self._changing):
            encoded = Encoded(call.program, call.forms, payload)
            instructions |= encoded.instructions
            groups[call.lines, key == self._changing].append((key, encoded))
        names = ", ".join(self._name(key) for key in self._judges.scored)
        positions = {key: position for position, key in enumerate(self._judges.scored)}
        own_class = f"(<{self._class_name} "
        lines = [
            f"def {RUN_SELF_TEST}(self) -> Dict[str, float]:",
            f"  names: List[str] = [{names}]",
            "  scores: Dict[str, float] = {}",
            "  for name in names:",
            "    scores[name] = nan",
            # Freezing inlines the model's methods, and gives the module a class of another name.
            f"  if str((self,))[:{len(own_class.encode())}] != {literal(own_class.encode())}:",
            f"    scores[{literal(_FROZEN.encode())}] = inf",
            *(["  else:"] if groups else []),
        ]
        for (own, _), members in groups.items():
            rows = [[positions[key], key[1], x.start, x.end] for key, x in members]
            lines += [f"    for row in {rows}:", *(f"      {line}" for line in own)]
        model, judges = self._model, self._judges
        index = bundled_index(model, manifest, self._digest, judges.reason, judges.left_out)
        lines += [
            "  return scores",
            f"def {GET_INDEX}(self):",
            f"  return {literal(index.encode())}",
        ]
        judge = judge_source(ATTRIBUTE + manifest.methods[0].name, instructions) if groups else []
        return "\n".join([*judge, *lines, ""])

    def _name(self, key: Key) -> str:
        return literal(self._manifest.place(key).encode())

    def _call(self, key: Key, outputs: Mapping[Keys, RecordedOutput]) -> _Call:
        sample, method = self._manifest.sample(key), self._manifest.method(key[0])
        if sample.step:
            raise HostOnlyError("in a TorchScript or lite file, only the host runs scenarios")
        if written_inputs(outputs):
            raise HostOnlyError("the call writes into an input")
        if method.argument_types and not is_plain_row(method):
            raise HostOnlyError("its method takes a NamedTuple, a Union or an empty tuple")
        if method.name in self._uncallable:
            raise HostOnlyError("its method's first parameter is not named self")
        reader = _Reader(outputs)
        arguments = [reader.variable() for _ in method.argument_types]
        if arguments:
            reader.add(f"{', '.join(arguments)}, = self.{GET_ONE}{method.name}(row[1])")
        reader.add("scores[names[row[0]]] = inf")
        reader.add("y: List[Tensor] = []")
        for name, kind, value in zip(
            arguments, method.argument_types, sample.arguments, strict=True
        ):
            if kind == "Tensor" and value.tensor:
                reader.watch(name)
        call = f"self.{method.name}({', '.join(arguments)})"
        reader.read(call, self._results.get(method.name, ANY), ())
        reader.judge()
        program = program_for(reader.tensors)
        if sample.expectation and sample.expectation.leaves_state:
            if self._changing:
                raise HostOnlyError("it needs the saved state, which another sample changes")
            self._changing = key
        return _Call(tuple(reader.lines), program, reader.forms)


class _Reader:
    """Generates code that checks a result's structure, and collects its tensors in the list `y`."""

    def __init__(self, outputs: Mapping[Keys, RecordedOutput]) -> None:
        self._outputs, self._conditions = outputs, 0
        self._names = (f"v{number}" for number in itertools.count())
        self._faults: list[tuple[str, str]] = []  # conditions that fail, each with its tensor
        self.lines: list[str] = []
        self.tensors: list[RecordedOutput] = []
        self.forms: list[tuple[int, Sequence[int]]] = []  # the dtype and shape that each must have

    def variable(self) -> str:
        return next(self._names)

    def add(self, line: str) -> None:
        self.lines.append("  " * self._conditions + line)

    def watch(self, argument: str) -> None:
        """Add code that fails the sample if the call changes this tensor.

        A tensor with NaN never equals its copy, so that is compared before and after.
        """
        alias, copy, was_equal = (self.variable() for _ in range(3))
        self.add(f"{alias} = {argument}.detach()")  # whose shape unsqueeze_ would not change
        self.add(f"{copy} = {alias}.clone()")
        self.add(f"{was_equal} = {copy}.equal({alias})")
        self._faults.append((f"{copy}.equal({alias}) != {was_equal}", copy))

    def judge(self) -> None:
        """Add the call that scores `y`. Each fault appends an extra tensor, which makes it fail."""
        for condition, tensor in self._faults:
            self.add(f"if {condition}:")
            self.add(f"  y.append({tensor})")
        self.add(f"scores[names[row[0]]] = self.{JUDGE}(y, row[2], row[3])")

    def _require(self, condition: str) -> None:
        self.add(f"if {condition}:")
        self._conditions += 1
        if self._conditions > _MOST_CONDITIONS:
            raise HostOnlyError("its result has too many lists and dicts")

    def read(self, value: str, kind: ValueType, keys: Keys) -> None:
        leaf, name = self._outputs.get(keys), self.variable()
        depth = len(keys)
        inside = list(
            dict.fromkeys(k[depth] for k in self._outputs if k[depth:] and k[:depth] == keys)
        )
        if kind.kind not in _KNOWN:
            raise HostOnlyError(f"its method returns a value of the type {kind}")
        self.add(f"{name}: {kind} = {value}" if kind.kind in _DECLARED else f"{name} = {value}")
        if kind.kind == "Optional":
            is_none = leaf is not None and leaf.dtype == "None"
            self._require(f"{name} is {'' if is_none else 'not '}None")
            if not is_none:
                self.read(name, kind.items[0], keys)
        elif leaf:
            self._leaf(name, kind, leaf)
        elif kind.kind == "Tuple" and inside == list(range(len(kind.items))):
            items = [self.variable() for _ in kind.items]
            self.add(f"{', '.join(items)}, = {name}")
            for position, (item, own) in enumerate(zip(items, kind.items, strict=True)):
                self.read(item, own, (*keys, position))
        elif _is_indexed(kind, inside):
            self._require(f"len({name}) == {len(inside)}")
            for key in inside:
                self.read(f"{name}[{source_of(key)}]", kind.items[-1], (*keys, key))
        elif kind.kind == "Dict" and kind.items[0].kind not in ("str", "int"):
            raise HostOnlyError(f"its method returns a value of the type {kind}")
        else:
            raise OtherFormError(f"its method returns a {kind} of another form than was recorded")

    def _take(self, tensor: str, dtype: DType, leaf: RecordedOutput) -> None:
        self.add(f"y.append({tensor})")
        self.tensors.append(leaf)
        self.forms.append((dtype.code, leaf.shape))

    def _leaf(self, name: str, kind: ValueType, leaf: RecordedOutput) -> None:
        number = kind.items[0].kind if kind.kind == "List" else kind.kind
        if kind.kind == "Tensor" and leaf.dtype in BY_NAME:
            dtype = BY_NAME[leaf.dtype]
            if takes_any_float(leaf):
                self._faults.append((f"{name}.is_floating_point() != True", name))
            elif dtype.quantized:
                self._faults.append((f"{name}.dtype != {dtype.code}", name))
                name, dtype = f"{name}.dequantize()", BY_NAME["float32"]
            self._take(f"{name}.to({dtype.code})" if takes_any_float(leaf) else name, dtype, leaf)
        elif number == leaf.dtype and number in _NUMBERS:
            dtype = _NUMBERS[number]
            self._take(f"torch.tensor({name}, dtype={dtype.code})", dtype, leaf)
        elif kind.kind == leaf.dtype == "str" and leaf.check is CheckId.FULL:
            self._require(f"{name} == {literal(leaf.data)}")
        elif leaf.dtype == "empty" and _is_indexed(kind, []):
            self._require(f"len({name}) == 0")
        elif (str(kind), leaf.dtype) not in (("NoneType", "None"), ("Tuple[()]", "empty")):
            raise HostOnlyError(f"its method returns a value of the type {kind}")


def _is_indexed(kind: ValueType, keys: Sequence[object]) -> bool:
    """Return whether the type is a list or a dict that may have these keys."""
    if kind.kind == "List":
        return list(keys) == list(range(len(keys)))
    key = kind.items[0].kind if kind.kind == "Dict" else ""
    return key in ("str", "int") and all(type(x).__name__ == key for x in keys)
