"""Users' own inflaters. They only find recipes, so their files also open without them."""

import functools
from collections.abc import Callable, Iterator, Sequence

from inflaters import recipes
from inflaters.dtypes import Array
from inflaters.encodings.base import Found
from inflaters.errors import InvalidTypeError, InvalidValueError
from inflaters.evaluator import evaluate, same_bits
from inflaters.recipes import Recipe
from inflaters.user_code import user_code

Inflater = Callable[[Array], Recipe | None]
_REGISTERED: list[Inflater] = []


def register(inflater: Inflater) -> Inflater:
    """Register your own tensor encoder for all later bundling. It also works as a decorator.

    An inflater takes a read-only NumPy array, with its axes in memory order, and returns a
    recipe from `inflaters.recipes` for exactly that array, or None. The smallest recipe wins.
    """
    if inflater not in in_force([inflater])[1:]:
        _REGISTERED.append(inflater)
    return inflater


def in_force(passed: Sequence[Inflater]) -> list[Inflater]:
    if not isinstance(passed, Sequence) or not all(map(callable, passed)):
        raise InvalidTypeError(f"Inflaters are functions, given in a list, but got {passed!r}.")
    return [*passed, *_REGISTERED]


def proposals(inflaters: Sequence[Inflater], array: Array) -> Iterator[Found]:
    """Yield the recipe that each inflater offers, after checking it bit for bit."""
    array = array.view()
    array.flags.writeable = False
    for inflater in inflaters:
        name = getattr(inflater, "__name__", type(inflater).__name__)
        with user_code(functools.partial(_failure, name)):
            recipe = inflater(array)
            if recipe is None:
                continue
            fault = _fault(recipe, array)
        if fault:
            raise InvalidValueError(
                f"The inflater {name} returned {fault}. "
                "It must return a recipe for exactly the array that it is given, or None."
            )
        yield Found(recipes.reshape(recipe, array.shape), (name,))


def _failure(name: str, error: Exception) -> InvalidValueError:
    return InvalidValueError(
        f"The inflater {name} failed ({type(error).__name__}: {error}). "
        "It should return None for arrays that it does not handle."
    )


def _fault(recipe: object, array: Array) -> str | None:
    if not isinstance(recipe, Recipe):
        return f"a {type(recipe).__name__}"
    if (recipe.dtype, recipe.size) != (array.dtype.name, array.size):
        return f"a recipe for {recipe.size:,} {recipe.dtype}, not {array.size:,} {array.dtype}"
    same = same_bits(evaluate(recipe).reshape(array.shape), array)
    return None if same else "a recipe that gives other bits"
