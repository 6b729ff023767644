"""The user's terminal, which ssh borrows to ask for a password or about a host's key."""

import contextlib
import os
import signal
import sys
import termios
from collections.abc import Iterator


class Terminal:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._modes = termios.tcgetattr(descriptor)
        self._is_lent = False

    def show(self, text: bytes) -> None:
        os.write(self._descriptor, text)

    def lend(self, group: int) -> None:
        self._is_lent = True
        with _from_the_background():
            os.tcsetpgrp(self._descriptor, group)

    def take_back(self) -> None:
        """With its echo, which an ssh that was killed at a prompt leaves off."""
        if self._is_lent:
            with _from_the_background():
                os.tcsetpgrp(self._descriptor, os.getpgrp())
                termios.tcsetattr(self._descriptor, termios.TCSANOW, self._modes)


@contextlib.contextmanager
def if_attended() -> Iterator[Terminal | None]:
    """A notebook's kernel may have the terminal of its server, at which nobody looks."""
    with contextlib.ExitStack() as cleanup:
        terminal = None
        with contextlib.suppress(OSError, ValueError):  # there is none, or a stream is closed
            if any(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
                descriptor = os.open("/dev/tty", os.O_RDWR)
                cleanup.callback(os.close, descriptor)
                if os.tcgetpgrp(descriptor) == os.getpgrp():
                    terminal = Terminal(descriptor)
                    cleanup.callback(terminal.take_back)
        yield terminal


@contextlib.contextmanager
def _from_the_background() -> Iterator[None]:
    """Otherwise the system would stop this process for touching the terminal."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    try:
        with contextlib.suppress(OSError, termios.error):  # the terminal or the group has gone
            yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
