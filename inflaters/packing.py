"""Turns the tensors and templates of one bundle into recipes, within its limits."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from inflaters import pictures, recipes
from inflaters.costs import Costs
from inflaters.dtypes import Array
from inflaters.encodings.base import Found
from inflaters.errors import Error, InvalidValueError
from inflaters.evaluator import evaluate, same_bits
from inflaters.lookalike import like
from inflaters.pictures import DEFAULT_PSNR, Image
from inflaters.plugins import Inflater, in_force, proposals
from inflaters.recipes import Recipe
from inflaters.search import Cascade, search
from inflaters.templates import Template
from inflaters.tensors import HostTensor, TensorRecipe, capture, is_tensor
from inflaters.units import format_bytes

MAX_SPAN_RATIO = 1024
_WORTH_SEARCHING = 256  # bytes of payload


def is_packable(value: object) -> bool:
    return isinstance(value, Template | Image | TensorRecipe) or is_tensor(value)


@dataclass(frozen=True)
class Packed:
    recipe: TensorRecipe
    checksum: int | None = None  # None if only regenerating the tensor would tell


class Packer:
    def __init__(
        self,
        limit: int | None,
        inflaters: Sequence[Inflater] = (),
        *,
        compressed: bool = True,
    ) -> None:
        self.compressed = compressed
        self._limit = limit
        self._inflaters = in_force(inflaters)
        self._default_seeds: Iterator[int] = itertools.count(-1, -1)
        self._found: dict[object, Found] = {}

    def avoid_seeds(self, earlier: Iterable[TensorRecipe]) -> None:
        """Skip the default seeds that these recipes have already used."""
        used = {
            step.params[0]
            for tensor in earlier
            for step in recipes.steps(tensor.values)
            if step.op in (recipes.Op.RANDOM_BITS, recipes.Op.RANDOM_NORMAL)
        }
        self._default_seeds = itertools.filterfalse(used.__contains__, self._default_seeds)

    def pack(self, value: object, place: str, costs: Costs, *, exact: bool) -> Packed:
        if isinstance(value, Template):
            return Packed(value.resolve(next(self._default_seeds) if value.random else 0))
        if isinstance(value, TensorRecipe):
            return Packed(self._again(value, costs))
        if isinstance(value, Image):
            return Packed(_described(self._picture(value, place, costs), value.host))
        host = capture(value)
        if not exact:
            _check_span(host, place)
        checksum = host.checksum()
        found = self._lossless(host, checksum, costs)
        limit = None if exact else self._limit
        if limit is not None and sum(map(len, recipes.blobs(found.recipe))) > limit:
            size = costs.payload(found.recipe)
            if size > limit:
                raise InvalidValueError(_too_large(value, place, size, limit, costs))
        return Packed(_described(found, host), checksum)

    def _lossless(self, host: HostTensor, checksum: int, costs: Costs) -> Found:
        values, kind = host.layout.pack(host.array), host.dtype.plain
        # Equal tensors must get one recipe to be stored once, though code gets cheaper as we go.
        key = (checksum, kind, values.shape)
        if key in self._found and _makes(self._found[key], values):
            return self._found[key]
        found = search(values, kind, costs)
        if not _makes(found, values):
            found = Found(recipes.read(values, kind))
        if self._inflaters and kind.native:
            found = min([*proposals(self._inflaters, values), found], key=Cascade.start(costs).cost)
        self._found[key] = found
        return found

    def _again(self, tensor: TensorRecipe, costs: Costs) -> TensorRecipe:
        """Search again, as a recipe chosen for another file format may not be the best here."""
        small = sum(map(len, recipes.blobs(tensor.values))) < _WORTH_SEARCHING
        if small and not recipes.has_loops(tensor.values):
            return tensor

        def repacked(step: Recipe) -> Recipe:
            if step.op is recipes.Op.READ or step.op in recipes.LOOPS:
                return search(evaluate(step), step.kind, costs).recipe
            return replace(step, inputs=tuple(map(repacked, step.inputs)))

        host, cost = tensor.regenerate(), Cascade.start(costs).cost
        whole, in_parts = (
            self._lossless(host, host.checksum(), costs),
            Found(repacked(tensor.values)),
        )
        if cost(whole) < cost(in_parts) or not same_bits(
            evaluate(in_parts.recipe), evaluate(tensor.values)
        ):
            return _described(whole, host)
        return replace(tensor, values=in_parts.recipe)

    def _picture(self, picture: Image, place: str, costs: Costs) -> Found:
        host = picture.host
        lossless = self._lossless(host, host.checksum(), costs)
        key = (lossless, host.layout, picture.psnr)
        if key in self._found:
            return self._found[key]
        lossy, reached = pictures.compress(picture, costs)
        cost = Cascade.start(Costs(costs.compressed)).cost
        if cost(lossless) <= cost(lossy):
            return lossless
        if reached < picture.psnr:
            raise InvalidValueError(
                f"Bundled input argument {place} reaches {reached:.1f} dB at most, not "
                f"{picture.psnr:g}, as images decode to 256 levels. Ask for less, or keep every "
                f"bit with inflaters.exact(x), for {format_bytes(costs.payload(lossless.recipe))}."
            )
        self._found[key] = lossy
        return lossy


def _makes(found: Found, values: Array) -> bool:
    return same_bits(evaluate(found.recipe), values)


def _described(found: Found, host: HostTensor) -> TensorRecipe:
    words = ", ".join(found.words) or "raw"
    return TensorRecipe(found.recipe, host.dtype, host.layout, host.quantization, words)


def _too_large(value: object, place: str, size: int, limit: int, costs: Costs) -> str:
    host = capture(value)
    remedies = [("inflaters.exact(x)", "keep every bit", size)]
    if pictures.looks_like_a_picture(host) and host.layout.core.size <= 2**23:
        lossy, _ = pictures.compress(Image(host, DEFAULT_PSNR), costs)
        cost = min(costs.payload(lossy.recipe), size)
        remedies.append(("inflaters.image(x)", f"a photo at {DEFAULT_PSNR:g} dB", cost))
    try:
        cost = costs.payload(like(value).make(0))
        remedies.append(("inflaters.like(x)", "seeded noise, same range", cost))
    except Error:
        pass  # then it is no remedy for this dtype
    return "\n".join(
        [
            f"Bundled input argument {place} would store {format_bytes(size)}; "
            f"the limit is {format_bytes(limit)}.",
            *(f"  {call:<21}{what:<25}{format_bytes(cost):>9}" for call, what, cost in remedies),
        ]
    )


def _check_span(host: HostTensor, place: str) -> None:
    layout = host.layout
    if layout.span > MAX_SPAN_RATIO * layout.size:
        raise InvalidValueError(
            f"Bundled input argument {place} is a view of {layout.size:,} elements that spans "
            f"{layout.span:,}, so the device would allocate "
            f"{format_bytes(layout.span * host.dtype.size)} for it.\n"
            "  x.contiguous()       keep the values, drop the gaps\n"
            "  inflaters.exact(x)   keep the strides too"
        )
