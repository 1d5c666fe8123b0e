"""Sets up each backend's own PT2E quantizer, so that it takes only the chosen layers."""

from collections.abc import Callable
from typing import Any

import torch

Filter = Callable[[torch.fx.Node], bool]


def xnnpack(quantizes: Filter, kind: str) -> Any:
    """Return XNNPACK's quantizer, joined with torchao's for embeddings."""
    import executorch.kernels.quantized  # noqa: F401  # lowering needs these kernels
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as stock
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

    settings = {"is_per_channel": True, "is_dynamic": kind != "int8"}
    layers = stock.XNNPACKQuantizer().set_filter_function(quantizes)
    layers.set_global(stock.get_symmetric_quantization_config(**settings))
    if kind == "int4":  # XNNPACK has no 4-bit convolution
        config = stock.get_symmetric_quantization_config(**settings, weight_qmin=-8, weight_qmax=7)
        layers.set_operator_type(torch.ops.aten.linear.default, config)
    return composable_quantizer.ComposableQuantizer([Embeddings(), layers])


def coreml(quantizes: Filter) -> Any:
    from coremltools.optimize.torch import quantization  # type: ignore[import-untyped]
    from executorch.backends.apple.coreml.quantizer import CoreMLQuantizer

    class Filtered(CoreMLQuantizer):  # type: ignore[misc]
        def annotate(self, model: torch.fx.GraphModule) -> torch.fx.GraphModule:
            self._annotate_all_patterns(model, config, quantizes)  # its config names only modules
            return model

    # The default observer is a moving average, which suits training and would clip here.
    config = quantization.ModuleLinearQuantizerConfig(
        quantization_scheme="symmetric", activation_observer="min_max", weight_observer="min_max"
    )
    return Filtered(None)


def vulkan(quantizes: Filter) -> Any:
    """Return Vulkan's quantizer, which takes the weights of linear layers."""
    from executorch.backends.vulkan.quantizer import vulkan_quantizer as stock

    layers = stock.VulkanQuantizer().set_filter_function(quantizes)
    return layers.set_global(stock.get_symmetric_quantization_config())
