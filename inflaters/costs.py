"""What a recipe adds to a file. A target describes itself to the search in these terms."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from inflaters import recipes
from inflaters.deflate import deflated_size
from inflaters.recipes import Op, Recipe

_STEP_BYTES = 14  # what one step adds to the manifest and to the device's code


@dataclass(frozen=True)
class Costs:
    compressed: bool = True  # whether the container deflates the payload
    code: Mapping[Op, float] = field(default_factory=dict)  # bytes of each primitive's first use
    runs: Callable[[Recipe], bool] = lambda recipe: True  # whether the runtime has its operators

    def payload(self, recipe: Recipe) -> int:
        """Return the exact number of bytes that the recipe's data takes in the file."""
        return sum(map(deflated_size if self.compressed else len, recipes.blobs(recipe)))

    def overhead(self, recipe: Recipe) -> float:
        """Estimate the bytes that the recipe adds besides its payload."""
        steps = list(recipes.steps(recipe))
        code = sum(self.code.get(op, 0) for op in sorted({step.op for step in steps}))
        # torch's own savers deflate no tensor, so raw size still counts for a little.
        raw = sum(map(len, recipes.blobs(recipe))) if self.compressed else 0
        return code + _STEP_BYTES * len(steps) + min(raw / 6, 200) + raw / 1000
