"""What real inputs add to a .ptl, and how long they take to find and to regenerate."""

import functools
import itertools
import os
import statistics
import timeit
import zlib
from collections.abc import Sequence
from typing import Any

import torch
import torch.utils.bundled_inputs as upstream

import bundler
import inflaters
from benchmarks import measure
from benchmarks.measure import getter, growth, identity, report, time_ratio
from inflaters.costs import Costs
from inflaters.packing import Packer
from samples import minilm, whisper
from samples.common import RECORDINGS, normalised, speech
from tests.support import inputs
from tests.support.payloads import payload

HEADER = ("input", "raw", "upstream", "deflate", "PNG/JPEG", "payload", "growth", "raw/growth")


def bundled(values: Sequence[object]) -> Any:
    return bundler.bundle(identity(), [(value,) for value in values], expect=None, limit=None)


def sizes(tensors: Sequence[torch.Tensor], codec: int = 0, *, lossy: bool = False) -> list[int]:
    values = [inflaters.image(x) if lossy else x for x in tensors]
    theirs = upstream.bundle_inputs(
        identity(), [(upstream.bundle_large_tensor(x),) for x in tensors]
    )
    model = bundled(values)
    return [
        sum(x.nbytes for x in tensors),
        growth(theirs, measure.stock_lite_saver),
        sum(len(zlib.compress(x.numpy().tobytes())) for x in tensors),
        codec,
        payload(model),
        growth(model, measure.our_saver),
    ]


def row(name: str, figures: Sequence[int]) -> list[object]:
    return [
        name,
        *(figure or "" for figure in figures[:4]),
        *figures[4:],
        f"{figures[0] / figures[-1]:.2f}",
    ]


def with_mean(title: str, figures: dict[str, list[int]]) -> list[list[object]]:
    mean = [round(statistics.mean(column)) for column in zip(*figures.values(), strict=True)]
    return [row(f"{title}, mean", mean), *(row(f"  {name}", x) for name, x in figures.items())]


def size_table() -> None:
    lossless, lossy = {}, {}
    for name, picture in inputs.pictures().items():
        png = len(inputs.encoded(picture, "PNG", optimize=True))
        lossless[name] = sizes([normalised(picture)], png)
        lossy[name] = sizes([normalised(picture)], inputs.smallest_jpeg(picture, 38), lossy=True)
    sounds = {path.stem: sizes([speech(path)]) for path in sorted(RECORDINGS.glob("*.wav"))}
    tokens = [*minilm.encode(minilm.SENTENCES["long"]), torch.arange(128)[None]]
    report(
        HEADER,
        [
            *with_mean("photos, lossless", lossless),
            *with_mean("photos at 38 dB", lossy),
            *with_mean("audio at 16 kHz", sounds),
            row("Whisper's log-mel of 1 s", sizes([whisper.log_mel(speech()[:16_000])])),
            row("token ids, mask, positions", sizes(tokens)),
            *(row(name, sizes([x])) for name, x in inputs.structured().items()),
            row("normal floats", sizes([torch.randn(150_528)])),
            row("incompressible floats", sizes([inputs.random_bits(150_528)])),
        ],
    )


def peak_memory(model: Any) -> int:
    """The most bytes that torch held at once while regenerating."""
    regenerate = getter(model)
    with torch.profiler.profile(profile_memory=True) as profile:
        regenerate()
    recorded: Any = profile.profiler
    events = [event for event in recorded.kineto_results.events() if event.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    return int(max(itertools.accumulate(changes)))


def search(tensor: torch.Tensor) -> object:
    """All that bundling does with a tensor: checksum, search, and the check of the recipe."""
    return Packer(None).pack(tensor, "x", Costs(), exact=True)


def time_tables() -> None:
    photos = [normalised(picture) for picture in inputs.pictures().values()]
    reference = functools.partial(torch.randn_like, photos[0])
    rows = []
    for name, store in (("lossless", inflaters.exact), ("38 dB", inflaters.image)):
        models = [bundled([store(x)]) for x in photos]
        slowest = max(time_ratio(getter(model), reference) for model in models)
        memory = max(map(peak_memory, models)) / photos[0].nbytes
        rows.append((name, f"{slowest:.2f}", f"{memory:.2f}"))
    report(("regenerating a photo, worst of 8", "time / randn_like", "memory / tensor"), rows)

    seconds = [min(timeit.repeat(functools.partial(search, x), number=1, repeat=3)) for x in photos]
    print(f"Searching a photo takes {max(seconds):.2f} s at worst.\n")
    ratios: dict[str, list[str]] = {}
    for megabytes, pairs in ((16, 3), (64, 3), (256, 1)):
        for name, x in inputs.large(megabytes):
            deflate = functools.partial(zlib.compress, x.numpy().tobytes(), 6)
            ratio = time_ratio(functools.partial(search, x), deflate, pairs)
            ratios.setdefault(name, []).append(f"{ratio:.2f}")
    report(
        ("search / zlib level 6", "16 MB", "64 MB", "256 MB"), [(k, *v) for k, v in ratios.items()]
    )


def main() -> None:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler announces each start and stop
    measure.start()
    size_table()
    time_tables()


if __name__ == "__main__":
    main()
