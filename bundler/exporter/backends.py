"""The backends of a .pte, with ExecuTorch's own partitioners and quantizers for each."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bundler.exporter import quantizers
from bundler.lowering.xnnpack import quiet
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.support import choices

QUANTIZATIONS = ("fp16", "int8", "int8-dynamic", "int4")
_SUPPORTED = {
    "xnnpack": QUANTIZATIONS,
    "coreml": ("fp16", "int8"),
    "vulkan": ("fp16", "int8"),
    "none": ("fp16",),
}


@dataclass(frozen=True)
class Backend:
    name: str
    quantize: str | None = None
    given: Sequence[Any] | None = None  # the user's own partitioners

    @classmethod
    def of(cls, backend: Any, quantize: str | None) -> "Backend":
        if quantize not in (None, *QUANTIZATIONS):
            advice = choices(str(quantize), QUANTIZATIONS)
            raise InvalidValueError(f"quantize cannot be {quantize!r}. {advice}")
        given = None
        if not isinstance(backend, str | None):
            given = list(backend) if isinstance(backend, list | tuple) else [backend]
            if not all(hasattr(x, "partition") and not isinstance(x, type) for x in given):
                raise InvalidTypeError(
                    f"backend takes a name, or partitioners such as XnnpackPartitioner(), not "
                    f"{backend!r:.60}."
                )
            modules = (kind.__module__ for x in given[:1] for kind in type(x).__mro__)
            backend = next(
                (x for own in modules for x in own.split(".") if x in _SUPPORTED), "none"
            )
        name = backend or "xnnpack"
        if name not in _SUPPORTED:
            raise InvalidValueError(f"backend cannot be {name!r}. {choices(name, _SUPPORTED)}")
        if quantize and quantize not in _SUPPORTED[name]:
            raise InvalidValueError(
                f"This backend has no {quantize} quantizer. Use {' or '.join(_SUPPORTED[name])}, "
                "or the backend xnnpack."
            )
        return cls(name, quantize, given)

    @property
    def halves_the_graph(self) -> bool:
        """Whether we convert the graph to float16. Core ML and Vulkan do that themselves."""
        return self.quantize == "fp16" and self.name in ("xnnpack", "none")

    @property
    def has_quantizer(self) -> bool:
        return self.quantize not in (None, "fp16")

    @property
    def calibrates(self) -> bool:
        """Whether activations need calibration.

        Vulkan's int8 is for weights only, so it does not.
        """
        return self.quantize == "int8" and self.name != "vulkan"

    @property
    def finer(self) -> str:
        """The more precise kinds of quantization to suggest if this one fails."""
        dynamic = self.name == "xnnpack" and self.quantize != "int8-dynamic"
        return "int8-dynamic or fp16" if dynamic else "fp16"

    def partitioners(self) -> Sequence[Any]:
        if self.given is not None or self.name == "none":
            return self.given or []
        with quiet():
            if self.name == "coreml":
                return [_coreml_partitioner(int8=self.has_quantizer)]
            if self.name == "vulkan":
                from executorch.backends.vulkan.partitioner import vulkan_partitioner as vulkan

                options = {"force_fp16": self.quantize == "fp16", "require_dynamic_shapes": True}
                return [vulkan.VulkanPartitioner(options)]
            from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack

            return [xnnpack.XnnpackPartitioner()]

    def quantizer(self) -> Any:
        """Return the backend's own quantizer."""
        if self.name == "xnnpack":
            return quantizers.xnnpack(str(self.quantize))
        return quantizers.coreml() if self.name == "coreml" else quantizers.vulkan()


def _coreml_partitioner(*, int8: bool) -> Any:
    import coremltools  # type: ignore[import-untyped]
    from executorch.backends.apple.coreml.compiler import CoreMLBackend
    from executorch.backends.apple.coreml.partition import CoreMLPartitioner

    if not int8:
        return CoreMLPartitioner()
    # int8 activations need iOS 17, where Core ML cannot yet keep a model's state.
    specs = CoreMLBackend.generate_compile_specs(minimum_deployment_target=coremltools.target.iOS17)
    return CoreMLPartitioner(compile_specs=specs, take_over_mutable_buffer=False)
