"""A handle's text and HTML forms. They queue nothing, and wait for nothing that is queued."""

import math
from typing import NamedTuple

import numpy as np

from teletensor._core.values import DeferredView, Value, View
from teletensor._handles import views
from teletensor._handles.handle import TensorHandle
from teletensor._notebook import cards
from teletensor._remote.attachment import Attachment
from teletensor_protocol import ops, tensors
from teletensor_protocol.dtypes import Array
from teletensor_protocol.v1 import service_pb2 as pb

_MAX_REMEMBERED = 256
_MAX_PARTS = 4


class _Summary(NamedTuple):
    state: str
    text: str = ""


def as_text(x: TensorHandle) -> str:
    summary = _summary(x)
    size = "".join(f", size={text}" for text in _size(x))
    head = f"{x._outline()[:-1]}{size}, state={summary.state})"
    return "\n".join([head, *(part.text() for part in _body(summary))])


def as_html(x: TensorHandle) -> str:
    summary = _summary(x)
    name = getattr(x, "name", None)
    title = type(x).__name__ + ("" if name is None else f" {name!r}")
    facts = [f"shape {x._spec.shape}", str(x._spec.dtype), *_size(x), str(x.device)]
    return cards.Card(title, facts, summary.state, _body(summary)).html()


def _size(x: TensorHandle) -> list[str]:
    return [cards.size(x._spec.nbytes)] if x._spec.is_known else []


def _body(summary: _Summary) -> list[cards.Part]:
    if not summary.text:
        return []
    is_ready = summary.state == "ready"
    return [cards.Listing(summary.text.split("\n")) if is_ready else cards.Note(summary.text)]


def _summary(x: TensorHandle) -> _Summary:
    owner = x._cell.value.owner
    try:
        if isinstance(owner, Attachment):
            return _summary_on_server(x, owner)
        return _summary_of_parts(x) if owner.has_data else _Summary("traced")
    except Exception as error:  # a display that raised would hide whatever the user is debugging
        return _Summary("unknown", f"{type(error).__name__}: {error}")


def _summary_of_parts(x: TensorHandle) -> _Summary:
    """Only a parallel device's: the hooks of any other might start work."""
    from teletensor._devices.parallel.device import parts_of

    parts = parts_of(x._cell.value)
    if not parts:
        return _Summary("on a custom device")
    summaries = [(part.device, _summary(part)) for part in parts[:_MAX_PARTS]]
    unready = next((summary for _, summary in summaries if summary.state != "ready"), None)
    if unready or x._view is not None:
        return unready or _Summary("ready")
    lines = [f"{device}:\n{summary.text}" for device, summary in summaries]
    return _Summary("ready", "\n".join(lines + ["..."] * (len(parts) > _MAX_PARTS)))


def _summary_on_server(x: TensorHandle, owner: Attachment) -> _Summary:
    value = x._cell.value
    if not value.spec.is_known:
        answer = _peek(owner, value, None, is_shared=False)
        if answer is None or not answer.HasField("header"):
            return _unready(owner, answer)
        value.spec = tensors.decode_header(answer.header)._replace(form=value.spec.form)
    if _can_locate(x):
        views.infer_shape(x)
    window = x._view if isinstance(x._view, View) else None
    answer = _peek(owner, value, window, is_shared=bool(x._cell.shared_key))
    if answer is None or not answer.HasField("header"):
        return _unready(owner, answer)
    if isinstance(x._view, DeferredView):
        return _Summary("ready", "(this view takes an op to read: summarize_value() shows it)")
    if not math.prod(x._spec.shape):
        return _Summary("ready", "[]")
    edges = tensors.decode(answer.edges)
    if window is not None and window.part is not None:
        edges = edges.real if window.part is ops.elementwise.real else edges.imag
    flattened = "flattened: " if edges.ndim < len(x._spec.shape) else ""
    return _Summary("ready", flattened + _printed(edges, answer.edge_items))


def _can_locate(x: TensorHandle) -> bool:
    """Whether arithmetic will do, now that the base's shape is known."""
    view = x._view
    if not isinstance(view, DeferredView):
        return x._cell.value.spec.is_known
    parent = view.inputs[0]
    is_zeros = view.op is ops.elementwise.imag and parent._spec.dtype == view.spec.dtype
    return view.locate is not None and view.key is None and not is_zeros and _can_locate(parent)


def _printed(edges: Array, edge_items: int) -> str:
    if not edge_items:
        return str(edges)
    shown = min(edge_items, np.get_printoptions()["edgeitems"])
    return np.array2string(edges, threshold=0, edgeitems=shown)


def _unready(owner: Attachment, answer: pb.Glimpse | None) -> _Summary:
    if answer is None:
        return _Summary(owner.home.peeks.excuse, str(owner.outbox.error or ""))
    if not answer.HasField("failure"):
        return _Summary("pending")
    state = "cancelled" if answer.failure.kind == "cancelled" else "failed"
    return _Summary(state, str(owner.outbox.failures.describe(answer.failure)))


def _peek(
    owner: Attachment, value: Value, view: View | None, *, is_shared: bool
) -> pb.Glimpse | None:
    """A value never changes, so a second peek costs nothing. Others can change a shared one."""
    link, key = owner.link, (value.id, view)
    remembered: dict[object, pb.Glimpse] = owner.home.peeks.answers
    if link.is_up and not is_shared and (known := remembered.get(key)):
        return known
    request = pb.PeekRequest(
        attachment=link.welcome.attachment, id=value.id, after_sequence=link.outbox.last_sequence
    )
    if view is not None:
        shape, _, strides, *_ = view.spec
        request.window.CopyFrom(
            pb.Window(offset=view.offset, shape=shape, strides=strides, order=value.spec.order)
        )
    found: list[pb.Glimpse] = []

    def take(reply: bytes) -> None:
        # It holds `value` until now, or the server could have been writing over what it read.
        found.append(answer := pb.Glimpse.FromString(reply))
        if answer.HasField("header") and not is_shared:
            if len(remembered) >= _MAX_REMEMBERED:
                remembered.clear()
            remembered[value.id, view] = answer

    owner.home.peeks.ask("Peek", request, take)
    return found[0] if found else None
