"""One attachment's tensors by id, and the failures that nobody has seen."""

import collections
import itertools
import threading
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from teletensor_protocol import errors, tensors
from teletensor_protocol.chunks import Assembly
from teletensor_protocol.errors import (
    CancelledError,
    InvalidValueError,
    NotFoundError,
    StateError,
)
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1.data_pb2 import Tensor
from teletensor_protocol.v1.service_pb2 import Failure, Reply
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.device import Device
from teletensor_server.backends.out_of_core.device import OutOfCoreDevice
from teletensor_server.backends.out_of_core.uploads import StoredAssembly
from teletensor_server.runtime.memory import Account, Value, fetch
from teletensor_server.runtime.shared_slots import SharedSlot
from teletensor_server.runtime.users import User

MAX_ID = 2**63 - 1
_MAX_UNSEEN_FAILURES = 1000
_MAX_REPORTED_FAILURES = 10
_MAX_FAILURES_OVER_LIMIT = 100_000
_MAX_FREED_EARLY = 256
_NOT_YET = errors.to_failure(StateError("the tensor has not been computed yet"))


class Failed:
    """Stands in for a value that could not be computed. An update keeps what it was given."""

    __slots__ = ("failure", "last_good")
    spec: Any = None

    def __init__(self, failure: Failure, last_good: Value | SharedSlot | None = None) -> None:
        self.failure = failure
        self.last_good = last_good


class Arriving(Failed):
    """An upload that still lacks some of its bytes."""

    __slots__ = ("assembly", "device", "value")

    def __init__(self, value: Value, device: Device) -> None:
        super().__init__(errors.to_failure(StateError("the tensor's upload is not finished")))
        self.value, self.device = value, device
        self.assembly: Assembly | StoredAssembly
        if isinstance(device, OutOfCoreDevice):
            self.assembly = StoredAssembly(value.spec, device, value.account)
        else:
            self.assembly = Assembly(value.spec)


Entry: TypeAlias = Value | SharedSlot | Failed


class DeferredOutput(Failed):
    """The output of an op that is held back, to run with others of its batch."""

    __slots__ = ("entry", "id", "spec")
    entry: Entry  # once the op has run

    def __init__(self, tensor_id: int, spec: Spec | None) -> None:
        self.failure, self.last_good = _NOT_YET, None
        self.id, self.spec = tensor_id, spec


class FailedValueError(Exception):
    """Carries a stored failure to whoever asked for the value."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


def failure_of(error: Exception) -> Failure:
    return error.failure if isinstance(error, FailedValueError) else errors.to_failure(error)


def _origin(entry: Entry | None) -> int:
    return entry.failure.origin if isinstance(entry, Failed) else 0


def unknown_id(tensor_id: int) -> NotFoundError:
    return NotFoundError(f"no tensor has the id {tensor_id}")


def missing(tensor_id: int) -> Failed:
    return Failed(errors.to_failure(unknown_id(tensor_id)))


class TensorTable:
    def __init__(self, user: User, account: Account, backend: Backend) -> None:
        self.user = user
        self.account = account
        self.backend = backend
        self._counted = 0  # the entries that are among the user's handles
        self.entries: dict[int, Entry] = {}
        # The free of an upload that was given up can overtake it.
        self._freed_early: collections.deque[int] = collections.deque(maxlen=_MAX_FREED_EARLY)
        # The frame and the outputs of a lookahead that is running. Their values can be spilled.
        self.held: tuple[Sequence[Any], Sequence[DeferredOutput]] = (), ()
        self.unseen: dict[int, Failure] = {}  # by origin
        # Those of them that a read raises once they are dropped, each with an id that last held it.
        self._due: dict[int, int] = {}
        self._has_news = False  # of `unseen`
        self._unseen_lock = threading.Lock()  # downloads read on the event loop
        self._fresh_ids = itertools.count(1)

    def recount(self) -> None:
        """After each piece of work, so that no op has to count."""
        count = len(self.entries)
        self.user.handles += count - self._counted
        self._counted = count

    @property
    def capacity(self) -> int:
        """How many entries it may have, beside what the user holds elsewhere."""
        return self.user.limits.max_handles - self.user.handles + self._counted

    def check_count(self, count: int) -> None:
        if count and (excess := len(self.entries) + count - self.capacity) > 0:
            limits = self.user.limits
            raise limits.refusal("max_handles", limits.max_handles + excess, "handles")

    def check_room(self, specs: Sequence[Spec]) -> None:
        self.check_count(len(specs))
        self.check_ranks(specs)

    def check_ranks(self, specs: Sequence[Spec]) -> None:
        for spec in specs:
            self.user.limits.check("max_rank", len(spec.shape or ()), "dimensions")

    def keep_regardless(self, tensor_id: int, entry: Entry) -> None:
        """For a failure or a second id. Far over the limit it is left out: the id stays unknown."""
        if len(self.entries) < max(self.capacity + _MAX_FAILURES_OVER_LIMIT, self._counted):
            self.entries[tensor_id] = entry

    def defer(self, tensor_id: int, spec: Spec | None) -> DeferredOutput:
        deferred = self.entries[tensor_id] = DeferredOutput(tensor_id, spec)
        return deferred

    def fulfil(self, deferred: DeferredOutput, entry: Entry) -> None:
        deferred.entry = entry
        if self.entries.get(deferred.id) is deferred:  # else it has been freed
            self.entries[deferred.id] = entry

    def is_computed(self, tensor_id: int) -> bool:
        entry = self.entries.get(tensor_id)
        return entry is not None and type(entry) is not DeferredOutput

    def newest_id(self) -> int:
        """0 if it cannot be told just now."""
        try:
            return next(filter(self.is_computed, reversed(self.entries)), 0)
        except RuntimeError:  # a job has changed the table meanwhile
            return 0

    def fresh_id(self) -> int:
        """For callers that leave the choice to the server."""
        return next(i for i in self._fresh_ids if not (i in self.entries or i in self._freed_early))

    def note_early_free(self, tensor_id: int) -> None:
        """It races with `put_upload`. Each writes and then looks, so one sees the other."""
        self._freed_early.append(tensor_id)
        self.entries.pop(tensor_id, None)

    def put_upload(self, tensor_id: int, entry: Entry) -> None:
        self.entries[tensor_id] = entry
        if tensor_id in self._freed_early:
            self.entries.pop(tensor_id, None)
            raise CancelledError("the upload's tensor has been freed")

    def check_free(self, ids: Iterable[int]) -> None:
        for tensor_id in ids:
            if not 0 < tensor_id <= MAX_ID or tensor_id in self.entries:
                raise InvalidValueError(f"the tensor id {tensor_id} is invalid or already in use")

    def entry(self, tensor_id: int) -> Entry:
        entry = self.entries.get(tensor_id)
        if entry is None:
            raise unknown_id(tensor_id)
        return entry

    def read(self, tensor_id: int) -> Value:
        """The value, or its failure, which then counts as seen."""
        entry = self.entry(tensor_id)
        if isinstance(entry, Failed):
            self._mark_seen(entry.failure)
            raise FailedValueError(entry.failure)
        if isinstance(entry, SharedSlot):  # reading it can wait, which a download must not
            raise InvalidValueError(f"{tensor_id} is a variable: read the output of `identity`")
        return entry

    def fetch(self, tensor_id: int) -> Value:
        """As `read`, for a caller who needs the array. It may wait."""
        fetch([value := self.read(tensor_id)])
        return value

    def load(self, tensor: Tensor, device: Device) -> Value:
        spec = tensors.decode_header(tensor)
        self.check_room([spec])
        value = Value(self.account, spec, spec.nbytes)
        value.array = tensors.decode(tensor)
        return moving.to_device(value, device)

    def recover(self, tensor_id: int) -> Entry:
        entry = self.entry(tensor_id)
        if not isinstance(entry, Failed):
            return entry
        if entry.last_good is None:
            return Failed(entry.failure)
        self._mark_seen(entry.failure)
        return entry.last_good

    def note_failure(self, failure: Failure) -> None:
        with self._unseen_lock:
            if len(self.unseen) < _MAX_UNSEEN_FAILURES:
                self.unseen[failure.origin], self._has_news = failure, True
                if failure.kind != CancelledError.kind:
                    self._due[failure.origin] = failure.origin

    def raise_unseen(self) -> None:
        with self._unseen_lock:
            if self.unseen:
                raise FailedValueError(self._see(next(iter(self.unseen))))

    def take_dropped(self, reads: Iterable[int]) -> Failure | None:
        """The first unseen failure that no tensor holds. It stands in for the reads' own."""
        with self._unseen_lock:
            due = list(self._due)
            if any(_origin(self.entries.get(self._due[x])) != x for x in due):
                entries = list(self.entries.items())
                holders = {_origin(x): i for i, x in entries if type(x) is Failed}
                self._due = {x: holders.get(x, 0) for x in due}
            dropped = next((x for x in due if not self._due[x]), None)
            if dropped is None:
                return None
            for tensor_id in reads:
                self._due.pop(_origin(self.entries.get(tensor_id)), None)
            return self._see(dropped)

    def _see(self, origin: int) -> Failure:
        self._has_news = True
        self._due.pop(origin, None)
        return self.unseen.pop(origin)

    def excuse(self, origins: Iterable[int]) -> None:
        """Leaves these to `Sync`."""
        with self._unseen_lock:
            for origin in origins:
                self._due.pop(origin, None)

    def report_unseen(self, reply: Reply) -> None:
        if self._has_news or reply.checked:
            with self._unseen_lock:
                first = itertools.islice(self.unseen.values(), _MAX_REPORTED_FAILURES)
                reply.unseen.first.extend(first)
                reply.unseen.count, self._has_news = len(self.unseen), False

    def _mark_seen(self, failure: Failure) -> None:
        with self._unseen_lock:
            if failure.origin in self.unseen:
                self._see(failure.origin)
