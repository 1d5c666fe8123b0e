"""Which releases of ExecuTorch can run a program, as far as its file tells.

A program does not state its release. These are what the stock runtime has gained since 1.0.
"""

from collections.abc import Collection

OLDEST = "1.0"  # that samples run on, and the first that is told apart here
_KERNELS = {
    "1.1": ("aten::bitwise_left_shift", "aten::bitwise_right_shift", "aten::grid_sampler_2d"),
    "1.2": ("aten::_conj_physical",),
    "1.3": ("aten::_adaptive_avg_pool2d", "aten::var_mean"),
    "1.4": (
        *("executorch_prim::sym_int", "executorch_prim::sym_ite", "executorch_prim::sym_not"),
        *("et_copy::_d2h_copy", "et_copy::_h2d_copy"),
    ),
}
_XNNPACK_NODES = {"1.1": (45, 46, 47)}  # of the union XNodeUnion: sin, copy and cos
# With executorch_prim::*, the core registers these itself, in kernels/prim_ops.
_ATEN_PRIMS = ("aten::sym_size.int", "aten::sym_numel", "aten::_local_scalar_dense")


def is_built_in(operator: str) -> bool:
    """Return whether a build has the operator, whichever kernels were selected for it."""
    return operator.startswith("executorch_prim::") or operator in _ATEN_PRIMS


def in_every_release(operator: str) -> bool:
    return is_built_in(operator) and oldest_release([operator], ()) == OLDEST


def oldest_release(operators: Collection[str], xnnpack_nodes: Collection[int]) -> str:
    called = {name.partition(".")[0] for name in operators}
    needs = [release for release, names in _KERNELS.items() if called.intersection(names)]
    needs += [release for release, kinds in _XNNPACK_NODES.items() if {*kinds} & {*xnnpack_nodes}]
    return max([OLDEST, *needs], key=lambda release: [*map(int, release.split("."))])
