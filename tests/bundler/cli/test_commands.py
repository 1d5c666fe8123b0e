"""`inspect`, `verify` and `bench`, as processes."""

import json

import pytest
import torch
import torch.utils.bundled_inputs as upstream

import bundler
import inflaters
from tests.support.commands import command, python
from tests.support.models import Identity, Net, script


@pytest.fixture
def bundled():
    noise = inflaters.randn(1, 3, 9, 9)
    samples = [
        (torch.zeros(1, 3, 9, 9),),
        bundler.Sample((noise,), name="[b]cat", note="a\x1b[2J\nb"),
    ]
    return bundler.bundle(script(Net()), samples)


def test_inspect(bundled, ptl):
    bundler.save(bundled, ptl)
    text = command("inspect", ptl).stdout
    assert "forward(image: Tensor): 2 samples" in text
    assert "[b]cat" in text
    assert "a\\x1b[2J\\nb" in text
    (method,) = json.loads(command("inspect", ptl, "--json").stdout)["methods"]
    arguments = [sample["arguments"][0] for sample in method["samples"]]
    assert [(a["recipe"], a["raw_bytes"], a["stored_bytes"]) for a in arguments] == [
        ("constant", 972, 4),
        ("normal noise", 972, 0),
    ]


def test_inspect_says_what_upstreams_samples_are(ptl):
    bundler.save(upstream.bundle_inputs(script(Identity()), [(torch.ones(1),)] * 2), ptl)
    assert (
        "2 samples\n  opaque: made by torch.utils.bundled_inputs" in command("inspect", ptl).stdout
    )


@pytest.mark.slow
def test_verify_sets_the_exit_status_and_keeps_quiet(bundled, ptl):
    bundler.save(bundled, ptl)
    done = python("-W", "always", "-m", "bundler", "verify", ptl)
    assert (done.returncode, done.stdout.splitlines()[-1], done.stderr) == (0, "OK: 2 ok", "")
    with torch.no_grad():
        bundled.head.bias.add_(1)
    bundler.save(bundled, ptl)
    done = command("verify", ptl, "--json", "--sample", "[b]cat")
    report = json.loads(done.stdout)
    assert (done.returncode, report["version"], report["ok"], len(report["results"])) == (
        1,
        1,
        False,
        1,
    )


def test_an_unchecked_run_is_no_plain_pass(ptl):
    bundler.save(bundler.bundle(script(Identity()), [(torch.ones(1),)], expect=None), ptl)
    assert command("verify", ptl).stdout.endswith("FAILED: 1 unchecked\n")
    assert command("verify", ptl, "--no-strict").stdout.endswith("PARTLY CHECKED: 1 unchecked\n")


def test_bench(bundled, ptl):
    bundler.save(bundled, ptl)
    done = command("bench", ptl, "--runs", "2", "--processes", "2", "--sample", "0")
    header, row = (line.split() for line in done.stdout.splitlines()[1:3])
    assert (header[:4], row[:2], row[-1]) == (
        ["method", "sample", "median", "±"],
        ["forward", "0"],
        "4",
    )


@pytest.mark.slow
def test_mistakes_get_one_line_and_status_2(bundled, ptl):
    bundler.save(bundled, ptl)
    for arguments in (
        ["verify", "nothing.ptl"],
        ["inspect", ptl.parent],
        ["bench", ptl, "--method", "x"],
    ):
        done = command(*arguments)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr


def test_importing_and_inspecting_need_no_torch(bundled, ptl):
    bundler.save(bundled, ptl)
    program = (
        "import sys; sys.modules['torch'] = None\n"
        "import bundler.cli, bundler.bundled_inputs, inflaters, mobile_runtime\n"
        "inflaters.randn(3); bundler.cli.main(['inspect', sys.argv[1]])"
    )
    done = python("-c", program, ptl)
    assert (done.returncode, done.stderr) == (0, "")


def test_the_python_api_shows_no_deprecation_warnings(bundled, ptl, recwarn):
    recwarn.clear()
    bundler.save(bundler.bundle(bundler.strip(bundled), [(torch.ones(1, 3, 9, 9),)]), ptl)
    assert [str(warning.message) for warning in recwarn] == []
