"""The server's half of exactly-once delivery. It does no I/O."""

import collections
from typing import NamedTuple

from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.v1.service_pb2 import Credit


class _Cost(NamedTuple):
    ops: int
    nbytes: int


class Ledger:
    """A batch holds credit from its arrival until the client acknowledges its reply."""

    def __init__(self, credit: Credit) -> None:
        self.credit = credit
        self.received = 0
        self.executed = 0
        self.replies: collections.deque[bytes] = collections.deque()  # the unacknowledged ones
        self._costs: collections.deque[_Cost] = collections.deque()
        self._held_ops = self._held_bytes = 0

    def admit(self, sequence: int, ops: int, nbytes: int) -> bool:
        """Whether the batch is new, and so has to run."""
        if 0 < sequence <= self.received:
            return False
        if sequence != self.received + 1:
            raise InvalidValueError(f"expected batch {self.received + 1}, not {sequence}")
        if self._held_ops >= self.credit.ops or self._held_bytes >= self.credit.bytes:
            raise LimitError(f"batch {sequence} was sent without credit")
        self.received = sequence
        self._costs.append(_Cost(ops, nbytes))
        self._held_ops += ops
        self._held_bytes += nbytes
        return True

    def record(self, reply: bytes) -> None:
        self.executed += 1
        self.replies.append(reply)

    def acknowledge(self, sequence: int) -> None:
        if sequence > self.executed:
            raise InvalidValueError(f"reply {sequence} was acknowledged before it was sent")
        while len(self.replies) > self.executed - sequence:
            self.replies.popleft()
            cost = self._costs.popleft()
            self._held_ops -= cost.ops
            self._held_bytes -= cost.nbytes
