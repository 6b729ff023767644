"""NumPy's basic indexing (integers, slices, `None` and `...`), and indices as text."""

import functools
from collections.abc import Iterable, Sequence
from types import EllipsisType, NoneType
from typing import Any, TypeAlias

from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

Term: TypeAlias = int | slice | EllipsisType | None
ARRAY_TERM = "@"
_BASIC = frozenset((int, slice, EllipsisType, NoneType))
_MAX_TERM_LENGTH = 1024  # terms are remembered


class NotBasicError(InvalidIndexError):
    """A term of the index is not one of Python's integers, a slice, None or `...`."""


def select(shape: Any, strides: Ints, index: Sequence[Any]) -> tuple[int, Any, Ints]:
    """The offset, shape and strides that `index` picks out. A length may be unknown.

    Every `x[key]` comes here, so it takes one pass, and counts the terms only when it has to.
    """
    offset = axis = 0
    rank = len(shape)
    new_shape: Dims = ()
    new_strides: Ints = ()
    for term in index:
        kind = type(term)
        if kind is int and axis < rank:
            n = shape[axis]
            if n is None:
                pass
            elif 0 <= term < n:
                offset += strides[axis] * term
            elif -n <= term < 0:
                offset += strides[axis] * (term + n)
            else:
                _count_axes(index, rank)
                raise InvalidIndexError(
                    f"index {term} is out of bounds for axis {axis} with size {n}"
                )
            axis += 1
        elif kind is slice and axis < rank:
            n, stride = shape[axis], strides[axis]
            start, stop, step = term.indices(n or 0)
            length = stop - start if step == 1 else len(range(start, stop, step))
            if length > 0:
                offset += stride * start
                new_shape += (length,)
                new_strides += (stride * step if length > 1 else stride,)
            else:
                new_shape += (None if n is None else 0,)
                new_strides += (stride,)
            axis += 1
        elif term is None:
            new_shape += (1,)
            new_strides += (0,)
            if len(new_shape) + rank - axis > shapes.MAX_RANK:
                _count_axes(index, rank)
        else:
            end = axis + rank - _count_axes(index, rank)  # it raises unless this is `...`
            new_shape += shape[axis:end]
            new_strides += strides[axis:end]
            axis = end
    if axis == rank:
        return offset, new_shape, new_strides
    return offset, new_shape + shape[axis:], new_strides + strides[axis:]


def _count_axes(index: Sequence[Any], rank: int) -> int:
    """How many the terms use up. It checks the index as a whole."""
    kinds = list(map(type, index))
    if not _BASIC.issuperset(kinds):
        raise NotBasicError("only integers, slices, None and ... make a view")
    if kinds.count(EllipsisType) > 1:
        raise InvalidIndexError("an index can only have a single ellipsis ('...')")
    indexed = kinds.count(int) + kinds.count(slice)
    if indexed > rank:
        raise InvalidIndexError(
            f"too many indices: the array is {rank}-dimensional, but {indexed} were indexed"
        )
    if rank - kinds.count(int) + kinds.count(NoneType) > shapes.MAX_RANK:
        raise InvalidIndexError(f"the result would have over {shapes.MAX_RANK} dimensions")
    return indexed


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
