"""The bytes that a recipe adds to a file, which the search minimizes. Each target sets them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from inflaters import recipes
from inflaters.deflate import deflated_size, estimated_size
from inflaters.recipes import LOOPS, Op, Recipe

_STEP_BYTES = 14  # what one step adds to the manifest and to the device's code
_DEFLATED_STEP_BYTES, _DEFLATED_CODE = 30, 0.3  # of a .pte: what is left of a step, and of code


@dataclass(frozen=True)
class Costs:
    compressed: bool = True  # whether the container deflates the payload
    code: Mapping[Op, float] = field(default_factory=dict)  # bytes of each primitive's first use
    runs: Callable[[Recipe], bool] = lambda recipe: True  # whether the runtime has its operators

    def has(self, loop: Op) -> bool:
        """Whether the runtime has one of the `LOOPS`, which it says by giving it a price."""
        return loop in self.code

    def without_loops(self) -> "Costs":
        return replace(self, code={op: cost for op, cost in self.code.items() if op not in LOOPS})

    def download(self, recipe: Recipe) -> float:
        """Estimate what the recipe adds to a .pte once that is deflated, as in an app."""
        steps = list(recipes.steps(recipe))
        code = _DEFLATED_STEP_BYTES * len(steps) + _DEFLATED_CODE * self._first_uses(steps)
        return code + sum(map(estimated_size, recipes.blobs(recipe)))

    def _first_uses(self, steps: list[Recipe]) -> float:
        return sum(self.code.get(op, 0) for op in sorted({step.op for step in steps}))

    def payload(self, recipe: Recipe) -> int:
        """Return the exact number of bytes that the recipe's data takes in the file."""
        return sum(map(deflated_size if self.compressed else len, recipes.blobs(recipe)))

    def overhead(self, recipe: Recipe) -> float:
        """Estimate the bytes that the recipe adds besides its payload."""
        steps = list(recipes.steps(recipe))
        # torch's own savers deflate no tensor, so raw size still counts for a little.
        raw = sum(map(len, recipes.blobs(recipe))) if self.compressed else 0
        return self._first_uses(steps) + _STEP_BYTES * len(steps) + min(raw / 6, 200) + raw / 1000
