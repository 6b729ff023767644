"""Reading and writing through a handle's offset, shape and strides.

Both ops see `base` as one run of elements, with its axes taken in `order`. The offset
is an input and not an attribute, so that a loop over `x[i]` is one numbered op.
"""

from typing import Any

import numpy as np

from teletensor_protocol import shapes, specs
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import elementwise, linear_algebra
from teletensor_protocol.ops._op import Effect, op
from teletensor_protocol.specs import Spec

# What an update can combine the old and new elements with.
COMBINERS = {
    **{op.name: op for ufunc, op in elementwise.BY_UFUNC.items() if ufunc.nout == 1},
    "matmul": linear_algebra.matmul,
}


def _window(base: Spec, offset: Spec, order: Ints, shape: Ints, strides: Ints) -> Spec:
    if offset != specs.SCALAR_SPECS[int]:
        raise InvalidTypeError("the offset must be a bare integer")
    if base.shape is not None:
        shapes.permutation(order, len(base.shape))
    shapes.check(shape, base.dtype.itemsize)
    if len(strides) != len(shape):
        raise InvalidValueError(f"strides {quote(strides)} do not match shape {shape}")
    return Spec(shape, base.dtype, strides)


@op(effect=Effect.DENSE_VIEW, probe=lambda *_, **__: None)
def strided_view(base: Spec, offset: Spec, *, order: Ints, shape: Ints, strides: Ints) -> Spec:
    return _window(base, offset, order, shape, strides)


def _probe_update(base: Any, offset: int, operand: Any, combine: str = "", **_: Any) -> None:
    if not combine:
        base[...] = operand
    elif probe := COMBINERS[combine].probe:
        probe(base, operand)


@op(effect=Effect.UPDATE, probe=_probe_update)
def strided_update(
    base: Spec,
    offset: Spec,
    operand: Spec,
    *,
    order: Ints,
    shape: Ints,
    strides: Ints,
    combine: str = "",
) -> Spec:
    """`base` after `window[...] = operand`, or `combine(window, operand, out=window)`."""
    window = _window(base, offset, order, shape, strides)
    if not combine:
        source = operand.shape
        while source is not None and len(source) > len(shape) and source[0] in (1, None):
            source = source[1:]
        shapes.check_broadcast_to(source, shape)
    elif combine in COMBINERS:
        [result] = COMBINERS[combine].infer([window, operand], ())
        if not np.can_cast(result.dtype, base.dtype, "same_kind"):
            raise InvalidTypeError(
                f"cannot cast the output of {combine} from {result.dtype} to {base.dtype} "
                "with casting rule 'same_kind'"
            )
        if not shapes.compatible(result.shape, shape):
            raise InvalidValueError(
                f"the output of {combine} has shape {result.shape}, which does not fit {shape}"
            )
    else:
        raise InvalidValueError(f"cannot combine with {quote(combine)}")
    if base.shape is None:
        return base
    updated = specs.dense(base.shape, base.dtype, shapes.permutation(order, len(base.shape)))
    return updated._replace(form=base.form)
