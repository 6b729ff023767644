"""The one encoder: turns an op into a record of the open batch. service.proto describes those."""

import functools
import weakref
from collections.abc import Callable, Sequence
from math import prod
from sys import _getframe
from typing import Any, TypeVar

from teletensor._core import dispatch
from teletensor._core.device_target import ServerTarget
from teletensor._core.handlers import would_catch
from teletensor._core.operands import Input, NotAnOperandError, Window
from teletensor._core.values import Cell, Element, Value, View
from teletensor._remote.op_table import OpTable, is_large
from teletensor._transport import BATCH_OPS
from teletensor._transport.outbox import Batch
from teletensor._transport.sites import IS_OWN, Site
from teletensor_protocol import failing, functions, literals, ops
from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_protocol.v1 import service_pb2 as pb

T = TypeVar("T")

_AN_INT, _A_FLOAT = SCALAR_SPECS[int], SCALAR_SPECS[float]
_INT64 = literals.INT64_RANGE
_CALLER_DEPTH = 4  # past `dispatch`, its caller, and the function or operator that called that
_MAX_FREES = 8  # more of them count towards the batch's size
_SMALL_SIZE = 512
_NEW, _UPDATE = Effect.NEW, Effect.UPDATE


class _StartAgainError(Exception):
    """Elements were copied in the middle of a record, which may have ended its batch."""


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
            self._check: _Check | None = None  # put off until the end of `atomic`
            self._declared: weakref.WeakSet[Function] = weakref.WeakSet()
        first = None if self.home is self else self.home._table
        self._table: OpTable = OpTable(self.link.welcome.ops, self.wire_name, first)
        self._entries = self._table.entries

    def submit(self, op: Op, attrs: Attrs, operands: Sequence[Input]) -> list[Value]:
        """On small arrays this sets the pace, so it is one function, with its calls written out.

        An update of a window rebinds its cell, and empties `operands`.
        """
        try:
            frame = _getframe(_CALLER_DEPTH)
        except ValueError:
            frame = _getframe(1)
        while IS_OWN[frame.f_code.co_filename] and frame.f_back:
            frame = frame.f_back
        outbox = self.outbox
        try:  # as `Outbox.locked` does
            outbox.lock.acquire()
            keyed_attrs = attrs
            updated = check = has_integers = values = None
            x: Any
            if op.effect is not _NEW:
                x = operands[0] if operands else None
                if outbox.deferred and type(x) is not Element:  # they would keep old values alive
                    outbox.keep_deferred()
                if op.takes_function:
                    keyed_attrs = _without_functions(attrs)
                elif op.effect is _UPDATE and isinstance(x, Window):
                    updated = x._cell
            batch = outbox.open
            if batch is None or batch.op_count >= BATCH_OPS:
                batch = outbox.batch()

            specs: list[Spec] = []
            words = [0, 0]  # the op's number and its output go first
            cuts: list[Any] = []
            for x in operands:
                if isinstance(x, Window):
                    cell, view = x._cell, x._view
                    x = cell.value
                    if (x.owner is not self or cell.shared_key) and cell is not updated:
                        raise NotAnOperandError
                    if view is not None:
                        if type(view) is not View or view.part is not None:
                            raise NotAnOperandError
                        if type(x) is Element and x.keep():
                            raise _StartAgainError
                        spec = view.spec
                        cuts += (len(specs), x.spec.strides)
                        specs.append(spec)
                        words += (x.id, view.offset) + spec.shape + spec.strides  # noqa: RUF005
                        continue
                kind = type(x)
                if kind is Value:
                    specs.append(x.spec)
                    words.append(x.id)
                elif kind is float:
                    specs.append(_A_FLOAT)
                    words.append(len(batch.floats))
                    batch.floats.append(x)
                elif kind is int and (not x or ((has_integers := True) and x in _INT64)):
                    specs.append(_AN_INT)
                    words.append(x)
                elif kind is Element:
                    if type(x.source) is tuple:
                        array, offset = x.source
                        cuts += (len(specs), array.spec.strides)
                        words += (array.id, offset)
                        del array
                    else:
                        words.append(x.source.id)
                    specs.append(x.spec)
                elif kind in SCALAR_SPECS:
                    cuts += (len(specs), None)
                    specs.append(SCALAR_SPECS[kind])
                    words.append(len(batch.scalars))
                    batch.scalars.append(literals.encode(x))
                else:
                    raise NotAnOperandError

            key = op, keyed_attrs, tuple(specs), tuple(cuts) if cuts else ()
            entry = self._entries.get(key) if op.is_cacheable else None
            if keyed_attrs is not attrs:
                self._declare(batch, attrs)
            words[0], plan, outputs, output = entry or self._table.add(batch, key, attrs)
            if outbox.deferred and (output is None or prod(output.shape) > _SMALL_SIZE):  # noqa: SIM102
                if outbox.keep_deferred():  # the room that their arrays take may be needed
                    raise _StartAgainError
            home, site = self.home, (frame.f_code, frame.f_lasti)
            words[1] = first = home.next_id
            if output is None or has_integers:
                errors = plan.errors_with(op, attrs, operands) if has_integers else plan.errors
                batch.can_fail |= bool(errors)
                if output is None and is_large(outputs):
                    errors = _note_large(batch, op, errors)
                if errors and would_catch(errors):
                    check = self._add_check(batch, first, updated)
            if updated is not None:
                output = updated.value.spec
            if output is not None:
                home.next_id = first + 1
                values = [Value(self, first, output, site)]
            else:  # an op with no outputs takes an id too, to be known by if it fails
                home.next_id = first + (len(outputs) or 1)
                values = _values(self, first, outputs, site)
            batch.sites[first] = site
            batch.op_count += 1
            if dropped := outbox.dropped:
                if (count := len(dropped)) > _MAX_FREES:
                    outbox.add_frees()
                else:
                    batch.code += dropped
                    del dropped[:count]
            batch.code += words
            if updated is not None:
                x = None  # like the operands, it may hold the old value
                operands.clear()  # type: ignore[attr-defined]
                self.rebind(updated, values[0])
                outbox.add_frees()  # so that the server may write over the old value
        except _StartAgainError:
            pass  # without the lock, since the op may have to wait
        finally:
            try:  # noqa: SIM105
                outbox.lock.release()
            except RuntimeError:
                pass
        if values is None:
            return self.submit(op, attrs, operands)
        if check is not None:
            self._await(check)
        return values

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
                [element.source] = dispatch.unobserved(self, ops.manipulation.copy, (), [element])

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


def _values(owner: Encoder, first: int, specs: Sequence[Spec], site: Site) -> list[Value]:
    """In `submit`, this comprehension would turn its variables into slower cells."""
    return [Value(owner, value_id, spec, site) for value_id, spec in enumerate(specs, first)]


def _note_large(batch: Batch, op: Op, errors: failing.Errors) -> failing.Errors:
    """The batch is held open for the rest of the formula, and the op can run out of memory."""
    batch.last_large = batch.op_count + 1
    allocates = op.effect is Effect.NEW or op.effect is Effect.CALL
    return (*errors, OutOfMemoryError) if allocates else errors
