"""A context: a client's arrays and functions on one server."""

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from teletensor import _display, _loading
from teletensor._core.device import Device, device_of
from teletensor._display import Displayed
from teletensor._handles.handle import TensorHandle
from teletensor._remote.attachment import Attachment
from teletensor._session.functions import RegisteredFunctions
from teletensor._session.names import Names, Published
from teletensor._session.operation import Operation
from teletensor._tracing.definition import FunctionDef
from teletensor._transport import last_checkpoint, patience, watchdog
from teletensor._transport.link import Link
from teletensor._transport.retrying import UnaryCall
from teletensor._workarounds import inspectors
from teletensor_protocol import functions
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, NotFoundError, quote
from teletensor_protocol.v1 import service_pb2 as pb

if TYPE_CHECKING:
    from teletensor._files.files import Files
    from teletensor._session.jobs import Job, Jobs
    from teletensor._session.pack_ops import PackOps


@dataclass(frozen=True)
class Stats:
    """Traffic since the context was made, and what it holds on the server now."""

    round_trips: int
    bytes_sent: int
    bytes_received: int
    live_tensors: int
    live_bytes: int


class Context(Displayed):
    """Made by `tt.connect`. Many threads can share one, and `with` closes it."""

    __module__ = "teletensor"

    def __init__(self, link: Link, name: str | None, forget: Callable[["Context"], None]) -> None:
        watchdog.start(link)
        self._name = name
        self._forget = forget  # so that it is no longer the default
        self._attachment = Attachment(link, self)
        self._names = Names(self._attachment)
        self._functions = RegisteredFunctions(
            self._attachment, self._names, is_shared=name is not None
        )
        self._ops: PackOps | None = None
        self._on_close = contextlib.ExitStack()
        self._download_limit: float = 1 << 30
        if link.welcome.keeps_checkpoints:
            link.pending_writes.request_checkpoint = functools.partial(
                last_checkpoint.request, link
            )

    @property
    def name(self) -> str | None:
        """The name that was given to `tt.connect`, or None."""
        return self._name

    @property
    def user(self) -> str:
        """Whose token this client gave."""
        return self._attachment.link.welcome.user

    @property
    def patience(self) -> float:
        """The seconds that a call waits for a server that cannot be reached. None is for ever."""
        return self._attachment.link.outbox.patience

    @patience.setter
    def patience(self, seconds: float | None) -> None:
        self._attachment.link.outbox.patience = patience.checked(seconds, "patience")

    @property
    def download_limit(self) -> float:
        """The most bytes that a conversion such as `np.asarray(x)` may fetch over a network.

        It starts at 1 GiB, and None lifts it. `resolve()` has no limit.
        """
        return self._download_limit

    @download_limit.setter
    def download_limit(self, nbytes: float | None) -> None:
        limit: Any = math.inf if nbytes is None else nbytes
        if isinstance(limit, bool) or not isinstance(limit, numbers.Real) or not float(limit) >= 0:
            raise InvalidValueError(
                f"download_limit is a number of bytes, or None for no limit, not {quote(nbytes)}"
            )
        self._download_limit = math.inf if limit == math.inf else math.floor(float(limit))

    @property
    def backend(self) -> str:
        """What the server computes with, such as "numpy"."""
        return self._attachment.link.welcome.backend

    @property
    def files(self) -> "Files":
        """The files under the server's roots."""
        _loading.preload("teletensor._files.files")
        from teletensor._files.files import Files

        return Files(self._attachment)

    @property
    def ops(self) -> "PackOps":
        """The ops that packs have added to the server, as `ctx.ops.NAME(...)`."""
        if self._ops is None:
            _loading.preload("teletensor._session.pack_ops")
            from teletensor._session.pack_ops import PackOps

            self._ops = PackOps(self._attachment)
        return self._ops

    def devices(self) -> list[Device]:
        """The server's devices. Each is a string, and as `device=` it selects this context too."""
        return list(map(device_of, self._attachment.devices.served))

    def register_device(self, name: str, hooks: Any) -> Device:
        """Makes a device of an object with the methods `copy_on`, `copy_off` and `execute`.

        `name` is a full one, such as "/job:localhost/replica:0/task:0/device:CUSTOM:0". The hooks
        run in this process. If there is a `delete`, closing the context calls it.
        """
        _loading.preload("teletensor._devices.custom")
        from teletensor._devices import custom

        return custom.register(self._attachment, name, hooks, self._on_close)

    def sync(self) -> None:
        """Waits for all queued work, and raises the first failure that nobody has seen."""
        self._attachment.request(sync=pb.SyncRequest())

    def stats(self) -> Stats:
        """Waits for queued work, and gives the counters. Its own round trip is not counted."""
        link = self._attachment.link
        live = self._attachment.request(get_stats=pb.StatsRequest(), counted=False).stats
        traffic = link.round_trips, link.bytes_sent, link.bytes_received
        return Stats(*traffic, live.live_tensors, live.live_bytes)

    def close(self) -> None:
        """Frees this client's arrays, and its handles raise from now on.

        Queued work is dropped, except what a name, a named variable or a file is waiting for.
        If this client changed a name, it returns once that is on disk. Unseen failures are logged.
        """
        self._forget(self)
        try:
            self._on_close.close()
        finally:
            try:
                self._attachment.link.pending_writes.flush(self.patience, may_raise=True)
            finally:
                self._attachment.link.close()

    def __setitem__(self, name: str, x: Any) -> None:
        """Keeps an array's present value, a variable or generator itself, or a nest of those."""
        self._names.set(name, x)

    def __getitem__(self, name: str) -> Any:
        """Waits, and gives what the name holds. A missing name is a KeyError."""
        return self._names.get(name)

    def __delitem__(self, name: str) -> None:
        """Frees the name. Handles on its value stay valid."""
        self._names.delete(name)

    def get(self, name: str, default: Any = None) -> Any:
        """`ctx[name]`, or `default` if nothing has that name."""
        try:
            return self[name]
        except KeyError:
            return default

    def keys(self) -> list[str]:
        """The names of arrays and variables, in the order in which they were first set."""
        return self._names.list()

    def __iter__(self) -> Iterator[str]:
        """Goes through `keys()`."""
        return iter(self.keys())

    def __contains__(self, name: object) -> bool:
        """Whether an array or a variable has this name."""
        return self._names.has(name)

    def __len__(self) -> int:
        """The number of named arrays and variables."""
        if inspectors.is_asking():
            raise InvalidTypeError("counting a context's names would wait for its queue")
        return self._names.count()

    def __bool__(self) -> bool:
        return True  # without asking the server for a length

    def publish(self, name: str) -> None:
        """Lets all of the server's users read what this name holds, as `published["USER/NAME"]`."""
        self._names.publish(name)

    def unpublish(self, name: str) -> None:
        """Withdraws a published name. Handles that readers already have stay valid."""
        self._names.publish(name, withdraw=True)

    @property
    def published(self) -> Mapping[str, TensorHandle]:
        """All users' published arrays by "USER/NAME". They are read-only, and are not copied."""
        return Published(self._names)

    def submit(self, step: Callable[..., Any], /, *args: Any, name: str, steps: int = 1) -> "Job":
        """Has the server call `step(*args)` so many times, whether or not a client is attached.

        The step is traced once, as by `tt.function`, and makes progress by updating variables. In a
        named context the job outlasts this client, and a restart of the server.
        """
        _loading.preload("teletensor._session.jobs")
        from teletensor._session import jobs

        return jobs.submit(self._attachment, self._names, self._functions, step, args, name, steps)

    @property
    def jobs(self) -> "Jobs":
        """The context's jobs by name, with those that have ended. `del` forgets one."""
        _loading.preload("teletensor._session.jobs")
        from teletensor._session.jobs import Jobs

        return Jobs(self._attachment, self._names)

    def checkpoint(self) -> None:
        """Waits for queued work, and then until this context's named things are on disk."""
        link = self._attachment.link
        request = pb.CheckpointRequest(
            attachment=link.welcome.attachment, after_sequence=self._attachment.flush()
        )
        with link.pending_writes.checkpointing(request.after_sequence):
            UnaryCall(link, "Checkpoint", request).run()

    def list_contexts(self) -> list[str]:
        """The names of this user's named contexts."""
        self._attachment.check_usable()
        answer = UnaryCall(self._attachment.link, "ListContexts", pb.Empty()).run()
        return list(pb.Names.FromString(answer).names)

    def delete_context(self, name: str) -> None:
        """Frees a named context and its checkpoint, and closes it for all of its clients."""
        functions.check_name(name)
        self._attachment.check_usable()
        request = pb.DeleteContextRequest(
            name=name, caller=self._attachment.link.welcome.attachment
        )
        call = UnaryCall(self._attachment.link, "DeleteContext", request)
        try:
            call.run()
        except NotFoundError:
            if not call.failures:  # else it was only the answer that was lost
                raise
        if name == self._name:
            self._attachment.link.pending_writes.forget_names()
            self.close()

    def create_operation(self, name: str) -> Operation:
        """A builder for the op or, if no op has this name, the registered function.

        Failing both, it can be TensorFlow's name for an op, such as "MatMul".
        """
        return Operation(self._attachment, self._functions, name)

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
        self._functions.register(fdef, name)

    def remove_function(self, name: str) -> None:
        """Takes one from the function's count. At zero the name is free; queued calls still run."""
        self._functions.remove(name)

    def stablehlo(self, function: Any, *specs: Any) -> str:
        """The function as XLA gets it, in StableHLO's text. The server needs `--backend jax`.

        It is a registered one's name, a FunctionDef, or a `tt.function`. The TensorSpecs or arrays
        are a `tt.function`'s arguments, or else stand in for parameters that are not fully known.
        """
        return self._functions.stablehlo(function, specs)

    def __enter__(self) -> "Context":
        """The end of the block closes the context."""
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _card(self) -> Any:
        return _display.context_card(self._attachment)

    def _outline(self) -> str:
        link = self._attachment.link
        state = "" if link.outbox.error is None else ", closed"
        named = "" if self._name is None else f" {self._name!r}"
        return f"<teletensor.Context{named} on {link.description}{state}>"
