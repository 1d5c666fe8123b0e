"""Lowers torch's exported programs to a .pte for XNNPACK, through ExecuTorch's own tools."""

import contextlib
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bundler.targets.executorch.program import Program, from_manager
from inflaters.errors import ModelError
from mobile_runtime.support import cause


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Silence the logs and warnings of torch.export and ExecuTorch, which users cannot act on."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)


def lower(
    programs: Mapping[str, Any],
    constants: Mapping[str, Any] | None = None,
    first: Sequence[Any] = (),
    *,
    partitioners: Sequence[Any] | None = None,
    fuse: bool = False,
) -> Program:
    """Return one program that has all the methods. `constants` become methods without arguments.

    The partitioners in `first` take their parts before XNNPACK's usual one does, or before
    `partitioners` if those are given. `fuse` makes one kernel of a quantized embedding.
    """
    with quiet():
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import ExecutorchBackendConfig, to_edge_transform_and_lower

        try:
            edge = to_edge_transform_and_lower(
                dict(programs),
                partitioner=[
                    *first,
                    *([XnnpackPartitioner()] if partitioners is None else partitioners),
                ],
                constant_methods=dict(constants) if constants else None,
            )
            config = ExecutorchBackendConfig(do_quant_fusion_and_const_prop=fuse)
            return from_manager(edge.to_executorch(config))
        except Exception as error:  # ExecuTorch's pass manager raises a bare Exception
            raise ModelError(
                f"ExecuTorch cannot lower this model: {cause(error.__cause__ or error)}. "
                "Rewrite that part with core operators."
            ) from error
