"""Perplexity, KL divergence and equal top tokens, in the manner of llama.cpp's perplexity tool.

Each window starts from the saved state. Its first half is only context, so that every token that
counts is predicted from at least that much.
"""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from inflaters.dtypes import Array
from inflaters.errors import InvalidValueError
from mobile_runtime.checks.faults import NAN_OUTPUT
from mobile_runtime.data.examples import Window
from mobile_runtime.data.tally import LISTED, Tally
from mobile_runtime.host.logits import token_logits
from mobile_runtime.host.sessions import Session
from mobile_runtime.wire.data import Disagreement

_ROWS = 16  # of logits at a time, in float64
_SHOWN_TOKENS = 8  # of context


@np.errstate(all="ignore")
def add_window(window: Window, sessions: Sequence[Session], tallies: Sequence[Tally]) -> None:
    """Run the window in each session. The first is the baseline's, and has no tally."""
    half = len(window.tokens) // 2
    logits = [
        itertools.islice(
            token_logits(x, window.tokens[:-1], window.method, window.name), half, None
        )
        for x in sessions
    ]
    for start in range(half + 1, len(window.tokens), _ROWS):
        old, *others = map(_log_softmax, logits)
        for session, tally, new in zip(sessions[1:], tallies, others, strict=True):
            if old.shape != new.shape or max(window.tokens) >= old.shape[1]:
                raise InvalidValueError(
                    f"{session.model.path} scores {new.shape[1]:,} tokens and the baseline "
                    f"{old.shape[1]:,}, and the text has the token {max(window.tokens):,}. "
                    "Compare models that share the given tokenizer."
                )
            _add_rows(tally, window, start, old, new)


def _add_rows(tally: Tally, window: Window, start: int, old: Array, new: Array) -> None:
    """Add rows of log probabilities to the tally. The first row predicts token `start`."""
    targets, rows = np.array(window.tokens[start : start + len(old)]), np.arange(len(old))

    def name(row: int) -> str:
        before = window.spell(window.tokens[max(start + row - _SHOWN_TOKENS, 0) : start + row])
        return f"{window.name}, after {before!r}"

    broken = np.isnan(new).any(1)
    for row in np.flatnonzero(broken).tolist():
        tally.fault(NAN_OUTPUT, f"the logits have NaN in {name(row)}")
    then, now = old.argmax(1), np.where(broken, -1, new.argmax(1))
    tally.unit, tally.agreement_of = "token", "top tokens"
    tally.count += len(old)
    tally.agreement.add_each(then == now)
    tally.accuracy.add_each(then == targets, now == targets)
    ours, theirs = -old[rows, targets], -new[rows, targets]
    perplexity = tally.average("perplexity", shown=np.exp)
    perplexity.old.add_each(ours)
    perplexity.add(theirs)
    tally.average("perplexity_ratio", shown=np.exp).add(theirs - ours)
    weights = np.exp(old)
    divergences = np.where(weights > 0, weights * (old - new), 0).sum(1).clip(min=0)
    tally.average("kl_divergence", worse=1).add(divergences, name)
    for row in np.argsort(-divergences)[:LISTED]:
        if 0 < divergences[row] < np.inf and tally.would_list((divergences[row], 0)):
            a, b, label = (repr(window.spell([int(x[row])])) for x in (then, now, targets))
            value = float(divergences[row])
            found = Disagreement(input=name(row), old=a, new=b, label=label, kl_divergence=value)
            tally.disagree((value, 0), found)


def _log_softmax(logits: Iterator[Array]) -> Array:
    """Return the log softmax of the next few rows of `logits`."""
    scores = np.array(list(itertools.islice(logits, _ROWS)), np.float64)
    scores -= scores.max(1, keepdims=True)
    scores -= np.log(np.exp(scores).sum(1, keepdims=True))
    return scores
