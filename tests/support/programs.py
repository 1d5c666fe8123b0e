"""ExecuTorch programs, made and run by ExecuTorch's own tools."""

import functools

import torch
from torch import nn

from bundler.lowering.xnnpack import quiet


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def program(methods, *, xnnpack=False, constant_methods=None, **config):
    """`methods` has, by name, the arguments of torch.export.export."""
    with quiet():
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import (
            EdgeCompileConfig,
            ExecutorchBackendConfig,
            to_edge_transform_and_lower,
        )

        exported = {
            name: torch.export.export(module.eval(), args, **dict(*options))
            for name, (module, args, *options) in methods.items()
        }
        if xnnpack and config.get("external_constants"):
            from executorch.exir.passes import external_constants_pass as passes

            for name, own in exported.items():
                module = own.module()
                passes.delegate_external_constants_pass_unlifted(module, lambda node: "weights")
                exported[name] = torch.export.export(module, methods[name][1])
        edge = to_edge_transform_and_lower(
            exported,
            partitioner=[XnnpackPartitioner()] if xnnpack else None,
            constant_methods=constant_methods,
            compile_config=EdgeCompileConfig(_check_ir_validity=False),
        )
        return edge.to_executorch(ExecutorchBackendConfig(**config))


def lowered_once(lower):
    """Equal models share the program that `lower` makes. Their attributes must be plain values."""
    made = {}

    @functools.wraps(lower)
    def shared(model, *args, **options):
        settings = {name: x for name, x in vars(model).items() if not name.startswith("_")}
        weights = [x.tolist() for x in (*model.parameters(), *model.buffers())]
        key = type(model), repr((settings | {"training": False}, weights, args, options))
        if key not in made:
            made[key] = lower(model, *args, **options)
        return made[key]

    return shared


def taking(*tensors):
    """A program whose forward takes tensors like these."""
    return _taking(*((tensor.shape, tensor.dtype) for tensor in tensors))


@functools.cache
def _taking(*kinds):
    like = tuple(torch.empty(shape, dtype=dtype) for shape, dtype in kinds)
    return program({"forward": (Function(lambda *xs: torch.ones(1)), like)})


def binding():
    from executorch.extension.pybindings import _C

    return _C


def stock(buffer, method, *inputs):
    """With the runtime's strictest check of the file."""
    checked = binding().Verification.InternalConsistency
    loaded = binding()._load_program_from_buffer(buffer, False, 0, checked)
    return loaded.load_method(method).call(list(inputs))


def decoded(buffer):
    with quiet():
        from executorch.exir._serialize._program import deserialize_pte_binary

    return deserialize_pte_binary(buffer)
