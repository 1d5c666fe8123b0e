"""Results as plain tables."""

import collections
from collections.abc import Collection, Iterable, Iterator, Sequence

from rich.cells import cell_len

from bundler.inspection import ArgumentSummary, Inspection, MethodSummary, SampleSummary
from inflaters.layout import Layout
from inflaters.units import format_bytes, format_tensor
from mobile_runtime.results import Benchmark, Machine, Verification
from mobile_runtime.wording import counted

_FORMATS = {"torchscript": "TorchScript", "lite": "lite zip", "flatbuffer": "lite flatbuffer"}


def printable(text: object) -> str:
    """Users' text, with whatever could move the cursor or break a line shown as an escape."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def table(header: Sequence[str], rows: Iterable[Sequence[object]], right: str = "") -> list[str]:
    """Nothing is wrapped or cut, so that every line can be searched. `right` names columns."""
    cells = [list(header), *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    numeric = right.split(",")

    def padded(name: str, width: int, cell: str) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if name in numeric else cell + padding

    return ["  ".join(map(padded, header, widths, row)).rstrip() for row in cells]


def format_time(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if microseconds >= size * 0.9995:
            return f"{microseconds / size:#.3g} {unit}".replace(". ", " ")
    return f"{microseconds:#.3g} µs".replace(". ", " ")


def _title(model: str, machine: Machine) -> str:
    threads = counted(machine.threads, "thread")
    return f"{printable(model)} on {machine.device} ({machine.cpu}, {machine.runtime}), {threads}"


def verification_lines(result: Verification) -> list[str]:
    rows = [
        (r.method, r.sample, f"{r.status}: {r.detail}" if r.detail else r.status)
        for r in result.results
    ]
    counts = collections.Counter(r.status for r in result.results)
    verdict = "OK" if result.complete else "PARTLY CHECKED" if result.ok else "FAILED"
    return [
        _title(result.model, result.machine),
        *table(("method", "sample", "check"), rows),
        *(f"Note: {note}" for note in result.notes),
        f"{verdict}: {', '.join(f'{count:,} {status}' for status, count in counts.items())}",
    ]


def benchmark_lines(result: Benchmark) -> list[str]:
    header = ("method", "sample", "median", "p90", "first", "load", "inputs", "memory", "runs")
    rows = [
        (
            r.method,
            r.sample,
            *map(format_time, (r.median_us, r.p90_us, r.first_us, r.load_us, r.regenerate_us)),
            "-" if r.peak_memory_bytes is None else format_bytes(r.peak_memory_bytes),
            f"{len(r.times_us):,}",
        )
        for r in result.results
    ]
    return [
        _title(result.model, result.machine),
        *table(header, rows, ",".join(header[2:])),
        *(f"Note: {note}" for note in result.notes),
    ]


def inspection_lines(result: Inspection) -> Iterator[str]:
    title = (
        f"{printable(result.model)}: {_FORMATS[result.format]}, {format_bytes(result.file_bytes)}"
    )
    if not result.methods:
        yield f"{title}, no bundled samples"
    elif result.bundle_bytes:
        yield f"{title}, of which {format_bytes(result.bundle_bytes)} are manifest and payload"
    else:
        yield f"{title}, bundled by torch.utils.bundled_inputs"
    if result.companion:
        yield "A companion file: pass it to verify or bench with --samples."
    if result.quantized_engine:
        yield f"Recorded with the quantized engine {printable(result.quantized_engine)}."
    for method in result.methods:
        yield ""
        yield from _method_lines(method, upstream=not result.bundle_bytes)


def written(path: str, size: int, before: int) -> str:
    change = f"{format_bytes(abs(size - before))} {'more' if size > before else 'less'}"
    comparison = f", {change} than the file that it was made from" if before else ""
    return f"Wrote {printable(path)}: {format_bytes(size)}{comparison}."


def addition_lines(
    result: Inspection, added: Collection[tuple[str, int]], before: int
) -> Iterator[str]:
    """What each new sample cost."""
    new = set(added)
    for method in result.methods:
        samples = [sample for sample in method.samples if (method.name, sample.index) in new]
        if samples:
            kept = len(method.samples) - len(samples)
            counts = f"{len(samples):,} added" + (f", {kept:,} kept" if kept else "")
            yield f"{printable(method.signature)}: {counts}"
            yield from _sample_lines(samples)
    yield written(result.model, result.file_bytes, before)


def _method_lines(method: MethodSummary, upstream: bool) -> Iterator[str]:
    count = "samples" if method.count is None else counted(method.count, "sample")
    yield f"{printable(method.signature)}: {count}"
    if method.opaque:
        maker = "upstream's code" if upstream and method.count else "the model's own generator"
        yield f"  opaque: made by {maker}. They run, but have no recipes or expected outputs."
        return
    yield from _sample_lines(method.samples)
    needed = sorted({op for s in method.samples for a in s.arguments for op in a.operators})
    if needed:
        yield f"  Regenerating needs: {', '.join(needed)}"


def _sample_lines(samples: Sequence[SampleSummary]) -> Iterator[str]:
    rows = []
    for sample in samples:
        label = sample.index if sample.name is None else sample.name
        cells = [_argument_cells(argument) for argument in sample.arguments] or [("",) * 5]
        rows.append((label, *cells[0], sample.expected, sample.note or ""))
        rows += [("", *row, "", "") for row in cells[1:]]
    noted = any(sample.note for sample in samples)
    header = ("sample", "argument", "type", "raw", "stored", "recipe", "expected", "note" * noted)
    yield from (f"  {line}" for line in table(header, rows, "raw,stored"))


def _argument_cells(argument: ArgumentSummary) -> tuple[str, str, str, str, str]:
    if argument.shape is None:
        return argument.path, argument.type, "", "", argument.recipe
    recipe = argument.recipe
    if len(argument.shape) == 4 and argument.strides != Layout.of(argument.shape).strides:
        last = argument.strides == Layout.of(argument.shape, "channels_last").strides
        recipe += ", channels last" if last else f", strides {argument.strides}"
    elif argument.strides != Layout.of(argument.shape).strides:
        recipe += f", strides {argument.strides}"
    shared = argument.shared_bytes > argument.stored_bytes
    return (
        argument.path,
        format_tensor(argument.type, argument.shape),
        format_bytes(argument.raw_bytes),
        format_bytes(argument.stored_bytes),
        f"{recipe} (shares {format_bytes(argument.shared_bytes)})" if shared else recipe,
    )
