"""The process that forks the workers.

It is forked before the gateway has threads, connections or secrets. So a worker starts in
milliseconds, shares the pages of Python and NumPy, and has nothing of another user's.
"""

import argparse
import contextlib
import gc
import logging
import os
import signal
import socket
import struct
import threading
from collections.abc import Callable
from typing import NoReturn

from teletensor_server.runtime import children, pages
from teletensor_server.runtime.ledger import Ledger
from teletensor_server.storage.files import consolidation
from teletensor_server.worker import main

_NUMBER = struct.Struct("q")
_SPAWN = 0  # any other request is the process to end

_log = logging.getLogger(__name__)


class Nursery:
    """Its methods wait, so they are not for the event loop."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.ledger = Ledger()
        self._args = args
        self._lock = threading.Lock()
        self._shared_file = consolidation.shared_file = pages.anonymous_file()
        self._fork()

    def _fork(self) -> None:
        self._socket, theirs = socket.socketpair()
        self._workers: set[int] = set()
        with theirs:
            self._pid = os.fork()
            if not self._pid:
                _exit_after(lambda: self._serve(theirs))

    def spawn(self, gateway: socket.socket, lifeline: int) -> int:
        """Gives the worker's process id. It dies once the lifeline's other end is closed."""
        with self._lock:
            pid = self._ask(_SPAWN, [gateway.fileno(), lifeline])
            if pid is None:
                _log.error("the process that starts workers has ended, and is replaced")
                self.close()
                self._fork()
                pid = self._ask(_SPAWN, [gateway.fileno(), lifeline])
            if pid is None or pid < 0:
                raise OSError("no process can be started")
            self._workers.add(pid)
            return pid

    def end(self, pid: int) -> int | None:
        """Kills a worker unless it has exited, and gives its exit status if that can be known."""
        with self._lock:
            status = self._ask(pid, []) if pid in self._workers else None
            self._workers.discard(pid)
            return status

    def close(self) -> None:
        self._socket.close()
        os.waitpid(self._pid, 0)

    def _ask(self, request: int, descriptors: list[int]) -> int | None:
        with contextlib.suppress(OSError, struct.error):
            socket.send_fds(self._socket, [_NUMBER.pack(request)], descriptors)
            return int(_NUMBER.unpack(self._socket.recv(_NUMBER.size))[0])
        return None

    # ---- In the nursery

    def _serve(self, gateway: socket.socket) -> int:
        gc.freeze()  # nothing of the gateway's is to be finalized here, or its pages copied
        children.detach([gateway.fileno(), self._shared_file])
        with open(os.devnull, "r+") as nowhere:
            for standard in (0, 1):
                os.dup2(nowhere.fileno(), standard)
        import psutil  # noqa: F401 (once, for all workers)

        while True:
            request, descriptors, _, _ = socket.recv_fds(gateway, _NUMBER.size, 2)
            if not request:
                return 0
            [pid] = _NUMBER.unpack(request)
            if pid == _SPAWN:
                answer = self._spawn(gateway, *descriptors) if len(descriptors) == 2 else -1
            else:
                os.kill(pid, signal.SIGKILL)
                answer = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
            for descriptor in descriptors:
                os.close(descriptor)
            gateway.sendall(_NUMBER.pack(answer))

    def _spawn(self, own: socket.socket, gateway: int, lifeline: int) -> int:
        def work() -> int:
            own.close()
            children.die_with(lifeline)
            return main.run(self._args, self.ledger, socket.socket(fileno=gateway))

        try:
            return os.fork() or _exit_after(work)
        except OSError:
            return -1


def _exit_after(work: Callable[[], int]) -> NoReturn:
    status = 1
    try:
        status = work()
    except ConnectionError:
        pass  # the gateway has gone
    except BaseException:
        _log.critical("a process of the server failed", exc_info=True)
    finally:
        os._exit(status)
