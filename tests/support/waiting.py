"""Waits for a condition, and waits that only Ctrl-C ends."""

import contextlib
import signal
import sys
import threading
import time
import traceback

import pytest

import teletensor as tt


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def endless_loop(x):
    """Work that only a cancellation ends. It gives x's shape and dtype."""
    return tt.while_loop(lambda x: (x == x).all(), lambda x: x + 1, (x,))[0]


@contextlib.contextmanager
def interrupted_after(seconds):
    """Expects Ctrl-C to end a wait in the block, and keeps its traceback as a notebook does."""
    main = threading.get_ident()

    def is_waiting():
        frames = traceback.walk_stack(sys._current_frames()[main])
        return any(frame.f_code.co_name == "wait_until" for frame, _ in frames)

    def interrupt():
        eventually(is_waiting)
        signal.pthread_kill(main, signal.SIGINT)

    timer = threading.Timer(seconds, interrupt)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            yield caught
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, handler)
