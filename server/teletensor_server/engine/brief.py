"""Runs a batch on the event loop, if that is quicker than handing it to a worker.

The two thread switches cost a small round trip about a fifth of its time. A brief batch
is a few known ufuncs, frees and reads, all of tiny arrays, so it cannot hold the loop up.
"""

from collections.abc import Mapping
from typing import TypeGuard

from teletensor_protocol import tensors
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.engine import shortcuts
from teletensor_server.engine.numbered import INTEGERS, TINY_BYTES, NumberedOp
from teletensor_server.engine.table import Entry, TensorTable
from teletensor_server.runtime.memory import Value

_MAX_WORDS = 32


def _is_tiny(entry: Entry | None) -> TypeGuard[Value]:
    if type(entry) is not Value or entry.spec.device is not None:
        return False
    return entry.base is None and entry.nbytes <= TINY_BYTES


def run(
    batch: pb.Batch, table: TensorTable, numbered_ops: Mapping[int, NumberedOp]
) -> bytes | None:
    """The serialized reply; or None, with the batch cut down to what a worker has to run."""
    code, reads = batch.code, batch.reads
    if len(code) > _MAX_WORDS or len(reads) > _MAX_WORDS:
        return None
    if len(table.entries) + _MAX_WORDS > table.capacity or table.unseen:
        return None
    done = _run_records(batch, table, numbered_ops)
    table.recount()
    if done == len(code):
        message = pb.ServerMessage()
        reply = message.reply
        reply.sequence = batch.sequence
        for tensor_id in reads[:]:
            entry = table.entries.get(tensor_id)
            if not _is_tiny(entry):
                break
            tensors.write(reply.tensors.add(), entry.array, entry.spec.dtype)
        else:
            return message.SerializeToString()
    del code[:done]
    return None


def _run_records(
    batch: pb.Batch, table: TensorTable, numbered_ops: Mapping[int, NumberedOp]
) -> int:
    """Returns the position of the first record that is not brief."""
    entries, code = table.entries, batch.code[:]
    tables = (entries, INTEGERS, batch.floats)
    position, end = 0, len(code)
    code += [0] * shortcuts.LOOKAHEAD
    while position < end:
        word, output, start = code[position], code[position + 1], position + 2
        if word < 0 and _is_tiny(entries.get(-word)):
            del entries[-word]
            position += 1
            continue
        op = numbered_ops.get(word)
        if not (op and op.is_brief and op.shortcut and start + op.arity <= end):
            break
        try:
            is_free = output > 0 and output not in entries
            value = op.shortcut(table.account, tables, code, start) if is_free else None
        except Exception:
            break  # the worker meets the same error, and reports it
        if value is None:
            break
        entries[output] = value
        position = start + op.arity
        del value
    return position
