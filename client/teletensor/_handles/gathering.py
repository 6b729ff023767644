"""`x[key]` and `x[key] = value` for a key with arrays in it, and `ufunc.at`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._core import handlers
from teletensor._core.device_target import PlacementPriority
from teletensor._core.operands import spec_of
from teletensor._core.values import Cell, DeferredView, Value
from teletensor._handles import blocks, keys, updates, views
from teletensor._handles.apply import (
    apply,
    apply_on,
    apply_with,
    as_whole,
    find_target,
    has_data,
    home_of,
    to_operands,
    upload,
)
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import indexing, layout, ops, shapes, specs
from teletensor_protocol.errors import InvalidIndexError, InvalidValueError, translating
from teletensor_protocol.specs import Spec

_BAD_INDEX: handlers.Types = (InvalidIndexError,)
_BY_ONE_ARRAY = (("index", (indexing.ARRAY_TERM,)),)


def _has_ellipsis(terms: Sequence[Any]) -> bool:
    return any(term is ... for term in terms)


def _is_integer(term: Any) -> bool:
    """Whether it is a handle that stands for one of NumPy's integers, not for an array."""
    return isinstance(term, TensorHandle) and views.is_scalar(term) and term.dtype.kind in "iu"


def _is_mask(term: Any) -> bool:
    return isinstance(term, keys.ARRAYS) and term.dtype.kind == "b"


def _check_bounds(shape: Any, terms: Sequence[Any]) -> None:
    """For the indices whose values are here. The rule has yet to check the rest."""
    widths = [t.ndim if _is_mask(t) else t is not None and t is not ... for t in terms]
    if shape is None or sum(widths) > len(shape):
        return
    axis = 0
    for term, width in zip(terms, widths, strict=True):
        if type(term) is int or (isinstance(term, np.ndarray) and term.size and not _is_mask(term)):
            n = shape[axis]
            for i in (term,) if isinstance(term, int) else (int(term.min()), int(term.max())):
                if n is not None and not -n <= i < n:
                    raise InvalidIndexError(
                        f"index {i} is out of bounds for axis {axis} with size {n}"
                    )
        axis += len(shape) - sum(widths) if term is ... else width


def _is_checked(x: TensorHandle, terms: Sequence[Any]) -> bool:
    """Whether no position can be out of range, so that a handler has nothing to wait for."""
    if not x._spec.is_known:
        return False
    if not any(isinstance(term, TensorHandle) for term in terms):
        return True  # `_check_bounds` sees it all
    if len(terms) > len(x._spec.shape) or not has_data(x):
        return False
    for term, n in zip(terms, x._spec.shape, strict=False):
        if type(term) is TensorHandle:
            if not _is_within(term, n):
                return False
        elif type(term) not in (int, slice):
            return False
    return True


def _is_within(positions: TensorHandle, length: int) -> bool:
    """By the extremes of the whole array that they are part of, which serve every later part."""
    cell, spec = positions._cell, positions._spec
    if type(cell) is not Cell or cell.shared_key or type(cell.value) is not Value:
        return False
    if not (views.is_placed(positions) and spec.dtype.kind in "iu" and spec.shape):
        return False
    ends = blocks.extremes(cell.value, may_wait=lambda: handlers.would_catch(_BAD_INDEX))
    return ends is not None and -length <= ends[0] and ends[1] < length


def _counting_masks(x: TensorHandle, terms: Sequence[Any]) -> Spec | None:
    """The result's spec, if local masks tell more of it than the rule can."""
    if not any(isinstance(t, np.ndarray) and t.ndim and _is_mask(t) for t in terms):
        return None
    counted: list[Any] = []
    for term in terms:
        if isinstance(term, np.ndarray) and term.ndim and _is_mask(term):
            counted += [np.broadcast_to(0, int(np.count_nonzero(term)))] * term.ndim
        else:
            counted.append(term)
    index, inputs = indexing.with_inputs(counted)
    known = [
        t._spec if isinstance(t, TensorHandle) else specs.dense(np.shape(t), np.result_type(t))
        for t in inputs
    ]
    return ops.selection.gather.infer([x._spec, *known], (("index", index),))[0]


def take_rows(x: TensorHandle, positions: TensorHandle) -> TensorHandle:
    """`x[positions]` for one array, which is the commonest gather and needs no reading of terms."""
    shape = x._spec.shape
    is_checked = shape and shape[0] is not None and has_data(x) and _is_within(positions, shape[0])
    with handlers.ruled_out(*_BAD_INDEX * bool(is_checked)):
        return apply_with(ops.selection.gather, _BY_ONE_ARRAY, x, positions)


def gather(x: TensorHandle, terms: list[Any]) -> TensorHandle:
    index, inputs = indexing.with_inputs(terms)
    op, attrs = ops.selection.gather, (("index", index),)
    target = find_target([x, *inputs])
    # A custom device's index may stand for several positions, which no one view could.
    can_view = target.priority != PlacementPriority.CUSTOM or target is x._cell.value.owner
    if can_view and all(type(term) is int or _is_integer(term) for term in inputs):
        stand_ins = [0 if _is_integer(term) else term for term in terms]
        basic = (("index", indexing.to_text(stand_ins)),)
        spec = views.result_of(ops.manipulation.getitem, x._spec, basic)
        if spec.shape != () or _has_ellipsis(terms):  # in NumPy it is a view
            locate = (lambda: keys.locate(x, terms)) if views.can_infer_shape(x) else None
            return views.deferred(
                x, DeferredView(spec, op, attrs, (x, *inputs), locate, tuple(terms))
            )
    _check_bounds(x._spec.shape, terms)
    counted = _counting_masks(x, terms)
    with handlers.ruled_out(*_BAD_INDEX * _is_checked(x, terms)):
        [result] = apply_on(target, op, attrs, [x, *inputs])
    result._cell.value.spec = counted or result._spec
    return result


def scatter(x: TensorHandle, key: Any, source: Any, combine: str = "") -> None:
    """`x[key] = source` for a key with arrays in it or, with `combine`, that ufunc's `at`."""
    if views.is_unresolved(x):
        elements = x.copy()
        scatter(elements, key, source, combine)
        _write_back(x, elements)
        return
    terms, _ = keys.read(key, x)
    index, inputs = indexing.with_inputs(terms)
    updates.check_writable(x)
    _check_bounds(x._spec.shape, terms)
    target = home_of(x)
    if combine:
        operands = to_operands(ops.CATALOGUE[combine], [source], target)
    else:
        by_arrays = any(_is_mask(t) or t.ndim for t in terms if isinstance(t, keys.ARRAYS))
        operands = [updates.assignable(source, x, target, by_arrays=by_arrays)]
    if covered := _counting_masks(x, terms):
        with translating("item assignment"):
            shapes.check_assignable(spec_of(operands[0]).shape, covered.shape)
    operands += to_operands(ops.selection.gather, inputs, target)
    is_checked = _is_checked(x, terms) or (combine and _raise_bad_positions(x, terms))
    impossible = _BAD_INDEX * bool(is_checked)
    if len(terms) == 1 and type(terms[0]) is TensorHandle and target.takes_windows and not combine:  # noqa: SIM102
        if target.home.counts.fits(operands[0], x._spec, terms[0]):  # type: ignore[attr-defined]
            impossible = InvalidIndexError, InvalidValueError
    with handlers.ruled_out(*impossible):
        updates.update(x._cell, x._view, target, operands, combine, index)


def _raise_bad_positions(x: TensorHandle, terms: list[Any]) -> bool:
    """Whether they were checked now, for a handler, which then need not wait for a slow `at`."""
    are_positions = all(isinstance(t, (int, *keys.ARRAYS)) and not _is_mask(t) for t in terms)
    if not (are_positions and x._spec.is_known and has_data(x)):
        return False
    if not handlers.would_catch((InvalidIndexError,)):
        return False
    blank = as_whole(upload(False, home_of(x)))
    np.broadcast_to(blank, x.shape[: len(terms)])[tuple(terms)]
    return True


def _write_back(x: TensorHandle, elements: TensorHandle) -> None:
    """Gives new elements to a view that cannot be placed, through the array that it is from."""
    how: Any = x._view
    parent, attrs = how.inputs[0], dict(how.attrs)
    if how.op is ops.manipulation.reshape:
        parent[...] = apply(ops.manipulation.reshape_like, elements, parent)
    elif how.op is ops.manipulation.permute_dims:
        axes = attrs.get("axes")
        parent[...] = elements.transpose(axes and layout.inverse([a % len(axes) for a in axes]))
    else:
        scatter(parent, how.key or indexing.from_text(attrs["index"]), elements)
