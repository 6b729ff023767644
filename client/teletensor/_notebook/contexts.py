"""A context's display: its server, its memory, and what takes that memory."""

import gc

from teletensor._core.values import Value
from teletensor._notebook import cards, holders
from teletensor._remote.attachment import Attachment
from teletensor._transport import sites
from teletensor_protocol import tensors
from teletensor_protocol.v1 import service_pb2 as pb


def card(attachment: Attachment) -> cards.Card:
    link, name = attachment.link, attachment.context.name
    title = "Context" if name is None else f"Context {name!r}"
    shown = cards.Card(title, [f"on {link.description}"], "connected")
    inventory = _fetch(attachment)
    version = f"teletensor {inventory.version}, " if inventory else ""
    devices = ", ".join(link.welcome.devices)
    words = f"{version}{link.welcome.backend} on {devices}, as the user {link.welcome.user}"
    shown.parts.append(cards.Note(words))
    if inventory is None:
        shown.state = attachment.peeks.excuse
        shown.parts += [cards.Note(str(link.outbox.error))] if link.outbox.error else []
    else:
        shown.parts += [_memory(inventory), *_names(inventory), *_arrays(attachment, inventory)]
    return shown


def _fetch(attachment: Attachment) -> pb.Inventory | None:
    found: list[bytes] = []
    attachment.outbox.hurry_frees()
    request = pb.InventoryRequest(
        attachment=attachment.link.welcome.attachment,
        after_sequence=attachment.outbox.last_sequence,
    )
    attachment.peeks.ask("GetInventory", request, found.append)
    return pb.Inventory.FromString(found[0]) if found else None


def _memory(inventory: pb.Inventory) -> cards.Part:
    own, used, limit = (
        inventory.memory_used,
        inventory.user_memory_used,
        inventory.user_memory_limit,
    )
    words = f"Memory: {cards.size(used)} of {cards.size(limit)}"
    words += f" ({cards.size(own)} in this context)" if own != used else ""
    words += f"; {cards.count(inventory.tensor_count, 'live array')}"
    words += f"; {cards.count(inventory.queued_ops, 'op')} queued" if inventory.queued_ops else ""
    return cards.Gauge(words, used / (limit or 1))


def _columns(row: pb.Inventory.Array) -> list[str]:
    if not row.HasField("spec"):
        return ["nest", "", "", ""] if row.is_nest else ["?"] * 4
    spec = tensors.decode_spec(row.spec)
    return [str(spec.shape), str(spec.dtype), cards.size(spec.nbytes), row.device]


def _names(inventory: pb.Inventory) -> list[cards.Part]:
    rows = [
        [
            x.name,
            *_columns(x),
            ", ".join(["variable"] * x.is_variable + ["published"] * x.is_published),
        ]
        for x in inventory.names
    ]
    header = ["Named", "Shape", "Dtype", "Size", "Device", ""]
    parts: list[cards.Part] = [cards.Table(header, rows, numeric=[3])] if rows else []
    if more := inventory.name_count - len(rows):
        parts.append(cards.Note(f"and {more:,} more: list(ctx) has them all"))
    if inventory.functions:
        parts.append(cards.Note(f"Functions: {', '.join(inventory.functions)}"))
    for job in inventory.jobs:
        words = f"Job {job.name!r}: {job.state}, {job.steps_done:,} of {job.steps:,} steps"
        parts.append(cards.Gauge(words, job.steps_done / job.steps))
    return parts


def _arrays(attachment: Attachment, inventory: pb.Inventory) -> list[cards.Part]:
    shell = sites.ipython()
    variables = holders.in_variables(shell, attachment) if shell else {}
    outputs = holders.in_outputs(shell, attachment) if shell else {}
    values = _live_values(attachment)
    rows = []
    for row in inventory.largest:
        if value := values.get(row.id):  # else its free is on the way
            held = ", ".join(variables.get(row.id, []) + outputs.get(row.id, []))
            held = f"only {held}" if held and row.id not in variables else held
            made = sites.quote(value.site) if value.site else ""
            shape, dtype, size, device = _columns(row)
            rows.append([size, shape, dtype, device, *[held] * bool(shell), made])
    header = ["Largest", "Shape", "Dtype", "Device", *["Held by"] * bool(shell), "Made at"]
    parts: list[cards.Part] = [cards.Table(header, rows, numeric=[0])] if rows else []
    if unnamed := [x.spec for key, x in values.items() if key in outputs and key not in variables]:
        total = cards.size(sum(x.nbytes for x in unnamed if x.is_known))
        parts.append(
            cards.Note(
                f"IPython's output history keeps {cards.count(len(unnamed), 'array')} alive "
                f"({total}) that no variable holds. To clear it, run %reset -f out"
            )
        )
    return parts


def _live_values(attachment: Attachment) -> dict[int, Value]:
    """By id. The collector's list of objects spares every op the cost of keeping one."""
    found = (x for x in gc.get_referrers(Value) if type(x) is Value)
    return {x.id: x for x in found if holders.is_in(attachment, x)}
