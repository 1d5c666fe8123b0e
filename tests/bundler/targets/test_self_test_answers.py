"""A self-test passes a healthy model on any backend, and never passes one that it does not test."""

import json
import zipfile

import pytest
import torch
from torch import nn
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from bundler.lowering.xnnpack import quiet
from mobile_runtime.formats import open_model
from tests.support.commands import run
from tests.support.models import script
from tests.support.paths import FIXTURES
from tests.support.programs import program, stock


@pytest.mark.slow
@pytest.mark.usefixtures("inside")
def test_core_ml_gets_float16s_tolerance_from_a_model_that_had_float32s():
    torch.manual_seed(0)
    model, x = nn.Linear(64, 10).eval(), torch.randn(1, 64)
    with quiet():
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner
        from executorch.exir import to_edge_transform_and_lower

        exported = torch.export.export(model, (x,))
        edge = to_edge_transform_and_lower(exported, partitioner=[CoreMLPartitioner()])
    bundler.save(edge, "ios.pte")
    bundler.save(bundler.bundle(program({"forward": (model, (x,))}), [(x,)]), "cpu.pte")
    flags = "--from", "cpu.pte", "--self-test", "--allow", "unsupported"
    run("add", "ios.pte", *flags, "-o", "ios.pte")
    with open("ios.pte", "rb") as file:
        buffer, half = file.read(), model.half()(x.half()).float().detach()
    check = "check_bundled_output_for_forward_0"
    assert stock(buffer, check, half)[0] <= 1 < stock(buffer, check, half * 1.02)[0]


def test_a_frozen_self_test_fails(ptl):
    bundled = bundler.bundle(script(nn.Linear(4, 2).eval()), [(torch.ones(1, 4),)], self_test=True)
    bundled._save_for_lite_interpreter(str(ptl))
    assert _load_for_lite_interpreter(ptl).run_method("run_bundled_self_test")["forward[0]"] <= 1
    frozen = torch.jit.freeze(bundled.eval(), ["run_bundled_self_test"])
    frozen._save_for_lite_interpreter(str(ptl))
    lite = _load_for_lite_interpreter(ptl).run_method("run_bundled_self_test")
    for scores in (frozen.run_bundled_self_test(), lite):
        verdicts = {name: score <= 1 for name, score in scores.items()}
        assert verdicts == {"forward[0]": False, "frozen since: add the self-test last": False}


@pytest.mark.parametrize("name", ["source.ptl", "source.pt", "source.ff"])
def test_a_lite_index_has_the_digest_of_the_model(name, ptl):
    source, model = ptl.with_name(name), script(nn.Sequential(nn.Linear(4, 2), nn.ReLU()).eval())
    if name.endswith(".ff"):
        model._save_for_lite_interpreter(str(source), _use_flatbuffer=True)
    else:
        bundler.save(model, source)
    run("add", source, "-i", "ones:1x4", "--self-test", "-o", ptl)
    index = json.loads(_load_for_lite_interpreter(ptl).run_method("get_bundled_index"))
    with open_model(ptl) as model:
        assert index["model"] == str(model.digest)


@pytest.mark.usefixtures("inside")
def test_an_app_is_judged_by_the_abis_that_have_executorch():
    model = FIXTURES / "exported.pte"
    with open_model(model) as info:
        names = [*info.container.all_operators(), *info.container.backends(), "executorch_prim::"]
    with zipfile.ZipFile("app.apk", "w") as apk:
        apk.writestr("lib/arm64-v8a/libexecutorch.so", "\0".join([*names, ""]))
        for abi in ("arm64-v8a", "armeabi-v7a", "x86"):
            apk.writestr(f"lib/{abi}/libfbjni.so", "fbjni")
    shown = " ".join(run("size", model, "--app", "app.apk").stdout.split())
    assert "no ExecuTorch for armeabi-v7a, x86" in shown
    assert "abiFilters" in shown
    assert "abiFilters" in run("add", model, "--app", "app.apk", "-o", "out.pte").stderr
