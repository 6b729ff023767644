"""Which lengths that depend on data are sure to be equal, because one mask gave them all.

In `z[inside] = z[inside] ** 2 + c[inside]` no shapes can clash, so a handler need not wait.
"""

import weakref
from collections.abc import Sequence
from typing import Any

from teletensor._core.operands import Input, Window, spec_of
from teletensor._core.values import DeferredView, Value
from teletensor_protocol import failing, ops, specs
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec

_MAX_REMEMBERED = 256  # to forget one costs a wait at most


class Counts:
    """An attachment's. A count is known by what its mask was made of."""

    def __init__(self) -> None:
        self._masks: dict[int, Any] = {}  # by id, like the next
        self._counts: dict[int, tuple[Any, weakref.ref[Value]]] = {}

    def note_comparison(self, mask: Value, op: Op, x: Window, number: Any) -> None:
        """`x > 0`, written twice, gives two masks with one count."""
        if not x._cell.shared_key and type(x._view) is not DeferredView:
            _remember(self._masks, mask.id, (op, x._cell.value.id, x._view, type(number), number))

    def of_op(self, op: Op, inputs: Sequence[Input]) -> Any:
        """The one count that all the unknown lengths of this op are, or None."""
        if op is ops.selection.gather:
            return self._of_mask(inputs[1:]) if spec_of(inputs[0]).is_known else None
        if not op.is_elementwise or op.optional_inputs:
            return None
        shapes = [spec_of(x).shape for x in inputs]
        if None in shapes:
            return None
        found = {
            (self._of(x), s[::-1].index(None))
            for x, s in zip(inputs, shapes, strict=True)
            if None in s
        }
        if len(found) != 1:
            return None
        [(count, axis)] = found
        return (
            count if all(s[::-1][axis : axis + 1] in ((), (1,), (None,)) for s in shapes) else None
        )

    def fits(self, source: Input, x: Spec, mask: Window) -> bool:
        """Whether `x[mask] = source` has as many values as places."""
        count = self._of_mask([mask])
        if count is None or count != self._of(source) or not x.is_known:
            return False
        return bool(spec_of(source).shape == (None, *x.shape[len(spec_of(mask).shape) :]))

    def note(self, value: Value, count: Any) -> None:
        if (value.spec.shape or ()).count(None) == 1:
            _remember(self._counts, value.id, (count, weakref.ref(value)))

    def share_length(self, value: Value) -> None:
        """The length of a vector has been learnt, and so has that of others."""
        count, _ = self._counts.get(value.id, (None, None))
        if count is not None and len(value.spec.shape) == 1:
            for other_count, reference in list(self._counts.values()):
                other = reference()
                if other and other.spec.shape == (None,) and other_count == count:
                    other.spec = specs.dense(value.spec.shape, other.spec.dtype)

    def _of(self, x: Any) -> Any:
        if isinstance(x, Window):
            x = x._cell.value if x._view is None else None
        return self._counts.get(x.id, (None,))[0] if type(x) is Value else None

    def _of_mask(self, indices: Sequence[Any]) -> Any:
        spec = spec_of(indices[0])
        if len(indices) != 1 or not (spec.is_known and spec.shape and spec.dtype.kind == "b"):
            return None
        [x] = indices
        if isinstance(x, Window) and (x._cell.shared_key or type(x._view) is DeferredView):
            return None
        value, view = (x._cell.value, x._view) if isinstance(x, Window) else (x, None)
        return self._masks.get(value.id, value.id), view


def errors_if_equal(op: Op, attrs: Attrs, inputs: Sequence[Input]) -> failing.Errors:
    """Those that are left once the lengths are known to agree."""
    given: list[Any] = [x if type(x) in SCALAR_SPECS else spec_of(x) for x in inputs]
    for i, x in enumerate(given):
        if type(x) is Spec and not x.is_known:
            given[i] = specs.dense((1,) * len(x.shape), x.dtype)
    return failing.errors_of(op, attrs, given)


def _remember(table: dict[int, Any], key: int, entry: Any) -> None:
    if len(table) >= _MAX_REMEMBERED:
        for old in list(table)[: _MAX_REMEMBERED // 2]:
            table.pop(old, None)
    table[key] = entry
