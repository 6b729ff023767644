"""The rings of shared memory that the server lends to clients on its own machine."""

import asyncio
import contextlib
import fcntl
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from teletensor_connect import rings
from teletensor_connect.rings import Ring
from teletensor_protocol.errors import UnavailableError
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.contexts.attachment import Attachment
from teletensor_server.engine.table import FailedValueError, failure_of

_MAX_FOR_CLIENT, _MAX_FOR_USER = 4, 8
_HANDOVER_SECONDS = 2
_IDLE_SECONDS = 30  # then another client can have it
_CHECK_SECONDS = 0.5


def offer(loans: dict[str, "RingLoan"], attachment: Attachment) -> pb.RingOffer:
    if not _can_share():
        return pb.RingOffer()
    for loan in loans.values():
        loan.end_if_unwanted()
    holders = [loan.attachment for loan in loans.values()]
    if len(holders) >= _MAX_FOR_USER or holders.count(attachment) >= _MAX_FOR_CLIENT:
        return pb.RingOffer()
    try:
        loan = RingLoan(loans, attachment)
    except (OSError, RuntimeError):  # no descriptor or no thread is left
        return pb.RingOffer()
    loans[loan.offer.name] = loan
    return loan.offer


def _can_share() -> bool:
    """A client can free the pages. Under strict accounting, touching them again can be a SIGBUS."""
    try:
        with open("/proc/sys/vm/overcommit_memory", "rb") as setting:
            return hasattr(os, "memfd_create") and setting.read(1) != b"2"
    except OSError:
        return False


class RingLoan:
    """A ring, with a thread for all that can wait on the client. It is used on the event loop."""

    def __init__(self, loans: dict[str, "RingLoan"], attachment: Attachment) -> None:
        self.attachment = attachment
        self.offer = pb.RingOffer(
            name=secrets.token_hex(rings.SECRET_BYTES),
            ticket=secrets.token_bytes(rings.SECRET_BYTES),
            proof=secrets.token_bytes(rings.SECRET_BYTES),
        )
        self._loans = loans
        self._ring: Ring | None = None
        self._is_claimed = self._is_ended = False
        self._last_used = time.monotonic()
        self._loop = asyncio.get_running_loop()
        self._thread = ThreadPoolExecutor(1, "teletensor-ring")
        with contextlib.ExitStack() as undo:
            listener = undo.enter_context(rings.new_socket())
            listener.bind(rings.socket_address(self.offer.name))
            listener.listen(1)
            self._handover = self._thread.submit(self._hand_over, listener)
            undo.pop_all()
        self._loop.call_later(_CHECK_SECONDS, self._check)

    def _hand_over(self, listener: socket.socket) -> None:
        """Any account can reach an abstract socket. So it takes one caller, who needs a ticket."""
        with (
            contextlib.suppress(OSError),
            contextlib.ExitStack() as undo,
            contextlib.ExitStack() as cleanup,
        ):
            with listener:
                listener.settimeout(_HANDOVER_SECONDS)
                peer = undo.enter_context(listener.accept()[0])
            peer.settimeout(_HANDOVER_SECONDS)
            if not secrets.compare_digest(peer.recv(rings.SECRET_BYTES + 1), self.offer.ticket):
                return
            peer.settimeout(None)
            memory = os.memfd_create("teletensor-ring", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
            cleanup.callback(os.close, memory)
            os.ftruncate(memory, rings.RING_BYTES)
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(memory, fcntl.F_ADD_SEALS, seals)  # else a client could cause a SIGBUS
            self._ring = Ring(self.offer.name, peer, memory)
            undo.pop_all()
            undo.callback(self._ring.hang_up)
            socket.send_fds(peer, [self.offer.proof], [memory])
            undo.pop_all()

    def is_free_for(self, attachment: Attachment) -> bool:
        is_free = not (self._ring is None or self._is_claimed or self._is_ended)
        return is_free and attachment is self.attachment

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        self._is_claimed = True
        try:
            yield
        except BaseException:
            self._end()  # the two ends may no longer agree on what is in the slots
            raise
        finally:
            self._is_claimed, self._last_used = False, time.monotonic()

    async def carry(self, work: Callable[[Ring], None]) -> None:
        """Runs `work` on the ring's thread. The caller has claimed it."""
        if failure := await self._loop.run_in_executor(self._thread, self._attempt, work):
            raise FailedValueError(failure)

    def _attempt(self, work: Callable[[Ring], None]) -> pb.Failure | None:
        """An exception in a future would keep the arrays until the next collection."""
        assert self._ring
        try:
            work(self._ring)
        except OSError as error:
            return failure_of(UnavailableError(f"the ring broke: {error.strerror or error}"))
        except Exception as error:
            return failure_of(error)
        return None

    def _check(self) -> None:
        self.end_if_unwanted()
        if not self._is_ended:
            self._loop.call_later(_CHECK_SECONDS, self._check)

    def end_if_unwanted(self) -> None:
        if self._is_ended or self._is_claimed or not self._handover.done():
            return
        if (
            self._ring is None
            or self._ring.is_hung_up()
            or self.attachment.is_closed
            or time.monotonic() - self._last_used > _IDLE_SECONDS
        ):
            self._end()

    def _end(self) -> None:
        """It counts against the limits until its thread has closed it."""
        self._is_ended = True
        if self._ring is not None:
            self._ring.hang_up()
        closed = self._loop.run_in_executor(self._thread, self._close)
        closed.add_done_callback(lambda _: self._loans.pop(self.offer.name))
        self._thread.shutdown(wait=False)

    def _close(self) -> None:
        if self._ring is not None:
            self._ring.close()
