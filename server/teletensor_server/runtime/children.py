"""What the server's forked processes have in common."""

import contextlib
import fcntl
import os
import signal
import sys
from collections.abc import Iterable


def die_with(lifeline: int) -> None:
    """Has Linux kill this process, whatever it is doing, once that pipe's other end is closed."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
        with contextlib.suppress(BlockingIOError):
            os.read(lifeline, 1)
            os._exit(1)  # it was closed already


def detach(kept: Iterable[int]) -> None:
    """Leaves signals to the parent, and closes its descriptors, but for the standard ones."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    for name in os.listdir("/dev/fd"):
        if int(name) > 2 and int(name) not in kept:
            with contextlib.suppress(OSError):  # the listing's own
                os.close(int(name))


def offer_to_oom_killer(score: int) -> None:
    """Of 1,000. It goes for the highest first."""
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as setting:
        setting.write(str(score))


def describe_end(status: int) -> str:
    """Of an exit status, which is negative for a signal."""
    if status == -signal.SIGKILL:
        return "was killed, perhaps by the system for want of memory"
    if status < 0:
        return f"crashed ({signal.strsignal(-status)})"
    return f"exited with status {status}"
