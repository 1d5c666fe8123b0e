"""A timing pauses when the processor has heated up, in both workers."""

import os
import subprocess
import sys
import threading

import pytest

from mobile_runtime.worker import heat
from tests.support.paths import FIXTURES


def zone(folder, kind):
    folder.mkdir(parents=True)
    (folder / "type").write_text(f"{kind}\n")
    return folder / "temp"


def sensor(path, degrees):
    """Give each reader the next temperature, and all further readers the last."""
    following = path.with_name("following")

    def serve():
        for left, value in zip(range(len(degrees), 0, -1), degrees, strict=True):
            if left > 1:
                os.mkfifo(following)
            else:
                following.write_text(f"{value}000\n")
            with path.open("w") as pipe:
                following.replace(path)
                pipe.write(f"{value}000\n")

    os.mkfifo(path)
    threading.Thread(target=serve, daemon=True).start()


@pytest.mark.root
@pytest.mark.parametrize("device", ["local", "native"])
def test_a_run_that_heats_up_pauses_and_says_so(device, runner, tmp_path):
    zone(tmp_path / "thermal/thermal_zone0", "soc").write_text("100\n")
    zone(tmp_path / "thermal/thermal_zone1", "cpu-hw-trip-0").write_text("105000\n")
    sensor(zone(tmp_path / "thermal/thermal_zone3", "cpu-1-0"), [55, 64, 80, 61, 59])
    mounted = ["unshare", "--mount", "sh", "-ec", 'mount --bind "$0" /sys/class; exec "$@"']
    bench = [sys.executable, "-m", "bundler", "bench", FIXTURES / "lite.ptl", "--device", device]
    if device == "native":
        bench += ["--runner", runner]
    quick = ["--runs", "2", "--processes", "3"]
    done = subprocess.run([*mounted, tmp_path, *bench, *quick], capture_output=True, text=True)
    assert "59 °C, paused 2 s to cool" in " ".join(done.stdout.split()), done.stderr


@pytest.mark.parametrize(
    ("degrees", "waits"),
    [
        ([30, 49, 50], [0, 0, 0]),  # still cool
        ([None, None], [0, 0]),
        ([40, *[70] * 32], [0, 30, 0]),  # something else keeps it hot
    ],
)
def test_no_time_is_spent_on_a_pause_that_cannot_help(degrees, waits, monkeypatch):
    monkeypatch.setattr(heat, "temperature", iter(degrees).__next__)
    monkeypatch.setattr(heat.time, "sleep", lambda seconds: None)
    thermostat = heat.Thermostat()
    assert [thermostat.cool(lambda: None) for _ in waits] == waits
