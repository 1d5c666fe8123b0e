"""Writes a report's problems as the workflow commands that GitHub shows on a pull request."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bundler.reports.layout import FAILING, WORDS, View
from bundler.reports.problems import ROOMS, problem_lines
from bundler.support.text import printable
from mobile_runtime.verdicts import Outcome

# The runner keeps this many annotations of each level for a step, and this much of a message.
_MOST_ANNOTATIONS, _MOST_CHARACTERS = 10, 4096
_IN_MESSAGE = str.maketrans({"%": "%25", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


def as_annotations(view: View) -> str:
    """Return an error for each model that failed, and a warning for each that is partly checked."""
    return "\n".join([*_commands(view, "error", FAILING), *_commands(view, "warning", ["partial"])])


def _commands(view: View, level: str, outcomes: Sequence[Outcome]) -> Iterator[str]:
    models = [model for model in view.models if model.cases_that(*outcomes)]
    alone = len(models) if len(models) <= _MOST_ANNOTATIONS else _MOST_ANNOTATIONS - 1
    for model in models[:alone]:
        for room in ROOMS:
            message = "\n".join(map(printable, problem_lines(model.cases_that(*outcomes), room)))
            if len(message) <= _MOST_CHARACTERS:
                break
        file = {} if model.sections else {"file": _in_repository(model.path or model.title)}
        yield _command(level, message, **file, title=f"{WORDS[model.outcome]}: {model.title}")
    if rest := [printable(model.title) for model in models[alone:]]:
        yield _command(level, "\n".join(rest), title=f"And {len(rest):,} more models")


def _command(level: str, message: str, **properties: str) -> str:
    pairs = (f"{key}={printable(text).translate(_IN_PROPERTY)}" for key, text in properties.items())
    return f"::{level} {','.join(pairs)}::{message.translate(_IN_MESSAGE)}"


def _in_repository(model: str) -> str:
    """Return the model's path relative to the repository's root, as GitHub expects."""
    path, root = Path(os.path.abspath(model)), os.environ.get("GITHUB_WORKSPACE") or Path.cwd()
    return path.relative_to(root).as_posix() if path.is_relative_to(root) else model
