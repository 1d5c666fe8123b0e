"""Finds the positions in a program's flat lists that a scenario feeds, and feeds from."""

from inflaters.errors import InvalidValueError
from mobile_runtime.formats.executorch.plans import Plan, Tree
from mobile_runtime.wire.leaves import walk
from mobile_runtime.wire.protocol import Keys, path_of


def input_position(plan: Plan, keys: Keys) -> int:
    (position,) = _positions(plan.arguments, keys, f"the arguments of {plan.name}")
    return position


def linked_positions(plan: Plan, keys: Keys, earlier: Plan, source: Keys) -> list[tuple[int, int]]:
    """Pair each input at `keys` with its output at `source` in an earlier method's result."""
    taken = _positions(plan.arguments, keys, f"the arguments of {plan.name}")
    given = _positions(earlier.result, source, f"the result of {earlier.name}")
    inputs, outputs = [plan.inputs[at] for at in taken], [earlier.outputs[at] for at in given]
    if [(x.type, x.dtype, x.order) for x in inputs] != [
        (x.type, x.dtype, x.order) for x in outputs
    ]:
        raise InvalidValueError(
            f"{plan.name} takes {', '.join(map(str, inputs))} there, but the "
            f"result{path_of(source)} of {earlier.name} is {', '.join(map(str, outputs))}. "
            "Feed it a part that has the same dtypes and memory format."
        )
    return list(zip(taken, given, strict=True))


def _positions(tree: Tree, keys: Keys, what: str) -> list[int]:
    found = [at for own, at in walk(tree) if own[: len(keys)] == keys and isinstance(at, int)]
    if not found:
        known = ", ".join(path_of(own) or "the whole" for own, _ in walk(tree))
        raise InvalidValueError(
            f"There is no part {path_of(keys)} in {what}. Choose from: {known}."
        )
    return found
