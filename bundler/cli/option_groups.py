"""Sorts a command's options into the titled groups that `--help` shows."""

from collections.abc import Iterable, Mapping

import click

COMMON = "Common options"
# These flags mean the same in every command. Their groups follow those of the command itself.
SHARED_GROUPS = {
    "Streams and text generation": "--chunk --state --prompt --chat --generate --tokenizer",
    "Data set": "--data --min-agreement --max-accuracy-drop",
    "Checking outputs": "--check --expect --rtol --atol --outliers --strict --allow",
    "Choosing samples": "--samples --method --sample",
    "Timing": "--measure --threads --seconds --processes --precision --runs --warmup --pause "
    "--cpus --profile --no-time",
    "Running the model": "--device --runner --load-library --timeout",
    "Reports": "--output --format --json --github --show-inputs",
    "General": "--limit-factor --help",
}


def grouped(
    options: Iterable[click.Option], own_groups: Mapping[str, str]
) -> dict[str, list[click.Option]]:
    """Return the options by group title, each in the first group that lists its flag.

    Options that no group lists come last, under "Other options", so that none is hidden.
    """
    left = {max(option.opts, key=len): option for option in options}
    groups: dict[str, list[click.Option]] = {}
    for title, flags in [*own_groups.items(), *SHARED_GROUPS.items()]:
        groups.setdefault(title, []).extend(left.pop(x) for x in flags.split() if x in left)
    groups["Other options"] = list(left.values())
    return {title: members for title, members in groups.items() if members}
