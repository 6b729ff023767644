"""The ops that stay distributed. A kernel takes Dask arrays and Python scalars, and only builds."""

from teletensor_protocol.ops import Op
from teletensor_server.backends.cluster.kernels import (  # noqa: F401 (each adds its kernels)
    creation,
    elementwise,
    linear_algebra,
    reductions,
    selection,
    table,
    views,
)


def find(op: Op) -> table.ClusterKernel | None:
    if op in table.KERNELS:
        return table.KERNELS[op]
    if op.reduction and op.reduction.combine and not op.reduction.averages:
        return reductions.FOLDING
    return elementwise.ENTRY if op.is_elementwise else None
