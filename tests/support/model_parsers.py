"""The parsers of a model's interface, layers and files of weights, for the table in `parsers`."""

import contextlib
import functools
import io
import zipfile

import bundler
from bundler.layers.pte import layers_of
from bundler.layers.pte_taps import tapped_program
from bundler.reports.interfaces import interface_lines
from bundler.size.programs import delegate_weights, planned_tensors
from mobile_runtime.api.interface_changes import interface_reasons
from mobile_runtime.formats import open_model, parsing
from mobile_runtime.formats.executorch import ProgramInfo
from mobile_runtime.formats.table import model_in
from tests.support.paths import FIXTURES
from tests.support.scratch import written

_PROGRAMS = ("1/exported.pte", "2/generation.pte", "2-digest/split.pte", "2-digest/split.ptd")
_SCRIPTS = ("2/lite.ptl", "2/torchscript.pt", "optimised.ptl")


@functools.cache
def _sound(name):
    return model_in((FIXTURES.parent / name).read_bytes(), name)


def _each(*readers):
    """Call every reader, even after one has refused the file, and then raise the first refusal."""
    refusals = []
    for read in readers:
        try:
            read()
        except bundler.Error as error:
            refusals.append(error)
    if refusals:
        raise refusals[0]


def _describe(model, sound):
    _each(
        lambda: list(interface_lines(model.interface)),
        lambda: interface_reasons(sound, model) + interface_reasons(model, sound),
        lambda: str(model.digest),
        lambda: list(map(model.precision.behaviour, model.signatures)),
    )


def _tap(model):
    methods = [x.method for x in layers_of(model, model.signatures).values()]
    for cut in (False, True):
        with parsing(model.path):
            list(tapped_program(model.container, methods, cut=cut))


def program(data):
    """The first byte says which file the rest is: a .pte, or the .ptd beside it."""
    name = _PROGRAMS[data[0] % len(_PROGRAMS) if data else 0]
    files = {x[-4:]: (FIXTURES.parent / x).read_bytes() for x in _PROGRAMS[2:]}
    path, _ = (written(x, f"split{key}") for key, x in (files | {name[-4:]: data[1:]}).items())
    with open_model(path) as model:
        if not isinstance(model, ProgramInfo):
            raise bundler.Error("It has another format.")
        _each(
            lambda: _describe(model, _sound(name.replace(".ptd", ".pte"))),
            lambda: (model.weights, model.changed_weights()),
            lambda: (delegate_weights(model), planned_tensors(model)),
            lambda: _tap(model),
        )
        with contextlib.suppress(bundler.Error):
            model.use_weights([path.with_suffix(".ptd")])


def programs():
    return [bytes([at]) + (FIXTURES.parent / x).read_bytes() for at, x in enumerate(_PROGRAMS)]


@functools.cache
def _records(name):
    with zipfile.ZipFile(FIXTURES.parent / name) as archive:
        return {record: archive.read(record) for record in archive.namelist()}


@functools.cache
def _choices():
    """Return each model's code and pickles, and the record that would make it a .pt2."""
    found = [(x, y) for x in _SCRIPTS for y in _records(x) if y.endswith((".pkl", ".py"))]
    return [*found, (_SCRIPTS[0], "model/archive_format")]


def script(data):
    """The first byte says which record of which TorchScript model the rest is."""
    name, record = _choices()[data[0] % len(_choices()) if data else 0]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for own, content in (_records(name) | {record: data[1:]}).items():
            archive.writestr(own, content)
    _describe(model_in(file.getvalue(), "it"), _sound(name))


def scripts():
    return [bytes([at]) + _records(x).get(y, b"pt2") for at, (x, y) in enumerate(_choices())]
