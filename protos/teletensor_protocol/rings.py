"""A ring of shared memory, which carries bulk data between two processes on one machine.

The memory is a file of `SLOTS` slots, beside which runs a SOCK_SEQPACKET socket. For each `InRing`
the sender fills the slots in turn from the first, and after each sends its size: four bytes, little
endian. The receiver answers with a byte once it has copied the slot, which may then be used again.

Nobody maps the memory. So whatever the other end does to it is an error here, and never a SIGBUS.
"""

import contextlib
import os
import select
import socket
import threading
from collections.abc import Iterable, Iterator

from teletensor_protocol.chunks import CHUNK_BYTES

SLOTS = 4
SLOT_BYTES = CHUNK_BYTES
SECRET_BYTES = 16


def new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


def socket_address(name: str) -> bytes:
    """It is abstract, so leaves no file. The prefix keeps a server from naming another service."""
    return b"\0teletensor-" + name.encode()


class Ring:
    """One end. It carries one thing at a time, and is of no use after an OSError."""

    def __init__(self, name: str, peer: socket.socket, memory: int) -> None:
        self.name = name
        self._peer, self._memory = peer, memory
        self._position = 0  # of the slot that `take` reads
        self._closing = threading.Lock()  # a closed descriptor's number is soon another's

    def send(self, pieces: Iterable[memoryview]) -> Iterator[int]:
        """Yields each piece's size as it goes, and ends once all have been taken."""
        count = 0
        for piece in pieces:
            if count >= SLOTS:
                self._hear(1)
            if os.pwrite(self._memory, piece, count % SLOTS * SLOT_BYTES) != len(piece):
                raise OSError("the ring's memory is full")
            self._say(len(piece).to_bytes(4, "little"))
            count += 1
            yield len(piece)
        for _ in range(min(count, SLOTS)):
            self._hear(1)

    def arrivals(self, total: int) -> Iterator[int]:
        """Yields the size of each piece, which the caller must `take` before the next."""
        self._position = 0
        while total:
            size = int.from_bytes(self._hear(4), "little")
            if not 0 < size <= min(total, SLOT_BYTES):
                raise ConnectionError(f"a piece of {size:,} bytes does not fit")
            yield size
            total -= size
            self._position = (self._position + SLOT_BYTES) % (SLOTS * SLOT_BYTES)

    def take(self, destination: memoryview) -> None:
        if os.preadv(self._memory, [destination], self._position) != len(destination):
            raise ConnectionError("the ring's memory has been cut short")
        self._say(b"\0")

    def _say(self, message: bytes) -> None:
        """It never waits: a peer that follows the rules has at most `SLOTS` messages to read."""
        self._peer.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)

    def _hear(self, size: int) -> bytes:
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
            if self._memory >= 0:
                with contextlib.suppress(OSError):  # frees it, whoever else has it open
                    os.ftruncate(self._memory, 0)
            self.let_go()

    def let_go(self) -> None:
        """In a forked child this drops its copies, and leaves the parent's ring working."""
        memory, self._memory = self._memory, -1
        self._peer.close()
        if memory >= 0:
            os.close(memory)
