"""The command `gate`."""

from pathlib import Path
from typing import Any

import click

from bundler.cli.common import Command, limit_option
from bundler.cli.destination import FORMATS, ReportDestination, report_options
from bundler.cli.run_options import data_files, data_options, finish


@click.command(cls=Command)
@click.option(
    "--config", type=Path, metavar="FILE", help="Read this, not the nearest pyproject.toml."
)
@click.option(
    "--against",
    metavar="OLD",
    help="Compare with git:REF, a folder or a file, in place of each gate's own.",
)
@click.option(
    "--allow",
    multiple=True,
    metavar="[MODEL=]KINDS",
    help="Also let these pass, such as changed-answers,larger after retraining. "
    "With MODEL=, only for that model.",
)
@click.option(
    "--device",
    multiple=True,
    metavar="DEVICE",
    help="Run here, in place of each gate's devices. Repeat it for several.",
)
@data_options
@report_options(FORMATS)
@limit_option
def gate(
    config: Path | None,
    against: str | None,
    allow: tuple[str, ...],
    device: tuple[str, ...],
    data: str | None,
    min_agreement: str | None,
    max_accuracy_drop: str | None,
    show_inputs: bool,
    **flags: Any,
) -> None:
    """Check every model that pyproject.toml names: its answers, size and speed against a baseline.

    \b
    A gate in pyproject.toml:
      [[tool.model-bundler.gate]]
      path = "models/*.ptl"
      against = "git:origin/main"
      max-growth = "2%"
      max-slowdown = "5%"

    \b
    Examples:
      model-bundler gate
      model-bundler gate --against git:HEAD --device adb
      model-bundler gate --allow models/resnet.pte=changed-answers
      model-bundler gate --github -o gate.html -o junit.xml
    """
    from bundler.gate.config import Overrides, read_gates
    from bundler.gate.project import run_gates
    from bundler.size.config import find_config, read_rules
    from bundler.support.progress import progress_bar

    path = config or find_config()
    if path is None:
        raise click.UsageError("There is no pyproject.toml here or above. Name one with --config.")
    destination = ReportDestination.of(flags, FORMATS, [path])
    with destination.reporting_errors(str(path)), progress_bar(None) as progress:
        overrides = Overrides(against, device, allow, data, min_agreement, max_accuracy_drop)
        gates = read_gates(path, overrides)
        rules = read_rules(path, [], lenient=True)
        destination.spare(rule.ops_allowed for rule in [*rules, *(one.rule for one in gates)])
        destination.spare(file for one in gates for file in data_files(one.data.get("data")))
        result = run_gates(path, gates, rules, progress)
    destination.write(result, show_inputs=show_inputs)
    finish(result.verdict)
