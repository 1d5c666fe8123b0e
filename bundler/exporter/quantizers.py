"""Sets up each backend's own PT2E quantizer, and keeps it off the layers that stay in float."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

import torch

ANNOTATION = "quantization_annotation"
_EMBEDDING = torch.ops.aten.embedding.default
# The words in the names of Core ML's costly patterns, and the operator that each stands for.
_COREML_OPERATORS = {"bn": "batch_norm"} | {
    word: f"aten.{word}" for word in ("conv", "linear", "add", "mul", "matmul")
}


def keep_in_float(graph: torch.fx.GraphModule, names: Collection[str]) -> None:
    """Mark these nodes as done. The quantizers' own filters miss some operators, such as cat."""
    from torchao.quantization.pt2e import quantizer  # type: ignore[import-untyped]

    for node in graph.graph.nodes:
        if node.name in names:
            node.meta[ANNOTATION] = quantizer.QuantizationAnnotation(_annotated=True)


def sparing_integers(quantizer: Any) -> Any:
    """Undo a fault of ExecuTorch's quantizers, which make the 1 in `positions + 1` a float32."""
    transform: Callable[..., torch.fx.GraphModule] = quantizer.transform_for_annotation

    def spare(graph: torch.fx.GraphModule) -> torch.fx.GraphModule:
        dtypes = {x: getattr(x.meta.get("val"), "dtype", torch.float32) for x in graph.graph.nodes}
        before = {node: node.args for node, dtype in dtypes.items() if dtype != torch.float32}
        graph = transform(graph)
        for node, args in before.items():
            node.args = args
        graph.recompile()
        return graph

    quantizer.transform_for_annotation = spare
    return quantizer


def xnnpack(kind: str) -> Any:
    """Return XNNPACK's quantizer, joined with torchao's for embeddings."""
    import executorch.kernels.quantized  # noqa: F401  # lowering needs these kernels
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as stock
    from torchao.quantization.pt2e.quantizer import (  # type: ignore[import-untyped]
        composable_quantizer,
        embedding_quantizer,
    )

    class Embeddings(embedding_quantizer.EmbeddingQuantizer):  # type: ignore[misc]
        def annotate(self, model: torch.fx.GraphModule) -> torch.fx.GraphModule:
            done = {x: x.meta[ANNOTATION] for x in model.graph.nodes if ANNOTATION in x.meta}
            super().annotate(model)
            for node in model.graph.find_nodes(op="call_function", target=_EMBEDDING):
                specs = node.meta[ANNOTATION].input_qspec_map
                specs.update({table: _for_small_values(spec) for table, spec in specs.items()})
            for node, annotation in done.items():  # torchao's own writes over them
                node.meta[ANNOTATION] = annotation
            return model

    settings = {"is_per_channel": True, "is_dynamic": kind != "int8"}
    layers = stock.XNNPACKQuantizer()
    layers.set_global(stock.get_symmetric_quantization_config(**settings))
    if kind == "int4":  # XNNPACK has no 4-bit convolution
        config = stock.get_symmetric_quantization_config(**settings, weight_qmin=-8, weight_qmax=7)
        layers.set_operator_type(torch.ops.aten.linear.default, config)
    return composable_quantizer.ComposableQuantizer([Embeddings(), layers])


def _for_small_values(spec: Any) -> Any:
    """With torchao's own epsilon, a row that spans less than 0.06 becomes one constant."""
    from torchao.quantization.pt2e import PerChannelMinMaxObserver

    observer = PerChannelMinMaxObserver.with_args(eps=torch.finfo(torch.float32).eps)
    return replace(spec, observer_or_fake_quant_ctr=observer)


def coreml() -> Any:
    from coremltools.optimize.torch import quantization  # type: ignore[import-untyped]
    from executorch.backends.apple.coreml.quantizer import _coreml_quantizer as stock

    class Quantizer(stock.CoreMLQuantizer):  # type: ignore[misc]
        def _annotate_all_patterns(self, model: Any, config: Any, filter_fn: Any = None) -> None:
            """Skip the patterns that cannot match. Building all of them takes minutes."""
            operators = " ".join(str(node.target) for node in model.graph.nodes)
            for name, annotator in stock._AnnotationPatternRegistry.get_annotators().items():
                words = (_COREML_OPERATORS.get(word, "") for word in name.split("_"))
                if all(word in operators for word in words):
                    own = stock._AnnotationConfig.from_quantization_config(config)
                    annotator(model, own, filter_fn)

    # The default observer is a moving average, which suits training and would clip here.
    config = quantization.ModuleLinearQuantizerConfig(
        quantization_scheme="symmetric", activation_observer="min_max", weight_observer="min_max"
    )
    return Quantizer(quantization.LinearQuantizerConfig(global_config=config))


def vulkan() -> Any:
    """Return Vulkan's quantizer, which takes the weights of linear layers."""
    from executorch.backends.vulkan.quantizer import vulkan_quantizer as stock

    return stock.VulkanQuantizer().set_global(stock.get_symmetric_quantization_config())
