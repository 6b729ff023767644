"""`x[key]` and `x[key] = value`."""

import operator
from typing import Any

import numpy as np

from teletensor._array import matrices
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse import _calling, _changing
from teletensor.scipy.sparse._held import Held, is_held
from teletensor.scipy.sparse._probing import OPEN, Outcome, Probe, Sample, known_shape
from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidIndexError, InvalidTypeError
from teletensor_protocol.packs import sparse


def _term(term: Any, x: Held) -> Any:
    if isinstance(term, slice):
        bounds = term.start, term.stop, term.step
        return slice(*(None if n is None else operator.index(n) for n in bounds))
    if isinstance(term, list | tuple) and not term:
        return np.zeros(0, np.intp)
    term = matrices.plain(_calling.operand(term, x))
    is_integer = isinstance(term, np.integer | np.ndarray) and term.dtype.kind in "iu"
    return int(term) if is_integer and not term.ndim else term


def _key(key: Any, x: Held) -> tuple[Any, ...]:
    return tuple(_term(term, x) for term in (key if isinstance(key, tuple) else (key,)))


def _is_array(term: Any) -> bool:
    return is_held(term) or isinstance(term, TensorHandle | np.ndarray)


def _width(term: Any) -> int:
    """How many axes it takes."""
    if _is_array(term) and term.dtype == bool:
        return int(term.ndim)
    return int(term is not None and term is not ...)


def _samples(probe: Probe, key: tuple[Any, ...], shape: tuple[int | None, ...]) -> list[Any]:
    samples, axis = list[Any](), 0
    for term in key:
        width = len(shape) - sum(map(_width, key)) if term is ... else _width(term)
        lengths, axis = shape[axis : axis + max(width, 0)], axis + max(width, 0)
        if len(lengths) < width:
            raise InvalidIndexError(f"too many indices for a sparse array of shape {shape}")
        if _is_array(term) and term.dtype == bool and term.ndim:
            samples += [_picked_by(probe, term, lengths)] * width
        elif _is_array(term):
            sample = probe.sample(term, 0)
            samples.append(sample._replace(is_index=True) if term.ndim else sample)
        elif isinstance(term, slice):
            samples.append(_part(probe, term, *lengths))
        elif type(term) is int:
            if (n := lengths[0]) is not None and not -n <= term < n:
                raise InvalidIndexError(f"index ({term}) out of range")
            samples.append(0)
        else:
            samples.append(term)
    return samples


def _part(probe: Probe, term: slice, length: int | None) -> slice:
    if term == slice(None):
        return term
    count = None if length is None else len(range(length)[term])
    return slice(0, OPEN if count is None else probe.length(count, is_new=True))


def _picked_by(probe: Probe, mask: Any, lengths: tuple[int | None, ...]) -> Sample:
    """A mask stands for the positions of its true elements."""
    shape = known_shape(mask)
    if any(None not in pair and pair[0] != pair[1] for pair in zip(shape, lengths, strict=True)):
        raise InvalidIndexError(f"a mask of shape {shape} does not fit axes of lengths {lengths}")
    count = int(np.count_nonzero(mask)) if isinstance(mask, np.ndarray) else None
    return Sample("ndarray", (probe.length(0 if 0 in lengths else count),), dtypes.INT64, True)


def _check_has(x: Held, method: str) -> None:
    """DIA cannot be indexed, nor can COO but for the arrays of newer versions."""
    if x._class == "coo_matrix" or not hasattr(sparse.CLASSES[x._class], method):
        raise InvalidTypeError(f"a {x._class} has no {method}: convert it with tocsr()")


def get(x: Held, key: Any) -> Any:
    _check_has(x, "__getitem__")
    terms = _key(key, x)

    def ask(probe: Probe) -> Outcome:
        whole = probe.sample(x)
        samples = _samples(probe, terms, x._known_shape())
        return probe.run("index", operator.getitem, whole, _unpacked(samples))

    return _calling.issue("getitem", _calling.foresee(ask, [x, *terms]), x, terms)


def _unpacked(terms: list[Any]) -> Any:
    return terms[0] if len(terms) == 1 else tuple(terms)


def put(x: Held, key: Any, value: Any) -> None:
    _check_has(x, "__setitem__")
    terms = _key(key, x)
    _samples(Probe(), terms, x._known_shape())
    is_checked = all(type(term) in (int, slice) for term in terms) and None not in x._known_shape()
    may_fail = not (is_checked and type(value) is float and x.dtype.kind in "fc")
    _changing.assign("setitem", x, terms, _calling.operand(value, x), may_fail=may_fail)
