"""The ops that need a graph. A kernel takes Dask arrays and Python scalars, and only builds."""

from teletensor_protocol.ops import Op
from teletensor_server.backends.chunked.kernels import (  # noqa: F401 (each adds its kernels)
    elementwise,
    histograms,
    lanes,
    linear_algebra,
    packs,
    random,
    reductions,
    selection,
    statistics,
    table,
    tallies,
)
from teletensor_server.backends.sources import kernels as sources

_MOVING = "in its usual forms, with indices that are small"


def find(op: Op) -> table.ChunkedKernel | None:
    if op in table.KERNELS:
        return table.KERNELS[op]
    if op.reduction and op.reduction.combine and not op.reduction.averages:
        return reductions.FOLDING
    return elementwise.ENTRY if op.is_elementwise else None


def scope_of(op: Op) -> str:
    """For an op that has been declined: the cases that there is a kernel for, if there are any."""
    entry = find(op)
    return (entry and entry.scope) or (_MOVING if sources.find(op, computes=False) else "")
