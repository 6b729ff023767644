"""Divides `--memory-limit` among a server's processes, through memory that they share."""

import contextlib
import mmap
import threading
from collections.abc import Iterator

from teletensor_server.runtime.memory import Budget

MAX_ROWS = 4096
_MAX_SLACK_BYTES = 32 << 20


class Ledger:
    """Each process writes only its own row, so a killed one leaves nothing locked."""

    def __init__(self) -> None:
        self._cells = memoryview(mmap.mmap(-1, 8 * (MAX_ROWS + 1))).cast("q")  # a count, then rows
        self._taken: set[int] = set()

    def open_row(self) -> int | None:
        """For the gateway alone, as is `close_row`."""
        row = next((x for x in range(1, MAX_ROWS + 1) if x not in self._taken), None)
        if row is not None:
            self._taken.add(row)
            self._cells[0] = max(self._taken)
        return row

    def close_row(self, row: int) -> None:
        self._cells[row] = 0
        self._taken.remove(row)

    def __getitem__(self, row: int) -> int:
        return self._cells[row]

    def __setitem__(self, row: int, nbytes: int) -> None:
        self._cells[row] = nbytes

    def total(self) -> int:
        return sum(self._cells[1 : self._cells[0] + 1])


class Share(Budget):
    """It claims a little more than it uses, so that small ops need not look at the ledger."""

    def __init__(self, ledger: Ledger, row: int, most: int) -> None:
        super().__init__(most)
        self.limit = 0
        self._ledger, self._row = ledger, row
        self._slack = min(most // 64, _MAX_SLACK_BYTES)
        self._demand = 0
        self._lock, self._fence = threading.Lock(), threading.Lock()

    def free_bytes(self) -> int:
        return self.most - self._ledger.total() + self._ledger[self._row] - self.used

    def claim(self, nbytes: int) -> bool:
        """It writes and then looks, so of two who claim at once at least one sees the other."""
        if self.used + nbytes <= self.limit:
            return True
        with self._lock:
            need = self.used + nbytes
            for wanted in (need + self._slack, need):
                self._ledger[self._row] = wanted
                with self._fence:  # keeps the processor from reading before it has written
                    pass
                if self._ledger.total() <= self.most:
                    self.limit = wanted
                    return True
            self._settle()
            return False

    def _settle(self) -> None:
        self._ledger[self._row] = max(self.limit, self.used + self._demand)

    def shrink(self) -> None:
        with self._lock:
            self.limit = 0
            self._settle()

    @contextlib.contextmanager
    def demanding(self, nbytes: int) -> Iterator[None]:
        self._add_demand(nbytes)
        try:
            yield
        finally:
            self._add_demand(-nbytes)

    def _add_demand(self, nbytes: int) -> None:
        with self._lock:
            self._demand += nbytes
            self._settle()

    def is_contested(self) -> bool:
        return self._ledger.total() > self.most
