"""The NumPy back end. An op's kernel is its reference, or else NumPy's function of the same name,
unless one is here.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import indexing, layout
from teletensor_protocol.attributes import Strings
from teletensor_protocol.dtypes import FLOAT64, Array, DType, Scalar
from teletensor_protocol.errors import FailedAssertionError, InvalidIndexError, translating
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import CATALOGUE, NAMED_INPUTS, Attrs, Effect, Op
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_protocol.ops.ufunc_methods import ufunc_named
from teletensor_server.kernels import neural
from teletensor_server.kernels.summary import summarize

Kernel: TypeAlias = Callable[..., Any]
_DEVIATIONS: dict[str, Kernel] = {op.name: kernel for op, kernel in neural.KERNELS.items()}


def _kernel(function: Kernel) -> Kernel:
    _DEVIATIONS[function.__name__.strip("_")] = function
    return function


def _is_oversized(operand: Any) -> bool:
    return type(operand) is int and not -(2**63) <= operand < 2**64


def _allocate(make: Kernel, shape: Ints, dtype: DType, order: Ints | None) -> Array:
    array: Array = make([shape[axis] for axis in order] if order else shape, dtype)
    return array.transpose(layout.inverse([a % len(shape) for a in order])) if order else array


@_kernel
def _constant(*, value: Array) -> Array:
    return value


@_kernel
def _zeros(*, shape: Ints, dtype: DType = FLOAT64, order: Ints | None = None) -> Array:
    return _allocate(np.zeros, shape, dtype, order)


@_kernel
def _full(
    fill: Array | Scalar, *, shape: Ints, dtype: DType | None = None, order: Ints | None = None
) -> Array:
    array = _allocate(np.empty, shape, np.result_type(fill) if dtype is None else dtype, order)
    np.copyto(array, fill, casting="unsafe")
    return array


@_kernel
def _arange(*, start: Any = 0, stop: Any, step: Any = 1, dtype: DType | None = None) -> Any:
    return np.arange(start, stop, step, dtype=dtype)


@_kernel
def _eye(*, n_rows: int, n_cols: int | None = None, **options: Any) -> Array:
    return np.eye(n_rows, n_cols, **options)


@_kernel
def copy(x: Array, *, order: Ints | None = None) -> Array:
    if order is None:
        return x.copy("K")
    array = _allocate(np.empty, x.shape, x.dtype, order)
    array[...] = x
    return array


@_kernel
def _astype(x: Array, *, dtype: DType) -> Array:
    return x.astype(dtype)


# NumPy can answer these with its input or a view of it, which an update could then reach.
_DEVIATIONS["real"] = lambda x: x.real.copy("K")
_DEVIATIONS["imag"] = lambda x: x.imag.copy("K") if x.dtype.kind == "c" else np.zeros_like(x)


@_kernel
def _round(x: Array, *, decimals: int = 0) -> Any:
    return x.copy("K") if x.dtype.kind in "iu" and decimals >= 0 else np.round(x, decimals)


def _keeping_integers(ufunc: np.ufunc) -> Kernel:
    """NumPy 2.0 would go through floats, and lose digits."""
    return lambda x: np.array(x) if np.result_type(x).kind in "biu" else ufunc(x)


_DEVIATIONS.update({f.__name__: _keeping_integers(f) for f in (np.ceil, np.floor, np.trunc)})


@_kernel
def _matmul(x1: Array, x2: Array, *, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    return np.matmul(x1.mT if transpose_a else x1, x2.mT if transpose_b else x2)


_DEVIATIONS["concat"] = lambda *arrays, axis=0: np.concatenate(arrays, axis)
_DEVIATIONS["stack"] = lambda *arrays, axis=0: np.stack(arrays, axis)
_DEVIATIONS["permute_dims"] = lambda x, axes=None: x.transpose(axes)
_DEVIATIONS["reshape"] = lambda x, shape: x.reshape(shape)


@_kernel
def _getitem(x: Array, *, index: Sequence[str]) -> Array:
    terms = indexing.from_text(index)
    # With an ellipsis the result is always an array, never a scalar.
    return x[terms if ... in terms else (*terms, ...)]


@_kernel
def _unstack(x: Array, *, axis: int = 0) -> list[Array]:
    moved = np.moveaxis(x, axis, 0)
    return [moved[i, ...] for i in range(len(moved))]


@_kernel
def _assert(condition: Array, *data: Array, message: str = "") -> list[Array]:
    if not condition.all():
        shown = [summarize(x) for x in data[:8]]
        raise FailedAssertionError(" ".join([message or "the condition is false", *shown]))
    return []


@functools.lru_cache(maxsize=4096)
def _reach(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int, Ints]:
    """How far a window extends before and after its offset, and its strides in bytes."""
    steps = [stride * itemsize if n > 1 else 0 for n, stride in zip(shape, strides, strict=True)]
    return *layout.reach(shape, strides), tuple(steps)


@_kernel
def _strided_view(base: Array, offset: int, *, order: Ints, shape: Ints, strides: Ints) -> Array:
    """`base` is gapless in `order`."""
    if 0 in shape:
        return np.empty(shape, base.dtype)
    size = base.itemsize
    before, after, steps = _reach(shape, strides, size)
    if offset + before < 0 or offset + after >= base.size:
        raise InvalidIndexError(
            f"elements {offset + before} to {offset + after} are not all in an array of {base.size}"
        )
    return np.ndarray(shape, base.dtype, base.transpose(order), offset * size, steps)


def _window(base: Array, offset: int, part: str = "", **window: Any) -> Array:
    whole = _strided_view(base, offset, **window) if window else base
    return whole.real if part == "real" else whole.imag if part else whole


# The two updates write into `base`, but only once nothing can fail.


@_kernel
def _strided_update(
    base: Array, offset: int, operand: Array | Scalar, *, combine: str = "", **window: Any
) -> None:
    target = _window(base, offset, **window)
    if not combine:
        target[...] = operand
        return
    combiner = COMBINERS[combine]
    kernel = KERNELS[combiner]
    inputs: tuple[Any, ...] = (target, operand)[: len(combiner.inputs)]
    # An integer power can meet a negative exponent halfway through.
    if isinstance(kernel, np.ufunc) and (kernel is not np.power or target.dtype.kind in "fc"):
        kernel(*inputs, out=target)
    else:
        with translating(combine):
            target[...] = kernel(*inputs)


@_kernel
def _scatter(
    base: Array,
    offset: int,
    operand: Array | Scalar,
    *indices: Any,
    index: Strings,
    combine: str = "",
    **window: Any,
) -> None:
    """NumPy checks all the indices before it writes."""
    target, key = _window(base, offset, **window), indexing.fill_in(index, indices)
    if not combine:
        target[key] = operand
        return
    ufunc = ufunc_named(combine)
    if _is_oversized(operand):  # `at` would compute with Python objects, perhaps for ever
        operand = np.asarray(operand, np.result_type(target, np.int8))
    scratch = target.copy() if ufunc is np.power and target.dtype.kind in "biu" else target
    ufunc.at(scratch, key, *[operand][: ufunc.nin - 1])
    if scratch is not target:
        target[...] = scratch


def _owning(reference: Kernel) -> Kernel:
    """NumPy can answer with a view of an input, which an update could then reach; or with a
    small part of a large temporary, which would stay in memory without being counted.
    """

    def own(result: Any, inputs: Sequence[Any]) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        holder = result.base
        if holder is None:
            is_borrowed = any(result is x for x in inputs)
        else:
            # A dtype of records, as `unique` makes, can be larger than the array.
            is_whole = isinstance(holder, np.ndarray) and holder.nbytes == result.nbytes
            is_borrowed = (
                not is_whole
                or holder.dtype.kind == "V"
                or any(np.may_share_memory(result, x) for x in inputs if isinstance(x, np.ndarray))
            )
        return result.copy("K") if is_borrowed else result

    def kernel(*arrays: Any, **keywords: Any) -> Any:
        inputs = (*arrays, *keywords.values())
        try:
            results = reference(*arrays, **keywords)
        except AttributeError:  # NumPy made a Python object of it, and took that for an array
            if any(map(_is_oversized, inputs)):
                raise OverflowError("an integer does not fit in 64 bits") from None
            raise
        if isinstance(results, tuple | list):
            owned = [own(result, inputs) for result in results]
            return owned[0] if len(owned) == 1 else owned
        return own(results, inputs)

    return kernel


# Bound once from the catalogue, never from a name on the wire.
KERNELS: dict[Op, Kernel] = {
    op: _DEVIATIONS.get(name) or (_owning(op.reference) if op.reference else getattr(np, name))
    for name, op in CATALOGUE.items()
    if op.effect not in (Effect.FORWARD, Effect.CALL)
}


# Asked to pad an empty input with zeros, NumPy pads it with whatever was in memory.
PADDING_WITH_OLD_BYTES = ("hfft", "irfft", "irfftn", "unpackbits")


def bind(op: Op, attrs: Attrs) -> Kernel:
    """The op's kernel, as a function of the inputs alone."""
    kernel, options = KERNELS[op], dict(attrs)
    # These two are common enough for a Python frame to show.
    if kernel is _matmul and not options:
        return np.matmul
    if op.name == "permute_dims":
        return operator.methodcaller("transpose", options.get("axes"))
    if NAMED_INPUTS not in options:
        return functools.partial(kernel, **options) if options else kernel

    def call(*arrays: Any) -> Any:
        positional, keywords = op.arguments(arrays, attrs)
        return kernel(*positional, **keywords)

    return call
