"""Runs the records of a batch. service.proto describes them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol

from teletensor_protocol import MAX_OP_NUMBER, errors, literals
from teletensor_protocol.errors import CancelledError, InvalidValueError, StateError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine import parallel_group, shortcuts, steps, variables
from teletensor_server.engine.function_library import FunctionLibrary
from teletensor_server.engine.numbered import INTEGERS, TINY_BYTES, NumberedOp
from teletensor_server.engine.stopwatch import Stopwatch
from teletensor_server.engine.table import MAX_ID, Failed, TensorTable, failure_of, missing
from teletensor_server.fusion.eager import Execution
from teletensor_server.fusion.window import Window
from teletensor_server.runtime import shared_slots
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.workers import Workers

_OPS_PER_COMMAND = 10  # roughly, in time
_MAX_CHECKED = 64
# The commands that may stand among the ops of a group, since they touch no tensor.
_PREPARATIONS = ("define", "register_function")
_TIMED_COMMANDS = ("file", "load", "register_function", "save", "sync")


class Requests(Protocol):
    """What answers the commands that are no ops."""

    @property
    def handlers(self) -> Mapping[str, tuple[Callable[[Any, Job], Any], str | None]]:
        """Each command's handler, and the field of `Result` for its answer."""

    def read(self, ids: Sequence[int], into: pb.Reply) -> None: ...


def _is_preparation(batch: pb.Batch, index: int) -> bool:
    is_there = 0 <= index < len(batch.commands)
    return is_there and batch.commands[index].WhichOneof("kind") in _PREPARATIONS


class Interpreter:
    """Holds one attachment's table of numbered ops."""

    def __init__(
        self, table: TensorTable, functions: FunctionLibrary, requests: Requests, workers: Workers
    ) -> None:
        self._table = table
        self._functions = functions
        self._requests = requests
        self._helpers = parallel_group.Helpers(workers, table.user)
        self.numbered: dict[int, NumberedOp] = {}
        self._answered_bytes = 0  # in the present batch
        self._checks: Collection[int] = ()  # likewise
        self._stopwatch: Stopwatch | None = None  # if that is timed

    def run(self, batch: pb.Batch, job: Job) -> bytes:
        """Returns the serialized `ServerMessage` with the batch's reply."""
        message = pb.ServerMessage()
        reply = message.reply
        reply.sequence, self._answered_bytes = batch.sequence, 0
        self._checks = set(batch.checks[:])
        if self._table.unseen:
            self._table.excuse(batch.excused)
        self._stopwatch = (
            Stopwatch(self.numbered, reply, self._table.backend) if batch.is_timed else None
        )
        try:
            self._run_records(batch, job, reply)
        except Exception as error:
            malformed = InvalidValueError(f"malformed batch: {error}")
            reply.malformed.CopyFrom(errors.to_failure(malformed))
        if self._stopwatch:
            self._stopwatch.start("")
            self._stopwatch = None
        shared_slots.take_turns(job, ())
        try:
            may_drop = batch.takes_dropped and self._table.unseen and not job.cancelled
            if may_drop and (dropped := self._table.take_dropped(batch.reads)):
                reply.dropped.CopyFrom(dropped)
            else:
                self._requests.read(batch.reads[:], reply)
        except Exception as error:
            reply.read_failure.CopyFrom(failure_of(error))
        self._table.report_unseen(reply)
        self._table.user.failed_ops += len(reply.failed)
        return message.SerializeToString()

    def _run_records(self, batch: pb.Batch, job: Job, reply: pb.Reply) -> None:
        """The hot loop. No local outlives a record holding a Value: that would force a copy."""
        entries, account = self._table.entries, job.account
        numbered_ops = self._stopwatch or self.numbered
        capacity = self._table.capacity
        # Slices, because iterating over a repeated field ends in a costly IndexError.
        code, scalars = batch.code[:], list(map(literals.decode_scalar, batch.scalars[:]))
        tables = (entries, INTEGERS, batch.floats[:], scalars)  # by `Define.Source`
        position, end = 0, len(code)
        code += [0] * shortcuts.LOOKAHEAD
        while position < end:
            word = code[position]
            if word < 0:
                entries.pop(-word, None)
                position += 1
                continue
            numbered = numbered_ops.get(word)
            start = position + 2
            position = start if numbered is None else start + numbered.arity
            if position > end:
                raise InvalidValueError("its last record is cut short")
            if numbered is None:
                if word:
                    raise InvalidValueError(f"no op has the number {word}")
                if count := self._run_command(batch, code[start - 1], job, reply):
                    position = self._run_group(batch, code, position, tables, count, job, reply)
                continue
            output, shortcut = code[start - 1], numbered.shortcut
            if job.is_alerted and job.check_cancelled():
                shortcut = None
            if shortcut and output > 0 and output not in entries and len(entries) < capacity:
                try:
                    value = shortcut(account, tables, code, start)
                except Exception as error:
                    cause = steps.describe_failure(error, numbered.step.op)
                    self._fail(numbered, output, [], cause, reply)
                    continue
                if value is not None:
                    entries[output] = value
                    del value
                    continue
            if numbered.is_large and not job.cancelled:
                reached = self._run_window(batch, code, start - 2, tables, job, reply)
                if reached >= position:
                    position = reached
                    continue
            outputs = range(output, output + numbered.output_count)
            if output <= 0 or outputs.stop > MAX_ID or not entries.keys().isdisjoint(outputs):
                self._table.check_free(outputs)
            operands = self._gather(
                numbered.sources, numbered.take_cuts(code[start:position]), tables
            )
            # The frees that follow an op come first, so that it can have their buffers.
            while code[position] < 0 and -code[position] not in outputs:
                entries.pop(-code[position], None)
                position += 1
            self._run_op(numbered, output, operands, job, reply)
            del operands

    def _run_window(
        self,
        batch: pb.Batch,
        code: list[int],
        position: int,
        tables: Sequence[Any],
        job: Job,
        reply: pb.Reply,
    ) -> int:
        """Runs a large op with those after it, and returns the position of the next record."""
        window = Window(self._table, self.numbered, self._functions)
        try:
            return window.read(
                batch, code, position, tables, lambda i: self._run_command(batch, i, job, reply)
            )
        finally:
            if self._stopwatch:
                self._stopwatch.count([*window.ops.values()][1:])  # the first has been looked up
            Execution(
                window,
                self._table.entries,
                job,
                lambda op, output, operands: self._run_op(op, output, operands, job, reply),
                lambda op, output, error: self._fail(op, output, [], error, reply),
                self._stopwatch,
            ).run()

    def _run_group(
        self,
        batch: pb.Batch,
        code: list[int],
        position: int,
        tables: Sequence[Any],
        count: int,
        job: Job,
        reply: pb.Reply,
    ) -> int:
        """Runs the ops after a `Together`, and returns the position of the next record.

        The client is not believed: the group ends at the first record that depends on it, or is
        out of the ordinary in any way.
        """
        entries, end = self._table.entries, len(code) - shortcuts.LOOKAHEAD
        members: list[parallel_group.Member] = []
        promised: set[int] = set()  # the ids of their outputs
        try:
            while position < end:
                word, output, start = code[position], code[position + 1], position + 2
                if word < 0 and -word not in promised:
                    entries.pop(-word, None)
                    position += 1
                    continue
                if word < 0 or start > end or len(members) == min(count, parallel_group.MAX_OPS):
                    break
                if word == 0 and _is_preparation(batch, output):
                    self._run_command(batch, output, job, reply)
                    position = start
                    continue
                numbered = self.numbered.get(word)
                if numbered is None or start + numbered.arity > end or numbered.windows:
                    break
                outputs = range(output, output + numbered.output_count)
                is_taken = not (promised.isdisjoint(outputs) and entries.keys().isdisjoint(outputs))
                if is_taken or output <= 0 or outputs.stop > MAX_ID:
                    break
                words = code[start : start + numbered.arity]
                member = parallel_group.Member(
                    numbered, output, self._gather(numbered.sources, words, tables)
                )
                if not self._prepare_member(member, len(promised)):
                    break
                members.append(member)
                promised.update(outputs)
                position = start + numbered.arity
        finally:
            if self._stopwatch:
                self._stopwatch.count(together_ops := [x.numbered for x in members])
                self._stopwatch.start_on(together_ops)
            self._helpers.run(members, job)
            for member in members:
                self._store(member, reply)
        return position

    def _prepare_member(self, member: parallel_group.Member, promised: int) -> bool:
        """False leaves the op to the ordinary path: it has an input that has failed, is shared
        or is not there yet, or it is about to be refused.
        """
        numbered, inputs = member.numbered, steps.specs_of(member.operands)
        if None in inputs:
            return False
        is_stale = numbered.takes_function and numbered.revision != self._functions.revision
        try:
            self._table.check_count(promised + numbered.output_count)
            is_ready = not is_stale and inputs == numbered.inputs
            member.step = numbered.step if is_ready else numbered.prepare(inputs, self._functions)
        except Exception:
            return False
        return True

    def _store(self, member: parallel_group.Member, reply: pb.Reply) -> None:
        if isinstance(member.outcome, Exception):
            self._fail(member.numbered, member.output, member.operands, member.outcome, reply)
        else:
            self._table.entries.update(enumerate(member.outcome, member.output))

    def _gather(self, sources: Sequence[int], words: list[int], tables: Sequence[Any]) -> list[Any]:
        entries = self._table.entries
        if not any(sources) and all(tensors := list(map(entries.get, words))):
            return tensors
        return [
            tables[source][word]
            if 0 < source < pb.Define.WINDOW
            else entries.get(word) or missing(word)
            for source, word in zip(sources, words, strict=True)
        ]

    def _run_op(
        self, numbered: NumberedOp, output: int, operands: list[Any], job: Job, reply: pb.Reply
    ) -> None:
        inputs, step = steps.specs_of(operands), numbered.step
        has_changed = inputs != numbered.inputs
        if has_changed and None in inputs and any(map(variables.slot_in, operands)):
            run = functools.partial(self._run_op, numbered, output, operands, job, reply)
            variables.run_on_values(
                run, operands, numbered.written, self._table.entries, output, job
            )
            return
        try:
            is_stale = numbered.takes_function and numbered.revision != self._functions.revision
            if is_stale or has_changed:
                step = None
                if None in inputs:
                    raise StateError("an input has failed")
                step = numbered.prepare(inputs, self._functions)
            if job.cancelled:
                raise CancelledError("the op was cancelled")
            self._table.check_count(numbered.output_count)
            self._table.entries.update(enumerate(step.run(job, operands), output))
        except Exception as error:
            cause = (
                errors.translate(error) if step is None else steps.describe_failure(error, step.op)
            )
            self._fail(numbered, output, operands, cause, reply)

    def _fail(
        self, op: NumberedOp, output: int, operands: list[Any], error: Exception, reply: pb.Reply
    ) -> None:
        """Fails the op's outputs: with the first failure among its inputs, if there is one."""
        if op.falls_back and (good := [x for x in operands if isinstance(x, Value)]):
            self._table.keep_regardless(output, good[0])
            return
        count = op.output_count
        new = [x for x in operands[:count] if isinstance(x, Value)]
        has_failed_old = op.replaces and any(isinstance(x, Failed) for x in operands[count:])
        if has_failed_old and op.promises(steps.specs_of(new)):  # nothing of the old is needed
            for tensor_id, value in enumerate(new, output):
                self._table.keep_regardless(tensor_id, value)
            return
        failure = next((x.failure for x in operands if isinstance(x, Failed)), None)
        if failure is None:
            failure = self._originate(error, output, reply)
        elif not failure.origin:  # an unknown id or an unfinished upload: it is this op's fault
            failure = self._originate(errors.of_kind(failure.kind, failure.message), output, reply)
        olds = [operands[index] for index in op.written]
        for index in range(count):
            old = olds[index] if index < len(olds) else None
            old = old.last_good if isinstance(old, Failed) else old
            last_good = old if isinstance(old, Value) else None
            self._table.keep_regardless(output + index, Failed(failure, last_good))

    def _originate(self, error: Exception, origin: int, reply: pb.Reply) -> pb.Failure:
        failure = errors.to_failure(error, origin)
        reply.failed.append(origin)
        if origin in self._checks and len(reply.checked) < _MAX_CHECKED:
            reply.checked.append(failure)
        elif not isinstance(error, CancelledError):
            self._table.note_failure(failure)
        return failure

    def _run_command(self, batch: pb.Batch, index: int, job: Job, reply: pb.Reply) -> int:
        """Returns how many of the next ops may run together."""
        if not 0 <= index < len(batch.commands):
            raise InvalidValueError(f"there is no command {index}")
        command = batch.commands[index]
        kind = command.WhichOneof("kind")
        if job.is_alerted:
            job.check_cancelled(_OPS_PER_COMMAND)
        if self._stopwatch and kind in _TIMED_COMMANDS:
            self._stopwatch.start(kind)
        if kind == "together":
            return command.together.count
        if kind == "define":
            self._define(command.define)
        elif kind == "put":
            self._put(command.put, reply)
        elif kind == "recover":
            self._table.check_free([command.recover.output])
            recovered = self._table.recover(command.recover.id)
            self._table.keep_regardless(command.recover.output, recovered)
        elif kind in self._requests.handlers:
            handler, field = self._requests.handlers[kind]
            try:
                answer = handler(command.ListFields()[0][1], job)
                if field and (nbytes := answer.ByteSize()) > TINY_BYTES:
                    self._table.user.check_replies(self._answered_bytes + nbytes)
                    self._answered_bytes += nbytes
            except Exception as error:
                answer, field = failure_of(error), "failure"
            if field:
                reply.results[index].CopyFrom(pb.Result(**{field: answer}))
            if kind == "remove_function":
                self._forget_steps()
        else:
            raise InvalidValueError(f"command {index} is empty, or too new for this server")
        return 0

    def _define(self, define: pb.Define) -> None:
        if not 1 <= define.number <= MAX_OP_NUMBER:
            raise InvalidValueError(f"op numbers run from 1 to {MAX_OP_NUMBER}")
        if not set(define.inputs) <= set(pb.Define.Source.values()):
            raise InvalidValueError("an input has an unknown source")
        self.numbered[define.number] = NumberedOp(define, self._table)

    def _put(self, put: pb.Put, reply: pb.Reply) -> None:
        self._table.check_free([put.id])
        try:
            self._table.entries[put.id] = self._table.load(
                put.tensor, self._table.backend.find(put.device)
            )
        except Exception as error:
            cause = errors.translate(error, "upload")
            self._table.keep_regardless(put.id, Failed(self._originate(cause, put.id, reply)))

    def _forget_steps(self) -> None:
        """A step would keep a removed function's constants in memory."""
        for numbered in self.numbered.values():
            if numbered.takes_function:
                numbered.forget_step()
