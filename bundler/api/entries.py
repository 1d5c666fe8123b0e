"""Reads the entries of a spec, or of `add`'s flags, into a draft."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bundler.sources.inputs import Reader
from bundler.sources.options import Context
from bundler.sources.outputs import read_outputs
from bundler.sources.scenarios import read_scenario
from bundler.sources.spec import Entry, Globs, SampleEntry, ScenarioEntry
from bundler.support.expected import expected_leaves
from bundler.support.samples import Sample
from bundler.targets.binding import bind
from bundler.targets.draft import Draft
from inflaters.wrappers import Exact
from mobile_runtime.formats import Signature
from mobile_runtime.manifest import Label
from mobile_runtime.support import Progress, sample_place
from mobile_runtime.wire import Leaf


@dataclass
class NewSamples:
    labels: list[Label] = field(default_factory=list)
    to_run: list[Label] = field(default_factory=list)
    expected: dict[Label, list[Leaf]] = field(default_factory=dict)


def add_entries(
    entries: Sequence[tuple[Entry, Path]], draft: Draft, context: Context, progress: Progress
) -> NewSamples:
    new = NewSamples()
    samples: dict[str, list[tuple[Sample, SampleEntry]]] = {}

    def added(label: Label, entry: Entry) -> None:
        new.labels.append(label)
        new.to_run += [] if entry.expect == "none" else [label]

    for entry, folder in entries:
        if isinstance(entry, ScenarioEntry):
            continue
        rows = samples.setdefault(entry.method, [])
        for sample in read_samples(
            entry,
            folder,
            draft.signature(entry.method),
            draft.count(entry.method) + len(rows),
            context,
        ):
            progress(f"Reading {sample_place(entry.method, sample.name or len(rows))}")
            rows.append((sample, entry))
    for method, rows in samples.items():
        options = [entry.options() for _, entry in rows]
        labels = draft.add(method, [sample for sample, _ in rows], check_options=options)
        for label, (sample, entry) in zip(labels, rows, strict=True):
            added(label, entry)
            if sample.expected is not None:
                new.expected[label] = expected_leaves(sample.expected, sample_place(*label))
    for entry, folder in entries:
        if isinstance(entry, ScenarioEntry):
            scenario = read_scenario(entry, folder, draft.target.model, draft.signature, context)
            added(draft.add_scenario(scenario, entry.options()), entry)
    return new


def read_samples(
    entry: SampleEntry, folder: Path, signature: Signature, first: int, context: Context
) -> Iterator[Sample]:
    """Yield the samples of one entry. `first` is the index that the first of them will have."""
    globs = Globs(folder)
    reader = Reader(folder, context, globs.locate)
    args, kwargs = entry.arguments()
    lookalikes = context.lookalikes
    for turn, _ in enumerate(globs.turns()):
        place = sample_place(entry.method, entry.name or first + turn)
        values = [
            given
            if isinstance(given, Exact)
            else reader.argument(given, p.type, f"{place}.{p.name}")
            for p, given in zip(
                signature.parameters, bind(signature, args, kwargs, place), strict=True
            )
        ]
        expected = read_outputs(reader, entry.expected, f"The expected output of {place}")
        name = globs.name(entry.name)
        if name != entry.name and context.lookalikes > lookalikes:  # a file's name is private too
            name = entry.name and f"{entry.name}-{turn}"
        yield Sample(values, name=name, note=entry.note, expected=expected)
