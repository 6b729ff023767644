"""The one encoder: turns an op into a record of the open batch. service.proto describes those."""

import functools
import weakref
from collections.abc import Callable, Sequence
from math import prod
from sys import _getframe
from typing import Any, TypeVar

from teletensor._core.device_target import ServerTarget
from teletensor._core.handlers import would_catch
from teletensor._core.values import Cell, Element, Input, Value
from teletensor._remote.op_table import OpTable, Plan
from teletensor._transport import BATCH_OPS
from teletensor._transport.outbox import Batch
from teletensor._transport.sites import PACKAGE
from teletensor_protocol import LARGE_SIZE, failing, functions, layout, literals, ops
from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import SCALAR_SPECS
from teletensor_protocol.v1 import service_pb2 as pb

T = TypeVar("T")

_TENSOR, _WINDOW, _ELEMENT = pb.Define.TENSOR, pb.Define.WINDOW, pb.Define.ELEMENT
_AN_INT, _A_FLOAT = (pb.Define.INT,), (pb.Define.FLOAT,)
_INT_SPEC, _FLOAT_SPEC = SCALAR_SPECS[int], SCALAR_SPECS[float]
_INT64 = literals.INT64_RANGE
_CALLER_DEPTH = 4  # past `dispatch`, its caller, and the function or operator that called that
_order_of = functools.lru_cache(maxsize=1024)(layout.stride_order)


class _Check:
    """Ops that a caller's handler is waiting for, and the cells that they have updated."""

    def __init__(self) -> None:
        self.ops: list[tuple[Batch, int]] = []
        self.cells: dict[Cell, Encoder] = {}


def _undeclare(
    declared: "weakref.WeakSet[Function]", removal: "weakref.finalize[Any, Function]"
) -> None:
    """A limit refused the function, so its next call tries again."""
    if pending := removal.detach():
        declared.discard(pending[0])


def _without_functions(attrs: Attrs) -> Attrs:
    """A signature must not keep a function alive."""
    return tuple([(name, x.digest if isinstance(x, Function) else x) for name, x in attrs])


class Encoder(ServerTarget):
    """A server's device. All those of an attachment share the queue, ids and table of `home`."""

    home: "Encoder"
    wire_name: str

    def _start_encoding(self) -> None:
        if self.home is self:
            self.next_id = 1
            self._table = OpTable(self.link.welcome.ops)
            self._check: _Check | None = None  # put off until the end of `atomic`
            self._declared: weakref.WeakSet[Function] = weakref.WeakSet()
        self._plans = self.home._table.plans[self.wire_name] = {}

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Input]) -> list[Value]:
        """On small arrays this sets the pace, so it is one function, with its calls written out.

        An update of a cell's window rebinds the cell, and empties `operands`.
        """
        try:
            frame = _getframe(_CALLER_DEPTH)
        except ValueError:
            frame = _getframe(1)
        while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back:
            frame = frame.f_back
        site = frame.f_code, frame.f_lasti
        outbox = self.outbox
        try:  # as `Outbox.locked` does
            outbox.lock.acquire()
            batch = outbox.open
            if batch is None or batch.op_count >= BATCH_OPS:
                batch = outbox.batch()
            kinds: list[Any] = [op, _without_functions(attrs) if op.takes_function else attrs]
            specs, record = [], [0, 0]
            cell = check = None
            has_integers = False
            x: Any
            for x in operands:
                kind = type(x)
                if kind is tuple:
                    x, view = x
                    if type(x) is not Value:
                        if type(x) is not Element:
                            cell, x = x, x.value
                        if outbox.deferred and outbox.keep_deferred():
                            return self.submit(op, attrs, operands)
                    if view is not None:
                        spec = view.spec
                        shape = spec.shape
                        kinds.append((_WINDOW, spec.dtype, len(shape), _order_of(x.spec.strides)))
                        specs.append(spec)
                        record += (x.id, view.offset)
                        record += shape + spec.strides
                        continue
                elif kind is float:
                    kinds.append(_A_FLOAT)
                    specs.append(_FLOAT_SPEC)
                    record.append(len(batch.floats))
                    batch.floats.append(x)
                    continue
                elif kind is Element:
                    if type(x.source) is tuple:
                        spec = x.spec
                        x, offset = x.source
                        kinds.append((_ELEMENT, spec.dtype, 0, _order_of(x.spec.strides)))
                        specs.append(spec)
                        record += (x.id, offset)
                        continue
                elif kind is not Value:
                    if kind is int and (0 <= x <= 1 or x in _INT64):
                        has_integers = has_integers or not 0 <= x <= 1
                        kinds.append(_AN_INT)
                        specs.append(_INT_SPEC)
                        record.append(x)
                    else:
                        has_integers = has_integers or kind is int
                        kinds.append((pb.Define.SCALAR, kind))
                        specs.append(SCALAR_SPECS[kind])
                        record.append(len(batch.scalars))
                        batch.scalars.append(literals.encode(x))
                    continue
                spec = x.spec
                if spec.strides is None:
                    kinds.append((_TENSOR, spec))
                else:
                    kinds.append((_TENSOR, spec.dtype, len(spec.shape), spec.form))
                specs.append(spec)
                record.append(x.id)
            x = None  # it could be the old value of the cell

            signature = tuple(kinds)
            plan: Any = self._plans.get(signature) if op.is_cacheable else None
            spec = None if plan is None else plan.size(*specs)
            if spec is not None:
                outputs = None
                is_large = spec.shape and prod(spec.shape) >= LARGE_SIZE
            else:
                # Such an op may update an element's array, by way of a function for one.
                if op.effect is not Effect.NEW and outbox.deferred and outbox.keep_deferred():
                    return self.submit(op, attrs, operands)
                plan = self._plan(batch, signature, attrs, specs)
                outputs = plan.outputs
                is_large = any(y.strides and prod(y.shape) >= LARGE_SIZE for y in outputs)
            errors = plan.errors_with(op, attrs, operands) if has_integers else plan.errors
            if errors:
                batch.can_fail = True
            if is_large:
                if outbox.deferred and outbox.keep_deferred():  # their arrays' room may be needed
                    return self.submit(op, attrs, operands)
                errors = _note_large(batch, op, errors)

            home = self.home
            record[0] = plan.number
            record[1] = first = home.next_id
            if cell is not None:
                home.next_id = first + 1
                values = [Value(self, first, cell.value.spec, site)]
            elif outputs is None:
                home.next_id = first + 1
                values = [Value(self, first, spec, site)]
            else:  # an op with no outputs takes an id too, to be known by if it fails
                home.next_id = first + (len(outputs) or 1)
                values = [Value(self, i, spec, site) for i, spec in enumerate(outputs, first)]
            if errors and would_catch(errors):
                check = self._add_check(batch, first, cell)
            batch.sites[first] = site
            batch.op_count += 1
            if outbox.dropped:
                outbox.add_frees()
            batch.code += record
            if cell is not None:
                operands.clear()  # type: ignore[attr-defined]
                self.rebind(cell, values[0])
                outbox.add_frees()  # tells the server that it may write over the old value
        finally:
            try:  # noqa: SIM105
                outbox.lock.release()
            except RuntimeError:
                pass
        if check is not None:
            self._await(check)
        return values

    def _plan(self, batch: Batch, signature: Any, attrs: Attrs, specs: list[Any]) -> Plan:
        if signature[0].takes_function:
            self._declare(batch, attrs)
        return self.home._table.plan(batch, self.wire_name, signature, attrs, specs)

    def _declare(self, batch: Batch, attrs: Attrs) -> None:
        """Registers each private function at its first use, until it is collected."""
        bodies, declared = functions.named_in(attrs), self.home._declared
        batch.bodies[self.home.next_id] = [getattr(body, "sites", {}) for body in bodies]
        for body in bodies:
            if body.is_private and body not in declared:
                request = pb.RegisterFunctionRequest(ends_with_attachment=True)
                request.function.ParseFromString(body.serialized)
                index = batch.add_command(pb.Command(register_function=request))
                declared.add(body)
                removal = weakref.finalize(body, self.outbox.retired_functions.append, body.name)
                batch.on_failure[index] = functools.partial(_undeclare, declared, removal)

    def keep(self, element: Element) -> None:
        def copy() -> None:
            if type(element.source) is tuple:
                [element.source] = self.submit(ops.manipulation.copy, (), [element])

        self.outbox.locked(copy)

    def rebind(self, cell: Cell, value: Value) -> None:
        cell.value = value
        if self.home._check is not None:
            self.home._check.cells[cell] = self
        if cell.shared_key:
            self._note_lasting()

    def _note_lasting(self) -> None:
        """The caller holds the lock."""
        if self.context.name is not None and not self.link.is_embedded:
            self.link.pending_writes.note_naming()

    def atomic(self, work: Callable[[], T]) -> T:
        result: T
        result, check = self.outbox.locked(self._in_one_batch, work)
        if check is not None:
            self._await(check)
        return result

    in_place = atomic

    def _in_one_batch(self, work: Callable[[], T]) -> tuple[T, _Check | None]:
        if self.outbox.keeps_batch:
            return self.outbox.in_one_batch(work), None
        try:
            return self.outbox.in_one_batch(work), self.home._check
        finally:
            self.home._check = None

    # ---- An op whose error a handler would catch

    def _add_check(self, batch: Batch, origin: int, updated: Cell | None) -> _Check | None:
        """None inside `atomic`, where nothing may wait."""
        check = self.home._check or _Check()
        check.ops.append((batch, origin))
        if updated is not None:
            check.cells[updated] = self
        batch.checks.append(origin)
        if not self.outbox.keeps_batch:
            return check
        self.home._check = check
        return None

    def _await(self, check: _Check) -> None:
        """Raises only the ops' own failures: the handler was not written for an earlier op's."""
        outbox = self.outbox
        outbox.locked(outbox.send_now)
        self.link.round_trips += 1
        errors = [
            outbox.error_for(failure)
            for batch, origin in check.ops
            for failure in outbox.wait_for_reply(batch).checked
            if failure.origin == origin
        ]
        if errors:
            for cell, target in check.cells.items():
                target.recover(cell)
            raise errors.pop(0)
        self._count_wait()

    def _count_wait(self) -> None:
        if self.link.tally is not None:
            self.link.tally.count()


def _note_large(batch: Batch, op: Op, errors: failing.Errors) -> failing.Errors:
    """The batch is held open for the rest of the formula, and the op can run out of memory."""
    batch.last_large = batch.op_count + 1
    allocates = op.effect is Effect.NEW or op.effect is Effect.CALL
    return (*errors, OutOfMemoryError) if allocates else errors
