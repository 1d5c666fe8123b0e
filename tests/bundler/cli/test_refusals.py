"""A command that is refused, or fails, says why and loses nothing."""

import os
from pathlib import Path

import numpy as np
import pytest
import torch

import bundler
import inflaters
from tests.support.adding import NOISE, refused
from tests.support.commands import python, run
from tests.support.hosts import not_on_windows
from tests.support.models import ENDLESS, Net, defined
from tests.support.saving import saved

pytestmark = pytest.mark.usefixtures("beside_a_net")


@pytest.mark.parametrize(
    ("words", "victim"),
    [
        (f"add net.pt -i {NOISE} --companion --replace -o m.ptl", "m.ptl"),
        ("add net.pt --companion --from m.ptl -o m.ptl", "m.ptl"),
        ("add net.pt -i x.pt -o x.pt", "x.pt"),
        ("add net.pt -i x.pt -o link.pt", "x.pt"),
        ("extract m.ptl -o .", "samples.json"),
        ("size m.ptl -o sizes.json", "sizes.json"),
    ],
)
def test_a_file_of_another_kind_is_not_overwritten(words, victim):
    run("add", "net.pt", "-i", NOISE, "--expect", "none", "-o", "m.ptl")
    run("size", "m.ptl", "--save-baseline", "sizes.json")
    torch.save(torch.ones(1, 3, 9, 9), "x.pt")
    Path("link.pt").symlink_to("x.pt")
    Path("samples.json").write_text('{"my": "dataset"}')
    before = Path(victim).read_bytes()
    assert "Name another" in run(*words.split(), status=2).stderr
    assert Path(victim).read_bytes() == before
    for _ in range(2):  # its own files it does replace
        run("extract", "m.ptl", "-o", "out")


def test_a_tensor_file_with_a_flipped_bit_is_refused():
    torch.save(torch.ones(1, 3, 9, 9), "x.pt")
    one, other = np.float32([1, 1]).tobytes(), np.float32([1, 4]).tobytes()
    Path("x.pt").write_bytes(Path("x.pt").read_bytes().replace(one, other, 1))
    assert "damaged" in refused("add", "net.pt", "-i", "x.pt", "-o", "o.pt")


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("add net.pt -i 1x3x9x9 -o o.pt", "randn:1x3x9x9"),
        ("add net.pt -i randint:1x3 -o o.pt", ",high=10"),
        ("add net.pt --rtol 1 -o o.pt", "Pass --input"),
        ("verify m.ptl --sample c.ptl", "--samples, with an s"),
        ("verify m.ptl --samples cat", "--sample one sample"),
        ("bench m.ptl --runs 5 --seconds 1", "Drop one"),
        ("bench m.ptl --format csv -o -", "Leave out -o"),
        ("bench sizes.json", "of the kind 'size baseline'"),
    ],
)
def test_a_slip_is_told_what_was_meant(words, remedy):
    flags = ("-i", NOISE, "--expect", "none")
    run("add", "net.pt", *flags, "-o", "m.ptl")
    run("add", "net.pt", *flags, "--companion", "-o", "c.ptl")
    run("size", "m.ptl", "--save-baseline", "sizes.json")
    assert remedy in run(*words.split(), status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (f"add net.pt -i {NOISE} --companion -o c.ptl", "c.ptl exists"),
        (f"add m.bin -i {NOISE} --from c.ptl -o o.pt", "samples of its own"),
        (f"add c.ptl -i {NOISE} --replace -o o.pt", "is a companion"),
        ("strip c.ptl -o o.pt", "is a companion"),
        ("verify net.pt --samples m.bin --record", "would lose its own outputs"),
        ("verify m.bin --format json -o m.bin", "would overwrite"),
        ("verify m.bin --sample 0 --sample 1", "given twice"),
        ("add net.pt -i image=ones:1 -i image=ones:2 -o o.pt", "two inputs for image"),
        (f"add m.bin -i {NOISE} --name 0 -o o.pt", "Two samples"),
    ],
)
def test_what_would_lose_something_silently_is_refused(arguments, words):
    bundler.bundle("net.pt", [(inflaters.randn(1, 3, 9, 9),)]).save("m.bin")
    run("add", "m.bin", "--companion", "--from", "m.bin", "-o", "c.ptl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert words in run(*arguments.split(), status=2).stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def flip_a_weight(path):
    content = bytearray(Path("net.pt").read_bytes())
    content[content.index(torch.jit.load("net.pt").head.bias.detach().numpy().tobytes())] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda p: torch.save(Net().state_dict(), p), "state dict"),
        (lambda p: p.write_bytes(b"\x08\x09\x12\x07pytorch"), "ONNX"),
        (lambda p: p.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda p: p.write_bytes(Path("net.pt").read_bytes()), "renamed to .ptl"),
        (lambda p: p.write_bytes(saved("net.pt")[:5000]), "cut short"),
    ],
)
def test_what_is_no_model_is_named_by_every_command(make, words):
    make(Path("m.ptl"))
    for arguments in (
        ["add", "-i", NOISE, "-o", "o.ptl"],
        ["strip", "-o", "o.ptl"],
        ["verify"],
        ["bench"],
    ):
        assert words in refused(*arguments, "m.ptl")


@pytest.mark.parametrize(
    ("source", "flags", "words"),
    [
        (ENDLESS, ["-i", "1", "--timeout", "1"], "did not return from forward[0]"),
        (
            "def forward(self, n: int):\n  return (-9223372036854775807 - n) % -n\n",
            ["-i", "1"],
            "crashed",
        ),
        (
            "def forward(self, x):\n  return x[9]\n",
            ["-i", "ones:2"],
            "(x: float32[2]) makes the model fail",
        ),
        (ENDLESS, ["-i", "1.5"], "forward[0].n is float, but the method takes int"),
        (ENDLESS, ["-i", "1", "-i", "2"], "has 2 arguments"),
        (ENDLESS, ["-i", "1", "--method", "forwrd"], "Did you mean 'forward'"),
    ],
)
def test_a_failed_add_leaves_its_input_whole(source, flags, words):
    defined(source).save("m.pt")
    before = Path("m.pt").read_bytes()
    assert words in refused("add", "m.pt", *flags, "-o", "m.pt")
    assert (Path("m.pt").read_bytes(), sorted(os.listdir())) == (before, ["m.pt", "net.pt"])


def test_damaged_weights_are_not_passed_on():
    flip_a_weight(Path("m.pt"))
    assert "fails its checksum" in refused("strip", "m.pt", "-o", "o.pt")


@pytest.mark.slow
@not_on_windows("it has no limit on the size of a file")
def test_a_disk_that_fills_up_leaves_the_old_file():
    import resource

    before = Path("net.pt").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    # Without -B, Python would leave its own caches cut short.
    done = python("-B", "-m", "bundler", "strip", "net.pt", "-o", "net.pt", preexec_fn=limit)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Cannot write net.pt" in done.stderr
    assert (Path("net.pt").read_bytes(), os.listdir()) == (before, ["net.pt"])
