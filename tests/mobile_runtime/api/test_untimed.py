"""`compare` without timing."""

import pytest

import bundler
import mobile_runtime
from tests.support.commands import run
from tests.support.gates import Scorer, save

pytestmark = pytest.mark.usefixtures("inside")


def test_answers_and_sizes_are_compared():
    save("old.ptl"), save("new.ptl", Scorer(seed=1))
    said = run("compare", "old.ptl", "new.ptl", "--no-time", "--strict", status=1).output
    assert "not timed" in said
    assert "--allow changed-answers" in said


@pytest.mark.parametrize(
    ("options", "flag"),
    [
        ({"max_slowdown": 0}, "max-slowdown"),
        ({"limits": mobile_runtime.RuntimeLimits(max_memory="1 MB")}, "max-memory"),
        ({"limits": mobile_runtime.RuntimeLimits(max_p90="5%")}, "max-p90"),
        ({"measure": "instructions"}, "measure"),
        ({"warmup": 0}, "warmup"),
        ({"profile": True}, "profile"),
    ],
)
def test_what_needs_times_is_refused(options, flag):
    save("old.ptl"), save("new.ptl")
    with pytest.raises(bundler.Error, match=f"--{flag} needs timing"):
        mobile_runtime.compare("old.ptl", "new.ptl", timed=False, **options)
