"""A file takes samples as data, and is otherwise left as it was."""

import filecmp
import json
import os
import zipfile

import pytest
import torch
from torch import nn
from torch.jit.mobile import _get_model_bytecode_version, _load_for_lite_interpreter

import bundler
import inflaters
import mobile_runtime
from bundler.targets.torchscript.tidying import tidied
from bundler.targets.torchscript.zips import Archive
from tests.support.adding import NOISE
from tests.support.archives import lite_bytes, records, rezipped
from tests.support.commands import python, run
from tests.support.models import Identity, Net, defined, script
from tests.support.paths import FIXTURES
from tests.support.values import facts

pytestmark = pytest.mark.usefixtures("inside")
X = torch.ones(1, 3, 9, 9)


def write(name, data):
    with open(name, "wb") as file:
        file.write(data)


def functions(bytecode):
    """Return the pickle of a file's functions, without the tuple around them."""
    return bytecode[bytecode.index(b"X") : bytecode.rindex(b"\x86\x87") + 2]


@pytest.mark.parametrize("version", range(4, 10))
def test_every_bytecode_version_takes_samples_and_stays_as_it_was(version):
    model = torch.jit.freeze(script(Net()), ["embed"])
    before = records(lite_bytes(model, version)) | {"LICENSE": b"free", "extra/a/é": b"\xff"}
    write("lite.pt", rezipped(before))
    said = run("add", "lite.pt", "-i", NOISE, "--expect", "none", "-o", "lite.pt").stderr
    run("add", "lite.pt", "-i", NOISE, "--method", "embed", "--expect", "none", "-o", "lite.pt")
    assert ("1.11" in said) == (version < 8)
    assert _get_model_bytecode_version("lite.pt") == version
    after = records("lite.pt")
    assert functions(before["bytecode.pkl"]) in after["bytecode.pkl"]
    edited = {name for name in before if after.get(name) != before[name] and "debug" not in name}
    assert {name for name in edited if not name.endswith(".py")} == {"bytecode.pkl", "data.pkl"}
    lite = _load_for_lite_interpreter("lite.pt")
    (image,) = lite.run_method("get_bundled_input_for_embed", 0)
    assert torch.equal(lite(image), model(image))
    assert len(lite.run_method("get_all_bundled_inputs")) == 1


def test_recording_keeps_a_lite_file_lite_with_its_version_and_debug_records():
    write("lite.pt", lite_bytes(script(Net()), 6))
    run("add", "lite.pt", "-i", NOISE, "--expect", "none", "--keep-debug", "-o", "bundled.pt")
    run("verify", "bundled.pt", "--record")
    assert mobile_runtime.verify("bundled.pt").complete
    assert _get_model_bytecode_version("bundled.pt") == 6
    run("strip", "bundled.pt", "-o", "bundled.pt")
    assert records("bundled.pt") == records("lite.pt")


def test_weights_stay_aligned_when_records_before_them_change():
    model = torch.jit.freeze(script(Net()))  # its weights follow its code
    write("model.ptl", lite_bytes(model))
    run("add", "model.ptl", "-i", NOISE, "--expect", "none", "-o", "model.ptl")
    with open("model.ptl", "rb") as file:
        data = file.read()
    weights = [x for name, x in records(data).items() if name.startswith("constants/")]
    assert {data.index(weight) % 64 for weight in weights if any(weight)} == {0}


WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None
from bundler.cli import main
for words in sys.argv[1:]:
    main(words.split(), standalone_mode=False)
"""


@pytest.mark.slow
def test_add_and_strip_need_no_torch():
    bundled = bundler.bundle(script(Net()), [(inflaters.custom(X, "{} * 2"),)], expect=None)
    write("model.ptl", lite_bytes(bundled))
    done = python(
        *("-c", WITHOUT_TORCH),
        f"add model.ptl -i {NOISE} --expect none -o added.ptl",
        f"add model.ptl -i {NOISE} --expect none --companion -o companion.ptl",
        "strip added.ptl -o stripped.ptl",
    )
    assert done.returncode == 0, done.stderr
    rows = _load_for_lite_interpreter("added.ptl").run_method("get_all_bundled_inputs")
    assert [torch.equal(x, X * 2) for (x,) in rows] == [True, False]
    assert not hasattr(torch.jit.load("stripped.ptl"), "get_all_bundled_inputs")


def test_a_model_that_cannot_load_here_takes_samples_even_custom_ones():
    contents = records(lite_bytes(defined("def forward(self, x):\n  return torch.relu(x)\n")))
    lacking = {name: data.replace(b"relu", b"nope") for name, data in contents.items()}
    write("model.ptl", rezipped(lacking))
    reference = bundler.bundle(script(Identity()), [(inflaters.custom(torch.ones(2), "{} * 3"),)])
    bundler.save(reference, "reference.ptl")
    run("add", "model.ptl", "--from", "reference.ptl", "--allow", "unsupported", "-o", "model.ptl")
    write(
        "mended.ptl",
        rezipped({n: x.replace(b"nope", b"relu") for n, x in records("model.ptl").items()}),
    )
    assert mobile_runtime.load("mended.ptl").inputs("forward", 0)[0].tolist() == [3, 3]
    assert mobile_runtime.verify("mended.ptl").complete


def test_custom_code_keeps_todays_meaning_in_a_file_of_old_operators():
    halves = inflaters.custom(torch.tensor([1, 3]), "{} / torch.tensor(2)")
    bundler.save(bundler.bundle(script(Identity()), [(halves,)]), "reference.ptl")
    write("model.ptl", lite_bytes(script(Identity())))
    assert records("model.ptl")["version"] == b"3\n"  # in which dividing integers truncates
    flags = "--from", "reference.ptl", "--expect", "none", "--keep-debug"
    run("add", "model.ptl", *flags, "-o", "added.ptl")
    for loaded in (_load_for_lite_interpreter("added.ptl").run_method, None):
        name = "get_all_bundled_inputs"
        rows = loaded(name) if loaded else getattr(torch.jit.load("added.ptl"), name)()
        assert rows[0][0].tolist() == [0.5, 1.5]
    run("strip", "added.ptl", "-o", "added.ptl")
    assert records("added.ptl") == records("model.ptl")

    old = records(lite_bytes(defined("def forward(self, x):\n  return x / x\n")))
    write("old.ptl", rezipped({n: b"3\n" if n.endswith("version") else x for n, x in old.items()}))
    assert "aten::div" in run("add", "old.ptl", *flags, "-o", "old.ptl", status=2).stderr


def test_a_lite_file_without_source_takes_samples():
    contents = records(lite_bytes(script(Net())))
    original = rezipped({name: x for name, x in contents.items() if not name.startswith("code/")})
    write("model.ptl", original)
    run("add", "model.ptl", "-i", NOISE, "-o", "model.ptl")
    assert mobile_runtime.verify("model.ptl").complete
    run("strip", "model.ptl", "-o", "model.ptl")
    assert records("model.ptl") == records(original)


def test_torchscript_becomes_lite_with_its_other_records():
    torch.jit.save(script(Net()), "model.pt", {"labels.txt": "cat"})
    with zipfile.ZipFile("model.pt", "a") as zipped:
        zipped.writestr("model/LICENSE", "free")
    run("add", "model.pt", "-i", NOISE, "--expect", "none", "-o", "model.ptl")
    after = records("model.ptl")
    assert (after["LICENSE"], after["extra/labels.txt"]) == (b"free", b"cat")
    assert _load_for_lite_interpreter("model.ptl").run_method("get_num_bundled_inputs") == 1


@pytest.mark.parametrize("words", [("add", "-i", NOISE, "--expect", "none"), ("strip",)])
def test_a_flatbuffer_becomes_a_lite_zip_with_a_note(words):
    script(Net())._save_for_lite_interpreter("flat.pt", _use_flatbuffer=True)
    assert "flatbuffer" in run(words[0], "flat.pt", *words[1:], "-o", "zipped.pt").stderr
    assert "bytecode.pkl" in records("zipped.pt")


def test_a_companion_has_its_models_bytecode_version():
    write("model.ptl", lite_bytes(script(Net()), 5))
    run("add", "model.ptl", "-i", NOISE, "--companion", "-o", "samples.ptl")
    assert _get_model_bytecode_version("samples.ptl") == 5
    assert mobile_runtime.verify("model.ptl", samples="samples.ptl").complete


@pytest.mark.parametrize("words", [("add", "-i", NOISE, "--expect", "none"), ("strip",)])
def test_damaged_weights_are_refused_and_nothing_is_written(words, tmp_path):
    model = script(Net())
    weight = model.head.weight.detach().numpy().tobytes()
    damaged = lite_bytes(model).replace(weight, bytes(len(weight)))
    write("model.ptl", damaged)
    said = run(words[0], "model.ptl", *words[1:], "-o", "model.ptl", status=2).stderr
    assert "fails its checksum" in said
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [damaged]


def runtime(command, path):
    report = json.loads(run(command, path, "--json").stdout)
    report = report["models"][0] if command == "size" else report
    return report["bytecode_version"], report["oldest_runtime"]


@pytest.mark.parametrize("command", ["inspect", "size"])
def test_the_bytecode_version_and_the_oldest_runtime_are_shown(command):
    bundler.save(script(Net()), "new.ptl")
    assert runtime(command, "new.ptl") == (8, "1.11")
    write("old.ptl", lite_bytes(script(Net()), 5))
    assert runtime(command, "old.ptl") == (5, "1.12")  # for the sake of its debug records
    run("strip", "old.ptl", "-o", "old.ptl")
    assert runtime(command, "old.ptl") == (5, "1.9")
    run("add", "old.ptl", "-i", NOISE, "--expect", "none", "-o", "old.ptl")
    assert runtime(command, "old.ptl") == (5, "1.11")
    assert "bytecode 5, lite 1.11 or newer" in run(command, "old.ptl").stdout
    script(Net()).save("plain.pt")
    assert runtime(command, "plain.pt") == (None, None)


def test_add_says_when_a_dtype_needs_a_newer_runtime():
    bundler.save(script(Identity()), "model.ptl")
    words = "-i", "ones:2,dtype=uint16", "--expect", "none", "-o", "model.ptl"
    assert "2.3" in run("add", "model.ptl", *words).stderr


@pytest.mark.slow
def test_a_file_of_over_four_gigabytes():
    model = nn.Sequential(nn.Identity(), nn.Linear(4, 4))
    model[0].register_buffer("large", torch.empty(2**32 + 64, dtype=torch.uint8))
    model = script(model)
    x, expected = torch.ones(4), model(torch.ones(4))
    model._save_for_lite_interpreter("model.ptl")
    del model
    # These are the headers that bundler.save writes, without torch's three copies in memory.
    with open("model.ptl", "rb") as source, open("ours.ptl", "wb") as target:
        tidied(Archive.read(source, "model.ptl")).write(target)
    for name in ("ours.ptl", "model.ptl"):
        run("add", name, "-i", "ones:4", "--expect", "none", "--keep-debug", "-o", "added.ptl")
        lite = _load_for_lite_interpreter("added.ptl")
        assert torch.equal(lite.run_method("get_all_bundled_inputs")[0][0], x)
        assert torch.equal(lite(x), expected)
        del lite
        run("strip", "added.ptl", "-o", "added.ptl")
        assert filecmp.cmp("added.ptl", name, shallow=False)
        filecmp.clear_cache()
        os.remove(name)
    os.remove("added.ptl")


def test_save_edits_a_file_as_data_and_shrinks_what_torch_saved():
    stock = lite_bytes(bundler.bundle(script(Net()), [(inflaters.like(X),)]), 5)
    write("stock.pt", rezipped(records(stock) | {"LICENSE": b"free"}))
    bundler.save("stock.pt", "small.pt", extra_files={"labels.txt": "cat"})
    after = records("small.pt")
    assert (after["LICENSE"], after["extra/labels.txt"]) == (b"free", b"cat")
    assert os.path.getsize("small.pt") < len(stock) - 10_000
    assert _get_model_bytecode_version("small.pt") == 5
    assert mobile_runtime.verify("small.pt").complete


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lite.ptl", "torchscript.pt"])
def test_a_bundle_of_the_last_release_is_written_anew_with_the_same_samples(name):
    before = mobile_runtime.verify(FIXTURES / name).results
    run("add", FIXTURES / name, "--record", "-o", name)
    assert len(mobile_runtime.verify(name).results) == len(before)
    old, new = (torch.jit.load(path).get_all_bundled_inputs() for path in (FIXTURES / name, name))
    assert facts(new) == facts(old)


def test_the_growth_of_a_file_that_torch_saved_counts_only_its_samples(assert_sample_growth):
    write(
        "stock.ptl", lite_bytes(bundler.bundle(script(Net()), [(inflaters.like(X),)], expect=None))
    )
    assert_sample_growth("stock.ptl", "3 kB")
    with pytest.raises(AssertionError, match=r"the limit is 2\.0 kB"):
        assert_sample_growth("stock.ptl", "2 kB")
