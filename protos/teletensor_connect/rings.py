"""A ring of shared memory, which carries bulk data between two processes on one machine.

The memory is a file of `SLOTS` slots, beside which runs a SOCK_SEQPACKET socket. For each `InRing`
the sender fills the slots in turn from the first, and after each sends its size: four bytes, little
endian. The receiver answers with a byte once it has copied the slot, which may then be used again.
"""

import contextlib
import mmap
import select
import socket
import threading
from collections.abc import Iterable, Iterator

import numpy as np

from teletensor_protocol.chunks import CHUNK_BYTES
from teletensor_protocol.dtypes import Array

SLOTS = 4
SLOT_BYTES = CHUNK_BYTES
RING_BYTES = SLOTS * SLOT_BYTES
SECRET_BYTES = 16


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def socket_address(name: str) -> bytes:
    """It is abstract, so leaves no file. The prefix keeps a server from naming another service."""
    return b"\0teletensor-" + name.encode()


class Ring:
    """One end. It carries one thing at a time, and is of no use after an OSError."""

    def __init__(self, name: str, peer: socket.socket, memory: int) -> None:
        """It takes over the socket, but not the descriptor of the memory."""
        self.name = name
        self._peer = peer
        self._map: mmap.mmap | None = mmap.mmap(memory, RING_BYTES)
        self._taken = 0
        self._closing = threading.Lock()  # a closed descriptor's number is soon another's

    def send(self, pieces: Iterable[memoryview]) -> Iterator[int]:
        """Yields each piece's size as it goes, and ends once all have been taken."""
        count = 0
        for piece in pieces:
            if count >= SLOTS:
                self._receive_message(1)
            self._slot(count, len(piece))[:] = np.frombuffer(piece, np.uint8)
            self._send_message(len(piece).to_bytes(4, "little"))
            count += 1
            yield len(piece)
        for _ in range(min(count, SLOTS)):
            self._receive_message(1)

    def arrivals(self, total: int) -> Iterator[int]:
        """Yields the size of each piece, which the caller must `take` before the next."""
        self._taken = 0
        while total:
            size = int.from_bytes(self._receive_message(4), "little")
            if not 0 < size <= min(total, SLOT_BYTES):
                raise ConnectionError(f"a piece of {size:,} bytes does not fit")
            yield size
            total -= size

    def take(self, destination: Array) -> None:
        """If the other end has wiped the slot by closing, the answer fails, and so this raises."""
        destination[:] = self._slot(self._taken, len(destination))
        self._taken += 1
        self._send_message(b"\0")

    def _slot(self, count: int, size: int) -> Array:
        """An array, since NumPy releases the GIL for a copy."""
        assert self._map is not None
        return np.frombuffer(self._map, np.uint8, size, count % SLOTS * SLOT_BYTES)

    def _send_message(self, message: bytes) -> None:
        """It never waits: a peer that follows the rules has at most `SLOTS` messages to read."""
        self._peer.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _receive_message(self, size: int) -> bytes:
        message = self._peer.recv(size + 1)
        if len(message) != size:
            raise ConnectionError("a message is malformed" if message else "it was closed")
        return message

    def is_hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self._peer, select.POLLHUP)
        return bool(poll.poll(0))

    def hang_up(self) -> None:
        """From any thread. It ends the waits at both ends."""
        with self._closing, contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Only when no other thread is using it."""
        self.hang_up()
        with self._closing:
            if self._map is not None:
                with contextlib.suppress(OSError):  # frees the pages, whoever else has them mapped
                    self._map.madvise(mmap.MADV_REMOVE)
            self.let_go()

    def let_go(self) -> None:
        """In a forked child this drops its copies, and leaves the parent's ring working."""
        self._peer.close()
        self._map = None  # it cannot be closed while a traceback holds a slot
