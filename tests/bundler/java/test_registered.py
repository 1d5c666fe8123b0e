"""`size --app` reads from ExecuTorch's Android library what that library itself reports."""

import zipfile

import pytest
import torch
from msgspec import structs

import bundler
from bundler.lowering.xnnpack import quiet
from bundler.size import measure
from bundler.size.apps import check_app, kernels_in
from tests.support.android.app import COMPILERS, native_library
from tests.support.commands import run
from tests.support.paths import FIXTURES
from tests.support.programs import binding, program

pytestmark = [pytest.mark.tools, pytest.mark.usefixtures("inside")]
BACKENDS = ["CoreMLBackend", "MPSBackend", "QnnBackend", "VulkanBackend", "XnnpackBackend"]


@pytest.mark.parametrize("abi", COMPILERS)
def test_each_kernel_and_backend_is_found_just_if_it_is_registered(abi, app, tmp_path):
    report = app.instrument(tmp_path, [], abi)
    registered = set(report.operators)
    asked = registered | set(binding()._get_operator_names())
    asked |= {"aten::add", "aten::add.ou", "aten::add.out_mode", "aten::absent.out"}
    assert len(registered) == 261
    size = measure(FIXTURES / "exported.pte")
    size = structs.replace(size, operators=sorted(asked), sample_operators=[], backends=BACKENDS)
    (found,) = check_app(native_library(abi), size)
    assert asked - set(found.missing_operators) == registered
    assert set(BACKENDS) - set(found.missing_backends) == set(report.backends)
    assert kernels_in(native_library(abi)) == {x for x in registered if x.startswith("aten::")}


def test_a_core_ml_model_is_refused_and_does_fail_in_the_app(app, tmp_path):
    with quiet():
        from executorch.backends.apple.coreml.partition import CoreMLPartitioner
        from executorch.exir import to_edge_transform_and_lower

        model, args = torch.nn.Linear(4, 2).eval(), (torch.ones(1, 4),)
        exported = torch.export.export(model, args)
        edge = to_edge_transform_and_lower(exported, partitioner=[CoreMLPartitioner()])
    bundler.save(edge, "coreml.pte")
    twin = program({"forward": (model, args)}, xnnpack=True)
    bundler.save(bundler.bundle(twin, [args], self_test=True), "xnnpack.pte")
    flags = "--from", "xnnpack.pte", "--self-test", "--allow", "unsupported"
    run("add", "coreml.pte", *flags, "-o", "coreml.pte")
    with zipfile.ZipFile("app.apk", "w") as apk:
        for abi in COMPILERS:
            apk.write(native_library(abi), f"lib/{abi}/libexecutorch.so")

    run("size", "xnnpack.pte", "--app", "app.apk")
    assert "lacks: CoreMLBackend" in run("size", "coreml.pte", "--app", "app.apk", status=1).stdout
    report = app.instrument(tmp_path, ["xnnpack.pte", "coreml.pte"], loads=0)
    assert report.status("xnnpack.pte") == "passed"
    assert report.status("coreml.pte") == "failed"
    assert "CoreMLBackend" in report.message("coreml.pte")
