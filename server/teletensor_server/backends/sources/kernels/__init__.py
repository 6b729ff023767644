"""The ops whose results are sources. A kernel takes sources and Python scalars, and reads none
but indices.
"""

from teletensor_protocol.ops import Op
from teletensor_server.backends.sources.kernels import (  # noqa: F401 (each adds its kernels)
    arithmetic,
    creation,
    rearranging,
    selection,
    table,
)


def find(op: Op, *, computes: bool = True) -> table.SourceKernel | None:
    """Without `computes`, only those that make or move elements."""
    if op in table.KERNELS or not computes:
        return table.KERNELS.get(op)
    if op.is_elementwise:
        return arithmetic.each
    return arithmetic.by_lanes if op.name in arithmetic.REDUCTIONS else None
