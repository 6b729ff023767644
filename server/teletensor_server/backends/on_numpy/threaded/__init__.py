"""Kernels that spread one large op over the server's threads, and give NumPy's bits.

Each is made of NumPy's own kernels, which let go of the GIL, called on pieces by a `team`. It
writes into no input and reserves all that it holds. So it can decline at any point, and NumPy's
kernel then runs the op whole: that is also what words every error and refusal.

`slices` serves the ops whose result can be cut along an axis. `partitioning`, `vectors` and
`ordering` sort. The other modules each add the kernels of a family of ops. All load with the
first large op.
"""

from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol import dtypes
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.backends.on_numpy.threaded import (  # noqa: F401 (each adds its kernels)
    copies,
    fourier,
    histograms,
    linear_algebra,
    quantiles,
    selection,
    sorting,
)
from teletensor_server.backends.on_numpy.threaded.table import KERNELS, Call
from teletensor_server.backends.on_numpy.threaded.team import DeclinedError, Team
from teletensor_server.runtime.jobs import Job

# What NumPy raises for bad values. A piece's error could name another culprit than the whole's.
_LEFT_TO_NUMPY = (DeclinedError, MemoryError, ValueError, IndexError, OverflowError)


def bind(
    op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], options: Options
) -> Callable[[Job, list[Any]], list[Any] | None] | None:
    """Gives a function of the inputs' arrays, which returns the results or else None."""
    if op not in KERNELS or any(dtypes.is_time(x.dtype) for x in (*inputs, *outputs)):
        return None
    kernel, measure = KERNELS[op]
    work = measure(inputs, outputs, options)
    if work < options.min_threaded_size:
        return None

    def run(job: Job, arrays: list[Any]) -> list[Any] | None:
        positional, keywords = op.arguments(arrays, attrs)
        try:
            with Team(job, options, work) as team:
                return kernel(Call(team, op, attrs, arrays, outputs), *positional, **keywords)
        except _LEFT_TO_NUMPY:
            return None

    return run
