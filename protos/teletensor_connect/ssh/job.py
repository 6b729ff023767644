"""Runs ssh as a shell runs a job in the background.

In a process group of its own, neither Ctrl-C nor a notebook's stop button reaches it, and one
signal ends it with its proxies. If it turns to the terminal with a question, the group is stopped.
"""

import contextlib
import os
import signal
import socket
import threading

# The group's leader waits for the end of its input, which comes even if this process is killed.
_GUARD = 'read -r _; rm -f "$0"; rmdir "${0%/*}"; kill -s KILL 0'
_SIGNALS = [signal.SIGHUP, signal.SIGINT, signal.SIGPIPE, signal.SIGTTIN, signal.SIGTTOU]


class BackgroundProcess:
    def __init__(self) -> None:
        self.group = 0
        self._lifeline, self._guards_end = socket.socketpair()
        self._statuses: dict[int, int | None] = {}  # by process id; None while it runs
        self._is_killed = False
        self._lock = threading.RLock()

    def start(self, arguments: list[str], stream: int, errors: int, socket_path: str) -> None:
        """`stream` is its input and output. The socket and its folder go if this process dies."""
        guard = ["/bin/sh", "-c", _GUARD, socket_path]
        with self._lock, self._guards_end, open(os.devnull, "wb") as nowhere:
            if not self._is_killed:
                quiet = nowhere.fileno()
                self.group = self._spawn(guard, self._guards_end.fileno(), quiet, quiet)
                self._spawn(arguments, stream, stream, errors)

    def _spawn(self, arguments: list[str], *descriptors: int) -> int:
        """Not `subprocess`, which cannot choose a group before Python 3.11."""
        pid = os.posix_spawn(
            arguments[0],
            arguments,
            os.environ,
            file_actions=[(os.POSIX_SPAWN_DUP2, x, number) for number, x in enumerate(descriptors)],
            setpgroup=self.group,
            setsigdef=_SIGNALS,
            setsigmask=[],
        )
        self._statuses[pid] = None
        return pid

    def has_just_stopped(self) -> bool:
        """True once for each time that the group is stopped."""
        with self._lock:
            return self._wait(self.group, os.WNOHANG | os.WUNTRACED)

    def resume(self) -> None:
        os.killpg(self.group, signal.SIGCONT)

    @property
    def was_interrupted(self) -> bool:
        """Whether Ctrl-C is known to have reached it, while it had the terminal."""
        return -signal.SIGINT in self._statuses.values()

    def kill(self) -> None:
        """From any thread, at any time, and more than once."""
        with self._lock:
            if self.group and not self._is_killed:
                with contextlib.suppress(ProcessLookupError, PermissionError):  # all have ended
                    os.killpg(self.group, signal.SIGKILL)
            self._is_killed = True
            for pid in self._statuses:
                self._wait(pid, 0)
            self.let_go()

    def let_go(self) -> None:
        """In a forked child this only drops its copies."""
        self._lifeline.close()
        self._guards_end.close()

    def _wait(self, pid: int, options: int) -> bool:
        """Notes the exit status if it has ended, and says whether it has stopped."""
        if self._statuses.get(pid, 0) is not None:
            return False
        try:
            changed, status = os.waitpid(pid, options)
        except ChildProcessError:  # the program has reaped it, or ignores SIGCHLD
            changed, status = pid, 0
        if changed and not os.WIFSTOPPED(status):
            self._statuses[pid] = os.waitstatus_to_exitcode(status)
        return bool(changed) and os.WIFSTOPPED(status)
