"""Runs batches."""

import contextlib
import functools
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from teletensor_protocol import errors
from teletensor_protocol.errors import CancelledError, InvalidValueError, StateError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.on_numpy.quick import INLINE_SIZE
from teletensor_server.backends.on_numpy.steps import cut
from teletensor_server.engine import variables
from teletensor_server.engine.failures import BatchFailures
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.lookahead import Lookahead
from teletensor_server.engine.numbered import NumberedOp, NumberedOps
from teletensor_server.engine.parallel_group import Helpers, ParallelGroup
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import (
    DeferredOutput,
    Entry,
    Failed,
    TensorTable,
    failure_of,
    missing,
)
from teletensor_server.ir import records
from teletensor_server.ir.records import Windows
from teletensor_server.ir.steps import describe_failure
from teletensor_server.runtime import halting, shared_slots
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.threads import Threads

_OPS_PER_COMMAND = 10  # roughly, in time
_TIMED_COMMANDS = ("file", "load", "register_function", "save", "sync")
_SMALL_ANSWER_BYTES = 4096
_SPARE_HANDLES = 1024
_MAX_INLINE_WORDS = 1024
_MAX_INLINE_SECONDS = 0.001
_MAX_INLINE_BYTES = 1 << 17  # of an upload, or of an answer
_MAX_INLINE_FREE_BYTES = 1 << 20


class Requests(Protocol):
    """What answers the commands that are no ops."""

    @property
    def handlers(self) -> Mapping[str, tuple[Callable[[Any, Job], Any], str | None]]:
        """Each command's handler, and the field of `Result` for its answer."""

    def read(self, ids: Sequence[int], into: pb.Reply) -> None: ...


class Interpreter:
    """What one attachment's batches have in common."""

    def __init__(
        self, table: TensorTable, functions: FunctionLibrary, requests: Requests, threads: Threads
    ) -> None:
        self.table, self.requests = table, requests
        self.numbered = NumberedOps(table, functions)
        self.helpers = Helpers(threads)


class BatchRun:
    """One batch. The event loop may begin it, and a thread then takes over where that stopped."""

    def __init__(self, interpreter: Interpreter, batch: pb.Batch, job: Job) -> None:
        self._interpreter, self._batch, self._job = interpreter, batch, job
        self._table = table = interpreter.table
        self._message = pb.ServerMessage()
        self._reply = self._message.reply
        self._reads = batch.reads[:]
        self._answered_bytes = 0
        self._held: Lookahead | ParallelGroup | None = None  # the ops that have not run yet
        self._records: Iterable[tuple[NumberedOp | None, int, list[Any]]] = records.decode(
            batch, interpreter.numbered.by_number, table.entries, missing, table.note_early_free
        )
        self._stopwatch = Stopwatch(self._reply, table.backend) if batch.is_timed else None
        if self._stopwatch:
            self._records = self._stopwatch.timing(self._records)

    @functools.cached_property
    def _failures(self) -> BatchFailures:
        return BatchFailures(self._table, self._batch, self._reply)

    @np.errstate(all="ignore")  # as on the jobs' threads
    def run_inline(self) -> bytes | None:
        """As `run`, or None once there is something that could hold up the event loop.

        The two thread switches would cost a small round trip about a third of its time.
        """
        table, reads = self._table, self._reads
        code = self._batch.code[: _MAX_INLINE_WORDS + 1]
        if len(code) > _MAX_INLINE_WORDS or len(reads) > _MAX_INLINE_WORDS:
            return None
        is_awaited = reads or self._batch.checks
        if not is_awaited or table.unseen or self._stopwatch or self._job.cancelled:
            return None
        for word in code:
            freed = word < 0 and table.entries.get(-word)
            if freed and not _is_local(freed, _MAX_INLINE_FREE_BYTES):
                return None
        limit = min(table.backend.fusion.min_size, INLINE_SIZE)
        if not halting.try_to_begin(self._job):
            return None
        has_ended = self._run_records(limit, time.perf_counter() + _MAX_INLINE_SECONDS)
        halting.end()
        table.recount()
        most = _MAX_INLINE_BYTES // (len(reads) or 1)
        for tensor_id in reads:
            has_ended = has_ended and _is_local(table.entries.get(tensor_id), most)
        return self._answer() if has_ended else None

    def run(self) -> bytes:
        """Returns the serialized `ServerMessage` with the batch's reply."""
        if self._table.unseen:
            self._table.excuse(self._batch.excused)
        if self._interpreter.numbered.resting:
            self._interpreter.numbered.wake()
        self._run_records(0, None)
        if self._stopwatch:
            self._stopwatch.start("")
        shared_slots.take_turns(self._job, ())
        self._table.user.failed_ops += len(self._reply.failed)
        return self._answer()

    def _answer(self) -> bytes:
        batch, reply, table = self._batch, self._reply, self._table
        reply.sequence = batch.sequence
        try:
            may_drop = table.unseen and batch.takes_dropped and not self._job.cancelled
            if may_drop and (dropped := table.take_dropped(self._reads)):
                reply.dropped.CopyFrom(dropped)
            else:
                self._interpreter.requests.read(self._reads, reply)
        except Exception as error:
            reply.read_failure.CopyFrom(failure_of(error))
        table.report_unseen(reply)
        if len(table.entries) + _SPARE_HANDLES < table.capacity:
            reply.spare_bytes = max(table.account.free_bytes, 0)
        return self._message.SerializeToString()

    def _run_records(self, limit: int, deadline: float | None) -> bool:
        """The hot loop. No local outlives a record holding a Value: that would force a copy.

        On the event loop it has a deadline, and gives False at the first record that it leaves.
        It has a limit there too, in place of each op's own.
        """
        job, table = self._job, self._table
        entries, account = table.entries, job.account
        room = capacity = table.capacity
        try:
            for op, output, operands in self._records:
                if job.is_alerted and job.check_cancelled():
                    room = 0
                if deadline and time.perf_counter() > deadline:
                    room = 0
                if op and op.quick and len(entries) < room:
                    try:
                        entries[output] = op.quick(account, operands, limit or op.limit)
                        continue
                    except Exception:
                        pass  # a step does the work, or says what is wrong
                elif op and self._held and self._held.take(op, output, operands):
                    operands.clear()
                    continue
                if deadline and not (room and op is None and self._is_small_upload(output)):
                    self._records = itertools.chain([(op, output, operands)], self._records)
                    return False
                self._submit(op, output, operands) if op else self._run_command(output)
                room = 0 if self._held else capacity  # nothing overtakes the ops that are held
        except Exception as error:
            malformed = InvalidValueError(f"malformed batch: {error}")
            self._reply.malformed.CopyFrom(errors.to_failure(malformed))
        self._records = ()
        if self._held:
            self._release([])
        return True

    def _is_small_upload(self, index: int) -> bool:
        commands = self._batch.commands
        if not (0 <= index < len(commands) and commands[index].HasField("put")):
            return False
        put = commands[index].put
        is_small = len(put.tensor.data) <= min(_MAX_INLINE_BYTES, self._job.account.free_bytes)
        return is_small and not put.device and self._table.backend.first.is_numpy

    def _submit(self, op: NumberedOp, output: int, operands: list[Any]) -> None:
        if op.output_count > 1:
            self._table.check_free(range(output, output + op.output_count))
        was_holding = self._held is not None
        if was_holding:
            self._release(operands)
            if self._stopwatch:
                self._stopwatch.start(op.label)
        if op.may_open and op.credit >= 0 and self._open(op, output, operands):
            return operands.clear()
        if (was_holding or op.may_open) and self._run_quickly(op, output, operands):
            return operands.clear()
        words = operands.copy()
        windows = op.take_windows(operands) if op.has_windows else {}
        self._run_op(op, output, operands, windows, words)
        words.clear()
        return operands.clear()

    def _open(self, op: NumberedOp, output: int, words: list[Any]) -> bool:
        if self._job.cancelled:
            return False
        numbered = self._interpreter.numbered
        lookahead = Lookahead(numbered, self._job, self._failures, self._stopwatch)
        if is_taken := lookahead.take(op, output, words):
            self._hold(lookahead)
        return is_taken

    def _run_quickly(self, op: NumberedOp, output: int, words: list[Any]) -> bool:
        """For a record that was offered to a lookahead first."""
        table, job = self._table, self._job
        if op.quick and not job.cancelled and len(table.entries) < table.capacity:
            try:
                table.entries[output] = op.quick(job.account, words, table.backend.fusion.min_size)
            except Exception:
                return False
            return True
        return False

    def _release(self, wanted: list[Any]) -> None:
        """Runs the ops that were held back, and puts their results among the `wanted`."""
        held, self._held = self._held, None
        assert held
        held.run(wanted)
        self._job.task = None
        if DeferredOutput in map(type, wanted):
            wanted[:] = [x.entry if type(x) is DeferredOutput else x for x in wanted]
        if self._stopwatch:
            self._stopwatch.is_holding = False

    def _hold(self, held: Lookahead | ParallelGroup) -> None:
        self._held = held
        if self._stopwatch:
            self._stopwatch.is_holding = True

    def _run_op(
        self, op: NumberedOp, output: int, operands: list[Any], windows: Windows, words: list[Any]
    ) -> None:
        """It may hold the op back if it has the record's `words`."""
        job, table, step = self._job, self._table, None
        try:
            step = op.step_for(operands, windows)
            if step is not None:
                if job.cancelled:
                    raise CancelledError("the op was cancelled")
                table.check_count(op.output_count)
                if words and step.traits and step.traits.is_large and self._open(op, output, words):
                    return None
                words.clear()
                job.task = op.label, time.monotonic()
                table.backend.fetch(step, job, operands)
                if windows:
                    op.cut_windows(job, operands, windows)
                return table.entries.update(enumerate(step.run(job, operands), output))
            if not any(map(variables.slot_in, operands)):
                raise StateError("an input has failed")
        except Exception as error:
            cause = describe_failure(error, step.op) if step else errors.translate(error)
            self._cut_what_is_left(op, operands, windows)
            failed = self._failures.outputs_of(op, output, operands, cause)
            for tensor_id, entry in enumerate(failed, output):
                table.keep_regardless(tensor_id, entry)
        else:
            words.clear()
            run = functools.partial(self._run_op, op, output, operands, windows, words)
            is_long = functools.partial(self._is_long, op, operands, windows)
            variables.run_on_values(run, is_long, operands, op.written, table.entries, output, job)
        finally:
            job.task = None

    def _is_long(self, op: NumberedOp, operands: list[Any], windows: Windows) -> bool:
        """Whether it is an update that will be made on a copy, for which there is room."""
        if not op.written or op.replaces:
            return False
        try:
            step, job = op.step_for(operands, windows), self._job
            is_long = step and step.is_long and step.is_long(job)
            return bool(is_long and job.account.make_room(operands[0].spec.nbytes))
        except Exception:  # it meets the same error in its turn
            return False

    def _cut_what_is_left(self, op: NumberedOp, operands: list[Any], windows: Windows) -> None:
        """A failed op may hand on an input, and a tensor must not then stand in for its window."""
        for i, window in windows.items():
            if i == 0 and op.writes_window:
                continue
            whole, operands[i] = operands[i], None
            if isinstance(whole, Failed):
                operands[i] = Failed(whole.failure)
            elif op.falls_back or op.replaces or i in op.replaced:
                with contextlib.suppress(Exception):
                    operands[i] = cut(self._job, whole, *window)

    def _run_command(self, index: int) -> None:
        job, table, numbered = self._job, self._table, self._interpreter.numbered
        if not 0 <= index < len(self._batch.commands):
            raise InvalidValueError(f"there is no command {index}")
        command = self._batch.commands[index]
        kind = command.WhichOneof("kind")
        if self._held and kind not in self._held.passes:
            self._release([])
        if job.is_alerted:
            job.check_cancelled(_OPS_PER_COMMAND)
        if self._stopwatch:
            self._stopwatch.start(kind if kind in _TIMED_COMMANDS else "")
        if kind == "together":
            count, helpers = command.together.count, self._interpreter.helpers
            self._hold(ParallelGroup(count, helpers, table, job, self._failures, self._stopwatch))
        elif kind == "define":
            numbered.define(command.define)
        elif kind == "put":
            self._put(command.put)
        elif kind == "recover":
            table.check_free([command.recover.output])
            table.keep_regardless(command.recover.output, table.recover(command.recover.id))
        elif kind in self._interpreter.requests.handlers:
            self._answer_request(index, kind, command.ListFields()[0][1])
            if kind == "remove_function":
                numbered.forget_functions()
        else:
            raise InvalidValueError(f"command {index} is empty, or too new for this server")

    def _answer_request(self, index: int, kind: str, request: Any) -> None:
        handler, field = self._interpreter.requests.handlers[kind]
        try:
            with halting.resting(), self._job.doing(kind):
                answer = handler(request, self._job)
            if field and (nbytes := answer.ByteSize()) > _SMALL_ANSWER_BYTES:
                self._table.user.check_replies(self._answered_bytes + nbytes)
                self._answered_bytes += nbytes
        except Exception as error:
            answer, field = failure_of(error), "failure"
        if field:
            self._reply.results[index].CopyFrom(pb.Result(**{field: answer}))

    def _put(self, put: pb.Put) -> None:
        table = self._table
        table.check_free([put.id])
        try:
            table.entries[put.id] = table.load(put.tensor, table.backend.find(put.device))
        except Exception as error:
            failure = self._failures.originate(errors.translate(error, "upload"), put.id)
            table.keep_regardless(put.id, Failed(failure))


def _is_local(entry: Entry | None, max_bytes: int) -> bool:
    """Whether it is a NumPy array of no more than that size, no view, and not spilled."""
    if type(entry) is not Value or entry.spec.device is not None:
        return False
    return entry.base is None and entry.nbytes <= max_bytes and hasattr(entry, "array")
