"""A spec as a data set. Its files are read one at a time, as the models get to them."""

import contextlib
import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bundler.data import texts
from bundler.data.classes import Classes, is_number, read_classes
from bundler.data.labels import Label, labels_in_order, labels_of_files
from bundler.data.models import batch_size, rows_of, shapes_in, signature_of
from bundler.sources.inputs import Reader
from bundler.sources.notation import is_file, parse_input
from bundler.sources.options import Context
from bundler.sources.spec import Globs, SampleEntry, read_whole_spec
from bundler.sources.text import parse_toml, read_text
from bundler.support.patterns import expand, is_pattern
from bundler.targets.binding import bind
from inflaters.errors import Error, InvalidValueError
from inflaters.evaluator import evaluate
from inflaters.pictures import Image
from inflaters.templates import Template
from inflaters.tensors import HostTensor
from inflaters.wrappers import Exact
from mobile_runtime.data import DataSet, Example, Window
from mobile_runtime.formats import ModelInfo
from mobile_runtime.manifest import FREE
from mobile_runtime.support import counted
from mobile_runtime.wire import walk

_FOLDER = "{folder}"
_MOST_NOTES = 5


def read_data_spec(
    path: Path,
    models: Sequence[ModelInfo],
    method: str | None,
    checks: tuple[str, ...],
    classes: Classes | None,
) -> DataSet:
    """Check the spec, its labels and each pattern's first file. The baseline is the first model."""
    if path.suffix.lower() in (".txt", ".csv", ".npy", ".npz") or path.is_dir():
        raise InvalidValueError(
            f"{path} is not a spec. Write a TOML file that names it: under [[sample]] as inputs = "
            '["val/*/*.jpg"], or for a language model under [[text]] as file and tokenizer.'
        )
    spec, folder = read_whole_spec(path), path.parent
    samples = [x for x in spec.entries if isinstance(x, SampleEntry) and method in (None, x.method)]
    if any(not isinstance(x, SampleEntry) for x in spec.entries) or (samples and spec.texts):
        raise InvalidValueError(
            f"{path}: a data set has either samples or texts, and no scenarios. For a language "
            "model, write [[text]] with a file and a tokenizer."
        )
    data = DataSet(os.fspath(path), ())
    if spec.texts:
        windows: list[Example | Window] = [
            window
            for text in spec.texts
            for window in texts.windows(text, folder, models, data.notes)
        ]
        return replace(data, items=windows, count=len(windows))
    if not samples:
        raise InvalidValueError(f"{path} has no sample for {method}. Choose another --method.")
    parts = [_Part(entry, path, number, models[0], checks) for number, entry in enumerate(samples)]
    if classes is None:
        classes = read_classes(_beside(folder, spec.classes)) if spec.classes else None
    labels = [part.labels(classes or Classes(), data.notes) for part in parts]
    classes = classes or _classes_of_folders(parts, labels, data.notes)
    numbers = [[_number(label, classes) for label in own] for own in labels]
    if len(set(map(bool, numbers))) > 1:
        raise InvalidValueError(f"{path}: only some samples have labels. Give them all, or none.")
    data.items = itertools.chain(
        *map(_Part.examples, parts, numbers), _collect_notes(parts, data.notes)
    )
    data.count = sum(part.count(len(own)) for part, own in zip(parts, numbers, strict=True))
    data.classes, data.classes_source = classes.names, classes.source
    return data


def files_of(path: Path) -> list[Path]:
    """Return a spec and the files that it names. Mistakes in it are reported later."""
    files, folder = [path], path.parent
    with contextlib.suppress(Error):
        # Any string that names a file counts, as an extra file does no harm.
        for _, value in walk(parse_toml(read_text(path), path)):
            for name in {value, value.partition(",")[0]} if isinstance(value, str) else ():
                with contextlib.suppress(Error):
                    files += expand(name, folder) if is_pattern(name) else []
                files += [_beside(folder, name)] if is_file(folder, name) else []
    return files


@dataclass
class _Part:
    """The examples of one [[sample]]: its files, or the rows of its arrays."""

    entry: SampleEntry
    spec: Path
    number: int
    baseline: ModelInfo
    checks: tuple[str, ...]

    def __post_init__(self) -> None:
        self.context, self._globs = Context(), Globs(self.spec.parent)
        self._reader = Reader(self.spec.parent, self.context, self._globs.locate)
        self._place = self.entry.name or f"{self.spec.name}, sample {self.number + 1}"
        self._signature = signature_of(self.baseline, self.entry.method)
        self._given = bind(self._signature, *self.entry.arguments(), self._place)
        self._first = self._read(0)  # which finds the patterns
        if self.context.lookalikes:
            raise InvalidValueError(
                f"{self._place}: like= puts noise in a file's place. Leave it out, as a data set "
                "is never stored."
            )
        self.files = self._globs.files
        sizes = {shape[0] for shape in shapes_in(self._first) if shape}
        self._rows = sizes.pop() if len(sizes) == 1 and not self.files else 1

    def labels(self, classes: Classes, notes: list[str]) -> list[Label | int]:
        """Return a label for each file, or for each row of the one input, or none."""
        label, place = self.entry.label, f"{self.spec}, sample {self.number + 1}"
        named = self._named_files()[:1]
        if self.entry.labels is not None:
            table = _beside(self.spec.parent, self.entry.labels)
            if not self.files and (self._rows > 1 or not named):
                return list(labels_in_order(table, self._rows, classes.has))
            found, said = labels_of_files(table, self.files or named)
            notes += said
            return list(found)
        if label == _FOLDER:
            if not (self.files or named):
                raise InvalidValueError(f"{place}: the label {_FOLDER} needs an input file.")
            return [Label(x.absolute().parent.name, str(x)) for x in self.files or named]
        if isinstance(label, list) and (self.files or len(label) != self._rows):
            raise InvalidValueError(
                f"{place} has {counted(len(label), 'label')} for {counted(self._rows, 'row')}. "
                'For the files of a pattern, use labels = "labels.csv".'
            )
        each = label if isinstance(label, list) else [label] * (len(self.files) or self._rows)
        return [Label(x, place) if isinstance(x, str) else x for x in each if x is not None]

    def _named_files(self) -> list[Path]:
        """Return the files that the sample names without a pattern."""
        folder = self.spec.parent
        sources = (
            parse_input(x, folder, self._place)
            if isinstance(x, str) and p.type.kind == "Tensor"
            else x
            for p, x in zip(self._signature.parameters, self._given, strict=True)
        )
        return [_beside(folder, x["file"]) for x in sources if isinstance(x, dict) and "file" in x]

    def count(self, labels: int) -> int:
        return len(self.files) or -(-self._rows // self._step(labels))

    def _step(self, labels: int) -> int:
        """Return how many rows make one call. Without labels, they need not be a batch."""
        size = batch_size(self.baseline, self.entry.method)
        return max(size, 1) if size != FREE or labels > 1 else max(self._rows, 1)

    def examples(self, labels: Sequence[int]) -> Iterator[Example]:
        checks = self.checks or self.entry.options().checks

        def example(name: str, arguments: Any, own: Sequence[int]) -> Example:
            target = own[0] if len(own) == 1 else tuple(own) or None
            return Example(name, self.entry.method, arguments, tuple(own), target, checks)

        for turn, file in enumerate(self.files):
            yield example(self._name(file), self._read(turn), labels[turn : turn + 1])
        step = self._step(len(labels))
        if not self.files and step >= self._rows:
            yield example(self._place, self._first, labels)
        elif not self.files:
            for at in range(0, self._rows, step):
                rows = rows_of(self._first, at, at + step)
                yield example(f"{self._place}, row {at}", rows, labels[at : at + step])

    def _name(self, file: Path) -> str:
        folder = self.spec.parent
        return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()

    def _read(self, turn: int) -> list[Any]:
        self._globs.turn, arguments = turn, []
        for parameter, given in zip(self._signature.parameters, self._given, strict=True):
            self._globs.located = None
            try:
                place = f"{self._place}, {parameter.name}"
                value = (
                    given
                    if isinstance(given, Exact)
                    else self._reader.argument(given, parameter.type, place)
                )
            except Error as error:
                if self._globs.located is None:
                    raise
                raise type(error)(f"{self._globs.located} cannot be used. {error}") from error
            arguments.append(_plain(value, seed=self.number << 32 | turn))
        return arguments


def _plain(value: Any, seed: int) -> Any:
    """Return an argument as tensors and numbers, without wrappers such as `Exact`."""
    if isinstance(value, Exact):
        return _plain(value.value, seed)
    if isinstance(value, Image):
        return value.host
    if isinstance(value, Template):
        recipe = value.resolve(seed)
        layout = recipe.layout
        array = layout.unpack(evaluate(recipe.values))
        return HostTensor(array, recipe.dtype, layout, recipe.quantization)
    if isinstance(value, dict):
        return {key: _plain(item, seed) for key, item in value.items()}
    return type(value)(_plain(x, seed) for x in value) if type(value) in (list, tuple) else value


def _beside(folder: Path, name: str) -> Path:
    return folder / os.path.expanduser(name.replace("\\", "/"))


def _classes_of_folders(
    parts: Sequence[_Part], labels: Sequence[Sequence[Label | int]], notes: list[str]
) -> Classes:
    """Without a file of classes, number the folders in sorted order, as torchvision does."""
    names = sorted({x.text for own in labels for x in own if isinstance(x, Label)})
    if not all(part.entry.label == _FOLDER for part in parts) or all(map(is_number, names)):
        return Classes()
    notes.append(
        f"The folders are numbered in sorted order, from {names[0]} as class 0. If the model has "
        "another order, set classes."
    )
    return Classes(names, "the data set, by its folders,")


def _number(label: Label | int, classes: Classes) -> int:
    if isinstance(label, int):
        return classes.number(label)
    try:
        return classes.number(label.text)
    except InvalidValueError as error:
        raise InvalidValueError(f"{label.place}: {error}") from error


def _collect_notes(parts: Sequence[_Part], notes: list[str]) -> Iterator[Example]:
    """Collect the readers' notes, once every file has been read. It yields no example."""
    said = list(dict.fromkeys(note for part in parts for note in part.context.notes))
    notes += said[:_MOST_NOTES]
    if said[_MOST_NOTES:]:
        notes.append(f"{counted(len(said) - _MOST_NOTES, 'more note')} on input files left out.")
    yield from ()
