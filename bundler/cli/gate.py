"""The command `gate`."""

from pathlib import Path
from typing import Any

import click

from bundler.cli.common import Command, limit_option
from bundler.cli.destination import FORMATS, ReportDestination, report_options
from bundler.cli.option_groups import COMMON
from bundler.cli.run_options import data_files, data_options, finish


@click.command(
    cls=Command, groups={COMMON: "--against --allow --device --time --output --github --config"}
)
@click.option(
    "--config",
    type=Path,
    metavar="FILE",
    help="Read the gates from this file.  [default: the nearest pyproject.toml]",
)
@click.option(
    "--against",
    metavar="OLD",
    help="Where the baselines are: git:REF, a folder or a file. Overrides `against` in the config.",
)
@click.option(
    "--allow",
    multiple=True,
    metavar="[MODEL=]KINDS",
    help="Do not fail on these kinds of problem, such as changed-answers,larger after retraining. "
    "With MODEL=, only for that model.",
)
@click.option(
    "--device",
    multiple=True,
    metavar="DEVICE",
    help="Run on this device instead of those in the config. Repeat it for several.",
)
@click.option(
    "--time", is_flag=True, help="Time each changed model, even if no limit on speed needs that."
)
@data_options
@report_options(FORMATS)
@limit_option
def gate(
    config: Path | None,
    against: str | None,
    allow: tuple[str, ...],
    device: tuple[str, ...],
    time: bool,
    data: str | None,
    min_agreement: str | None,
    max_accuracy_drop: str | None,
    show_inputs: bool,
    **flags: Any,
) -> None:
    """Check all of a project's models in CI.

    Checks the outputs, size and speed of each model that pyproject.toml lists against its baseline:
    the same model before the change. Exits with 1 if any model fails.

    \b
    A gate in pyproject.toml:
      [[tool.model-bundler.gate]]
      path = "models/*.pte"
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
        overrides = Overrides(against, device, allow, data, min_agreement, max_accuracy_drop, time)
        gates = read_gates(path, overrides)
        rules = read_rules(path, [], lenient=True)
        destination.spare(rule.ops_allowed for rule in [*rules, *(one.rule for one in gates)])
        destination.spare(file for one in gates for file in data_files(one.data.get("data")))
        result = run_gates(path, gates, rules, progress)
    destination.write(result, show_inputs=show_inputs)
    finish(result.verdict)
