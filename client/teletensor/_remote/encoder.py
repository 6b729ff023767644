"""The one encoder: turns an op into a record of the open batch. service.proto describes those."""

import functools
import weakref
from collections.abc import Callable, Sequence
from math import prod
from sys import _getframe
from types import MethodType
from typing import Any, TypeAlias, TypeVar

from teletensor._core import errstate
from teletensor._core.counts import Counts, errors_if_equal
from teletensor._core.device_target import ServerTarget
from teletensor._core.dispatch import ASSIGNING, is_observed
from teletensor._core.elements import Element
from teletensor._core.handlers import would_catch
from teletensor._core.layouts import LAYOUTS, SCALARS, Layout
from teletensor._core.operands import NotAnOperandError, Window
from teletensor._core.values import Cell, Value, View
from teletensor._remote.op_table import LITERAL, WHOLE, Key, OpTable, is_large
from teletensor._transport.outbox import Batch
from teletensor._transport.sites import IS_OWN, Site
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol import failing, functions, literals, ops
from teletensor_protocol.errors import Error, OutOfMemoryError
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.specs import SCALAR_SPECS, Spec
from teletensor_protocol.v1 import service_pb2 as pb

T = TypeVar("T")
Words: TypeAlias = tuple[int, ...]

_INT, _FLOAT = LAYOUTS[SCALAR_SPECS[int]], LAYOUTS[SCALAR_SPECS[float]]
_INT64 = literals.INT64_RANGE
_CALLER_DEPTH = 4  # past `dispatch`, its caller, and the function or operator that called that
_SHORTER_DEPTH = 3  # past `combine` or `store`, and the operator
_MAX_FREES = 8  # more of them count towards the batch's size
_new: Any = object.__new__
_SMALL = 512  # elements
_NEW = Effect.NEW
_STORE = ops.strided.strided_update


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
            self.counts = Counts()
            self._check: _Check | None = None  # put off until the end of `atomic`
            self._declared: weakref.WeakSet[Function] = weakref.WeakSet()
        first = None if self.home is self else self.home._table
        self._table: OpTable = OpTable(self.link.welcome.ops, self.wire_name, first)
        self._entries = self._table.entries

    def submit(
        self,
        op: Op,
        attrs: Attrs,
        operands: Any,
        cell: Cell | None = None,
        view: View | None = None,
    ) -> list[Value]:
        """As `dispatch`. On small arrays this sets the pace, so its calls are written out."""
        try:
            frame = _getframe(_CALLER_DEPTH)
        except ValueError:
            frame = _getframe(1)
        while IS_OWN[frame.f_code.co_filename] and frame.f_back:
            frame = frame.f_back
        outbox = self.outbox
        try:  # as `Outbox.locked` does
            outbox.lock.acquire()
            key: Any = [op, attrs]
            check = has_integers = values = count_of_mask = None
            x: Any
            if op.effect is not _NEW:
                # Elements would keep old values alive. An update of one replaces no array.
                if outbox.deferred and (cell or not operands or type(operands[0]) is not Element):
                    outbox.keep_deferred()
                if op.takes_function:
                    key[1] = _without_functions(attrs)
            batch = outbox.open
            if batch is None or batch.op_count >= batch.max_ops:
                batch = outbox.batch()

            if cell is None:
                words = [0, 0]  # the op's number and its output go first
            else:
                x = cell.value
                whole = x.spec
                if view is None:
                    key += whole, WHOLE, _INT, WHOLE
                    words = [0, 0, x.id, 0]
                else:
                    key += view.layout, whole.strides, _INT, WHOLE
                    words = [0, 0, x.id, view.offset, *view.layout.words, 0]
            for x in operands:
                if isinstance(x, Window):
                    place = x._view
                    x = x._cell
                    if x.shared_key or (x := x.value).owner is not self:
                        raise NotAnOperandError
                    if place is not None:
                        if type(place) is not View or place.part is not None:
                            raise NotAnOperandError
                        if type(x) is Element and x.keep():
                            raise _StartAgainError
                        key += place.layout, x.spec.strides
                        words += x.id, place.offset
                        words += place.layout.words
                        continue
                kind = type(x)
                if kind is Value:
                    key += x.spec, WHOLE
                    words.append(x.id)
                elif kind is float:
                    key += _FLOAT, WHOLE
                    words.append(len(batch.floats))
                    batch.floats.append(x)
                elif kind is Element:
                    if type(x.source) is not tuple:
                        key += x.spec, WHOLE
                        words.append(x.source.id)
                        continue
                    array, offset, increment = x.source
                    key += x.layout, array.spec.strides
                    words += array.id, offset
                    del array
                    if increment and x.keep():
                        raise _StartAgainError
                elif kind is int and (not x or ((has_integers := True) and x in _INT64)):
                    key += _INT, WHOLE
                    words.append(x)
                elif kind in SCALAR_SPECS:
                    key += SCALAR_SPECS[kind], LITERAL
                    words.append(len(batch.scalars))
                    batch.scalars.append(literals.encode(x))
                else:
                    raise NotAnOperandError

            key = tuple(key)
            entry = self._entries.get(key) if op.is_cacheable else None
            if op.takes_function:
                self._declare(batch, attrs)
            words[0], plan, outputs, output = entry or self._table.add(batch, key, attrs)
            if outbox.deferred and (output is None or prod(output.shape) > _SMALL):  # noqa: SIM102
                if outbox.keep_deferred():  # the room that their arrays take may be needed
                    raise _StartAgainError
            home, site = self.home, (frame.f_code, frame.f_lasti)
            words[1] = first = home.next_id
            if output is None or has_integers:
                errors = plan.errors
                if has_integers:
                    ahead: Any = () if cell is None else (Window(cell, view), 0)
                    errors = plan.errors_with(op, attrs, [*ahead, *operands])
                if cell is None and len(outputs) == 1 and outputs[0].strides is None:  # noqa: SIM102
                    if (count_of_mask := home.counts.of_op(op, operands)) and errors:
                        errors = errors_if_equal(op, attrs, operands)
                batch.can_fail |= bool(errors)
                if output is None and is_large(outputs):
                    errors = _note_large(batch, op, errors)
                    if cell is None:
                        outbox.uploads.note_allocation(_bytes_of(outputs))
                if errors and would_catch(errors):
                    check = self._add_check(batch, first, cell)
            if cell is not None:
                output = whole
            if output is not None:
                home.next_id = first + 1
                values = [value := _new(Value)]
                value.owner = self
                value.id = first
                value.spec = output
                value.site = site
                value.tape_key = None
                value.__del__ = MethodType(self.free, -first)
            else:  # an op with no outputs takes an id too, to be known by if it fails
                home.next_id = first + (len(outputs) or 1)
                values = _values(self, first, outputs, site)
                if count_of_mask:
                    home.counts.note(values[0], count_of_mask)
            batch.sites[first] = site
            batch.op_count += 1
            if dropped := outbox.dropped:
                if (count := len(dropped)) > _MAX_FREES:
                    outbox.add_frees()
                else:
                    batch.code += dropped
                    del dropped[:count]
            batch.code += words
            if cell is not None:
                batch.last_store = batch.op_count
                x = None  # like the operands, it may hold the old value
                operands.clear()
                self.rebind(cell, values[0])
                outbox.add_frees()  # so that the server may write over the old value
        except _StartAgainError:
            pass  # without the lock, since the op may have to wait
        finally:
            try:  # noqa: SIM105
                outbox.lock.release()
            except RuntimeError:
                pass
        if values is None:
            x = None
            return self.submit(op, attrs, operands, cell, view)
        if check is not None:
            self._await(check)
        return values

    # ---- The same records by a shorter way, for the two kinds of op that loops are made of

    def combine(self, op: Op, x: Any, y: Any, depth: int = _SHORTER_DEPTH) -> Value | None:
        """An op with one new result, on two handles or a handle and a float.

        For anything that is large, observed, can fail or needs converting, it gives None, having
        written nothing, and the op is for `dispatch`.
        """
        if is_observed() or errstate.current():
            return None
        outbox = self.outbox
        try:
            outbox.lock.acquire()
            batch = outbox.open
            if batch is None or batch.op_count >= batch.max_ops:
                batch = outbox.batch()
            x_key, x_base, x_words = self._operand(batch, x)
            y_key, y_base, y_words = self._operand(batch, y)
            key = op, (), x_key, x_base, y_key, y_base
            number, _, _, spec = self._entries.get(key) or self._table.add(batch, key, ())
            if spec is None or (outbox.deferred and prod(spec.shape) > _SMALL):
                return None
            return self._append(batch, number, x_words + y_words, spec, depth)
        except NotAnOperandError:
            return None
        except Error as error:
            hide_own_frames(error)
            raise
        finally:
            try:  # noqa: SIM105
                outbox.lock.release()
            except RuntimeError:
                pass

    def store(
        self, cell: Cell, offset: int, layout: Layout, attrs: Attrs, x: Any
    ) -> tuple[int, Value] | None:
        """Likewise an update of a window on a plain cell. An assignment must need no cast.

        It gives the old value's id, and the new value.
        """
        if cell.readers or is_observed() or (attrs is not ASSIGNING and errstate.current()):
            return None
        outbox = self.outbox
        try:
            outbox.lock.acquire()
            element: Any = None
            if outbox.deferred:
                if isinstance(x, Window) and type(x._cell.value) is Element and x._view is None:
                    element = x._cell.value
                outbox.keep_deferred(element)
            batch = outbox.open
            if batch is None or batch.op_count >= batch.max_ops:
                batch = outbox.batch()
            if type(old := cell.value) is not Value:
                return None
            if element and type(element.source) is tuple and element.source[0] is old:
                _, at, increment = element.source
                if not increment or at != offset or layout.words or attrs is not ASSIGNING:
                    return None
                attrs, x = increment
                del increment
                x_key, x_base, words = _scalar(batch, element.layout, x)
            else:
                element = None
                x_key, x_base, words = self._operand(batch, x)
            key = _STORE, attrs, layout, old.spec.strides, _INT, WHOLE, x_key, x_base
            number, _, _, spec = self._entries.get(key) or self._table.add(batch, key, attrs)
            if spec is None or self.home._check:
                return None
            words = (old.id, offset) + layout.words + (0,) + words  # noqa: RUF005
            cell.value = self._append(batch, number, words, old.spec)
            done = old.id, cell.value
            batch.last_store = batch.op_count
            if element:
                element.source = cell.value, offset, None
            del old, x
            frees = outbox.dropped[:_MAX_FREES]  # so that the server may write over the old value
            batch.code += frees
            del outbox.dropped[: len(frees)]
            return done
        except NotAnOperandError:
            return None
        finally:
            try:  # noqa: SIM105
                outbox.lock.release()
            except RuntimeError:
                pass

    def _operand(self, batch: Batch, x: Any) -> tuple[Any, Any, Words]:
        """Its two parts of a key, and its words."""
        if type(x) is float:
            batch.floats.append(x)
            return _FLOAT, WHOLE, (len(batch.floats) - 1,)
        if type(x) is int:
            return _INT, WHOLE, (x,)
        view, cell = x._view, x._cell
        value = cell.value
        if value.owner is self and not cell.shared_key:
            if type(value) is Value:
                if view is None:
                    return value.spec, WHOLE, (value.id,)
                if type(view) is View and view.part is None:
                    layout = view.layout
                    return layout, value.spec.strides, (value.id, view.offset) + layout.words  # noqa: RUF005
            elif view is None:
                return _scalar(batch, value.layout, value.source)
        raise NotAnOperandError

    def _append(
        self, batch: Batch, number: int, words: Words, spec: Spec, depth: int = _SHORTER_DEPTH
    ) -> Value:
        try:
            frame = _getframe(depth)
        except ValueError:
            frame = _getframe(1)
        while IS_OWN[frame.f_code.co_filename] and frame.f_back:
            frame = frame.f_back
        home, value = self.home, _new(Value)
        value.id = first = home.next_id
        home.next_id = first + 1
        value.owner = self
        value.spec = spec
        value.tape_key = None
        value.site = batch.sites[first] = frame.f_code, frame.f_lasti
        value.__del__ = MethodType(self.free, -first)
        batch.op_count += 1
        if dropped := self.outbox.dropped:
            if (count := len(dropped)) > _MAX_FREES:
                self.outbox.add_frees()
            else:
                batch.code += dropped
                del dropped[:count]
        batch.code += (number, first) + words  # noqa: RUF005
        return value  # type: ignore[no-any-return]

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

    def constant(self, number: Any) -> Value:
        """One of NumPy's scalars. It may be asked for in the middle of another op's record."""

        def write() -> Value:
            outbox, attrs = self.outbox, (("shape", ()), ("dtype", number.dtype))
            was_kept = outbox.keeps_batch
            try:
                outbox.keeps_batch = outbox.open is not None
                [value] = self.submit(ops.creation.full, attrs, [number.item()])
            finally:
                outbox.keeps_batch = was_kept
            value.spec = SCALARS[number.dtype].spec
            return value

        return self.outbox.locked(write)

    def keep(self, element: Element) -> None:
        self.outbox.locked(self._keep, element)

    def _keep(self, element: Element) -> None:
        """Its own record: a copy, or with an increment an update of a copy."""
        batch = self.outbox.batch()
        if type(element.source) is not tuple:
            return
        array, offset, increment = element.source
        key: Key = ops.manipulation.copy, (), element.layout, array.spec.strides
        words: Words = array.id, offset
        if increment:
            x_key, x_base, x_words = _scalar(batch, element.layout, increment[1])
            key = _STORE, increment[0], *key[2:], _INT, WHOLE, x_key, x_base
            words += 0, *x_words
        number = (self._entries.get(key) or self._table.add(batch, key, key[1]))[0]
        element.source = self._append(batch, number, words, element.spec)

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


def _scalar(batch: Batch, layout: Layout, x: Any) -> tuple[Any, Any, Words]:
    """As `Encoder._operand`, for an element's source or an increment's operand."""
    if type(x) is tuple:
        array, offset, increment = x
        if increment:
            raise NotAnOperandError
        return layout, array.spec.strides, (array.id, offset)
    if type(x) is Value:
        return layout, WHOLE, (x.id,)
    if type(x) is int:
        return _INT, WHOLE, (x,)
    batch.floats.append(x)
    return _FLOAT, WHOLE, (len(batch.floats) - 1,)


def _values(owner: Encoder, first: int, specs: Sequence[Spec], site: Site) -> list[Value]:
    """In `submit`, this comprehension would turn its variables into slower cells."""
    return [Value(owner, value_id, spec, site) for value_id, spec in enumerate(specs, first)]


def _bytes_of(outputs: Sequence[Spec]) -> int:
    return sum(x.nbytes for x in outputs if x.is_known)


def _note_large(batch: Batch, op: Op, errors: failing.Errors) -> failing.Errors:
    """The batch is held open for the rest of the formula, and the op can run out of memory."""
    batch.last_large = batch.op_count + 1
    allocates = op.effect is Effect.NEW or op.effect is Effect.CALL
    return (*errors, OutOfMemoryError) if allocates else errors
