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


def find(op: Op) -> table.Entry | None:
    return table.ENTRIES.get(op)
