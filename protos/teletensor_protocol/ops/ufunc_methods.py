"""`reduce`, `accumulate` and `reduceat`, for any elementwise op of two inputs."""

from typing import Any

import numpy as np

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._mirror import mirrored
from teletensor_protocol.ops._traits import any_of, can_raise, converting
from teletensor_protocol.ops.elementwise import BY_UFUNC, raised_by_combiner
from teletensor_protocol.specs import Spec

UFUNCS = {op.name: ufunc for ufunc, op in BY_UFUNC.items()}


def ufunc_named(name: str) -> Any:
    if name not in UFUNCS:
        raise InvalidValueError(f"cannot combine with {quote(name)}")
    return UFUNCS[name]


def _reduce(x: Any, *, combine: str, axis: Ints | None = None, **options: Any) -> Any:
    if type(x) is int:  # as a Python object, a power of it could take for ever
        x = np.int64(x)
    return ufunc_named(combine).reduce(x, axis, **options)


@mirrored(
    _reduce,
    sizing=_sizing.reducing,
    accepts=dtypes.ANY_KIND,
    computes_in_out=True,
    raises=any_of(raised_by_combiner, converting("initial")),
)
def reduce(
    x: Spec,
    *,
    combine: str,
    axis: Ints | None = None,
    dtype: DType | None = None,
    keepdims: bool = False,
    initial: Spec | None = None,
    where: Spec | None = None,
) -> None:
    """With no axis, over all of them."""


@mirrored(
    lambda x, combine, **options: ufunc_named(combine).accumulate(x, **options),
    sizing=_sizing.running,
    accepts=dtypes.ANY_KIND,
    computes_in_out=True,
    raises=raised_by_combiner,
)
def accumulate(x: Spec, *, combine: str, axis: int = 0, dtype: DType | None = None) -> None:
    """The running results along an axis."""


@mirrored(
    lambda x, starts, combine, **options: ufunc_named(combine).reduceat(x, starts, **options),
    fill=np.zeros,
    accepts=dtypes.ANY_KIND,
    computes_in_out=True,
    raises=any_of(can_raise(InvalidIndexError), raised_by_combiner),
)
def reduceat(
    x: Spec, starts: Spec, *, combine: str, axis: int = 0, dtype: DType | None = None
) -> None:
    """The results over the segments that begin at `starts`."""
