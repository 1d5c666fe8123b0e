"""The parsers of data sets, limits and shapes, for the table in `parsers`."""

import contextlib
import functools
import itertools

import torch

import bundler
from bundler.cli.export_inputs import Inputs
from bundler.data.classes import read_classes
from bundler.data.labels import labels_in_order, labels_of_files
from bundler.data.specs import files_of, read_data_spec
from bundler.sources.options import Context
from mobile_runtime.formats.table import model_in
from mobile_runtime.verdicts import parse_limits, parse_share
from tests.support.paths import FIXTURES
from tests.support.scratch import written
from tests.support.sources import tokenizer_json

_FILES = {
    "a.json": b"[[1, 2]]",
    "b.json": b"[[3, 4], [5, 6]]",
    "labels.csv": b"file,label\na.json,cat\nb.json,1\n",
    "rows.csv": b"label\n0\ndog\n",
    "classes.txt": b"cat\ndog\n",
    "text.txt": b"a b a b a b a b a",
    "tokenizer.json": tokenizer_json().encode(),
}
_SPECS = [
    b'classes = "classes.txt"\n[[sample]]\ninputs = ["?.json"]\nlabels = "labels.csv"\n',
    b'classes = "classes.txt"\n[[sample]]\ninputs = ["b.json"]\nlabels = "rows.csv"\n',
    b'check = "top1"\n[[sample]]\nname = "x"\ninputs = ["?.json"]\nlabel = "{folder}"\n',
    b'[[sample]]\nmethod = "whole"\ninputs = {x = [[1, 2], [3, 4]]}\nlabel = [0, "1"]\n',
    b'[[text]]\nfile = "t*.txt"\ntokenizer = "tokenizer.json"\ncontext = 4\nmethod = "forward"\n',
]
_CLASSES = [
    b"n01440764 tench, Tinca tinca\nn01443537 goldfish\n",
    b"id,name\n1,cat\n2,dog\n",
    b',id,mid,name\n0,1,a,"cat, tabby"\n1,0,b,dog\n',
    b"{0: 'cat',\n 1: 'dog'}",
    b'{"id2label": {"0": "cat", "1": "dog"}}',
    b'{"0": ["n01440764", "cat"], "1": ["n01443537", "dog"]}',
    b'{"cat": 0, "dog": 1}',
]
_LABELS = [_FILES["labels.csv"], _FILES["rows.csv"], b'n;class id;path\n1;1,0;"a"\n2;1e0;./b\n']


@functools.cache
def _model(name):
    return model_in((FIXTURES.with_name("2") / name).read_bytes(), name)


@functools.cache
def _folder():
    first, *_ = (written(content, name) for name, content in _FILES.items())
    return first.parent


def _spec(data):
    # Paths stay inside our own folder. Large templates are legal, and only slow.
    _folder()
    path = written(data.translate(None, b"/\\~:"), "data.toml")
    files_of(path)
    model = _model("generation.pte" if b"text" in data else "lite.ptl")
    return list(itertools.islice(read_data_spec(path, [model], None, (), None).items, 20))


def _classes(data):
    classes = read_classes(written(data, "names"))
    for name in classes.names:
        with contextlib.suppress(bundler.Error):
            classes.number(name)


def _labels(data):
    path, classes = written(data, "table"), read_classes(_folder() / "classes.txt")
    try:
        labels, _ = labels_of_files(path, [_folder() / "a.json", _folder() / "b.json"])
    except bundler.Error:
        labels = labels_in_order(path, 2, classes.has)
    return [classes.number(label.text) for label in labels]


def _text(data):
    written(data, "other.txt")
    return _spec(_SPECS[-1].replace(b"t*", b"other"))


_METRICS = ("max-size", "max-slowdown", "min-agreement", "max-p90", "min-tokens-per-s")


def _limit(data):
    text, found = data.decode(errors="replace"), []
    for metric in _METRICS:
        with contextlib.suppress(bundler.Error):
            found += [(str(x), x.of(1000), float(x.bound)) for x in parse_limits(metric, text)]
    return found or parse_share("it", text)


def _shape(data):
    inputs = Inputs(torch.nn.Identity(), "forward", Context())
    text = data.decode(errors="replace")
    if not inputs._shape(text, 0, inputs._signature("forward")):
        raise bundler.Error("It is no shape.")


_KINDS = {
    _spec: _SPECS,
    _classes: _CLASSES,
    _labels: _LABELS,
    _text: [_FILES["text.txt"]],
    _limit: [b"2,5 %", b"-5%", b"weights/a=1.5 MiB", b"1,000 bytes", b"20 ms", b"1_000"],
    _shape: [b"Nx3x8..64", b"input=randint:1x1..9,low=1,high=5,dtype=int32", "?×-1".encode()],
}


def typed(data):
    """The first byte says what the rest is: a data set's spec or file, a limit or a shape."""
    return list(_KINDS)[data[0] % len(_KINDS) if data else 0](data[1:])


def typed_seeds():
    return [bytes([at]) + seed for at, seeds in enumerate(_KINDS.values()) for seed in seeds]
