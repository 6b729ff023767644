"""What a user holds, counted against the limits."""

import threading
import weakref
from typing import NamedTuple

import grpc

from teletensor_protocol import specs
from teletensor_protocol.errors import LimitError, OutOfMemoryError, UnavailableError
from teletensor_protocol.functions import Function
from teletensor_protocol.v1.service_pb2 import Credit
from teletensor_server.runtime.limits import Limits
from teletensor_server.runtime.memory import Account, Budget, Value

# Whoever holds the server's own token, and everyone under --no-auth.
DEFAULT_USER = "default"
# Enough to keep a fast client busy across a round trip of about 200 ms.
_CREDIT_OPS, _CREDIT_BYTES = 32768, 64 << 20
_MIN_CREDIT_BYTES = 4 << 20
_MIN_REPLY_BYTES = 256 << 20
_FREE_BUFFER_BYTES = 32 << 20  # of queues and replies, which the limit on memory leaves out
_FREE_DEFINITION_BYTES = 16 << 10  # the limits on their number cover the smaller ones


class Grant(NamedTuple):
    """What a token allows."""

    user: str
    sha256: str
    is_admin: bool
    created: str = ""


class BusyError(UnavailableError):
    """The SDK sends the same work again after a pause, as it does after a lost connection."""

    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class User:
    """Its counters change on any thread, and need no lock for the reason that `Account` gives."""

    def __init__(self, name: str, limits: Limits, server: Budget) -> None:
        self.name = name
        self.limits = limits
        self.memory = Budget(limits.user_memory_limit)
        self.account = Account(server, self.memory)  # for what no attachment holds
        credit = min(_CREDIT_BYTES, max(limits.user_memory_limit // 64, _MIN_CREDIT_BYTES))
        # A quarter, so that one client cannot shut out the user's others.
        self.credit = Credit(
            ops=min(_CREDIT_OPS, limits.max_queued_ops // 4 or 1),
            bytes=min(credit, limits.max_queued_bytes // 4 or 1),
        )
        self.clients = self.handles = 0
        self.functions = self.function_nodes = self.checkpoint_bytes = 0
        self.queued_ops = self.queued_bytes = self.reply_bytes = 0
        self.ops = self.failed_ops = 0
        self.spilled_bytes = self.running_jobs = 0
        self._buffers = Value(self.account, specs.UNKNOWN, 0)
        # Checking a long function cannot give way to others, so a user checks one at a time.
        self.checking_function = threading.Lock()
        self._max_reply_bytes = max(limits.max_queued_bytes, _MIN_REPLY_BYTES)

    def new_account(self) -> Account:
        return Account(self.account.server, self.memory)

    def check_queue(self, ops: int, nbytes: int) -> None:
        """With nothing else queued there is always room, or a large request would never run."""
        try:
            if self.queued_ops:
                self.limits.check("max_queued_ops", self.queued_ops + ops, "queued ops")
                self.limits.check("max_queued_bytes", self.queued_bytes + nbytes, "queued bytes")
                self._check_buffers(nbytes)
        except (LimitError, OutOfMemoryError) as error:
            raise BusyError(f"too much of your work is waiting: {error}") from None

    def _check_buffers(self, nbytes: int) -> None:
        growth = self._excess() + nbytes - self._buffers.nbytes
        if growth > 0 and not self.account.has_room(growth):
            raise self.account.refusal(growth)

    def _excess(self) -> int:
        return self.queued_bytes + self.reply_bytes - _FREE_BUFFER_BYTES

    def count_buffers(self, queued: int = 0, replies: int = 0) -> None:
        """On the event loop."""
        self.queued_bytes += queued
        self.reply_bytes += replies
        if (excess := self._excess()) > 0 or self._buffers.nbytes:
            self._buffers.charge(max(excess, 0) - self._buffers.nbytes)
            self.account.server.claim(0)

    def check_replies(self, nbytes: int) -> None:
        """Replies are kept until they are acknowledged, which the SDK does at once."""
        if self.reply_bytes + nbytes > self._max_reply_bytes:
            raise BusyError(
                f"your clients have {self.reply_bytes + nbytes:,} bytes of replies to fetch, and "
                f"the limit is {self._max_reply_bytes:,} (--max-queued-bytes)"
            )
        if self.reply_bytes > _FREE_BUFFER_BYTES:
            try:
                self._check_buffers(nbytes + 1)
            except OutOfMemoryError as error:
                raise BusyError(f"your clients have too many replies to fetch: {error}") from None

    def reserve_definition(self, nbytes: int) -> Value | None:
        """An op's or function's constants are kept as they came, and as arrays."""
        is_large = nbytes > _FREE_DEFINITION_BYTES
        return Value(self.account, specs.UNKNOWN, 2 * nbytes) if is_large else None

    def check_function(self, nodes: int) -> None:
        self.limits.check("max_functions", self.functions + 1, "functions")
        self.limits.check("max_function_nodes", self.function_nodes + nodes, "nodes in functions")

    def count_function(self, function: Function, nodes: int, reservation: Value | None) -> None:
        """Until it is collected, since its callers keep it after it has been removed."""
        self.functions += 1
        self.function_nodes += nodes
        weakref.finalize(function, self._forget_function, nodes, reservation)

    def _forget_function(self, nodes: int, reservation: Value | None) -> None:
        self.functions -= 1
        self.function_nodes -= nodes
