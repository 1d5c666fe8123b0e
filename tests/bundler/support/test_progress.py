import io
import time

import pytest
import torch

import bundler
from tests.support.models import Identity, script


@pytest.mark.parametrize(("terminal", "patience", "shown"), [(1, 0, 1), (1, 600, 0), (0, 0, 0)])
def test_progress_shows_only_on_a_terminal_and_for_long_work(
    terminal, patience, shown, monkeypatch
):
    screen = io.StringIO()
    screen.isatty = lambda: bool(terminal)
    monkeypatch.setattr("sys.stderr", screen)
    monkeypatch.setattr("bundler.support.progress._PATIENCE", patience)
    monkeypatch.setenv("TERM", "xterm")
    sample = bundler.Sample((torch.ones(1),), name="[cat]")
    bundler.bundle(script(Identity()), [sample], inflaters=[lambda array: time.sleep(0.3)])
    assert ("forward['[cat]']" in screen.getvalue()) == bool(shown)
