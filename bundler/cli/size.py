"""The command `size`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bundler.cli.batches import model_paths
from bundler.cli.common import Command, allow_option, limit_option, show_notes
from bundler.cli.destination import FORMATS, ReportDestination, report_options
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import finish
from mobile_runtime.verdicts import NOT_STRICT

if TYPE_CHECKING:
    from bundler.size.records import SizeReport
    from bundler.size.rules import Rule

SIZE_FORMATS = (*FORMATS, "operators")


@click.command(
    cls=Command,
    groups={
        COMMON: "--against --max-size --max-growth --output",
        "Baselines and budgets": "--save-baseline --prune --config --strict --allow",
        "What the app supports": "--app --ops-allowed --backends-allowed",
        "Reports": "--top --no-download",
    },
)
@click.option(
    "--against",
    type=Path,
    metavar="OLD",
    help="The baseline to compare with: an older model, or a file from --save-baseline.",
)
@click.option(
    "--save-baseline",
    type=Path,
    metavar="FILE",
    help="Save the sizes as JSON, to commit and later pass to --against.",
)
@click.option(
    "--prune",
    is_flag=True,
    help="With --save-baseline, remove the entries of models that no longer exist.",
)
@click.option(
    "--max-size",
    multiple=True,
    metavar="[PART=]SIZE",
    help="Fail if the file or one of its parts is larger than this, such as 25MB or samples=4KB.",
)
@click.option(
    "--max-growth",
    multiple=True,
    metavar="[PART=]SIZE",
    help="Fail if the file or one of its parts grew by more than this, such as 2% or "
    "weights=1.5MiB.",
)
@click.option(
    "--ops-allowed",
    type=Path,
    metavar="FILE",
    help="Fail if the model needs an operator that is not listed in this file.",
)
@click.option(
    "--backends-allowed",
    metavar="NAMES",
    help="Fail if the model needs a backend other than these, such as "
    "XnnpackBackend,VulkanBackend.",
)
@click.option(
    "--app",
    type=Path,
    metavar="FILE",
    help="Fail if a .pte needs a kernel or a backend that this APK, AAB, AAR or native library "
    "lacks.",
)
@click.option(
    "--config",
    type=Path,
    metavar="FILE",
    help="Read the budgets from this file.  [default: the nearest pyproject.toml]",
)
@click.option(
    "--no-download",
    is_flag=True,
    help="Do not estimate the compressed download size, which takes reading the whole file.",
)
@click.option(
    "--top",
    type=click.IntRange(0),
    metavar="N",
    default=10,
    show_default=True,
    help="Number of largest parts to list.",
)
@click.option(
    "--strict/--no-strict",
    default=None,
    help="--strict also fails if the model needs an operator, a backend or a runtime that the "
    "baseline did not. --no-strict does not fail on what could not be checked.",
)
@allow_option
@report_options(SIZE_FORMATS)
@limit_option
@click.argument("models", nargs=-1, metavar="[MODEL]...")
def size(models: tuple[str, ...], **flags: Any) -> None:
    """Break down a model's size, and check it against limits.

    Without MODEL, check all the size budgets in pyproject.toml. No code in the file is run.

    \b
    Examples:
      model-bundler size model.pte
      model-bundler size model.pte --save-baseline sizes.json
      model-bundler size model.pte --against sizes.json --max-growth 2% -o comment.md
      model-bundler size model.pte --app app.apk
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
    """Return the rule that the command's flags set for every model."""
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
