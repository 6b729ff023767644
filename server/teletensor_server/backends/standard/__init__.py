"""Kernels written against the Array API, for every library that has a `ArrayLibrary`.

NumPy's rules have already chosen the results' dtypes. So each kernel casts its operands first, and
no library's own promotion is used. Where a library would not give NumPy's answer, it declines.

Kernels are written with `call` and `library`. The other modules are families of ops.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from teletensor_protocol import specs
from teletensor_protocol.dtypes import NUMBERS
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.standard import (  # noqa: F401 (each adds its kernels)
    arranging,
    elementwise,
    fourier,
    linear_algebra,
    neural,
    reductions,
    selection,
    sliding,
    sorting,
)
from teletensor_server.backends.standard.call import KERNELS, TAKING_ANYTHING, LibraryCall
from teletensor_server.backends.standard.library import ArrayLibrary

_MAX_RANK = 16  # kernels add axes, and CUDA's take 25

# Takes the operands and, while XLA traces, a list for the conditions that the results rest on.
Bound: TypeAlias = Callable[[Sequence[Any], list[Any] | None], list[Any]]


def bind(
    library: ArrayLibrary, op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: Sequence[Spec]
) -> Bound | None:
    name, everything = op.name, (*inputs, *outputs)
    function = KERNELS.get(name) or elementwise.from_traits(op)
    if function is None or any(x.shape is None or x.dtype is None for x in everything):
        return None
    if any(x.dtype.kind not in NUMBERS for x in everything):  # the kernels know only NumPy's own
        return None
    is_open = name in TAKING_ANYTHING or name not in KERNELS
    if any(len(x.shape) > _MAX_RANK or (0 in x.shape and not is_open) for x in everything):
        return None
    scalars = [i for i, x in enumerate(inputs) if x.form == specs.PYTHON_SCALAR]
    options = None if op.optional_inputs else dict(attrs)
    dtypes = [x.dtype for x in outputs]

    def run(operands: Sequence[Any], conditions: list[Any] | None) -> list[Any]:
        call = LibraryCall(library, name, inputs, outputs)
        if conditions is not None:
            call.conditions, call.weak = conditions, [operands[i] for i in scalars]
        if scalars and not is_open:
            operands = [call.cast(x, call.dtype_of(x)) for x in operands]
        positional, keywords = (
            (operands, options) if options is not None else op.arguments(operands, attrs)
        )
        results = function(call, *positional, **keywords)
        if not isinstance(results, tuple | list):
            return [call.cast(results, dtypes[0])]
        return [call.cast(x, dtype) for x, dtype in zip(results, dtypes, strict=True)]

    return run
