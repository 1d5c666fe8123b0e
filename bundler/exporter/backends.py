"""The backends of a .pte, with ExecuTorch's own partitioners and quantizers for each."""

import contextlib
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bundler.lowering.xnnpack import quiet
from inflaters.errors import InvalidTypeError, InvalidValueError
from mobile_runtime.support import choices

QUANTIZATIONS = ("fp16", "int8", "int8-dynamic", "int4")
_SUPPORTED = {
    "xnnpack": QUANTIZATIONS,
    "coreml": ("fp16",),
    "vulkan": ("fp16",),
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
        """Core ML and Vulkan convert to float16 themselves."""
        return self.quantize == "fp16" and self.name in ("xnnpack", "none")

    @property
    def has_quantizer(self) -> bool:
        return self.quantize not in (None, "fp16")

    def partitioners(self) -> Sequence[Any]:
        if self.given is not None or self.name == "none":
            return self.given or []
        with quiet(), contextlib.redirect_stderr(io.StringIO()):
            if self.name == "coreml":
                from executorch.backends.apple.coreml.partition import CoreMLPartitioner

                return [CoreMLPartitioner()]
            if self.name == "vulkan":
                from executorch.backends.vulkan.partitioner import vulkan_partitioner as vulkan

                options = {"force_fp16": self.quantize == "fp16", "require_dynamic_shapes": True}
                return [vulkan.VulkanPartitioner(options)]
            from executorch.backends.xnnpack.partition import xnnpack_partitioner as xnnpack

            return [xnnpack.XnnpackPartitioner()]

    def quantizer(self, quantizes: Callable[[torch.fx.Node], bool]) -> Any:
        """Return XNNPACK's quantizer and that for embeddings, for the nodes that are chosen."""
        import executorch.kernels.quantized  # noqa: F401  # lowering needs these kernels
        from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
        from torchao.quantization.pt2e.quantizer import (  # type: ignore[import-untyped]
            composable_quantizer,
            embedding_quantizer,
        )

        class Embeddings(embedding_quantizer.EmbeddingQuantizer):  # type: ignore[misc]
            def annotate(self, model: torch.fx.GraphModule) -> torch.fx.GraphModule:
                super().annotate(model)
                for node in model.graph.nodes:  # torchao's own takes no filter
                    if node.target is torch.ops.aten.embedding.default and not quantizes(node):
                        del node.meta["quantization_annotation"]
                return model

        settings = {"is_per_channel": True, "is_dynamic": self.quantize != "int8"}
        layers = xnnpack.XNNPACKQuantizer().set_filter_function(quantizes)
        layers.set_global(xnnpack.get_symmetric_quantization_config(**settings))
        if self.quantize == "int4":  # XNNPACK has no 4-bit convolution
            config = xnnpack.get_symmetric_quantization_config(
                **settings, weight_qmin=-8, weight_qmax=7
            )
            layers.set_operator_type(torch.ops.aten.linear.default, config)
        return composable_quantizer.ComposableQuantizer([Embeddings(), layers])
