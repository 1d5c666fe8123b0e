"""`add --app` and `--ops-allowed` write only what that runtime can run, with the same values."""

import json
import zipfile
from pathlib import Path

import pytest
import torch
import yaml
from PIL import Image
from skimage.data import chelsea
from torch.jit.mobile import _load_for_lite_interpreter

import bundler
from bundler.size import measure
from inflaters import custom
from tests.support.commands import run
from tests.support.models import Identity, script
from tests.support.paths import ROOT
from tests.support.programs import decoded, stock

pytestmark = pytest.mark.usefixtures("inside")
PTE = ROOT / "tests/fixtures/1/exported.pte"  # takes up to some rows of four floats
EVERY_PRIMITIVE = ROOT / "tests/fixtures/1/primitives.pte"
SCENARIOS = ROOT / "tests/fixtures/2/lite.ptl"
OWN = ["executorch_prim::et_view.default", "XnnpackBackend", *measure(PTE).operators]
ACCESSORS = [  # what every lite bundle calls
    *("aten::Int.Tensor", "aten::__getitem__.t", "aten::append.t", "aten::as_strided"),
    *("aten::clone", "aten::eq.int", "aten::numel", "aten::pop.t", "aten::select.int"),
    *("aten::slice.Tensor", "aten::slice.t", "aten::to.dtype", "aten::view.dtype", "prim::tolist"),
]


def listed(names):
    Path("ops.yaml").write_text(yaml.safe_dump(list(names)))
    return "--ops-allowed", "ops.yaml"


def app(**abis):
    with zipfile.ZipFile("app.apk", "w") as archive:
        for abi, names in abis.items():
            library = b"\x7fELF" + "".join(f"{name}\0" for name in names).encode()
            archive.writestr(f"lib/{abi}/libexecutorch.so", library)
    return "--app", "app.apk"


def kernels(path):
    """As ExecuTorch's own reader lists them."""
    plans = decoded(Path(path).read_bytes()).program.execution_plan
    return {f"{op.name}.{op.overload}" for plan in plans for op in plan.operators}


def inputs(path, index=0):
    return stock(Path(path).read_bytes(), f"get_bundled_input_for_forward_{index}")


def same(first, second):
    return [x.numpy().tobytes() for x in first] == [x.numpy().tobytes() for x in second]


def test_noise_is_stored_where_the_app_cannot_make_it():
    new = ("add", PTE, "--replace", "-i", "randn:5x4")
    run(*new, "--expect", "none", "-o", "free.pte")
    flag = app(arm64=[*OWN, *kernels("free.pte")], x86=OWN)
    done = run(*new, *flag, "-o", "held.pte")
    assert "forward[0].x stores 80 B (raw), not 0 B (normal noise)" in done.stderr
    assert "aten::bitwise_xor.Tensor_out" in done.stderr
    assert kernels("held.pte") <= set(OWN)
    assert same(inputs("held.pte"), inputs("free.pte"))
    run("size", "held.pte", *flag)


def test_an_app_with_every_kernel_gets_the_usual_file():
    new = ("add", PTE, "--replace", "-i", "randn:5x4", "--expect", "none")
    run(*new, "-o", "free.pte")
    done = run(*new, *app(arm64=[*OWN, *kernels("free.pte")]), "-o", "held.pte")
    assert "already use only operators that are in" in done.stderr
    assert Path("held.pte").read_bytes() == Path("free.pte").read_bytes()


@pytest.mark.slow
def test_each_kernel_can_be_done_without():
    run("add", EVERY_PRIMITIVE, "--expect", "none", "-o", "free.pte")
    wanted, usual = inputs(EVERY_PRIMITIVE), kernels("free.pte")
    for absent in measure("free.pte").sample_operators:
        run("add", "free.pte", "--expect", "none", *listed(usual - {absent}), "-o", "held.pte")
        assert absent not in kernels("held.pte")
        assert same(inputs("held.pte"), wanted), absent


def test_kept_samples_keep_their_outputs_and_recording_adds_no_kernel():
    done = run("add", PTE, *app(arm64=OWN), "-o", "held.pte")
    assert "The outputs of 3 earlier samples have not changed" in done.stdout
    run("verify", "held.pte", "--record")
    assert kernels("held.pte") <= set(OWN)


def test_a_companion_from_another_file_is_held_too():
    run("add", PTE, "--companion", "--from", PTE, "--expect", "none", *app(a=OWN), "-o", "c.pte")
    assert kernels("c.pte") == set()
    assert same(inputs("c.pte", 1), inputs(PTE, 1))


def test_the_scenarios_of_a_lite_file_are_held_too():
    allowed = {*measure(SCENARIOS).operators, *ACCESSORS}
    done = run("add", SCENARIOS, *listed(allowed), "--json", "-o", "held.ptl")
    results = json.loads(done.stdout)["results"]
    assert {"stream", "chain", "close"} <= {row["sample"] for row in results}
    assert {row["status"] for row in results} == {"ok"}
    assert torch.jit.mobile._export_operator_list(_load_for_lite_interpreter("held.ptl")) <= allowed


@pytest.mark.slow
@pytest.mark.parametrize(
    ("absent", "options", "most"),
    [("aten::cumsum_", "", 0.5), ("aten::cat", ",psnr=30", 0.1), ("aten::mm", ",psnr=30", 0.5)],
)
def test_a_photo_stays_small_without_one_operator(absent, options, most):
    Image.fromarray(chelsea()).save("cat.png")
    torch.jit.save(script(Identity()), "model.pt")
    new = ("add", "model.pt", "-i", f"cat.png,crop=64{options}", "--expect", "none")
    run(*new, "-o", "free.ptl")
    usual = set(measure("free.ptl").sample_operators)
    assert absent in usual
    run(*new, *listed(usual - {absent}), "-o", "held.ptl")
    free, held = map(_load_for_lite_interpreter, ("free.ptl", "held.ptl"))
    assert absent not in torch.jit.mobile._export_operator_list(held)
    (photo,) = held.run_method("get_bundled_input_for_forward", 0)
    assert same([photo], free.run_method("get_bundled_input_for_forward", 0))
    assert measure("held.ptl").parts["samples/forward/0/x"] < most * photo.nbytes


def test_what_no_recipe_avoids_is_named_and_the_file_stays():
    sample = (custom(torch.ones(2), "{}.sinh()"),)
    bundler.save(bundler.bundle(script(Identity()), [sample], expect=None), "model.ptl")
    before = Path("model.ptl").read_bytes()
    flag = listed(set(ACCESSORS) - {"prim::tolist"})
    done = run("add", "model.ptl", *flag, "--expect", "none", "-o", "model.ptl", status=1)
    assert "own methods need, whatever the recipes: aten::sinh, prim::tolist." in done.stderr
    assert Path("model.ptl").read_bytes() == before


def test_a_self_test_is_held_to_the_app_too():
    run("add", PTE, "--replace", "-i", "ones:2x4", "--self-test", "-o", "model.pte")
    flag = app(arm64=[*OWN, *kernels("model.pte") - {"aten::sqrt.out"}])
    said = run("add", "model.pte", *flag, "-o", "model.pte", status=1).stderr
    assert "whatever the recipes: aten::sqrt.out." in said
    assert "--no-self-test" in said
    run("add", "model.pte", *flag, "--no-self-test", "-o", "model.pte")
    assert "aten::sqrt.out" not in kernels("model.pte")


def test_what_the_model_itself_lacks_is_named():
    flag = app(arm64=OWN, x86=[x for x in OWN if x != "XnnpackBackend"])
    said = run("add", PTE, *flag, "-o", "out.pte", status=1).stderr
    assert "app.apk (x86) lacks what the model itself needs: XnnpackBackend." in said
    torch.jit.save(script(torch.nn.Tanh()), "model.pt")
    new = ("add", "model.pt", "-i", "ones:2", "--expect", "none", *listed(ACCESSORS))
    assert "itself needs: aten::tanh." in run(*new, "-o", "out.ptl", status=1).stderr
    assert "Write a .ptl" in run(*new, "-o", "out.pt", status=2).stderr
    assert not list(Path().glob("out.*"))


def test_an_app_that_does_not_tell_is_refused():
    for model, names in ((PTE, []), (SCENARIOS, OWN)):
        done = run("add", model, *app(x86=names), "-o", f"out{model.suffix}", status=2)
        assert "Cannot tell what" in done.stderr


def test_verify_names_a_missing_kernel_and_add_mends_it():
    Path("new.pte").write_bytes(PTE.read_bytes().replace(b"aten::arange", b"aten::absent"))
    done = run("verify", "new.pte", status=1)
    assert "error: regenerating it needs the kernel aten::absent.out" in done.stdout
    assert "add MODEL --app APP" in done.stdout
    run("add", "new.pte", *app(arm64=OWN), "-o", "new.pte")


def test_verify_tells_when_only_a_lite_files_samples_lack_an_operator():
    with zipfile.ZipFile(SCENARIOS) as old, zipfile.ZipFile("new.ptl", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b"aten::arange", b"aten::absent"))
    said = run("verify", "new.ptl", status=2).stderr
    assert "The samples of new.ptl need aten::absent.start" in said
    assert "--ops-allowed" in said
