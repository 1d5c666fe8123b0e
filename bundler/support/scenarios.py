"""Scenarios as users write them in Python: calls that share the model's state."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

from inflaters.errors import InvalidTypeError, InvalidValueError

Key = int | str
# By an argument's name or position, the key or keys of the part of a result that is fed back to it.
State = Mapping[Any, Key | Sequence[Key]]


class Result:
    """A placeholder for the result of an earlier call in a scenario.

    `Result(0)` is the first call's result, and `Result(0, "logits")` is `result["logits"]`.
    """

    def __init__(self, call: int, *keys: Key) -> None:
        if type(call) is not int or not all(type(key) in (int, str) for key in keys):
            raise InvalidTypeError(
                "Result takes the position of an earlier call, and then whole numbers or text, "
                "as in Result(0, 'logits')."
            )
        if any(isinstance(key, int) and key < 0 for key in keys):
            raise InvalidValueError("Result takes no negative keys. Count from the front.")
        self.call, self.keys = call, keys

    def __repr__(self) -> str:
        return f"Result({', '.join(map(repr, (self.call, *self.keys)))})"


@dataclass(frozen=True)
class Call:
    """One call in a scenario. Any argument, at any depth, may be a `Result`."""

    method: Any
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        _check_arguments(self)


@dataclass(frozen=True)
class Stream:
    """A scenario for a streaming model, which is called on each chunk of one input in turn.

    chunk: the size of each chunk along `axis`. The last is padded with zeros.
    argument: the name or position of the tensor to cut.
    state: the parts of each result to pass to the next call. {"hidden": 1} passes `result[1]` as
        the argument `hidden`. The first call gets the value in `args` or `kwargs`.
    rate: for audio, the sample rate in Hz. `bench` then reports the real-time factor.
    """

    args: Sequence[Any]
    kwargs: Mapping[str, Any] | None = None
    _: KW_ONLY
    chunk: int
    axis: int = -1
    argument: Key = 0
    state: State = field(default_factory=dict)
    rate: int | None = None
    method: Any = "forward"
    name: str | None = None
    note: str | None = None
    check: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        _check_arguments(self)
        _check_whole(chunk=self.chunk, rate=1 if self.rate is None else self.rate)


@dataclass(frozen=True)
class Generation:
    """A scenario in which a language model greedily decodes `tokens` tokens after a prompt.

    args, kwargs: the method's arguments besides tokens, positions and mask, such as a `Result`.
    end: token ids that stop the generation, besides any that a .pte declares.
    state: as for a `Stream`, if the cache is passed in and out.
    cache: whether the model has a KV cache. By default, this is inferred from its signature.
    prefill: another method that takes the prompt, with the same arguments as `method`.
    """

    prompt_ids: Any
    tokens: int = 32
    method: Any = "forward"
    _: KW_ONLY
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] | None = None
    end: Sequence[int] = ()
    state: State = field(default_factory=dict)
    cache: bool | None = None
    prefill: Any = None
    name: str | None = None
    note: str | None = None
    check: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        _check_arguments(self)
        _check_whole(tokens=self.tokens)
        if not token_ids(self.prompt_ids, "prompt_ids"):
            raise InvalidValueError("A Generation needs a prompt of at least one token.")
        token_ids(self.end, "end")
        if not isinstance(self.cache, bool | None):
            raise InvalidTypeError(f"cache must be True, False or None, not {self.cache!r}.")


Step = Call | Stream | Generation


@dataclass(frozen=True)
class Scenario:
    """A sequence of calls that share the model's state. Each is a Call, Stream or Generation."""

    calls: Sequence[Step]
    _: KW_ONLY
    name: str | None = None
    note: str | None = None
    check: str | Sequence[str] | None = None

    def __post_init__(self) -> None:
        calls = self.calls
        if not isinstance(calls, list | tuple) or not all(isinstance(x, Step) for x in calls):
            raise InvalidTypeError(
                'Scenario needs a list of calls, as in [bundler.Call("forward", (x,))].'
            )
        if not calls:
            raise InvalidValueError("A Scenario needs at least one call.")
        if any(getattr(call, "check", None) for call in calls):
            raise InvalidValueError(
                "Give a check to the Scenario, and not to one of its calls. "
                'A path picks a call by its position, as in check="[1]=top1".'
            )


def as_scenarios(given: object) -> list[Scenario]:
    if not isinstance(given, list | tuple):
        raise InvalidTypeError(f"scenarios must be a list, but is {type(given).__name__}.")
    scenarios = []
    for item in given:
        if isinstance(item, Stream | Generation):
            bare = replace(item, check=None)
            item = Scenario([bare], name=item.name, note=item.note, check=item.check)
        if not isinstance(item, Scenario):
            raise InvalidTypeError(
                f"A scenario is a Scenario, a Stream or a Generation, not {type(item).__name__}."
            )
        scenarios.append(item)
    return scenarios


def token_ids(given: Any, what: str) -> tuple[int, ...]:
    """Return a list of tokens, or a tensor with one row of them, as plain numbers."""
    ids = given.tolist() if hasattr(given, "tolist") else given
    if isinstance(ids, list | tuple) and len(ids) == 1 and isinstance(ids[0], list | tuple):
        ids = ids[0]
    if not isinstance(ids, list | tuple) or not all(
        hasattr(x, "__index__") and 0 <= x < 2**31 for x in ids
    ):
        raise InvalidTypeError(
            f"{what} must be one row of token ids, but is {given!r:.60}. "
            "Pass tokenizer.encode(text)."
        )
    return tuple(map(int, ids))


def _check_arguments(step: Step) -> None:
    kind = type(step).__name__
    if not isinstance(step.args, tuple | list):
        raise InvalidTypeError(
            f"{kind} needs a tuple of arguments, but got {type(step.args).__name__}. "
            "For one argument, write (x,)."
        )
    for name, value in (("kwargs", step.kwargs or {}), ("state", getattr(step, "state", {}))):
        if not isinstance(value, Mapping):
            raise InvalidTypeError(f"The {name} of a {kind} must be a dict.")


def _check_whole(**values: object) -> None:
    for name, value in values.items():
        if type(value) is not int or not 1 <= value < 2**31:
            raise InvalidValueError(f"{name} must be a whole number from 1 up, not {value!r}.")
