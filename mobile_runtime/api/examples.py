"""Collects example arguments for each method of a TorchScript bundle, for `convert` to export."""

import torch
from torch.utils import _pytree as pytree

from mobile_runtime.api.load import LoadedModel
from mobile_runtime.formats.info import ModelInfo
from mobile_runtime.host.scenarios import calls_of
from mobile_runtime.manifest.model import Manifest, Method
from mobile_runtime.worker.engines.base import Arguments
from mobile_runtime.worker.engines.table import ENGINES
from mobile_runtime.worker.feeds import Feeder


def arguments_of_calls(
    model: ModelInfo, manifest: Manifest
) -> list[tuple[Method, list[Arguments]]]:
    """Return each method's samples, and then those calls of scenarios that have new shapes."""
    samples = LoadedModel(model)
    rows = {m.name: [samples.inputs(m.name, i) for i in range(m.count)] for m in manifest.methods}
    seen = set()
    for (first, _), *_ in manifest.scenarios.values():
        loaded = ENGINES[model.for_worker.engine].load(model.for_worker)
        feeder = Feeder(loaded.inputs)
        for call in calls_of(model, manifest, first, timing=False):
            feeder.advance(call)
            arguments = feeder.arguments(call)
            shapes = str(pytree.tree_map_only(torch.Tensor, lambda x: x.shape, arguments))
            if (call.method, shapes) not in seen:
                seen.add((call.method, shapes))
                rows[call.method].append(pytree.tree_map_only(torch.Tensor, torch.clone, arguments))
            if method := loaded.method(call.method):
                feeder.finish(call, method.run(arguments))
    return [(method, rows[method.name]) for method in manifest.methods]
