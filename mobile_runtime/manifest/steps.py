"""The steps of a scenario, as a manifest holds them. See docs/format.md.

A step is stored as a sample of its method, under the scenario's name. Its arguments have a
placeholder wherever something is fed in while the scenario runs.
"""

from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec

Keys = tuple[int | str, ...]  # the way to a value; among arguments, it starts with a position
Natural = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]
Positive = Annotated[int, msgspec.Meta(ge=1, lt=2**31)]
Place = Annotated[Keys, msgspec.Meta(min_length=1)]


class _Record(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True):
    pass


class Link(_Record, frozen=True, kw_only=True):
    """The argument at `keys` is the part at `source` of an earlier step's last result."""

    keys: Place
    step: Natural  # its own position, for state that goes from each of its calls to the next
    source: Keys = ()


class Chunks(_Record, frozen=True, kw_only=True):
    """The tensor at `keys` is cut along `axis`, and the method is called on each chunk."""

    keys: Place
    axis: Natural
    size: Positive
    length: Positive  # of the whole tensor along that axis
    rate: Positive | None = None  # elements a second, if it is sound

    @property
    def starts(self) -> range:
        return range(0, self.length, self.size)


class IntegerInput(_Record, frozen=True, kw_only=True):
    """An argument that takes tokens, their positions or their mask."""

    keys: Place
    dtype: Literal["int64", "int32", "bool", "int"] = "int64"
    rank: Annotated[int, msgspec.Meta(ge=0, le=2)] = 2
    size: Natural = 0  # that the method insists on, if any; zeros fill it


class Decoding(_Record, frozen=True, kw_only=True):
    """The method is called on a prompt, and then once for each further token."""

    prompt: Annotated[tuple[Natural, ...], msgspec.Meta(min_length=1)]
    count: Positive  # of tokens to generate, at most
    end: tuple[Natural, ...] = ()  # tokens after which it stops
    generated: tuple[Natural, ...] = ()  # once they are recorded
    tokens: IntegerInput
    positions: IntegerInput | None = None
    only_start: bool = False  # whether `positions` takes only that of the first token
    mask: IntegerInput | None = None
    cached: bool = True  # whether the model remembers tokens, and so is given only new ones
    most: Natural = 0  # tokens in one call, if there is a limit
    prefill: str = ""  # the method that takes the prompt, if another; it has the same arguments

    @property
    def inputs(self) -> list[IntegerInput]:
        return [own for own in (self.tokens, self.positions, self.mask) if own]

    def with_generated(self, tokens: Sequence[int], count: int | None = None) -> "Decoding":
        return msgspec.structs.replace(self, generated=tuple(tokens), count=count or self.count)

    def spans(self) -> list[tuple[int, int]]:
        """Return the stretch of all tokens that each call is given."""
        prompt, count = len(self.prompt), len(self.generated) or self.count
        ends = range(prompt + 1, prompt + count)
        if not self.cached:
            return [(0, end) for end in (prompt, *ends)]
        most = self.most or prompt
        prefill = [(start, min(start + most, prompt)) for start in range(0, prompt, most)]
        return prefill + [(end - 1, end) for end in ends]

    @property
    def prefill_calls(self) -> int:
        return -(-len(self.prompt) // self.most) if self.cached and self.most else 1


class Step(_Record, frozen=True, kw_only=True):
    position: Natural  # in its scenario. The first step holds the expected outputs of all.
    links: tuple[Link, ...] = ()
    chunks: Chunks | None = None
    decoding: Decoding | None = None
    digests: bytes = b""  # of each call's outputs, if there are several; see `checks.calls`

    @property
    def calls(self) -> int:
        if self.chunks:
            return len(self.chunks.starts)
        if decoding := self.decoding:
            return decoding.prefill_calls + (len(decoding.generated) or decoding.count) - 1
        return 1
