"""Fixtures of the tests in this folder."""

import pytest

import bundler
from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from mobile_runtime.formats.signatures import parse_type
from tests.support.models import defined


@pytest.fixture
def read(tmp_path):
    """What an --input means for an argument of some type, once it is bundled."""

    def read(given, annotation="Tensor", floats="float32"):
        model = defined(f"def forward(self, x: {annotation}):\n  return 0\n")
        read.context = Context(floats)
        value = Reader(tmp_path, read.context).argument(given, parse_type(annotation), "x")
        return bundler.bundle(model, [(value,)], expect=None).get_all_bundled_inputs()[0][0]

    return read
