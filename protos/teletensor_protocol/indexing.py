"""NumPy's basic indexing (integers, slices, `None` and `...`), and indices as text."""

import functools
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, TypeAlias

from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

Term: TypeAlias = int | slice | EllipsisType | None
ARRAY_TERM = "@"
_MAX_TERM_LENGTH = 1024  # terms are remembered


def select(shape: Dims, strides: Ints, index: Sequence[Term]) -> tuple[int, Dims, Ints]:
    """The offset, shape and strides that `index` picks out."""
    ellipses = index.count(...)
    if ellipses > 1:
        raise InvalidIndexError("an index can only have a single ellipsis ('...')")
    indexed = len(index) - ellipses - index.count(None)
    if indexed > len(shape):
        raise InvalidIndexError(
            f"too many indices: the array is {len(shape)}-dimensional, but {indexed} were indexed"
        )
    offset = axis = 0
    new_shape: list[int | None] = []
    new_strides: list[int] = []
    for term in index if ellipses else (*index, ...):
        if term is None:
            new_shape.append(1)
            new_strides.append(0)
        elif term is ...:
            stop = axis + len(shape) - indexed
            new_shape += shape[axis:stop]
            new_strides += strides[axis:stop]
            axis = stop
        else:
            n = shape[axis]
            if isinstance(term, slice):
                picked = range(*term.indices(n or 0))
                new_shape.append(None if n is None else len(picked))
                new_strides.append(strides[axis] * (picked.step if len(picked) > 1 else 1))
                offset += strides[axis] * picked.start if picked else 0
            elif n is not None:
                if not -n <= term < n:
                    raise InvalidIndexError(
                        f"index {term} is out of bounds for axis {axis} with size {n}"
                    )
                offset += strides[axis] * (term % n)
            axis += 1
    if len(new_shape) > shapes.MAX_RANK:
        raise InvalidIndexError(f"the result would have over {shapes.MAX_RANK} dimensions")
    return offset, tuple(new_shape), tuple(new_strides)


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
