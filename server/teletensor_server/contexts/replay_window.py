"""The server's half of exactly-once delivery. It does no I/O."""

import collections

from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.v1.service_pb2 import Credit


def weight(reply: bytes) -> int:
    """The memory that keeping it takes."""
    return len(reply) + 200


class ReplayWindow:
    """A batch holds credit from its arrival until the client acknowledges its reply."""

    def __init__(self, credit: Credit) -> None:
        self.credit = credit
        self._ops_left, self._bytes_left = credit.ops, credit.bytes
        self.received = 0
        self.executed = 0
        self.replies: collections.deque[bytes] = collections.deque()  # the unacknowledged ones
        self._costs: collections.deque[tuple[int, int]] = collections.deque()

    def admit(self, sequence: int, ops: int, nbytes: int) -> bool:
        """Whether the batch is new, and so has to run."""
        if 0 < sequence <= self.received:
            return False
        if sequence != self.received + 1:
            raise InvalidValueError(f"expected batch {self.received + 1}, not {sequence}")
        if self._ops_left <= 0 or self._bytes_left <= 0:
            raise LimitError(f"batch {sequence} was sent without credit")
        self.received = sequence
        self._costs.append((ops, nbytes))
        self._ops_left -= ops
        self._bytes_left -= nbytes
        return True

    def record(self, reply: bytes) -> None:
        self.executed += 1
        self.replies.append(reply)

    def acknowledge(self, sequence: int) -> int:
        """Returns the bytes of the replies that it can now forget."""
        if sequence > self.executed:
            raise InvalidValueError(f"reply {sequence} was acknowledged before it was sent")
        forgotten = 0
        while len(self.replies) > self.executed - sequence:
            forgotten += weight(self.replies.popleft())
            ops, nbytes = self._costs.popleft()
            self._ops_left += ops
            self._bytes_left += nbytes
        return forgotten
