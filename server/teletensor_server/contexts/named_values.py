"""The requests that move values between an attachment's table and its context."""

import secrets

import numpy as np

from teletensor_protocol import MAX_CAPTURES, errors, functions
from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends import moving
from teletensor_server.backends.on_numpy import steps
from teletensor_server.contexts.context import Context
from teletensor_server.contexts.publications import Publications
from teletensor_server.engine import variables
from teletensor_server.engine.table import FailedValueError, TensorTable, failure_of
from teletensor_server.runtime import shared_slots
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value, peek
from teletensor_server.runtime.shared_slots import SharedSlot

_MAX_STRUCTURE_BYTES = 4 << 20


class NamedValues:
    """These run on the attachment's queue, one at a time."""

    def __init__(self, table: TensorTable, context: Context, publications: Publications) -> None:
        self._table = table
        self._publications = publications
        self._context = context

    def _slot(self, tensor_id: int, job: Job) -> SharedSlot:
        entry = self._table.entry(tensor_id)
        if isinstance(entry, SharedSlot):
            return entry
        value = self._table.read(tensor_id)
        # A view would keep the whole of its base.
        return self._context.slot_for(value if value.base is None else steps.copy(job, value))

    def set_name(self, request: pb.SetNameRequest, job: Job) -> pb.Empty:
        functions.check_name(request.name)
        if request.is_nest or not self._context.has(request.name):
            self._table.check_count(1 + len(request.members))
        slot, members = self._slot(request.id, job), None
        if request.is_nest:
            spec = slot.read().spec
            if len(spec.shape) != 1 or spec.dtype != np.uint8 or spec.nbytes > _MAX_STRUCTURE_BYTES:
                raise LimitError(f"a nest's structure is up to {_MAX_STRUCTURE_BYTES:,} bytes")
            members = [self._slot(tensor_id, job) for tensor_id in request.members]
        self._context.set(request.name, slot, members)
        return pb.Empty()

    def set_name_unawaited(self, request: pb.SetNameRequest, job: Job) -> None:
        """Nobody waits for the answer, so a failure is also left for `Sync`."""
        try:
            self.set_name(request, job)
        except Exception as error:
            cause = failure_of(error)
            subject = f"the name {errors.quote(request.name)} was not set"
            refusal = errors.translate(errors.of_kind(cause.kind, cause.message), subject)
            failure = errors.to_failure(refusal, cause.origin or request.id)
            failure.function, failure.node = cause.function, cause.node
            self._table.note_failure(failure)
            raise FailedValueError(failure) from None

    def get_name(self, request: pb.NameRequest, job: Job) -> pb.Kept:
        slot, members = self._context.get(request.name)
        if members is None:
            return self._hand_over(slot, request.output)
        value = slot.read()
        structure = moving.device_of(value).to_numpy(peek(value)).tobytes()
        nest = pb.Nest(structure=structure, size=len(members))
        if not request.output or len(members) <= request.spare_ids:
            self._table.check_count(len(members))
            for index, member in enumerate(members, 1):
                nest.members.append(
                    self._hand_over(member, request.output and request.output + index)
                )
        return pb.Kept(nest=nest)

    def _hand_over(self, slot: SharedSlot, output: int) -> pb.Kept:
        tensor_id, value = output or self._table.fresh_id(), slot.read()
        self._table.check_free([tensor_id])
        self._table.check_count(1)
        self._table.entries[tensor_id] = slot if output and slot.variable is not None else value
        header, device = moving.header(value), self._table.backend.holding(value)
        kept = pb.Kept(id=tensor_id, tensor=header, variable=slot.variable, device=device.name)
        kept.serial = slot.serial
        return kept

    def delete_name(self, request: pb.NameRequest, job: Job) -> pb.Empty:
        self._context.delete(request.name)
        return pb.Empty()

    def list_names(self, request: pb.ListNamesRequest, job: Job) -> pb.Names:
        context = self._context
        if request.HasField("only"):
            found = filter(context.has, [request.only])
            return pb.Names(names=found, count=context.name_count)
        names = context.visible()
        return pb.Names(names=names, count=len(names))

    def publish(self, request: pb.PublishRequest, job: Job) -> pb.Empty:
        if request.withdraw:
            self._context.withdraw(request.name)
        else:
            self._publications.publish(self._context, request.name)
        return pb.Empty()

    def get_published(self, request: pb.NameRequest, job: Job) -> pb.Kept:
        base = self._publications.borrow(request.name)
        view = Value(job.account, base.spec, 0, base)
        view.array = base.array
        return self._hand_over(SharedSlot(view), request.output)

    def list_published(self, request: pb.ListNamesRequest, job: Job) -> pb.Names:
        names = self._publications.names()
        found = {request.only}.intersection(names) if request.HasField("only") else names
        return pb.Names(names=found, count=len(names))

    def share(self, request: pb.Share, job: Job) -> None:
        self._table.check_free([request.output])
        entry = self._table.entry(request.id)
        # A copy, since a field keeps its whole batch in memory.
        info = pb.VariableInfo(key=request.variable.key[:64], trainable=request.variable.trainable)
        if request.name and isinstance(entry, Value):
            named = self._context.make_writable(request.name, request.serial)
            entry = named or SharedSlot(entry).writable()
        elif isinstance(entry, Value):
            entry = SharedSlot(entry, info)
        elif isinstance(entry, SharedSlot) and entry.variable is None and info.key:
            entry.variable = info
        self._table.keep_regardless(request.output, entry)

    def hold(self, request: pb.Hold, job: Job) -> None:
        held = (variables.slot_in(self._table.entries.get(i)) for i in request.ids)
        shared_slots.take_turns(job, filter(None, held))

    def captures(self, request: pb.RegisterFunctionRequest, job: Job) -> list[SharedSlot]:
        """An array that the function updates becomes a variable of the function's own."""
        if len(request.captures) > MAX_CAPTURES:
            raise LimitError(f"a function captures at most {MAX_CAPTURES:,} arrays")
        if any(index >= len(request.captures) for index in request.updated):
            raise InvalidValueError("`updated` holds indices into `captures`")
        found = [self._slot(tensor_id, job) for tensor_id in request.captures]
        for index in request.updated:
            if found[index].variable is None:
                found[index] = SharedSlot(
                    found[index].read(), pb.VariableInfo(key=secrets.token_bytes(16))
                )
        return found

    def bind_function(self, request: pb.NameRequest, job: Job) -> pb.BoundFunction:
        entry = self._context.functions.registration(request.name)
        self._table.check_count(len(entry.captures))
        bound = pb.BoundFunction(updated=entry.updated)
        bound.function.ParseFromString(entry.function.serialized)
        for callee in entry.function.with_callees()[:-1]:
            bound.callees.add().ParseFromString(callee.serialized)
        for index, slot in enumerate(entry.captures):
            bound.captures.append(self._hand_over(slot, request.output and request.output + index))
        return bound

    def bind_job(self, request: pb.NameRequest, job: Job) -> pb.BoundFunction:
        slots = self._context.jobs.find(request.name).updated()
        self._table.check_count(len(slots))
        ids = [request.output and request.output + index for index in range(len(slots))]
        return pb.BoundFunction(captures=list(map(self._hand_over, slots, ids)))
