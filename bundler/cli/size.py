"""The command `size`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bundler.cli.batches import model_paths
from bundler.cli.common import Command, allow_option, limit_option, show_notes
from bundler.cli.destination import FORMATS, ReportDestination, report_options
from bundler.cli.run_options import finish
from mobile_runtime.verdicts import NOT_STRICT

if TYPE_CHECKING:
    from bundler.size.records import SizeReport
    from bundler.size.rules import Rule

SIZE_FORMATS = (*FORMATS, "operators")


@click.command(cls=Command)
@click.option(
    "--against", type=Path, metavar="OLD", help="Compare with this older model or baseline."
)
@click.option("--save-baseline", type=Path, metavar="FILE", help="Write the sizes, to commit them.")
@click.option(
    "--prune", is_flag=True, help="With --save-baseline, drop the models whose files are gone."
)
@click.option(
    "--max-size",
    multiple=True,
    metavar="[PART=]SIZE",
    help="Fail above this size, such as 25MB or samples=4KB.",
)
@click.option(
    "--max-growth",
    multiple=True,
    metavar="[PART=]SIZE",
    help="Fail on more growth, such as 2% or weights=1.5MiB.",
)
@click.option(
    "--ops-allowed", type=Path, metavar="FILE", help="Fail on an operator that this list lacks."
)
@click.option(
    "--backends-allowed",
    metavar="NAMES",
    help="Fail on a backend that is not among these, such as XnnpackBackend,VulkanBackend.",
)
@click.option(
    "--app",
    type=Path,
    metavar="FILE",
    help="Fail unless this APK, AAB, AAR or native library has a .pte's kernels and backends.",
)
@click.option(
    "--config",
    type=Path,
    metavar="FILE",
    help="Read budgets here, not in the nearest pyproject.toml.",
)
@click.option(
    "--no-download", is_flag=True, help="Skip the download size, which reads the whole file."
)
@click.option(
    "--top",
    type=click.IntRange(0),
    default=10,
    show_default=True,
    help="Number of parts to list by name.",
)
@click.option(
    "--strict/--no-strict",
    default=None,
    help="--strict also fails on an operator, a backend or a runtime that the baseline did not "
    "need. --no-strict passes what could not be checked.",
)
@allow_option
@report_options(SIZE_FORMATS)
@limit_option
@click.argument("models", nargs=-1, metavar="[MODEL]...")
def size(models: tuple[str, ...], **flags: Any) -> None:
    """Explain each byte of a model, and check it against budgets. Nothing from the file is run.

    Without a MODEL, check all the budgets in pyproject.toml.

    \b
    Examples:
      model-bundler size model.ptl
      model-bundler size model.ptl --save-baseline sizes.json
      model-bundler size model.ptl --against sizes.json --max-growth 2% -o comment.md
      model-bundler size model.ptl --format operators > operators.yaml
    """
    from bundler.size import checking, config
    from bundler.support.progress import progress_bar

    baseline, against = flags["save_baseline"], flags["against"]
    if flags["prune"] and not baseline:
        raise click.UsageError("--prune changes a baseline. Name it with --save-baseline FILE.")
    settings, named = flags["config"] or config.find_config(), model_paths(models)
    typed = _typed_rule(named, flags)
    inputs = [*named, against, flags["ops_allowed"], flags["app"], baseline, settings]
    output = ReportDestination.of(flags, SIZE_FORMATS, inputs)
    with output.reporting_errors(", ".join(models) or str(settings)):
        if len(named) == 1:
            config.matches(named[0])  # to say if it is a pattern that matches nothing
        rules = config.read_rules(settings, [*typed.models]) if settings else []
        paths = typed.models or tuple(path for rule in rules for path in rule.models)
        if not paths:
            raise click.UsageError(f"Name a model, or add a {config.TABLE} to pyproject.toml.")
        output.spare([*paths, *(file for own in rules for file in (own.against, own.ops_allowed))])
        if flags["strict"] and not (against or any(rule.against for rule in rules)):
            raise click.UsageError("--strict compares with a baseline. Name it with --against.")
        if against:
            rules = [replace(rule, against=None) for rule in rules]
        elif baseline and any(rule.limits_growth for rule in rules):
            show_notes(["These sizes become the baseline, so the limits on growth do not apply."])
            rules = [rule.without_growth() for rule in rules]
        with progress_bar(None) as progress:
            progress("Measuring")
            report = checking.check(
                [replace(typed, models=paths), *rules],
                download=not flags["no_download"],
                stripped=bool(baseline) and not flags["no_download"],
                against=against,
                strict=bool(flags["strict"]),
                allowed=typed.allowed.union(NOT_STRICT if flags["strict"] is False else ()),
            )
        if baseline:
            _save_baseline(baseline, report, prune=flags["prune"])
    if report.failures:  # a build from an incomplete list would lack operators
        output = output.without("operators")
    output.write(report, top=flags["top"])
    finish(report.verdict)


def _typed_rule(models: list[str], flags: dict[str, Any]) -> "Rule":
    """Return what the flags ask of every model."""
    from bundler.size.rules import Rule, RuleKeys

    names = flags["backends_allowed"]
    given: dict[str, Any] = {key: list(flags[key]) for key in ("max_size", "max_growth", "allow")}
    given |= {key: str(flags[key]) for key in ("ops_allowed", "app") if flags[key]}
    backends = None if names is None else names.replace(",", " ").split()
    keys = RuleKeys(**given, backends_allowed=backends)
    return replace(Rule.of(keys), models=tuple(map(Path, models)))


def _save_baseline(path: Path, report: "SizeReport", *, prune: bool) -> None:
    from bundler.size import baselines

    if not report.ok:
        show_notes([f"{path} was not written, since not every model passed."])
        return
    sizes = {baselines.key_of(Path(model.model), path): model for model in report.models}
    dropped = baselines.save_baseline(path, sizes, prune=prune)
    show_notes(f"Dropped {key}, whose file is gone." for key in dropped)
    click.echo(f"Wrote {path}.", err=True)
