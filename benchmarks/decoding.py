"""The decode rate that `bench` gives on `native`, against that of a bare C++ loop.

The model is small, so that whatever the runner adds to a token shows.
"""

import sys
import tempfile
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

import numpy as np
import torch

import bundler
import mobile_runtime
from benchmarks import measure
from bundler.lowering.xnnpack import lower
from mobile_runtime.stats.intervals import Estimate
from mobile_runtime.worker.native.build import build_runner

WIDTH, VOCABULARY, LONGEST = 256, 4096, 64
PROMPT, TOKENS = [5, 17, 300, 41], 16
PAIRS, RUNS = 200, 5


class Decoder(torch.nn.Module):
    """One transformer block, which keeps its cache inside."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = torch.nn.Embedding(VOCABULARY, WIDTH)
        self.attention = torch.nn.Linear(WIDTH, 3 * WIDTH)
        self.up, self.down = torch.nn.Linear(WIDTH, 4 * WIDTH), torch.nn.Linear(4 * WIDTH, WIDTH)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)
        self.keys = torch.nn.Buffer(torch.zeros(1, LONGEST, WIDTH))
        self.values = torch.nn.Buffer(torch.zeros(1, LONGEST, WIDTH))

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        x = self.embedding(tokens)
        queries, keys, values = self.attention(x).chunk(3, dim=-1)
        self.keys.index_copy_(1, positions, keys)
        self.values.index_copy_(1, positions, values)
        future = torch.arange(LONGEST) > positions[:, None]
        scores = queries @ self.keys.transpose(1, 2) / WIDTH**0.5
        x = x + scores.masked_fill(future, -torch.inf).softmax(-1) @ self.values
        logits: torch.Tensor = self.head(x + self.down(self.up(x).relu()))
        return logits


def write(path: Path) -> Path:
    count = torch.export.Dim("count", max=LONGEST - 1)
    example = torch.tensor([PROMPT]), torch.arange(len(PROMPT))
    with torch.no_grad():
        program = torch.export.export(
            Decoder().eval(), example, dynamic_shapes=({1: count}, {0: count})
        )
    generation = bundler.Generation(PROMPT, TOKENS)
    bundler.save(bundler.bundle(lower({"forward": program}), scenarios=[generation]), path)
    return path


def pair(runner: Path, loop: Path, model: Path, tokens: list[int] | None) -> tuple[float, float]:
    """Return our rate and the loop's, each from a fresh process.

    A shared core changes its speed within a second, so the loop waits, loaded, until ours is done.
    """
    words = ["taskset", "-c", "0", *map(str, (loop, model, RUNS, TOKENS, *PROMPT))]
    # In a session of its own, as the runner is: Linux shares a busy core out by session.
    with Popen(
        words, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, bufsize=0, start_new_session=True
    ) as bare:
        next(iter(bare.stdout or ()))
        (timing,) = mobile_runtime.benchmark(
            model, device="native", runner=runner, cpus=[0], processes=1, warmup=1, runs=RUNS
        ).results
        rate, *generated = bare.communicate(b"\n")[0].split()
    if list(map(int, generated)) != tokens:
        sys.exit("The bare loop generated other tokens than the runner, so it does other work.")
    return timing.decode_tokens_per_s or np.nan, float(rate)


def report(runner: Path, loop: Path, model: Path) -> None:
    (checked,) = mobile_runtime.verify(model, device="native", runner=runner).results
    ours, bare = np.transpose([pair(runner, loop, model, checked.tokens) for _ in range(PAIRS)])
    low, high = Estimate.of([np.log(ours / bare).tolist()]).interval() or (0, np.inf)
    ratio = f"{np.median(ours / bare):.3f} ({low:.3f} to {high:.3f})"
    row = "native", round(np.median(bare)), ratio
    measure.report(("device", "bare loop, tokens/s", "ours / bare loop"), [row])


def main() -> None:
    measure.start()
    with tempfile.TemporaryDirectory() as scratch:
        folder, engines = Path(scratch), ["executorch"]
        defines = [f"PROGRAM={Path(__file__).with_suffix('.cpp')}"]
        runner = build_runner(folder=folder / "ours", engines=engines)
        loop = build_runner(folder=folder / "bare", defines=defines, engines=engines)
        report(runner, loop, write(folder / "decoder.pte"))


if __name__ == "__main__":
    main()
