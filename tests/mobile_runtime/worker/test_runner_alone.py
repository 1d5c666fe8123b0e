"""The native runner without a host: its flags, and the self-test."""

import math
import os
import subprocess

import pytest
import torch

from tests.support.models import Counter, defined
from tests.support.programs import Function

TWO_SAMPLES = """
def forward(self, x):
  return x
def get_all_bundled_inputs(self):
  return [(torch.ones(1),), (torch.zeros(1),)]
"""


def alone(runner, model, *flags):
    return subprocess.run([runner, "--model", model, *flags], capture_output=True, text=True)


def saved(path, source):
    defined(source)._save_for_lite_interpreter(str(path))
    return path


def test_help_needs_no_model_and_a_mistake_points_to_it(runner, ptl):
    done = subprocess.run([runner, "--help"], capture_output=True, text=True)
    assert done.returncode == 0
    assert "--verify" in done.stdout
    assert "there is no flag --verfy. --help" in alone(runner, ptl, "--verfy").stderr
    assert f"cannot read {ptl}" in alone(runner, ptl).stderr


@pytest.mark.parametrize(
    ("body", "status", "words"),
    [
        ("return {'a': 0.0, 'b': 1.0}", 0, "OK: 2 of 2 passed"),
        ("return {'a': 0.0, 'b': 1.001}", 1, "b: wrong output (score 1.001)\nFAILED: 1 of 2"),
        ("return {'a': float('nan'), 'b': 0.0}", 1, "a: wrong output"),
        ("return {'a': 0.0}", 1, "PARTLY CHECKED: 1 of 2"),
        ("return {'a': float(torch.ones(2).item())}", 1, "FAILED: 0 of 1"),
        ("return torch.jit.annotate(Dict[str, float], {})", 2, "add --self-test"),
        (None, 2, "add --self-test"),
    ],
)
def test_a_lite_model_passes_only_if_every_sample_does(runner, ptl, body, status, words):
    test = f"def run_bundled_self_test(self):\n  {body}\n" if body else ""
    done = alone(runner, saved(ptl, TWO_SAMPLES + test), "--verify")
    assert words in done.stdout + done.stderr
    assert done.returncode == status


def self_testing_counter(path, expected):
    """A program that adds to its state, with a sample of ones for each expected output."""
    from executorch.exir import to_edge

    x = torch.ones(2)
    methods = {"forward": torch.export.export(Counter(), (x,))}
    constants = {"get_num_bundled_inputs_for_forward": len(expected)}
    for index, value in enumerate(expected):
        constants[f"get_bundled_input_for_forward_{index}"] = x
        if value is not None:
            check = Function(lambda y, value=value: 10 * (y - value).abs().sum(0, keepdim=True))
            methods[f"check_bundled_output_for_forward_{index}"] = torch.export.export(check, (x,))
    path.write_bytes(to_edge(methods, constant_methods=constants).to_executorch().buffer)
    return path


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Mutation on a buffer")
@pytest.mark.parametrize(
    ("expected", "status", "words"),
    [
        ([1.0, 1.0], 0, "forward[1]: ok (score 0)\nOK: 2 of 2"),
        ([2.0], 1, "forward[0]: wrong output (score 20)\nFAILED: 0 of 1"),
        ([math.nan], 1, "FAILED: 0 of 1"),
        ([1.0, None], 1, "forward[1]: unchecked\nPARTLY CHECKED: 1 of 2"),
        ([None], 2, "add --self-test"),
    ],
)
def test_a_pte_passes_only_if_every_sample_does(runner, tmp_path, expected, status, words):
    done = alone(runner, self_testing_counter(tmp_path / "m.pte", expected), "--verify")
    assert words in done.stdout + done.stderr
    assert done.returncode == status


def test_inputs_can_be_described_by_flags(runner, ptl):
    saved(
        ptl, "def forward(self, x, y, n):\n  return x.stride(), y.dtype, float(x.sum()), int(n)\n"
    )
    flags = ["--input_dims=1,3,2,2;5", "--input_type=float;uint8_t", "--pytext_len=7"]
    flags += ["--input_memory_format=channels_last;contiguous_format", "--print_output", "true"]
    done = alone(runner, ptl, *flags, "--vulkan=false", "--pthreadpool_size=1")
    assert done.stdout.startswith("([12, 1, 6, 3], 0, 12., 7)\nStarting benchmark."), done.stderr


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--input_dims=1,3", "need an item for each shape"),
        ("--report_pep=yes", "must be true or false"),
        ("--vulkan", "leave out --vulkan"),
    ],
)
def test_a_flag_that_cannot_be_obeyed_is_refused(runner, ptl, flag, words):
    done = alone(runner, saved(ptl, TWO_SAMPLES), flag)
    assert done.returncode == 2
    assert words in done.stderr


def test_the_caching_allocator_keeps_memory_between_calls(runner, ptl):
    """malloc gives a tensor of this size back to the system, which must then map it anew."""
    saved(ptl, "def forward(self):\n  return torch.ones(10000000)\n")

    def page_faults(*flags):
        words = [runner, f"--model={ptl}", "--no_inputs", "--threads=1", *flags]
        with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
            assert "Main run finished" in process.stdout.read()
            return os.wait4(process.pid, 0)[2].ru_minflt

    def growth(*flags):
        return page_faults("--iter=12", *flags) - page_faults("--iter=2", *flags)

    assert growth("--use_caching_allocator", "true") < growth() / 2
