"""The native runner without a host."""

import os
import subprocess

import pytest

from tests.support.models import defined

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
