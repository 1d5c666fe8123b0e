"""The output of `inspect` and `add`: a model's samples, as plain tables."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from bundler.api.inspect import (
    ArgumentSummary,
    Inspection,
    MethodSummary,
    SampleSummary,
    ScenarioSummary,
)
from bundler.reports.answers import check_text, checks_table
from bundler.reports.interfaces import interface_lines
from bundler.reports.layout import Mark, View
from bundler.reports.requirements import requirement_lines
from bundler.reports.terminal import as_text
from bundler.support.text import printable, table
from inflaters.layout import Layout
from inflaters.units import format_bytes, format_tensor
from mobile_runtime.formats import MODEL_FORMATS
from mobile_runtime.manifest import Key
from mobile_runtime.support import counted
from mobile_runtime.wire import SampleCheck

_EARLIER = "Against the outputs recorded before"


def inspection_lines(result: Inspection) -> Iterator[str]:
    kind, size = MODEL_FORMATS[result.format].title, format_bytes(result.file_bytes)
    title = f"{printable(result.model)}: {kind}, {size}"
    if not result.methods:
        yield f"{title}, no bundled samples{' of its own' if result.nested else ''}"
    elif result.bundle_bytes:
        yield f"{title}, of which {format_bytes(result.bundle_bytes)} are sample data"
    else:
        yield f"{title}, bundled by torch.utils.bundled_inputs"
    yield from requirement_lines(result.format, result.bytecode_version, result.oldest_runtime)
    if result.digest:
        yield f"{'Written for the model' if result.companion else 'Model digest'}: {result.digest}"
    for name, sha256 in result.weights.items():
        yield f"  with the weights in {printable(name)}: {sha256}"
    if result.companion:
        yield "A companion file: pass it to verify or bench with --samples."
    if result.self_test:
        yield "It has a self-test."
    if result.quantized_engine:
        yield f"Recorded with the quantized engine {printable(result.quantized_engine)}."
    yield from interface_lines(result.interface) if result.interface else ()
    for method in result.methods:
        yield ""
        yield from _method_lines(method, upstream=not result.bundle_bytes)
    for scenario in result.scenarios:
        yield ""
        yield from _scenario_lines(scenario)
    for nested in result.nested:
        yield ""
        yield printable(
            f"The submodule {nested.path} has samples. `verify` skips them; `strip` removes them."
        )
        for method in nested.methods:
            yield from (f"  {x}" for x in _method_lines(method, upstream=not nested.bundle_bytes))
        for scenario in nested.scenarios:
            yield from (f"  {line}" for line in _scenario_lines(scenario))


def written(path: str, size: int, before: int, *, self_test: bool = False) -> str:
    change = f"{format_bytes(abs(size - before))} {'more' if size > before else 'less'}"
    comparison = (
        f", {change} than the file that it was made from" if before not in (0, size) else ""
    )
    feature = ", with a self-test" if self_test else ""
    return f"Wrote {printable(path)}{feature}: {format_bytes(size)}{comparison}."


def addition_lines(result: Inspection, added: Collection[Key], before: int) -> Iterator[str]:
    """Yield the lines that show what each new sample cost."""
    new = set(added)
    for method in result.methods:
        samples = [sample for sample in method.samples if (method.name, sample.index) in new]
        if samples:
            kept = len(method.samples) - len(samples)
            counts = f"{len(samples):,} added" + (f", {kept:,} kept" if kept else "")
            yield f"{printable(method.signature)}: {counts}"
            yield from _sample_lines(samples, brief=True)
    for scenario in result.scenarios:
        if (scenario.method, scenario.index) in new:
            yield from _scenario_lines(scenario)
    if any(row.metrics.get("distance") or row.status != "ok" for row in result.results):
        yield as_text(View(tables=[checks_table(_EARLIER, result.results, _change)]))
    elif result.results:
        yield f"The outputs of {counted(len(result.results), 'earlier sample')} have not changed."
    yield written(result.model, result.file_bytes, before, self_test=result.self_test)


def _change(row: SampleCheck) -> Mark:
    """Return a sample's table cell.

    Changed outputs are not failures here, as they were accepted.
    """
    return Mark(check_text(row) if row.ok else f"changed: {row.detail}", "measured")


def _method_lines(method: MethodSummary, upstream: bool) -> Iterator[str]:
    count = "samples" if method.count is None else counted(method.count, "sample")
    yield f"{printable(method.signature)}: {count}"
    if method.opaque:
        maker = (
            "torch.utils.bundled_inputs"
            if upstream and method.count
            else "the model's own generator"
        )
        yield f"  opaque: made by {maker}. They run, but have no recipes or expected outputs."
        return
    for input_spec in method.specs:
        name = f" ({input_spec.name})" if input_spec.name not in (None, input_spec.path) else ""
        yield printable(f"  spec {input_spec.path}{name}: {input_spec.text}")
    yield from _sample_lines(method.samples) if method.samples else ()
    yield from _needs(argument for sample in method.samples for argument in sample.arguments)


def _needs(arguments: Iterable[ArgumentSummary]) -> Iterator[str]:
    if needed := sorted({operator for argument in arguments for operator in argument.operators}):
        yield f"  Regenerating needs: {', '.join(needed)}"


def _scenario_lines(scenario: ScenarioSummary) -> Iterator[str]:
    calls = counted(sum(step.calls for step in scenario.steps), "call")
    note = f" ({scenario.note})" if scenario.note else ""
    yield printable(f"Scenario {scenario.name}: {calls}, expected: {_expected(scenario)}{note}")
    rows: list[tuple[object, ...]] = []
    for position, step in enumerate(scenario.steps):
        cells = [_argument_cells(argument) for argument in step.arguments] or [("",) * 5]
        rows.append((position, step.method, *cells[0], step.text))
        rows += [("", "", *row, "") for row in cells[1:]]
    header = ("call", "method", "argument", "type", "raw", "stored", "recipe", "")
    yield from (f"  {line}" for line in table(header, rows, "raw,stored"))
    yield from _needs(argument for step in scenario.steps for argument in step.arguments)


def _expected(sample: SampleSummary) -> str:
    uses_rtol = not sample.checks or any(x.check == "close" for x in sample.tolerances)
    rtol = sample.rtol if uses_rtol else None
    tolerances = (("rtol", rtol), ("atol", sample.atol), ("outliers", sample.outliers))
    given = (f"{name} {x:g}" for name, x in tolerances if x is not None)
    twice = ["two calls"] if sample.next_call else []
    return ", ".join([sample.expected, *sample.checks, *given, *_in_force(sample), *twice])


def _in_force(sample: SampleSummary) -> list[str]:
    """Describe the default check's tolerances: the widest for floats, and two for integers."""
    floats = [x for x in sample.tolerances if x.check == "close"]
    widest = max(floats, key=lambda x: x.relative or 0, default=None)
    integers = [x.words for x in sample.tolerances if x.check == "equal"]
    return [*([widest.words] if widest else []), *list(dict.fromkeys(integers))[:2]]


def _sample_lines(samples: Sequence[SampleSummary], *, brief: bool = False) -> Iterator[str]:
    """With `brief`, show only the first step of a tensor's recipe, to fit a terminal."""
    rows = []
    for sample in samples:
        label = sample.index if sample.name is None else sample.name
        cells = [_argument_cells(x, brief=brief) for x in sample.arguments] or [("",) * 5]
        rows.append((label, *cells[0], _expected(sample), sample.note or ""))
        rows += [("", *row, "", "") for row in cells[1:]]
    note_title = "note" if any(sample.note for sample in samples) else ""
    header = ("sample", "argument", "type", "raw", "stored", "recipe", "expected", note_title)
    yield from (f"  {line}" for line in table(header, rows, "raw,stored"))


def _argument_cells(
    argument: ArgumentSummary, *, brief: bool = False
) -> tuple[str, str, str, str, str]:
    if argument.shape is None:
        return argument.path, argument.type, "", "", argument.recipe
    first, *rest = argument.recipe.split(", ")
    recipe = f"{first}, …" if brief and len(rest) > 1 else argument.recipe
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
