"""A context: a client's arrays and functions on one server."""

from dataclasses import dataclass
from typing import Any

from teletensor import _session
from teletensor._attachment import Attachment
from teletensor._device import Device
from teletensor._files import Files
from teletensor._functions.definition import FunctionDef
from teletensor._functions.library import Library
from teletensor._handle import TensorHandle
from teletensor._operation import Operation
from teletensor._wire.link import Link
from teletensor_protocol.v1 import service_pb2 as pb


@dataclass(frozen=True)
class Stats:
    """Traffic since the context was made, and what it holds on the server now."""

    round_trips: int
    bytes_sent: int
    bytes_received: int
    live_tensors: int
    live_bytes: int


class Context:
    """Made by `tt.connect`. Many threads can share one, and `with` closes it."""

    __module__ = "teletensor"

    def __init__(self, link: Link, name: str | None) -> None:
        self._attachment = Attachment(link, self)
        self._library = Library(self._attachment, is_shared=name is not None)

    @property
    def backend(self) -> str:
        """What the server computes with, such as "numpy"."""
        return self._attachment.link.welcome.backend

    @property
    def files(self) -> Files:
        """The files under the server's roots."""
        return Files(self._attachment)

    def devices(self) -> list[Device]:
        """The server's devices. Each is a string, and as `device=` it selects this context."""
        return [Device(name, self._attachment) for name in self._attachment.link.welcome.devices]

    def sync(self) -> None:
        """Waits for all queued work, and raises the first failure that nobody has seen."""
        self._attachment.request(sync=pb.SyncRequest())

    def stats(self) -> Stats:
        """Waits for all queued work. Its own round trip is not counted."""
        link = self._attachment.link
        live = self._attachment.request(get_stats=pb.StatsRequest(), counted=False).stats
        traffic = link.round_trips, link.bytes_sent, link.bytes_received
        return Stats(*traffic, live.live_tensors, live.live_bytes)

    def close(self) -> None:
        """Drops queued work and frees the context's arrays. Its handles raise from now on."""
        _session.forget(self)
        self._attachment.link.close()

    def create_operation(self, name: str) -> Operation:
        """A builder for the op or, if no op has this name, the registered function.

        Failing both, it can be TensorFlow's name for an op, such as "MatMul".
        """
        return Operation(self._attachment, self._library, name)

    def execute(self, name: str, /, *inputs: Any, **attrs: Any) -> list[TensorHandle]:
        """Runs an op or a registered function. A list of handles is a list input."""
        operation = self.create_operation(name)
        operation._add_inputs(inputs)
        for attribute, value in attrs.items():
            operation.set_attr(attribute, value)
        return operation.execute()

    def register_function(self, fdef: FunctionDef, name: str | None = None) -> None:
        """Has the server check and keep the function, under `name` or its own.

        Registering an equal definition again adds one to its count. A different definition
        under the same name is a ValueError.
        """
        self._library.register(fdef, name)

    def remove_function(self, name: str) -> None:
        """Takes one from the function's count. At zero the name is free; queued calls still run."""
        self._library.remove(name)

    def __enter__(self) -> "Context":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        link = self._attachment.link
        state = "" if link.outbox.error is None else ", closed"
        return f"<teletensor.Context on {link.description}{state}>"
