"""What each queued request does, whether it came as a plain RPC or in a batch."""

import collections
import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from teletensor_protocol import functions, literals, ops, tensors
from teletensor_protocol.errors import (
    CancelledError,
    Error,
    InvalidValueError,
    LimitError,
    OutOfMemoryError,
)
from teletensor_protocol.v1 import admin_pb2, data_pb2, files_pb2, formats_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.contexts.background import BackgroundJob, Scheduler
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.named_values import NamedValues
from teletensor_server.contexts.publications import Publications
from teletensor_server.engine import programs
from teletensor_server.engine.table import FailedValueError, TensorTable, failure_of
from teletensor_server.ir.steps import describe_failure, specs_of
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import peek
from teletensor_server.runtime.shared_slots import Registration
from teletensor_server.storage.files.calls import FileCalls
from teletensor_server.storage.files.roots import Roots

_MAX_RESOLVE_BYTES = 64 << 20
_ALWAYS_READ_BYTES = 4096
_MAX_DESCRIPTION = 1 << 20


class Calls:
    """These run on the attachment's queue, one at a time."""

    def __init__(
        self,
        table: TensorTable,
        context: Context,
        roots: Roots,
        publications: Publications,
        scheduler: Scheduler,
    ) -> None:
        self.named_values = NamedValues(table, context, publications)
        self._table = table
        self._backend = table.backend
        self._roots = roots
        self._scheduler = scheduler
        self._files = FileCalls(roots)
        self._context = context
        self._functions = context.functions
        self._temporary: collections.Counter[str] = collections.Counter()  # registrations
        # Each command's handler, and the field of `Result` for its answer.
        self.handlers: dict[str, tuple[Callable[[Any, Job], Any], str | None]] = {
            "summarize": (self.summarize, "summary"),
            "register_function": (self.register_function, None),
            "remove_function": (self.remove_function, None),
            "get_function": (self.get_function, "function"),
            "lower": (self.lower, "lowered"),
            "describe": (self.describe, "described"),
            "sync": (self.sync, None),
            "get_stats": (self.get_stats, "stats"),
            "set_name": (self.named_values.set_name_unawaited, None),
            "get_name": (self.named_values.get_name, "kept"),
            "delete_name": (self.named_values.delete_name, None),
            "list_names": (self.named_values.list_names, "names"),
            "publish": (self.named_values.publish, None),
            "get_published": (self.named_values.get_published, "kept"),
            "list_published": (self.named_values.list_published, "names"),
            "share": (self.named_values.share, None),
            "hold": (self.named_values.hold, None),
            "bind_function": (self.named_values.bind_function, "bound"),
            "submit_job": (self.submit_job, "job"),
            "bind_job": (self.named_values.bind_job, "bound"),
            "file": (self.file, "file"),
            "load": (self.load, "loaded"),
            "save": (self.save, None),
        }

    def close(self) -> None:
        self._table.entries.clear()
        self._table.recount()
        self._files.close()
        if self._context.is_deleted or not self._context.name:
            self._context.clear()
        for name in self._temporary.elements():
            with contextlib.suppress(InvalidValueError):  # another attachment has removed it
                self._functions.remove(name, is_temporary=True)

    def execute(self, request: pb.ExecuteRequest, job: Job) -> pb.ExecuteResponse:
        if job.cancelled:
            raise CancelledError("the op was cancelled")
        op, attrs = ops.resolve(
            request.op, literals.decode_attrs(request.attrs), self._functions.find
        )
        device = self._device_for(request)
        operands = [self._operand(x, device) for x in request.inputs]
        step = programs.prepare(op, attrs, specs_of(operands), device)
        self._table.check_room(step.outputs)
        try:
            job.task = op.label, time.monotonic()
            values = step.run(job, operands)
        except Exception as error:
            raise describe_failure(error, op) from None
        response = pb.ExecuteResponse()
        for value in values:
            tensor_id = self._table.fresh_id()
            self._table.entries[tensor_id] = value
            response.outputs.add(
                id=tensor_id, spec=tensors.encode_spec(value.spec), device=device.name
            )
        return response

    def _device_for(self, request: pb.ExecuteRequest) -> Device:
        ids = [x.id for x in request.inputs if not x.HasField("literal")]
        if request.device or not ids:
            return self._backend.find(request.device)
        return self._backend.holding(self._table.read(ids[0]))

    def _operand(self, operand: pb.Input, device: Device) -> Any:
        if not operand.HasField("literal"):
            return self._table.fetch(operand.id)
        if operand.literal.HasField("tensor_value"):
            return self._table.load(operand.literal.tensor_value, device)
        return literals.decode_scalar(operand.literal)

    def resolve(self, request: pb.ResolveRequest, job: Job) -> pb.ResolveResponse:
        response = pb.ResolveResponse()
        self.read(request.ids, response)
        return response

    def read(self, ids: Sequence[int], into: pb.ResolveResponse | pb.Reply) -> None:
        values, total = [], 0
        for tensor_id in ids:
            values.append(self._table.read(tensor_id))
            total += values[-1].spec.nbytes
        if total > _MAX_RESOLVE_BYTES:
            raise LimitError(
                f"Resolve returns up to {_MAX_RESOLVE_BYTES:,} bytes, not {total:,}: use Download"
            )
        if total > _ALWAYS_READ_BYTES:
            self._table.user.check_replies(total)
        for index, value in enumerate(values):  # all of them, before any is written
            if value.spec.device:
                values[index] = moving.on_host(value, self._table.account)
        for value in values:
            tensors.write(into.tensors.add(), peek(value), value.spec.dtype)

    def describe(self, request: pb.ResolveRequest, job: Job) -> pb.ResolveResponse:
        values = [self._table.read(tensor_id) for tensor_id in request.ids]
        return pb.ResolveResponse(tensors=list(map(moving.header, values)))

    def summarize(self, request: pb.SummarizeRequest, job: Job) -> pb.Summary:
        try:
            value = self._table.read(request.id)
            text = moving.summary(value)  # a device may only now find that it has failed
        except (FailedValueError, Error) as error:
            if request.id not in self._table.entries or job.cancelled:
                raise
            return pb.Summary(failure=failure_of(error))
        spec, device = tensors.encode_spec(value.spec), self._backend.holding(value)
        return pb.Summary(spec=spec, device=device.name, text=text)

    def release(self, request: pb.ReleaseRequest, job: Job) -> pb.Empty:
        for tensor_id in request.ids:
            self._table.entry(tensor_id)
        for tensor_id in request.ids:
            self._table.entries.pop(tensor_id, None)
        return pb.Empty()

    def register_function(self, request: pb.RegisterFunctionRequest, job: Job) -> pb.Empty:
        functions.check_name(request.function.name)
        captures, is_temporary = (
            self.named_values.captures(request, job),
            request.ends_with_attachment,
        )
        try:
            self._functions.register(
                request.function, captures, request.updated[:], is_temporary=is_temporary
            )
        except (LimitError, OutOfMemoryError) as error:
            if is_temporary:
                self._functions.note_refusal(request.function.name, error)
            raise
        if is_temporary:
            self._temporary[request.function.name] += 1
        return pb.Empty()

    def remove_function(self, request: pb.FunctionRequest, job: Job) -> pb.Empty:
        self._functions.remove(request.name, is_temporary=request.name in self._temporary)
        self._temporary -= collections.Counter([request.name])
        return pb.Empty()

    def get_function(self, request: pb.FunctionRequest, job: Job) -> data_pb2.FunctionDef:
        return data_pb2.FunctionDef.FromString(self._functions.find(request.name).serialized)

    def submit_job(self, request: pb.SubmitJobRequest, job: Job) -> admin_pb2.JobStatus:
        stop_if_cancelled(job)
        functions.check_name(request.name)
        if not 0 < request.steps < 2**63:
            raise InvalidValueError("a job takes from 1 to 2**63 - 1 steps")
        if len(request.description) > _MAX_DESCRIPTION:
            raise LimitError(f"a job's description has at most {_MAX_DESCRIPTION:,} characters")
        captures, updated = self.named_values.captures(request.step, job), request.step.updated[:]
        function = self._functions.check(request.step.function)
        if len(captures) != len(function.parameters) or len(updated) > len(function.results):
            raise InvalidValueError("a job's step needs a capture for each of its parameters")
        step = Registration(function, captures=captures, updated=updated)
        started = BackgroundJob.new(request, step, self._table.account, self._backend)
        self._context.jobs.add(request.name, started)
        self._scheduler.start(started)
        return started.status()

    def lower(self, request: pb.LowerRequest, job: Job) -> pb.Lowered:
        function = self._functions.find(request.name)
        inputs = list(map(tensors.decode_spec, request.inputs))
        function.infer(inputs)
        if not all(x.is_known for x in inputs):
            raise InvalidValueError("XLA needs the whole shape and the dtype of each argument")
        return pb.Lowered(stablehlo=self._backend.first.lower(function, inputs))

    def sync(self, request: pb.SyncRequest, job: Job) -> pb.Empty:
        if job.cancelled:  # its caller has left, and would never see the failure
            raise CancelledError("the wait was cancelled")
        self._backend.wait()
        self._table.raise_unseen()
        return pb.Empty()

    def get_stats(self, request: pb.StatsRequest, job: Job) -> pb.Stats:
        return pb.Stats(live_tensors=len(self._table.entries), live_bytes=self._table.account.used)

    def file(self, request: files_pb2.FileRequest, job: Job) -> files_pb2.FileResponse:
        return self._files.run(request, job)

    def load(self, request: formats_pb2.LoadRequest, job: Job) -> formats_pb2.LoadResponse:
        from teletensor_server.contexts import array_files  # the formats would slow start-up

        return array_files.load(self._roots, self._table, request, job)

    def save(self, request: formats_pb2.SaveRequest, job: Job) -> pb.Empty:
        from teletensor_server.contexts import array_files

        return array_files.save(self._roots, self._table, request, job)
