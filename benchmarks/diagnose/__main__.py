"""python -m benchmarks.diagnose FOLDER [NETWORK...]: prints the tables of docs/figures.md."""

import collections
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import torch

from benchmarks.diagnose import networks
from benchmarks.diagnose.trials import Trial, faulty_trials, healthy_trials


def _table(trials: Sequence[Trial], by: str) -> str:
    groups = collections.defaultdict(list)
    for trial in trials:
        groups[getattr(trial, by)].append(trial)
    lines = [f"| {by} | faults | fail `verify` | first suspect right |", "|---|--:|--:|--:|"]
    for name, own in [*groups.items(), ("all", list(trials))]:
        failing, right = sum(x.fails_verify for x in own), sum(x.right for x in own)
        lines.append(f"| {name} | {len(own)} | {failing} | {right} |")
    return "\n".join(lines)


@click.command()
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(networks.NAMES))
@click.option("--faults", default=13, help="For each network and precision.")
@click.option("--precision", "only", type=click.Choice(networks.PRECISIONS))
@click.option("--seed", default=2)
def main(folder: Path, names: Sequence[str], faults: int, only: str | None, seed: int) -> None:
    """FOLDER keeps the lowered models from run to run."""
    torch.set_num_threads(1)
    folder.mkdir(parents=True, exist_ok=True)
    trials: list[Trial] = []
    for name in names or networks.NAMES:
        for precision in [only] if only else networks.PRECISIONS:
            healthy = () if precision == "int8" else healthy_trials(name, precision, folder)
            for trial in (*healthy, *faulty_trials(name, precision, folder, faults, seed)):
                print(trial, file=sys.stderr, flush=True)
                trials.append(trial)
    for title, held_out in (("While designing", False), ("Held out", True)):
        own = [x for x in trials if (x.network == networks.HELD_OUT) == held_out]
        quiet = [x.right for x in own if not x.fault]
        print(f"\n{title}: {sum(quiet)} of {len(quiet)} healthy float pairs have no suspect.")
        for by in ("network", "precision", "reference", "fault"):
            print(f"\n{_table([x for x in own if x.fault], by)}")


if __name__ == "__main__":
    main()
