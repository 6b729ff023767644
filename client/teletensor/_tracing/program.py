"""A checked function on the client, and how an op that runs one is issued."""

import hashlib
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from teletensor._core import sharing
from teletensor._core.device_target import PlacementPriority
from teletensor._core.values import Target
from teletensor._handles import updates
from teletensor._handles.apply import apply_on, as_whole, upload, yield_to_updated
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment
from teletensor._tracing.definition import FunctionDef
from teletensor._tracing.python import MAX_STEM_LENGTH
from teletensor_protocol import ops
from teletensor_protocol.functions import Function
from teletensor_protocol.ops import Attrs, Op

_private: weakref.WeakValueDictionary[object, "Program"] = weakref.WeakValueDictionary()


class Program(Function):
    """A function as the server has it, so that a call's results are known without asking."""

    def __init__(
        self, fdef: FunctionDef, lookup: Callable[[Any], Function], *, is_private: bool = False
    ) -> None:
        super().__init__(fdef._message, lookup, is_private=is_private)
        provenance = fdef._provenance
        self.sites = {**provenance.callee_sites, self.name: provenance.sites}
        # A private one is shared among equal recordings, which capture different things.
        self.captures = () if is_private else provenance.captures
        self.updated = () if is_private else provenance.updated


def private(fdef: FunctionDef, registered: Mapping[str, Function]) -> Program:
    """Names the function after its contents, so that an equal recording is not sent again."""
    message, sites = fdef._message, dict.fromkeys(fdef._provenance.sites.values())
    digest = hashlib.sha256(message.SerializeToString(deterministic=True))
    for callee in registered.values():
        digest.update(callee.digest)
    # Equal ops on different lines must be told apart when one fails.
    digest.update(repr([(code.co_firstlineno, offset) for code, offset in sites]).encode())
    message.name = f"{message.name[:MAX_STEM_LENGTH]}@{digest.hexdigest()[:16]}"
    key = message.name, frozenset(code.co_filename for code, _ in sites)
    program = _private.get(key)
    if program is None:
        program = _private[key] = Program(fdef, registered.__getitem__, is_private=True)
    return program


def call(
    target: Target,
    function: Function,
    inputs: Sequence[Any],
    updated: Sequence[TensorHandle] = (),
) -> list[TensorHandle]:
    return run(target, ops.control.call, (("function", function),), inputs, updated)


def _is_foreign(x: TensorHandle, target: Target) -> bool:
    owner = x._cell.value.owner
    return (
        owner is not target
        and owner.priority == PlacementPriority.CUSTOM
        and isinstance(target, Attachment)
    )


def run(
    target: Target, op: Op, attrs: Attrs, inputs: Sequence[Any], updated: Sequence[TensorHandle]
) -> list[TensorHandle]:
    """The op's last outputs become the values of the `updated` handles, and the rest are returned.

    Reading those handles and replacing their values is one step for other threads and clients.
    """
    if not updated:
        return apply_on(target, op, attrs, inputs)
    target = yield_to_updated(target, updated)
    cells = [x._cell for x in updated]
    sharing.check_reached_once(cells, [x._cell for x in inputs if isinstance(x, TensorHandle)])
    for x in updated:
        updates.check_writable(x)
    # An upload can wait, and so can a custom device.
    remote = [
        x
        if isinstance(x, TensorHandle) and not _is_foreign(x, target)
        else as_whole(upload(x, target))
        for x in inputs
    ]

    def work() -> list[TensorHandle]:
        outputs = apply_on(target, op, attrs, remote)
        pairs = list(zip(updated, outputs[-len(updated) :], strict=True))
        whole = [(x._cell, new._cell.value) for x, new in pairs if x._view is None]
        updates.replace([cell for cell, _ in whole], [value for _, value in whole], target)
        for x, new in pairs:
            if x._view is not None:
                x[...] = new
        return outputs[: -len(updated)]

    return sharing.atomically(cells, target, work)
