"""Counts the memory that a forked child really takes, for work that has no estimate."""

import mmap

from teletensor_protocol import specs
from teletensor_protocol.errors import OutOfMemoryError
from teletensor_server.runtime.memory import Account, Value

_FREE_BYTES = 16 << 20  # for a thread's stack, BLAS's buffers and the like


def _anonymous_bytes(process: int | str) -> int | None:
    """With the pages that a child still shares with its parent. None once it has ended."""
    try:
        with open(f"/proc/{process}/statm") as file:
            _, resident, of_files, *_ = map(int, file.read().split())
    except OSError:
        return None
    return (resident - of_files) * mmap.PAGESIZE if resident else None


class Meter:
    """What it has reserved only grows, and is counted until its `with` ends."""

    def __init__(self, account: Account) -> None:
        self._account = account
        self._reserved: list[Value] = []
        self._nbytes = 0
        self._inherited = 0

    def __enter__(self) -> "Meter":
        return self

    def __exit__(self, *exception: object) -> None:
        self._reserved.clear()

    def cover(self, nbytes: int) -> None:
        if nbytes > self._nbytes:
            try:
                self._reserved.append(Value(self._account, specs.UNKNOWN, nbytes - self._nbytes))
            except OutOfMemoryError:
                self._reserved.clear()  # so that the refusal names the whole need
                raise self._account.refusal(nbytes) from None
            self._nbytes = nbytes

    def note_fork(self) -> None:
        self._inherited = _anonymous_bytes("self") or 0

    def read(self, pid: int) -> None:
        """Raises once the child has more than there is room for."""
        if (nbytes := _anonymous_bytes(pid)) is not None:
            self._inherited = min(self._inherited, nbytes)  # it drops what it does not need
            self.cover(nbytes - self._inherited - _FREE_BYTES)
