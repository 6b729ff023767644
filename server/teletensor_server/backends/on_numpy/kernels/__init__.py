"""The NumPy back end, with a module for each family of ops that needs kernels of its own.

Any other op's kernel comes from its declaration. `summary` has the text that shows an array.
"""

import functools
import operator
from typing import Any

import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.ops import NAMED_INPUTS, Attrs, Op
from teletensor_server.backends.on_numpy.kernels import (  # noqa: F401 (each adds its kernels)
    control,
    creation,
    manipulation,
    neural,
    special,
    strided,
)
from teletensor_server.backends.on_numpy.kernels.manipulation import copy
from teletensor_server.backends.on_numpy.kernels.references import from_reference
from teletensor_server.backends.on_numpy.kernels.table import KERNELS, Kernel, find

__all__ = ["KERNELS", "Kernel", "bind", "bind_into", "copy", "find"]


def bind(op: Op, attrs: Attrs) -> Kernel:
    """The op's kernel, as a function of the inputs alone."""
    options = dict(attrs)
    # These are common enough for a Python frame to show.
    if op is ops.linear_algebra.matmul and not options and op not in KERNELS:
        return np.matmul
    if op is ops.manipulation.permute_dims:
        return operator.methodcaller("transpose", options.get("axes"))
    if op is ops.manipulation.copy and not options:
        return operator.methodcaller("copy", "K")
    if op is ops.elementwise.astype:
        return operator.methodcaller("astype", options["dtype"])
    if NAMED_INPUTS not in options:
        kernel = find(op)
        return functools.partial(kernel, **options) if options else kernel
    kernel = from_reference(op)

    def call(*arrays: Any) -> Any:
        positional, keywords = op.arguments(arrays, attrs)
        return kernel(*positional, **keywords)

    return call


def bind_into(op: Op, attrs: Attrs) -> Kernel:
    """As `bind`, for an elementwise op of one result, which it writes to the keyword `out`."""
    if op.kernel_into:
        return functools.partial(op.kernel_into, **dict(attrs)) if attrs else op.kernel_into
    kernel = bind(op, attrs)
    return lambda *inputs, out: np.copyto(out, kernel(*inputs), "unsafe")
