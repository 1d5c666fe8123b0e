"""Finds another recipe for the same values, when a runtime lacks an operator of the first."""

from dataclasses import replace

from inflaters import recipes
from inflaters.costs import Costs
from inflaters.encodings.base import Found
from inflaters.evaluator import evaluate, same_bits
from inflaters.recipes import Recipe
from inflaters.search import Cascade, search
from inflaters.tensors import TensorRecipe


def runnable(tensor: TensorRecipe, costs: Costs) -> TensorRecipe:
    """Return the tensor with the smallest recipe that `costs.runs`, or else as raw bytes."""
    recipe = tensor.values
    if recipe.op is recipes.Op.READ or costs.runs(recipe):
        return tensor
    values = evaluate(recipe)
    options = [search(values, recipe.kind, costs)]
    if _runs_alone(recipe, costs):  # a lossy image is only small while its decoder stays
        options.append(Found(_precomputed(recipe, costs), (tensor.words, "partly precomputed")))
    usable = [x for x in options if costs.runs(x.recipe) and same_bits(evaluate(x.recipe), values)]
    best = min([Found(recipes.read(values, recipe.kind)), *usable], key=Cascade.start(costs).cost)
    return replace(tensor, values=best.recipe, words=", ".join(best.words) or "raw")


def _precomputed(step: Recipe, costs: Costs) -> Recipe:
    """Store the results of the last steps that cannot run, and keep the steps after them."""
    if costs.runs(step):
        return step
    if not _runs_alone(step, costs):
        return search(evaluate(step), step.kind, costs).recipe
    return replace(step, inputs=tuple(_precomputed(x, costs) for x in step.inputs))


def _runs_alone(step: Recipe, costs: Costs) -> bool:
    stored = tuple(recipes.read(evaluate(x), x.kind) for x in step.inputs)
    return costs.runs(replace(step, inputs=stored))
