"""Common mistakes get our own error, with a remedy that fits."""

import zipfile

import pytest
import torch

import bundler
import inflaters
import mobile_runtime
from tests.support.models import script
from tests.support.paths import FIXTURES
from tests.support.programs import program


@pytest.mark.parametrize("runtime", ["torch", "executorch"])
def test_an_integer_out_of_range_points_to_low_and_high(runtime):
    table, ids = torch.nn.Embedding(10, 2).eval(), torch.zeros(1, 4, dtype=torch.int64)
    model = script(table) if runtime == "torch" else program({"forward": (table, (ids,))})
    with pytest.raises(bundler.Error, match="low and high"):
        bundler.bundle(model, [(inflaters.randint(10, 99, (1, 4)),)])


def test_early_torchscript_is_called_too_old(tmp_path):
    with zipfile.ZipFile(tmp_path / "old.pt", "w") as archive:
        archive.writestr("old/version", "1\n")
        archive.writestr("old/model.json", '{"protoVersion": "1", "producerName": "pytorch"}')
    with pytest.raises(bundler.Error, match="too old"):
        mobile_runtime.verify(tmp_path / "old.pt")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("cpus", x) for x in (3, None, "0,1", [None])),
        *(("threads", x) for x in ("2", [[1]], True, {})),
        *(("processes", x) for x in (None, 2.0)),
        *((name, x) for name in ("seconds", "pause", "timeout") for x in (None, "1")),
        *((name, x) for name in ("device", "runner", "load_library") for x in (3, [[1]])),
        *((name, [1]) for name in ("method", "sample", "samples", "precision", "runs")),
        ("profile", "yes"),
    ],
)
def test_a_benchmark_option_of_the_wrong_type_is_refused(name, value):
    with pytest.raises(bundler.Error):
        mobile_runtime.benchmark(FIXTURES / "exported.ptl", **{name: value})
