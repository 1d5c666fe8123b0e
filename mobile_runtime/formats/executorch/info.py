"""ExecuTorch's `Format`, and its `ModelInfo`."""

import functools
import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from inflaters.errors import FormatError, InvalidValueError, ModelError, NotFoundError
from mobile_runtime.formats.bundles import recorded_digest
from mobile_runtime.formats.container import parser
from mobile_runtime.formats.executorch.bare import program_digest
from mobile_runtime.formats.executorch.interface import method_interface
from mobile_runtime.formats.executorch.plans import FlatValue, Plan, filled
from mobile_runtime.formats.executorch.precision import precision_of
from mobile_runtime.formats.executorch.ptd import data_files, named_files, weights_file
from mobile_runtime.formats.executorch.pte import IDENTIFIER, PteContainer
from mobile_runtime.formats.executorch.versions import in_every_release, is_built_in
from mobile_runtime.formats.info import Format, ModelInfo, UnsupportedModelError
from mobile_runtime.formats.interface import Interface
from mobile_runtime.formats.precision import Precision
from mobile_runtime.formats.signatures import Parameter, Signature, parse_type
from mobile_runtime.manifest.model import Method, ModelDigest
from mobile_runtime.support.extras import require_executorch
from mobile_runtime.support.files import PathLike
from mobile_runtime.support.torch_messages import cause, missing_kernel
from mobile_runtime.support.wording import no_method_for_samples
from mobile_runtime.wire.protocol import Keys, ModelFile

if TYPE_CHECKING:
    from mobile_runtime.wire.trials import Trial

_BACKEND = re.compile(
    r"Backend (\S+) is not (?:registered|available)|Init failed for backend (?!Xnn)(\w+)"
)


class ProgramInfo(ModelInfo):
    container: PteContainer

    @functools.cached_property
    def signatures(self) -> Mapping[str, Signature]:
        """The model's methods. Names of positional arguments come from the bundle, if any."""
        known = self.bundle.manifest.method
        plans = self.container.plans
        return {name: signature_of(plans[name], known(name).argument_names) for name in plans}

    @property
    def added_methods(self) -> Collection[str]:
        return self.container.added_methods

    @functools.cached_property
    @parser
    def interface(self) -> Interface:
        plans, named = self.container.plans, self.signatures
        methods = [method_interface(self.container, plans[x], named[x].names) for x in plans]
        return Interface.of(methods, [])

    @functools.cached_property
    @parser
    def precision(self) -> Precision:
        return precision_of(self.container)

    @functools.cached_property
    @parser
    def weights(self) -> Mapping[str, bytes | Path]:
        """Its .ptd files by name: those beside it, unless others are set before the first use."""
        return {file.name: file for file in data_files(self.container, self.path)}

    def use_weights(self, paths: Sequence[PathLike]) -> None:
        self.weights = {file.name: file for file in named_files(self.container, paths)}
        self.weights_named = True

    @functools.cached_property
    def program_digest(self) -> bytes:
        return program_digest(self.file, self.path)

    @functools.cached_property
    def digest(self) -> ModelDigest:
        weights = frozenset(weights_file(*pair) for pair in self.weights.items())
        return ModelDigest(self.program_digest, weights)

    @functools.cached_property
    @parser
    def recorded_digest(self) -> ModelDigest | None:
        """The digest in the file's bundle. None for a companion, which records its model's."""
        return None if self.is_companion else recorded_digest(self.container)

    def check_intact(self) -> None:
        super().check_intact()
        # Without a receipt, another tool has written the file again, and so changed it on purpose.
        recorded = self.recorded_digest if self.container.graft else None
        if recorded and recorded.program != self.program_digest:
            raise FormatError(
                f"{self.path} is damaged: its weights or code have changed since it got its "
                "samples. Copy or download it again, or export the model again and carry the "
                "samples over with `model-bundler add --from`."
            )

    def changed_weights(self) -> str | None:
        recorded = None if self.weights_named else self.recorded_digest
        if recorded is None or recorded.weights == self.digest.weights:
            return None
        folder = Path(self.path).parent
        others = [str(folder / x.name) for x in sorted(self.digest.weights - recorded.weights)]
        if not others:
            lost = min(recorded.weights - self.digest.weights).name
            return f"{self.path} got its samples with the weights in {lost}. Put that beside it."
        flags = " ".join(f"--ptd {folder / name}" for name in self.weights)
        return (
            f"The weights in {' and '.join(others)} are not those that {self.path} got its samples "
            "with. If they are damaged, copy them again. If you replaced them on purpose, run "
            f"`model-bundler add {self.path} {flags} --record -o {self.path}`."
        )

    @functools.cached_property
    def for_worker(self) -> ModelFile:
        self.check_intact()
        self.argument_nesting()  # reads the plans now, before several devices' threads need them
        sharing = sum(plan.shares_buffers for plan in self.container.plans.values())
        data = tuple(map(str, self.weights.values()))
        return ModelFile(self.path, self.format.engine, data, shared_state=sharing > 1)

    def load_error(self, name: str, reason: str) -> ModelError:
        reason = cause(reason)
        if found := _BACKEND.search(reason):
            return _lacks(name, f"the backend {found[1] or found[2]}")
        if kernel := missing_kernel(reason):
            return _lacks(name, f"the kernel {kernel}")
        if "constant_buffer path" in reason:
            return UnsupportedModelError(
                f"{name} holds its weights as early releases of ExecuTorch did, which this one no "
                "longer loads.\nUse a --device whose runner has the app's release, or export the "
                "model again."
            )
        return ModelError(
            f"ExecuTorch cannot load {name}: {reason}. Check that the file is whole, and that any "
            ".ptd with its weights lies beside it."
        )

    def check_callable(self, methods: Sequence[str], device: str, *, native: bool) -> None:
        if native:
            return
        require_executorch("Running a .pte")
        for name, plan in self.container.plans.items():
            # The wheel registers this backend, which crashes where it finds no SDK.
            if name in methods and "QnnBackend" in plan.backends and not os.getenv("QNN_SDK_ROOT"):
                raise UnsupportedModelError(
                    f"{self.path} needs the backend QnnBackend, which does not run here without "
                    "Qualcomm's SDK.\nSet QNN_SDK_ROOT, or use a --device whose runner has it."
                )
            if name in methods and plan.echoes:
                raise InvalidValueError(
                    f"{name} returns or changes an input that has no planned memory, and "
                    "ExecuTorch's Python binding then reads zeros. Add samples with --expect none, "
                    "and use --device native, with --record at first."
                )

    def check_sample(self, method: Method, index: int) -> None:
        from mobile_runtime.formats.executorch.flat_lists import check_strides  # needs NumPy

        if plan := self.container.plans.get(method.name):
            arguments = method.samples[index].arguments
            check_strides(plan, method.argument_names, arguments, method.place(index))

    def argument_nesting(self) -> Mapping[str, Callable[[Sequence[Any]], tuple[Any, ...]]]:
        plans = self.container.plans
        return {name: functools.partial(filled, plans[name].arguments) for name in plans}

    def engine_keys(self, method: str, keys: Keys) -> Keys:
        from mobile_runtime.formats.executorch.feeds import input_position  # needs NumPy

        return (input_position(self._plan(method), keys),)

    def engine_links(
        self, method: str, keys: Keys, earlier: str, source: Keys
    ) -> list[tuple[Keys, Keys]]:
        from mobile_runtime.formats.executorch.feeds import linked_positions  # needs NumPy

        pairs = linked_positions(self._plan(method), keys, self._plan(earlier), source)
        return [((taken,), (given,)) for taken, given in pairs]

    def metadata(self) -> Mapping[str, Sequence[float]]:
        return {
            name: [output.value for output in plan.outputs if output.value is not None]
            for name, plan in self.container.plans.items()
            if not plan.inputs
        }

    def logits_shape(self, method: str) -> tuple[int, ...] | None:
        return next((x.shape for x in self._plan(method).outputs if "float" in x.dtype), None)

    def has_private_state(self, method: str) -> bool:
        plan = self._plan(method)  # another backend may share state in its own way
        return plan.stateful and not plan.shares_buffers and plan.backends <= {"XnnpackBackend"}

    def _plan(self, method: str) -> Plan:
        if method not in self.container.plans:
            raise NotFoundError(no_method_for_samples(self.path, method))
        return self.container.plans[method]

    def nested_trial(self, trial: "Trial") -> "Trial":
        from mobile_runtime.formats.executorch.flat_lists import nested  # needs NumPy

        plan = self.container.plans.get(trial.method)
        return nested(plan, trial) if plan else trial


def _lacks(name: str, what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"{name} needs {what}, which this ExecuTorch lacks.\n"
        "Name its library with --load-library, or use a --device whose runner has it."
    )


def signature_of(plan: Plan, known_names: Sequence[str]) -> Signature:
    def parameter(name: str, tree: Any) -> Parameter:
        exported = filled(tree, plan.inputs)
        # A number or None is fixed by the export, so a sample need not repeat it.
        fixed = isinstance(exported, FlatValue) and exported.type not in ("Tensor", "str")
        fallback = (lambda: exported.value) if fixed else None
        return Parameter(name, parse_type(plan.annotation(tree)), None, fallback, exported)

    names = plan.argument_names(known_names)
    return Signature(plan.name, tuple(map(parameter, names, plan.arguments)))


def _read(file: IO[bytes], path: str) -> ProgramInfo:
    return ProgramInfo(file, EXECUTORCH, PteContainer(file, path))


EXECUTORCH = Format(
    "executorch",
    "ExecuTorch",
    ".pte",
    "executorch",
    "executorch",
    lambda head: head[4:8] == IDENTIFIER,
    _read,
    named_weights=False,
    kernel_names=True,
    is_built_in=is_built_in,
    in_every_release=in_every_release,
)
