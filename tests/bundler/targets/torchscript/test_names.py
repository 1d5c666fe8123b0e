"""Numbering the code's variables and classes afresh changes nothing that the model does."""

import io
import re
from textwrap import indent

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from tests.support.archives import records
from tests.support.models import defined, script
from tests.support.saving import reloaded

# torch prints what is forked as a nested function, which uses the variables around it.
SIMPLE = [
    "x = x * x + y",
    "y = y * y - x",
    "x, y = y + x, x - y",
    "x = x - torch.jit.wait(torch.jit.fork(torch.add, x, y))",
    "y = torch.jit.wait(torch.jit.fork(torch.mul, y, y)) + y",
]
BLOCKS = ["if bool(x.sum() > 0):", "for _ in range(2):", "with torch.no_grad():"]
bodies = st.recursive(
    st.sampled_from(SIMPLE),
    lambda inner: (
        st.lists(inner, min_size=2, max_size=5).map("\n".join)
        | st.builds(
            lambda top, body: f"{top}\n{indent(body, '  ')}", st.sampled_from(BLOCKS), inner
        )
    ),
    max_leaves=12,
)


def nameless(graph):
    """Without places in the source, and with values numbered in the order in which they appear."""
    text, numbers = re.sub(r" #.*|\.___torch_mangle_\d+", "", str(graph)), {}
    return re.sub(r"%[\w.]+", lambda name: f"%{numbers.setdefault(name[0], len(numbers))}", text)


def graphs(file):
    module = torch.jit.load(file)._c
    return [nameless(module._get_method(name).graph) for name in module._method_names()]


@pytest.mark.slow
@given(st.lists(bodies, min_size=2, max_size=3))
def test_the_saved_code_compiles_to_the_graphs_that_torchs_own_does(tmp_path_factory, methods):
    model = defined(
        "".join(
            f"def run{n}(self, x: Tensor, y: Tensor):\n{indent(body, '  ')}\n  return x * x + y\n"
            for n, body in enumerate(methods)
        )
    )
    path = tmp_path_factory.mktemp("names") / "model.pt"
    bundler.save(model, path)
    assert graphs(path) == graphs(io.BytesIO(model.save_to_buffer()))


def test_a_forked_function_is_not_given_another_variable(tmp_path):
    model = defined(
        "def other(self, x: Tensor):\n  x = x + 1\n  return x * x\n"
        "def forward(self, x: Tensor):\n  x = x + 1\n  first = x\n  x = x * x\n  y = x * x\n"
        "  return y + torch.jit.wait(torch.jit.fork(torch.add, first, first))\n"
    )
    bundler.save(model, tmp_path / "model.pt")
    assert torch.jit.load(tmp_path / "model.pt")(torch.tensor(2)) == 3**4 + 3 + 3


@pytest.mark.parametrize("suffix", [".pt", ".ptl"])
def test_attributes_declared_after_a_method_keep_their_names(suffix, tmp_path):
    names = ["forward", "stage1", "stage7"]
    model = defined("".join(f"def {name}(self, x: Tensor):\n  return x + 1\n" for name in names))
    bundled = bundler.bundle(model, {name: [(torch.ones(2),)] for name in names})
    bundler.save(bundled, tmp_path / f"model{suffix}")
    loaded = torch.jit.load(tmp_path / f"model{suffix}")
    assert loaded.stage7(*loaded.get_bundled_input_for_stage7(0)).tolist() == [2, 2]


@pytest.mark.parametrize("suffix", [".pt", ".ptl"])
def test_strings_stay_as_they_are_when_classes_are_renamed(suffix, tmp_path):
    script(torch.nn.Linear(1, 1))  # so that the next one's class gets a number
    layer = script(torch.nn.Linear(2, 7))
    name = layer._c.qualified_name
    holder = torch.nn.Module()
    holder.layer, holder.texts = layer, [name, f"made from {name}", b"\xff"]
    model = reloaded(script(holder))
    model.define(
        f"def forward(self, default: str = '{name}'):\n"
        f"  return self.texts[:2], '{name}', default, len(self.texts[2])\n"
    )
    path = tmp_path / f"model{suffix}"
    bundler.save(model, path)
    assert torch.jit.load(path).layer._c.qualified_name != name
    for load in [torch.jit.load, *([_load_for_lite_interpreter] if suffix == ".ptl" else [])]:
        assert load(str(path))() == ([name, f"made from {name}"], name, name, 1)


def scaler():
    @torch.jit.script
    class Scale:
        def __init__(self, factor: int):
            self.factor = factor

    class Scaler(torch.nn.Module):
        scales: list[Scale]

        def __init__(self):
            super().__init__()
            self.scales = [Scale(2), Scale(3)]

        def forward(self):
            return [scale.factor for scale in self.scales]

    return script(Scaler())


def test_the_type_of_a_list_follows_a_renamed_class(tmp_path):
    _, model = scaler(), scaler()  # the second one's classes get numbers
    bundler.save(model, path := tmp_path / "model.pt")
    numbered = re.compile(rb"List\[[\w.]*___torch_mangle")
    assert numbered.search(records(model.save_to_buffer())["data.pkl"])
    assert not numbered.search(records(path)["data.pkl"])
    assert torch.jit.load(path)() == [2, 3]
