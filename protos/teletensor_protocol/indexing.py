"""NumPy's basic indexing (integers, slices, `None` and `...`), and indices as text."""

import functools
from collections.abc import Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import shapes
from teletensor_protocol.errors import Error, InvalidIndexError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

Term: TypeAlias = int | slice | EllipsisType | None
ARRAY_TERM = "@"
_NUMPY_INTEGERS = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"])
_ANY_LENGTH = 2**62
_MAX_TERM_LENGTH = 1024  # terms are remembered


def try_select(shape: Any, strides: Ints, index: Sequence[Any]) -> tuple[int, Any, Ints] | None:
    """The offset, shape and strides that `index` picks out, or None if it is no basic index that
    fits. Every `x[key]` comes here, so it takes one pass, and leaves the reasons to `select`.
    """
    offset = axis = 0
    new_shape: Ints = ()
    new_strides: Ints = ()
    try:
        for term in index:
            if type(term) is int:
                if term < 0 and (term := term + shape[axis]) < 0:
                    return None
                if term >= shape[axis]:
                    return None
                offset += strides[axis] * term
            elif type(term) is slice:
                start, stop, step = term.indices(shape[axis])
                stride = strides[axis]
                length = stop - start if step == 1 else len(range(start, stop, step))
                if length > 1:
                    offset += stride * start
                    stride *= step
                elif length == 1:
                    offset += stride * start
                else:
                    length = 0
                new_shape += (length,)
                new_strides += (stride,)
            elif term is None:
                new_shape += (1,)
                new_strides += (0,)
                if len(new_shape) + len(shape) - axis > shapes.MAX_RANK and _problem(shape, index):
                    return None
                continue
            elif term is ... and not _problem(shape, index):
                end = axis + len(shape) - _count_axes(index)
                new_shape += shape[axis:end]
                new_strides += strides[axis:end]
                axis = end
                continue
            elif type(term) in _NUMPY_INTEGERS:
                return try_select(shape, strides, list(map(_as_int, index)))
            else:
                return None
            axis += 1
    except Error:  # from a slice's bound that is a handle
        raise
    except (IndexError, TypeError, ValueError):
        return None
    if axis == len(shape):
        return offset, new_shape, new_strides
    return offset, new_shape + shape[axis:], new_strides + strides[axis:]


def _as_int(term: Any) -> Any:
    return int(term) if type(term) in _NUMPY_INTEGERS else term


def _count_axes(index: Sequence[Any]) -> int:
    return len([term for term in index if term is not None and term is not ...])


def _problem(shape: Dims, index: Sequence[Any]) -> str:
    """What is wrong with the index as a whole."""
    kinds, indexed = list(map(type, index)), _count_axes(index)
    if kinds.count(EllipsisType) > 1:
        return "an index can only have a single ellipsis ('...')"
    if indexed > len(shape):
        rank = len(shape)
        return f"too many indices: the array is {rank}-dimensional, but {indexed} were indexed"
    if len(shape) - kinds.count(int) + kinds.count(NoneType) > shapes.MAX_RANK:
        return f"the result would have over {shapes.MAX_RANK} dimensions"
    return ""


def select(shape: Dims, strides: Ints, index: Sequence[Term]) -> tuple[int, Dims, Ints]:
    """As `try_select`, with NumPy's errors. With an unknown length only the shape is of use."""
    if None in shape:
        lengths = tuple(_ANY_LENGTH if n is None else n for n in shape)
        _, picked, is_unknown = select(lengths, tuple(int(n is None) for n in shape), index)
        dims = tuple(None if it else n for n, it in zip(picked, is_unknown, strict=True))
        return 0, dims, (0,) * len(dims)
    if (selected := try_select(shape, strides, index)) is not None:
        return selected
    if problem := _problem(shape, index):
        raise InvalidIndexError(problem)
    axis = 0
    for term in index:
        n: Any = shape[axis] if isinstance(term, int) else None
        if isinstance(term, int) and not -n <= term < n:
            raise InvalidIndexError(f"index {term} is out of bounds for axis {axis} with size {n}")
        axis += len(shape) - _count_axes(index) if term is ... else term is not None
    raise InvalidValueError("a slice takes integers or None, and its step cannot be zero")


def slices_of(ranges: Iterable[range]) -> tuple[slice, ...]:
    """For ascending ranges."""
    return tuple(slice(x.start, x.stop, x.step) for x in ranges)


def to_text(index: Sequence[Any]) -> tuple[str, ...]:
    """Each term as it is written between brackets, which is how an attribute holds it."""

    def spell(term: Any) -> str:
        if isinstance(term, slice):
            return ":".join("" if n is None else str(n) for n in (term.start, term.stop, term.step))
        return "..." if term is ... else str(term)

    return tuple(map(spell, index))


def with_inputs(terms: Sequence[Any]) -> tuple[tuple[str, ...], tuple[Any, ...]]:
    """The `index` attribute of `gather` or `scatter`, and the inputs that go with it.

    Those are the integers and the arrays. There has to be one, so a key of only slices gains a
    `True`, which picks the same elements under a first axis of length 1.
    """
    is_input = [not (term is None or term is ... or isinstance(term, slice)) for term in terms]
    if not any(is_input):
        return (ARRAY_TERM, *to_text(terms)), (True,)
    pairs = list(zip(terms, is_input, strict=True))
    return to_text([ARRAY_TERM if it else t for t, it in pairs]), tuple(t for t, it in pairs if it)


@functools.lru_cache(maxsize=1024)
def _read(text: str) -> Term:
    if len(text) > _MAX_TERM_LENGTH:
        raise InvalidIndexError(f"the index {quote(text)} is too long")
    if text in ("None", "..."):
        return None if text == "None" else ...
    try:
        if ":" in text:
            return slice(*(int(part) if part else None for part in text.split(":")))
        return int(text)
    except (ValueError, TypeError):
        raise InvalidValueError(
            f"{quote(text)} is not an integer, a slice, 'None' or '...'"
        ) from None


def from_text(terms: Sequence[str]) -> tuple[Term, ...]:
    return tuple(map(_read, terms))


def fill_in(terms: Sequence[str], arrays: Sequence[Any]) -> tuple[Any, ...]:
    """As `from_text`, with the next of the arrays for each `ARRAY_TERM`."""
    if terms.count(ARRAY_TERM) != len(arrays):
        raise InvalidValueError(f"the index {quote(terms)} does not take {len(arrays)} inputs")
    remaining = iter(arrays)
    return tuple(next(remaining) if text == ARRAY_TERM else _read(text) for text in terms)
