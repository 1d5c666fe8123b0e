"""The parsers of a model's interface, layers and files of weights, for the table in `parsers`."""

import contextlib
import functools
import io

import torch

import bundler
from bundler.layers.pte import layers_of
from bundler.layers.pte_taps import tapped_program
from bundler.reports.interfaces import interface_lines
from bundler.size.programs import delegate_weights, planned_tensors
from mobile_runtime.api.interface_changes import interface_reasons
from mobile_runtime.formats import open_model, parsing
from mobile_runtime.formats.executorch import ProgramInfo
from mobile_runtime.formats.table import model_in
from tests.support.archives import records
from tests.support.fuzz_inputs import code_of, joined, split, with_code
from tests.support.paths import FIXTURES
from tests.support.scratch import written

_PROGRAMS = ("1/exported.pte", "2/generation.pte", "2-digest/split.pte")
_SCRIPTS = ("1/exported.ptl", "optimised.ptl")


class _Varied(torch.nn.Module):
    """Has a submodule, state, dropout, a branch, a loop, a cast and a constant method."""

    def __init__(self):
        super().__init__()
        self.inner, self.names = torch.nn.Dropout(), ["a", "b"]
        self.register_buffer("seen", torch.zeros(2))

    def forward(self, x, times: int = 2):
        for _ in range(times):
            self.seen.add_(x)
        if self.training:
            x = self.inner(x).to(torch.float16)
        return x, times

    @torch.jit.export
    def labels(self):
        return self.names, {"size": 1.5}, self.seen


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
    """The first byte says which .pte to compare with. The rest is a .pte and its .ptd."""
    name = _PROGRAMS[data[0] % len(_PROGRAMS) if data else 0]
    path, _ = (written(x, own) for own, x in split(("split.pte", "split.ptd"), data[1:]).items())
    with open_model(path) as model:
        if not isinstance(model, ProgramInfo):
            raise bundler.Error("It has another format.")
        _each(
            lambda: _describe(model, _sound(name)),
            lambda: (model.weights, model.changed_weights()),
            lambda: (delegate_weights(model), planned_tensors(model)),
            lambda: _tap(model),
        )
        with contextlib.suppress(bundler.Error):
            model.use_weights([path.with_suffix(".ptd")])


def programs():
    pairs = ((FIXTURES.parent / x, (FIXTURES.parent / x).with_suffix(".ptd")) for x in _PROGRAMS)
    contents = ([x.read_bytes() for x in pair if x.exists()] for pair in pairs)
    return [bytes([at]) + joined(own) for at, own in enumerate(contents)]


@functools.cache
def _archives():
    """Return the records of some TorchScript models, and of one that is marked as a .pt2."""
    model = torch.jit.script(_Varied().train())
    torch.jit.save(model, file := io.BytesIO())
    varied = records(file.getvalue())
    stored = [records(FIXTURES.parent / name) for name in _SCRIPTS]
    return [varied, *stored, varied | {"archive_format": b"pt2"}]


@functools.cache
def _sound_script():
    return model_in(with_code(_archives()[0], scripts()[0][1:]), "sound")


def script(data):
    """The first byte says which model's source and pickles the rest is."""
    chosen = _archives()[data[0] % len(_archives()) if data else 0]
    _describe(model_in(with_code(chosen, data[1:]), "it"), _sound_script())


def scripts():
    return [bytes([at]) + joined(code_of(x).values()) for at, x in enumerate(_archives())]
