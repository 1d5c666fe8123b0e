"""Our bytecode does on the lite interpreter what torch makes of the same source."""

import io

import pytest
import torch
from torch import nn
from torch.jit.mobile import _backport_for_mobile_to_buffer, _load_for_lite_interpreter

import bundler
import inflaters
from bundler.targets.torchscript.editor import Editor
from bundler.targets.torchscript.grafting import compiled
from bundler.targets.torchscript.zips import Archive
from tests.support.archives import lite_bytes
from tests.support.models import Anything, AwkwardForLite, Counter, Net, Pair, script
from tests.support.saving import lite, manifest_of, reloaded, saved
from tests.support.values import facts

CALLS_THE_MODEL = """\
def squares(self, x: Tensor, times: int):
  scores: Dict[str, float] = {}
  for turn in range(times):
    y: Tensor = self.forward(x)
    y = y.to(7) * y.to(7)
    if turn > 0:
      scores["later"] = float(y[0][turn])
    else:
      scores["first"] = float(y[0][0])
  return scores
"""


@pytest.mark.parametrize("version", [4, 8])
def test_a_method_can_call_the_model_and_compute_in_float64(version):
    model, x, file = script(Net()), torch.randn(1, 3, 9, 9), io.BytesIO()
    archive = Archive.read(io.BytesIO(lite_bytes(model, version)), "the model")
    editor = Editor(archive)
    editor.add({}, compiled(CALLS_THE_MODEL, editor))
    archive.write(file)
    y = model(x)[0].tolist()
    expected = {"first": y[0] * y[0], "later": y[2] * y[2]}
    scores = _load_for_lite_interpreter(io.BytesIO(file.getvalue())).run_method("squares", x, 3)
    assert scores == expected
    assert torch.jit.load(io.BytesIO(file.getvalue())).squares(x, 3) == expected


def test_every_kind_of_argument_comes_back_from_bytecode():
    x = torch.arange(3)
    values = [
        {"猫": ([1, 2], None, 0.1, "é", (x[:0], True))},
        {1: [x, None], -(2**62): [None]},
        {0.5: [(), ()]},
        {True: torch.device("cpu")},
        [[], ["a", 1]],
    ]
    bundled = bundler.bundle(script(Anything()), [(value,) for value in values], expect=None)
    assert facts(lite(bundled).run_method("get_all_bundled_inputs")) == facts(
        [(v,) for v in values]
    )


def test_a_namedtuple_comes_back_with_its_fields():
    samples = {"forward": [(Pair(torch.ones(1), 3),)], "nothing": [()]}
    bundled = lite(bundler.bundle(script(AwkwardForLite()), samples, expect=None))
    (pair,) = bundled.run_method("get_bundled_input_for_forward", 0)
    assert (pair[0].tolist(), pair[1]) == ([1], 3)
    assert bundled.run_method("get_all_bundled_inputs_for_nothing") == [()]


def test_custom_code_can_use_the_model_and_any_text():
    source = 'def f(self, x: Tensor):\n  return x + self.total + len("é猫")'
    model = script(Counter())
    model.total += 10
    bundled = bundler.bundle(model, [(inflaters.custom(torch.ones(2), source),)], expect=None)
    assert reloaded(bundled).get_all_bundled_inputs()[0][0].tolist() == [16, 16]
    assert lite(bundled).run_method("get_all_bundled_inputs")[0][0].tolist() == [16, 16]


def test_torch_can_backport_what_we_wrote():
    samples = {"forward": [(torch.ones(1, 3, 9, 9),)], "embed": [(torch.zeros(1, 3, 9, 9),)]}
    data = _backport_for_mobile_to_buffer(
        io.BytesIO(saved(bundler.bundle(script(Net()), samples))), 5
    )
    rows = _load_for_lite_interpreter(io.BytesIO(data)).run_method(
        "get_all_bundled_inputs_for_embed"
    )
    assert facts(rows) == facts(samples["embed"])


class Shift(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.ones(3))

    def forward(self, x):
        return self.offset


IN_PLACE = nn.ReLU(inplace=True)


@pytest.mark.parametrize(
    ("layers", "training", "expected"),
    [
        ([nn.Linear(3, 3), IN_PLACE], False, False),
        ([nn.Linear(3, 3), nn.InstanceNorm1d(2), nn.Dropout(), IN_PLACE], False, False),
        ([Shift(), IN_PLACE], False, True),
        ([nn.BatchNorm1d(3)], True, True),
        ([nn.Linear(3, 2), Counter()], False, True),
    ],
)
@pytest.mark.parametrize("traced", [False, True])
def test_a_change_of_state_is_followed_through_submodules(layers, training, expected, traced):
    model, x = nn.Sequential(*layers).train(training), torch.randn(2, 3)
    x = x[0] if isinstance(layers[-1], Counter) else x
    model = torch.jit.trace(model, x, check_trace=False) if traced else torch.jit.script(model)
    assert manifest_of(bundler.bundle(model, [(x,)], expect=None)).methods[0].stateful is expected
