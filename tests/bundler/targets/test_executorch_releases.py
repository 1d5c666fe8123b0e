"""Programs from other releases of ExecuTorch, and for backends that are not here."""

import subprocess

import numpy as np
import pytest
import torch
from torch import nn

import bundler
import inflaters
from inflaters.evaluator import evaluate
from mobile_runtime.formats.table import bundle_of, model_in, open_model
from samples.common import photo
from tests.support.commands import python, run
from tests.support.kinds import KINDS
from tests.support.mixed import refused
from tests.support.network import TOOLS
from tests.support.paths import FIXTURES, ROOT
from tests.support.primitives import CASES, as_template
from tests.support.programs import Function, program, stock, taking
from tests.support.self_tests import Case, with_self_test

pytestmark = pytest.mark.usefixtures("inside")
X = torch.tensor([[1.0, 2.0, 3.0]])


@pytest.fixture(scope="module")
def layer():
    return nn.Linear(3, 2)


@pytest.fixture(scope="module")
def early(layer):
    """As early releases wrote a program: its constants are in the FlatBuffer, with no header."""
    manager = program({"forward": (layer, (X,))})
    from executorch.exir._serialize._flatbuffer_program import _program_to_flatbuffer

    return _program_to_flatbuffer(manager.executorch_program).data


@pytest.fixture(scope="module")
def on_1_0(tmp_path_factory):
    """Gives the bytes of a program's first sample and of its answer, or else the error."""
    root, folder = TOOLS / "executorch-1.0.1/executorch", tmp_path_factory.mktemp("old")
    includes = (root / "include", root / "include/executorch/runtime/core/portable_type/c10")
    subprocess.run(
        [
            *("c++", "-std=c++17", "-shared", "-fPIC", "-DC10_USING_CUSTOM_GENERATED_MACROS"),
            *(f"-isystem{include}" for include in includes),
            *(ROOT / "tests/support/old_executorch.cpp", "-o", folder / "caller.so"),
        ],
        check=True,
    )
    (runtime,) = root.glob("extension/pybindings/_portable_lib*.so")
    # Bound lazily, the runtime never asks for the parts of torch that have changed since.
    script = """if True:
        import ctypes, os, sys, torch
        runtime, caller, *files = sys.argv[1:]
        libc = ctypes.CDLL(None)
        libc.dlopen.restype = ctypes.c_void_p
        assert libc.dlopen(os.fsencode(runtime), os.RTLD_LAZY | os.RTLD_GLOBAL)
        os._exit(ctypes.CDLL(caller).run_methods(*map(os.fsencode, files)))
    """

    def call(path, methods="get_bundled_input_for_forward_0 forward"):
        done = python("-c", script, runtime, folder / "caller.so", path, folder / "out", methods)
        return done.stderr if done.returncode else (folder / "out").read_bytes()

    return call


@pytest.mark.tools
def test_samples_of_every_kind_regenerate_on_1_0(on_1_0):
    recipes = [recipe for recipe, _ in CASES.values()]
    tensors = [make().contiguous() for make, _, _ in KINDS.values()]
    noise = [inflaters.randn(99, 999), inflaters.rand(99, 999), inflaters.image(photo())]
    like = [torch.from_numpy(np.array(evaluate(recipe))) for recipe in recipes]
    like += [*tensors, torch.ones(99, 999), torch.ones(99, 999), photo()]
    row = (*map(as_template, recipes), *tensors, *noise)
    bundler.save(bundler.bundle(taking(*like), [row], expect=None, limit=None), "m.pte")
    stored = bundle_of("m.pte").manifest.methods[0].samples[0].tensors()
    expected = b"".join(evaluate(tensor.values).tobytes() for tensor in stored)
    assert on_1_0("m.pte") == expected + torch.ones(1).numpy().tobytes()
    assert "bitwise_right_shift" in on_1_0(FIXTURES / "exported.pte")


@pytest.mark.tools
def test_an_early_program_takes_samples_that_1_0_runs(on_1_0, early, layer, tmp_path):
    (tmp_path / "early.pte").write_bytes(early)
    bundler.save(bundler.bundle("early.pte", [(X,)], expect=None), "m.pte")
    expected = [*X[0].tolist(), *layer(X)[0].tolist()]
    assert np.frombuffer(on_1_0("m.pte"), np.float32).tolist() == pytest.approx(expected)


@pytest.mark.tools
@pytest.mark.parametrize("centred", [False, True])
def test_shared_checks_give_the_same_scores_on_1_0(on_1_0, centred):
    bare = program({"forward": (Function(lambda x: x + 0), (torch.ones(1, 1000),))})
    inputs = [inflaters.randn(1, 1000, seed=seed) for seed in range(6)]
    outputs = [torch.tensor(evaluate(x.resolve(0).values)).reshape(1, -1) for x in inputs]
    outputs[-1] = outputs[0]  # a wrong answer
    shifts = (0.02, -0.01) if centred else ()
    answers = [Case(x, moved=[x + shift for shift in shifts]).expectation for x in outputs]
    bundled = with_self_test(bare, {"forward": [bundler.Sample((x,)) for x in inputs]}, answers)
    bundler.save(bundled, "m.pte")
    scores = np.frombuffer(on_1_0("m.pte", "run_bundled_self_test"), np.float32)
    assert (scores <= 1).tolist() == [True] * 5 + [False]
    assert scores == pytest.approx(stock(bundled.buffer, "run_bundled_self_test")[0].numpy())
    for n in (2, 5):
        calls = f"get_bundled_input_for_forward_{n} forward check_bundled_output_for_forward_{n}"
        assert np.frombuffer(on_1_0("m.pte", calls), np.float32)[-1] == scores[n]


@pytest.mark.tools
def test_a_sample_without_any_kernel_runs_on_1_0(on_1_0, tmp_path):
    bundler.save(bundler.bundle(taking(X), [(X,)], expect=None), "m.pte")
    (tmp_path / "own.yaml").write_text(str(bundler.size.measure("m.pte").operators))
    run("add", "m.pte", "--expect", "none", "--ops-allowed", "own.yaml", "-o", "m.pte")
    assert bundler.size.measure("m.pte").sample_operators == []
    assert np.frombuffer(on_1_0("m.pte"), np.float32).tolist() == [1, 2, 3, 1]


def test_an_early_program_takes_samples_though_it_cannot_run_here(early, tmp_path):
    (tmp_path / "early.pte").write_bytes(early)
    for flags in (("m.pte",), ("c.pte", "--companion")):
        said = run(
            "add", "early.pte", "-i", "randn:1x3", "--allow", "unsupported", "-o", *flags
        ).stderr
        assert "as early releases of ExecuTorch did" in said
        assert len(bundle_of(flags[0]).manifest.samples()) == 1
    run("add", "early.pte", "--from", "c.pte", "--allow", "unsupported", "-o", "both.pte")
    assert "the app's release" in refused("verify", "both.pte")
    size = bundler.size.measure("both.pte")
    assert sum(size.parts.values()) == size.total
    assert size.parts["constants/[2,3]:float32"] == 24
    run("strip", "both.pte", "-o", "out.pte")
    assert (tmp_path / "out.pte").read_bytes() == early


@pytest.mark.slow
def test_a_program_for_qualcomms_backend_takes_samples_and_crashes_nothing(layer, monkeypatch):
    monkeypatch.delenv("QNN_SDK_ROOT", raising=False)
    buffer = program({"forward": (layer, (X,))}, xnnpack=True).buffer
    with open("qnn.pte", "wb") as file:
        file.write(buffer.replace(b"\x0e\0\0\0XnnpackBackend", b"\x0a\0\0\0QnnBackend\0\0\0\0"))
    add = "add", "qnn.pte", "-i", "ones:1x3", "-o", "m.pte"
    assert "qnn.pte needs the backend QnnBackend" in run(*add, status=1).stderr
    run(*add, "--allow", "unsupported")
    assert "Set QNN_SDK_ROOT" in refused("verify", "m.pte")


def test_a_missing_kernel_is_named(layer):
    exported = program({"forward": (layer, (X,))})
    bundler.save(bundler.bundle(exported, [(X,)]), "good.pte")
    with open("m.pte", "wb") as file:
        file.write(exported.buffer.replace(b"aten::addmm", b"mine::addmm"))
    said = refused("verify", "m.pte", "--samples", "good.pte")
    assert "needs the kernel mine::addmm.out, which" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "xnnpack", "release"),
    [(torch.tanh, True, "1.0"), (torch.sin, False, "1.0"), (torch.sin, True, "1.1")],
)
def test_samples_leave_the_oldest_runtime_to_the_model(function, xnnpack, release):
    bare = program({"forward": (Function(function), (X,))}, xnnpack=xnnpack)
    bundled = bundler.bundle(bare, [(inflaters.randn(1, 3),)], expect=None)
    assert model_in(bundled.buffer, "m").container.requirements().oldest_runtime == release


def test_noise_from_format_1_needs_the_kernel_for_shifts():
    with open_model(FIXTURES / "exported.pte") as model:
        assert model.container.requirements().oldest_runtime == "1.1"
        assert "aten::bitwise_right_shift.Tensor_Scalar_out" in model.container.sample_operators(
            "forward", 0
        )
