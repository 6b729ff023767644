"""What an attachment and its context hold. It is read while their work goes on."""

import heapq
import itertools
import operator

from teletensor_protocol import tensors
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server import __version__
from teletensor_server.backends.backend import Backend
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.engine.table import Entry, Failed
from teletensor_server.runtime.memory import Value
from teletensor_server.runtime.shared_slots import SharedSlot, Unloaded

_MAX_LARGEST = 10
_MAX_NAMES = 30


def of(attachment: Attachment) -> pb.Inventory:
    context, entries = attachment.context, attachment.table.entries
    names, memory = context.visible(), context.user.memory
    inventory = pb.Inventory(
        version=__version__,
        user_memory_used=memory.used,
        user_memory_limit=memory.limit,
        queued_ops=attachment.queued_ops,
        tensor_count=len(entries),
        name_count=len(names),
        functions=itertools.islice(context.functions.lasting(), _MAX_NAMES),
        jobs=[x.status() for x in context.jobs.all()[:_MAX_NAMES]],
    )
    for name, kept in itertools.islice(names.items(), _MAX_NAMES):
        row = inventory.names.add(name=name, is_published=context.is_published(name))
        row.is_variable = isinstance(kept, SharedSlot) and kept.variable is not None
        row.is_nest = context.is_nest(name)
        if not row.is_nest and (value := _value_in(kept)):
            _describe(value.spec, row, context.backend)
    # One Value at a time, since an update has to copy one that is held here.
    by_buffer: dict[int, tuple[int, int, Spec]] = {}
    for tensor_id in list(entries):
        if value := _value_in(entries.get(tensor_id)):
            base = value.base or value
            by_buffer.setdefault(id(base), (base.spec.nbytes, tensor_id, base.spec))
    largest = heapq.nlargest(_MAX_LARGEST, by_buffer.values(), operator.itemgetter(0))
    for _, tensor_id, spec in largest:
        _describe(spec, inventory.largest.add(id=tensor_id), context.backend)
    return inventory


def _value_in(entry: Entry | Unloaded | None) -> Value | None:
    held = entry.last_good if isinstance(entry, Failed) else entry
    if isinstance(held, SharedSlot):
        return held.read_unless_busy()
    return held if isinstance(held, Value) else None


def _describe(spec: Spec, row: pb.Inventory.Array, backend: Backend) -> None:
    row.spec.CopyFrom(tensors.encode_spec(spec))
    row.device = (spec.device or backend.first).name
