"""run_bundled_self_test() of a .pte: makes each sample, calls the model and returns the scores."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bundler.targets.executorch.judge import Row
from bundler.targets.executorch.linker import OWN_ARENA, SHORT, Linked, Linker
from bundler.targets.executorch.method import Argument, Calls, Held, MethodWriter, Slot
from bundler.targets.executorch.sequences import StepCalls
from bundler.targets.executorch.templates import Member, Templates
from inflaters import recipes
from inflaters.dtypes import as_dtype
from mobile_runtime.formats.executorch import Chain, ExecutionPlan, ProgramInfo, PteContainer
from mobile_runtime.manifest import Key, Manifest, Step
from mobile_runtime.support import Ref, Tables

_FLOAT = as_dtype("float32")
_BY_METHOD_NAME = {"QnnBackend", "MetalBackend", "CudaBackend"}  # they look their graph up by it
_DEVICES = 9  # the slot of a plan that lists its arenas outside of the CPU's memory
_MOST_INSTRUCTIONS = 150_000  # each is two of the million tables that ExecuTorch will verify
_OWN_INSTRUCTIONS = 200  # of a step's sample and check, about
_MOST_COPIES = 4  # of a delegate with state, each of which loads the weights again
Copy = tuple[str, Key | None]  # a method, and the sample that has this copy of it to itself


@dataclass(frozen=True)
class Check:
    calls: Calls
    inputs: list[Argument]
    score: Held
    row: Row | None = None


@dataclass(frozen=True)
class Accessor:
    calls: Calls
    outputs: list[Argument]


class OneCall:
    def __init__(
        self,
        model: ProgramInfo,
        bare: PteContainer,
        manifest: Manifest,
        name: str,
        keys: Sequence[Key],
    ) -> None:
        """`keys` are the samples and scenarios to score. `bare` is the model without its bundle."""
        self._model, self._bare, self._manifest, self._name = model, bare, manifest, name
        self.left_out: dict[Key, str] = {}
        self.scored: list[Key] = []
        instructions = copies = 0
        for key in keys:
            own = self._copies(key)
            size = sum(_OWN_INSTRUCTIONS + self._length(method) for method, _ in own)
            private = any(owner for _, owner in own)
            if reason := self._obstacle(key):
                self.left_out[key] = reason
            elif private and copies == _MOST_COPIES:
                self.left_out[key] = "only a new load resets the state inside its backend"
            elif self.scored and instructions + size > _MOST_INSTRUCTIONS:
                self.left_out[key] = "one method cannot hold that many samples of this model"
            else:
                self.scored.append(key)
                instructions, copies = instructions + size, copies + private

    def _steps(self, key: Key) -> list[tuple[Key, Step]]:
        return self._manifest.steps(key) or [(key, Step(position=0))]

    def _length(self, method: str) -> int:
        chains = self._bare.table_of(method).children(ExecutionPlan.CHAINS)
        return sum(chain.extent(Chain.INSTRUCTIONS, 4)[1] for chain in chains)

    def _copies(self, first: Key) -> list[Copy]:
        """Return the copy of the method that each call of a sample or scenario runs on.

        State inside a delegate cannot be reset, so a sample that may change it gets its own copy.
        """
        sample, steps = self._manifest.sample(first), self._steps(first)
        changes = bool(sample.expectation and sample.expectation.leaves_state)
        if sample.step:  # a model that is told its positions writes over its old cache
            changes = not all(step.decoding and step.decoding.positions for _, step in steps)
        names = [method for (method, _), _ in steps]
        names += [x.decoding.prefill for _, x in steps if x.decoding and x.decoding.prefill]
        plans = self._bare.plans
        return [
            (name, first if changes and plans[name].backends - {"XnnpackBackend"} else None)
            for name in names
        ]

    def _obstacle(self, first: Key) -> str:
        for name, _ in self._copies(first):
            backends = self._bare.plans[name].backends & _BY_METHOD_NAME
            if backends and name != self._name:
                return f"{min(backends)} runs {name} only in a method of that name"
            if self._bare.table_of(name).extent(_DEVICES, 4)[1]:
                return f"{name} plans memory on another device"
        for (name, _), step in self._steps(first):
            plan = self._bare.plans[name]
            cut = list(plan.outputs) if step.chunks or step.decoding else []
            if step.chunks:
                cut.append(plan.inputs[int(self._model.engine_keys(name, step.chunks.keys)[0])])
            if any(list(value.order) != sorted(value.order) for value in cut):
                return f"stock kernels cannot cut or join the channels-last tensors of {name}"
            if step.decoding and any(x.dtype == "int" for x in step.decoding.inputs):
                return f"{name} takes its position as a plain number"
        return ""

    def write(
        self,
        tables: Tables,
        writers: tuple[MethodWriter, MethodWriter],
        accessors: Mapping[Key, Accessor],
        checks: Mapping[Key, Check | None],
        templates: Templates,
    ) -> Ref:
        """Write the method.

        `writers` are for samples and for checks. A check of None always fails.
        """
        linker, bare = Linker(tables, writers[1]), self._bare
        copies = dict.fromkeys(copy for key in self.scored for copy in self._copies(key))
        linked: dict[Copy, Linked] = {}

        def link(longer_than: int) -> None:
            for copy in sorted(copies, key=lambda copy: -self._length(copy[0])):
                if copy not in linked and self._length(copy[0]) > longer_than:
                    linked[copy] = linker.link(bare.plans[copy[0]], bare.table_of(copy[0]))

        # What comes first keeps its indices, and so shares its instructions at no cost.
        link(SHORT)
        members = []
        for key in (key for first in self.scored for key, _ in self._steps(first)):
            members.append(Member(writers[0], accessors[key].calls, accessors[key].outputs))
            if check := checks.get(key):
                members.append(Member(writers[1], check.calls, [*check.inputs, check.score]))
        templates.place(linker, members)
        for member in members:  # a check that can only fail never runs, but its tensors still load
            linker.reserve(member.calls.arena_id, member.calls.arena)
        link(-1)
        memory = Calls(arena_id=OWN_ARENA)
        scores, scorer = _Scores(linker, memory, len(self.scored)), _Scorer(linker, templates)
        restore = _saved_state(linker, memory, list(linked.values()))
        # Scenarios go last, as a generation leaves its cache behind.
        order = sorted(self.scored, key=lambda key: bool(self._manifest.steps(key)))
        for key in order:
            methods = {copy[0]: linked[copy] for copy in self._copies(key)}
            restore(list(methods.values()))
            steps, scratch = self._steps(key), memory.trial()
            judged = [step_key for step_key, _ in steps if step_key in checks]
            parts = scratch.new(_FLOAT, (len(judged),)) if judged[1:] else scores.newest
            calls = StepCalls(linker, scratch, self._model, methods, steps)
            for step_key, step in steps:
                check = checks.get(step_key)
                templates.run(accessors[step_key].calls)
                conditions = calls.make(
                    step, accessors[step_key].outputs, check.inputs if check else None
                )
                if step_key in checks:
                    scorer.score(check, conditions, _element(parts, judged.index(step_key)))
            if judged[1:]:
                linker.kernel("amax.out", parts, [0], True, out=scores.newest)
            linker.reserve(OWN_ARENA, scratch.arena)
            if key != order[-1]:
                scores.advance()
        return linker.finish(self._name, [scores.arranged([*map(order.index, self.scored)])])


def _element(vector: Held, position: int) -> Held:
    return replace(vector, shape=(1,), offset=vector.offset + position * vector.kind.size)


class _Scores:
    """Each score comes in at the end and moves forwards, so all samples use one instruction."""

    def __init__(self, linker: Linker, memory: Calls, count: int) -> None:
        self._linker = linker
        self._all, self._spare = (memory.new(_FLOAT, (count,)) for _ in range(2))
        self.newest = _element(self._all, count - 1)

    def advance(self) -> None:
        most = (self._all.size - 1,)
        spare = replace(self._spare, shape=most)
        self._linker.copy(replace(_element(self._all, 1), shape=most), spare)
        self._linker.copy(spare, replace(self._all, shape=most))

    def arranged(self, turns: Sequence[int]) -> Held:
        """Return the scores, of which the one at `n` came in as number `turns[n]`."""
        if list(turns) == sorted(turns):
            return self._all
        read = recipes.read(turns, "int32")
        order = Held(read.kind, read.shape, constant=read)
        self._linker.kernel("index_select.out", self._all, 0, order, out=self._spare)
        return self._spare


class _Scorer:
    def __init__(self, linker: Linker, templates: Templates) -> None:
        self._linker, self._templates = linker, templates
        self._last: Check | None = None  # if no other has touched the checks' arena since

    def score(self, check: Check | None, conditions: Sequence[Slot] | None, out: Held) -> None:
        """Emit the calls that score one output set. A wrong dtype or shape scores infinity."""
        linker, last, self._last = self._linker, self._last, None
        if conditions != [] or check is None:
            linker.kernel("full.out", (1,), math.inf, out=out)
        if check is None or conditions is None:
            return
        if row := check.row:
            if (
                last
                and last.calls is check.calls
                and last.row
                and last.row.number + 1 == row.number
            ):
                linker.kernel("add.Scalar_out", row.counter, 1, 1, out=row.counter)
            else:
                for calls in row.selecting():
                    linker.run_calls(calls)
        self._templates.run(check.calls)
        self._last = check
        with contextlib.ExitStack() as stack:
            for condition in conditions:
                stack.enter_context(linker.when(condition))
            linker.copy(replace(check.score, shape=(1,)), out)


def _saved_state(
    linker: Linker, memory: Calls, methods: Sequence[Linked]
) -> Callable[[Sequence[Linked]], None]:
    """Copy the initial state on the first call. Return what puts methods back into that state."""

    def initial(own: Sequence[Linked]) -> list[Held]:
        return sorted({x for one in own for x in one.initial}, key=lambda x: (x.arena, x.offset))

    copies = {held: memory.new(held.kind, held.shape) for held in initial(methods)}
    if copies:
        with linker.when(first_call := linker.variable(True)):
            for held, copy in copies.items():
                linker.copy(held, copy)
            linker.assign(first_call, False)

    def restore(own: Sequence[Linked]) -> None:
        for arena in sorted({arena for method in own for arena in method.state}):
            linker.zero(arena)
        for held in initial(own):
            linker.copy(copies[held], held)

    return restore
