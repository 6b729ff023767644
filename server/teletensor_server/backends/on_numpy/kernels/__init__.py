"""The NumPy back end, with a module for each family of ops that needs kernels of its own.

Any other op's kernel is its reference, or else NumPy's function of the same name. `summary` has
the text that shows an array.
"""

import functools
import operator
from typing import Any

import numpy as np

from teletensor_protocol.ops import CATALOGUE, NAMED_INPUTS, Attrs, Effect, Op
from teletensor_server.backends.on_numpy.kernels import (  # noqa: F401 (each adds its kernels)
    control,
    creation,
    elementwise,
    linear_algebra,
    manipulation,
    neural,
    strided,
)
from teletensor_server.backends.on_numpy.kernels.manipulation import copy
from teletensor_server.backends.on_numpy.kernels.references import owning
from teletensor_server.backends.on_numpy.kernels.table import KERNELS, Kernel

__all__ = ["KERNELS", "PADDING_WITH_OLD_BYTES", "Kernel", "bind", "copy"]

KERNELS.update(
    {
        op: owning(op.reference) if op.reference else getattr(np, name)
        for name, op in CATALOGUE.items()
        if op not in KERNELS and op.effect not in (Effect.FORWARD, Effect.CALL)
    }
)
# Asked to pad an empty input with zeros, NumPy pads it with whatever was in memory.
PADDING_WITH_OLD_BYTES = ("hfft", "irfft", "irfftn", "unpackbits")


def bind(op: Op, attrs: Attrs) -> Kernel:
    """The op's kernel, as a function of the inputs alone."""
    kernel, options = KERNELS[op], dict(attrs)
    # These two are common enough for a Python frame to show.
    if kernel is linear_algebra.matmul and not options:
        return np.matmul
    if op.name == "permute_dims":
        return operator.methodcaller("transpose", options.get("axes"))
    if NAMED_INPUTS not in options:
        return functools.partial(kernel, **options) if options else kernel

    def call(*arrays: Any) -> Any:
        positional, keywords = op.arguments(arrays, attrs)
        return kernel(*positional, **keywords)

    return call
