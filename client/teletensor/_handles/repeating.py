"""Queues an op that has been sent before, in one call and with no lists built on the way.

On small arrays the client's own cost sets the pace. This serves one or two inputs that are whole
arrays on one of a server's devices, or numbers. Anything else takes the general path.
"""

from sys import _getframe
from typing import Any

from teletensor._core.handlers import would_catch
from teletensor._core.values import Cell, Value, View
from teletensor._handles.handle import TensorHandle
from teletensor._transport import BATCH_OPS, sites
from teletensor_protocol.ops import Attrs, Op

_MAX_FREES = 8
_CALLER_DEPTH = 3  # past `apply` and the function or operator that called it


def repeat(op: Op, attrs: Attrs, inputs: tuple[Any, ...]) -> TensorHandle | None:
    """None if it has done nothing."""
    x, y = inputs[0], inputs[-1]
    x_kind: Any = type(x)
    y_kind: Any = type(y)
    owner: Any = None
    if x_kind is TensorHandle:
        if x._view is not None or x._cell.shared_key:
            return None
        x = x._cell.value
        owner, x_kind = x.owner, x.spec
    if y_kind is TensorHandle:
        if y._view is not None or y._cell.shared_key:
            return None
        y = y._cell.value
        if y.owner is not owner and owner is not None:
            return None
        owner, y_kind = y.owner, y.spec
    if owner is None or owner.plans is None:
        return None
    key = (op, attrs, x_kind, y_kind) if len(inputs) == 2 else (op, attrs, x_kind)
    frame = _getframe(_CALLER_DEPTH)
    site = frame.f_code, frame.f_lasti
    if site[0].co_filename.startswith(sites.PACKAGE):
        site = sites.caller(_CALLER_DEPTH)
    outbox = owner.outbox
    try:  # as `Outbox.locked` does
        outbox.lock.acquire()
        batch = outbox.open
        if batch is None or batch.op_count >= BATCH_OPS:
            batch = outbox.batch()
        plan, frees = owner.plans.get(key), outbox.dropped[:]
        if plan is None or len(frees) > _MAX_FREES:
            return None
        for index, least, most in plan.accepted:
            if not least <= inputs[index] <= most:
                return None
        if plan.errors:
            if would_catch(plan.errors):  # then it has to wait
                return None
            batch.can_fail |= plan.can_fail
        if x_kind is float:
            batch.floats.append(x)
            x = len(batch.floats) - 1
        elif x_kind is not int:
            x = x.id
        if y_kind is float:
            batch.floats.append(y)
            y = len(batch.floats) - 1
        elif y_kind is not int:
            y = y.id
        home = owner.home
        output = home.next_id
        home.next_id = output + 1
        value = Value(owner, output, plan.outputs[0], site)
        batch.sites[output] = site
        batch.op_count += 1
        if plan.is_large:
            batch.last_large = batch.op_count
        batch.code += (*frees, plan.number, output, x, y)[: None if len(inputs) == 2 else -1]
        del outbox.dropped[: len(frees)]
    finally:
        try:  # noqa: SIM105
            outbox.lock.release()
        except RuntimeError:
            pass
    return TensorHandle(Cell(value))


def absorb_transposes(inputs: tuple[Any, ...]) -> tuple[Attrs, tuple[Any, ...]]:
    """Gives matmul a matrix and an attribute in place of its transpose, which would take an op."""
    x, y = inputs
    if type(x) is not TensorHandle or type(y) is not TensorHandle or x._view is y._view:
        return (), inputs
    owner: Any = x._cell.value.owner
    if owner.plans is None or y._cell.value.owner is not owner:
        return (), inputs
    attrs: Attrs = ()
    if _is_transpose(x):
        attrs, x = (("transpose_a", True),), TensorHandle(x._cell)
    if _is_transpose(y):
        attrs, y = (*attrs, ("transpose_b", True)), TensorHandle(y._cell)
    return attrs, (x, y)


def _is_transpose(x: TensorHandle) -> bool:
    if type(x._view) is not View or len(x._view.spec.shape) != 2:
        return False
    (offset, window, part), base = x._view, x._cell.value.spec
    is_reversed = window.shape[::-1] == base.shape and window.strides[::-1] == base.strides
    return is_reversed and not offset and part is None and window.dtype == base.dtype
