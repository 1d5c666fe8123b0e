"""Finds, for each layer of a model, the value of the reference that it should equal."""

import collections
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import torch

from bundler.layers.traces import HEAVY, MASKED, Node, Trace, Values, relative_error, span

Order = tuple[int, ...] | None  # how to permute the model's value; then it is only reshaped
_ORDERS: dict[int, list[Order]] = {3: [(0, 2, 1)], 4: [(0, 3, 1, 2), (0, 2, 3, 1)]}
_SAMPLED = 1024  # elements by which two values are recognised
_NEAR, _NEAR_AND_ALIKE = 0.2, 0.7  # distances, for any two operators and for the same one
_ROUNDS, _MOST_DOUBTED = 8, 48
_DECOMPOSED = {"silu": ["sigmoid", "mul"]}
_FOLDED = ("batch_norm", "output", "embedding")


@dataclass(frozen=True)
class Match:
    node: Node  # of the reference
    order: Order = None

    def laid_out(self, value: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
        return (value.permute(self.order) if self.order else value).reshape(like.shape)


Pairs = dict[Node, Match]
Rerun = Callable[[Values], Trace]  # runs the reference with some of its values forced


def operators(nodes: Iterable[Node]) -> collections.Counter[str]:
    """Count the operators as an export has them, but for those that it folds, or adds for masks."""
    nodes = [x for x in nodes if x.computes and x.operator not in (*_FOLDED, "where")]
    names = [name for x in nodes for name in _DECOMPOSED.get(x.operator, [x.operator])]
    return collections.Counter([*names, *("relu" for node in nodes if node.fused_relu)])


def forcing(pairs: Pairs, ours: Trace, theirs: Trace) -> Values:
    """Return the model's values as the reference would hold them."""
    return {
        match.node: match.laid_out(ours.values[node], theirs.values[match.node])
        for node, match in pairs.items()
    }


def pair(ours: Trace, theirs: Trace, rerun: Rerun) -> tuple[Pairs, Trace]:
    """Return the pairs, and the reference's trace when each layer gets the model's input."""
    if _outline(ours) == _outline(theirs):
        pairs = dict(zip(ours.layers, map(Match, theirs.layers), strict=True))
        return pairs, _whole(rerun(forcing(pairs, ours, theirs)), theirs)
    pairs, forced = {}, theirs
    for _ in range(_ROUNDS):  # forcing takes away inherited error, so each round sees more
        found = _by_structure(_by_values(ours, forced), ours, forced)
        if found == pairs:
            break
        pairs, forced = found, _whole(rerun(forcing(found, ours, theirs)), theirs)
    return _without_false_pairs(pairs, ours, forced, rerun)


def _whole(forced: Trace, free: Trace) -> Trace:
    """Fill in any values that other inputs made the reference skip, or give another shape."""
    values = {
        node: new if (new := forced.values.get(node, old)).shape == old.shape else old
        for node, old in free.values.items()
    }
    return Trace(free.nodes, values, forced.outputs, free.ends)


def _outline(trace: Trace) -> list[object]:
    """Return a model's structure, which is equal for files that differ only in weights."""
    layers = {node: at for at, node in enumerate(trace.layers)}
    return [
        (node.operator, trace.values[node].shape, sorted(layers[x] for x in span(node, layers)[1]))
        for node in layers
    ]


def _orders(value: torch.Tensor) -> list[Order]:
    return [None, *_ORDERS.get(value.dim(), [])]


def _by_values(ours: Trace, theirs: Trace) -> Pairs:
    """Pair values that are each other's nearest, among those of one size, in any layout."""
    sizes: dict[int, tuple[list[Node], list[Node]]] = collections.defaultdict(lambda: ([], []))
    for side, trace in enumerate((ours, theirs)):
        for node in trace.layers:
            sizes[trace.values[node].numel()][side].append(node)
    pairs: Pairs = {}
    for size, (rows, columns) in sizes.items():
        if not (size and rows and columns):
            continue
        seeded = torch.Generator().manual_seed(0)
        at = (
            torch.randint(size, (_SAMPLED,), generator=seeded)
            if size > _SAMPLED
            else torch.arange(size)
        )
        others = _sampled([theirs.values[node] for node in columns], at)
        distances, orders = [], []
        for node in rows:
            value = ours.values[node]
            own = _sampled([value.permute(x) if x else value for x in _orders(value)], at)
            norms = own.norm(dim=1)[:, None].maximum(others.norm(dim=1))
            nearest = (torch.cdist(own, others) / (norms + 1e-30)).min(0)
            distances.append(nearest.values if bool(own.any()) else nearest.values + 1)
            orders.append(nearest.indices)
        far = torch.stack(distances)
        alike = torch.tensor([[x.operator == y.operator for y in columns] for x in rows])
        fused = torch.tensor([x.operator in HEAVY or x.fused_relu for x in rows])[:, None]
        folded = torch.tensor([y.operator in ("relu", *_FOLDED) for y in columns])
        alike |= fused & folded
        # Between equal values, the operator decides, and then the place in the network.
        apart = torch.linspace(0, 1, len(rows))[:, None] - torch.linspace(0, 1, len(columns))
        cost = far.clamp(min=1e-5) * torch.where(alike, 1, 1.5) * (1 + apart.abs() / 100)
        for row, column in enumerate(cost.argmin(1).tolist()):
            limit = _NEAR_AND_ALIKE if alike[row, column] else _NEAR
            if far[row, column] < limit and cost[:, column].argmin() == row:
                order = _orders(ours.values[rows[row]])[int(orders[row][column])]
                pairs[rows[row]] = Match(columns[column], order)
    return pairs


def _sampled(values: Sequence[torch.Tensor], at: torch.Tensor) -> torch.Tensor:
    taken = torch.stack([value.take(at) for value in values]).double().nan_to_num(0, 0, 0)
    return taken.masked_fill(taken < MASKED, 0)


def _by_structure(pairs: Pairs, ours: Trace, theirs: Trace) -> Pairs:
    """Add layers too wrong to recognise, which apply the same operators to paired values."""
    pairs, taken, layers = dict(pairs), {match.node for match in pairs.values()}, theirs.layers
    for node in (node for node in ours.layers if node not in pairs):
        value, (inside, read) = ours.values[node], span(node, pairs)
        wanted, sources, found = operators(inside), {pairs[x].node for x in read}, []
        if not sources and not node.weight:
            continue
        for at, other in enumerate(layers):
            if other in taken or theirs.values[other].numel() != value.numel():
                continue
            their_inside, their_sources = span(other, taken)
            if their_sources != sources:
                continue
            own = operators(their_inside)
            odd = (own - wanted) + (wanted - own)
            spare = node.operator in HEAVY or node.operator == other.operator
            replaced = own.total() == wanted.total() == 1  # one operator by another
            if (odd.total() <= spare or replaced) and not any(x in odd for x in HEAVY):
                match, error = _best_layout(value, other, theirs)
                # A batch norm that was folded in comes after its convolution.
                unfolded = any(x.operator == "batch_norm" and other in x.parents for x in layers)
                found.append(((odd.total(), unfolded, error, at), match))
        if found:
            pairs[node] = min(found, key=lambda x: x[0])[1]
            taken.add(pairs[node].node)
    return {node: pairs[node] for node in ours.layers if node in pairs}


def _best_layout(value: torch.Tensor, other: Node, theirs: Trace) -> tuple[Match, float]:
    expected, orders = theirs.values[other], _orders(value)
    fitting = [x for x in orders if (value.permute(x) if x else value).shape == expected.shape]
    matches = [Match(other, order) for order in fitting or orders]
    errors = [relative_error(x.laid_out(value, expected), expected) for x in matches]
    return matches[errors.index(min(errors))], min(errors)


def _without_false_pairs(
    pairs: Pairs, ours: Trace, forced: Trace, rerun: Rerun
) -> tuple[Pairs, Trace]:
    """Drop pairs that only look alike, as where the two apply a scale at different points.

    Forcing a true pair makes the layers that read it agree. Forcing a false one makes them differ.
    """

    def errors(nodes: Collection[Node], trace: Trace) -> dict[Node, float]:
        given = forcing({node: pairs[node] for node in nodes}, ours, trace)
        return {x: relative_error(given[pairs[x].node], trace.values[pairs[x].node]) for x in nodes}

    own, tried = errors(pairs, forced), set[frozenset[Node]]()
    while len(tried) < _MOST_DOUBTED:
        readers: dict[Node, list[Node]] = {node: [] for node in pairs}
        for node in pairs:
            for source in span(node, pairs)[1]:
                readers[source].append(node)
        doubted = [node for node in pairs if own[node] > _usual_error(node)]
        groups = itertools.chain(
            ({node} for node in doubted),
            ({node, x} for node in doubted for x in readers[node] if x in doubted),
        )
        for group in map(frozenset, groups):
            after = {x for node in group for x in readers[node]} - group
            if group not in tried and after.intersection(doubted):
                break
        else:
            break
        tried.add(group)
        fewer = {node: match for node, match in pairs.items() if node not in group}
        again = _whole(rerun(forcing(fewer, ours, forced)), forced)
        if max(errors(after, again).values()) < max(own[node] for node in after) / 2:
            pairs, forced = fewer, again
            own = errors(pairs, forced)
    return pairs, forced


def _usual_error(node: Node) -> float:
    return {"float32": 1e-4, "float16": 1e-2}.get(node.precision, 0.1)
