"""Runs a kernel in a forked process, which can be killed and has an interpreter lock of its own.

The child sees the inputs without a copy, and can spoil nothing. Its results come back through a
pipe, in one copy. Keeping all arrays in shared memory would save that, but such memory gets no huge
pages, so every large op would pay in page faults.
"""

import contextlib
import contextvars
import fcntl
import gc
import json
import math
import os
import select
import signal
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NoReturn

import numpy as np

from teletensor_protocol import errors, layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import CancelledError, Error, OutOfMemoryError
from teletensor_server.runtime import children, halting, pages
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.metering import Meter

_POLL_MILLISECONDS, _METER_MILLISECONDS = 50, 5
_PIPE_BYTES = 1 << 20


def run(
    job: Job, work: Callable[[], Sequence[Array]], meter: Meter | None = None
) -> list[Array] | None:
    """Gives copies of what `work` returns in the child, or None if there can be no child.

    A `meter` counts the memory that the child takes, and that of the copies.
    """
    if sys.platform != "linux":  # Apple's BLAS does not survive a fork
        return None
    with halting.resting(), contextlib.ExitStack() as cleanup:
        with contextlib.ExitStack() as of_child, halting.others_halted(job) as are_halted:
            if job.cancelled:
                raise CancelledError("the op was cancelled")
            try:
                results, sink = _pipe(cleanup, of_child)
                lifeline, _ = _pipe(of_child, cleanup)
                if meter:
                    meter.note_fork()
                pid = os.fork() if are_halted else None
            except OSError:
                pid = None
            if pid == 0:
                _serve(work, sink, lifeline)
        if pid is None:
            return None
        try:
            return _receive(job, results, pid, meter)
        except EOFError:
            pass
        finally:
            os.kill(pid, signal.SIGKILL)
            with contextlib.suppress(OSError):
                # Not SIGKILL: multiprocessing's tracker outlasts this, and removes its files.
                os.killpg(pid, signal.SIGTERM)
            status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    kind = OutOfMemoryError if status == -signal.SIGKILL else Error
    raise kind(f"the process that ran it {children.describe_end(status)}")


def _pipe(reader: contextlib.ExitStack, writer: contextlib.ExitStack) -> tuple[int, int]:
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends


def _serve(work: Callable[[], Sequence[Array]], sink: int, lifeline: int) -> NoReturn:
    try:
        gc.disable()  # a finalizer could act on what the parent has open
        halting.is_wanted = False
        children.detach([sink, lifeline])
        children.die_with(lifeline)
        _lead_a_group(sink, lifeline)
        children.offer_to_oom_killer(1000)
        with contextlib.suppress(OSError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        try:
            dense = [_in_memory_order(x) for x in _on_a_new_thread(work)]
            report: Any = {"arrays": [(x.dtype.str, x.shape, order) for x, order in dense]}
        except Exception as error:
            cause, dense = errors.translate(error), []
            report = {"error": (cause.kind, str(cause))}
        text = json.dumps(report).encode()
        header = np.frombuffer(len(text).to_bytes(8, "little") + text, np.uint8)
        pages.pour(sink, header)
        # All stay alive, since the pipe refers to their memory.
        for index, (array, _) in enumerate(dense, 1):
            is_alone = not any(np.may_share_memory(array, x) for x, _ in dense[index:])
            data = pages.bytes_of(array)
            for start in range(0, len(data), pages.PIECE_BYTES):
                pages.pour(sink, piece := data[start : start + pages.PIECE_BYTES])
                if is_alone:
                    pages.give_back(piece)
    finally:
        os._exit(0)


def _lead_a_group(sink: int, lifeline: int) -> None:
    """Of the processes that a pack's op may start, so that they end with it."""

    def in_its_child() -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(lifeline, sink, inheritable=False)  # an open sink would hide a crash

    os.setpgid(0, 0)
    fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
    signal.signal(signal.SIGTERM, lambda *_: None)  # a program would inherit SIG_IGN
    os.register_at_fork(after_in_child=in_its_child)


def _on_a_new_thread(work: Callable[[], Sequence[Array]]) -> Sequence[Array]:
    """GNU OpenMP, which some builds of BLAS use, would wait for this thread's team of old."""
    return ThreadPoolExecutor(1).submit(contextvars.copy_context().run, work).result()


def _in_memory_order(array: Array) -> tuple[Array, tuple[int, ...]]:
    order = layout.copy_order(array.shape, array.strides)
    return np.asarray(array.transpose(order), order="C"), order


def _receive(job: Job, source: int, pid: int, meter: Meter | None) -> list[Array]:
    poll = select.poll()
    poll.register(source, select.POLLIN)

    def filled(array: Array) -> Array:
        rest = pages.bytes_of(array).data
        while rest:
            if job.cancelled:
                raise CancelledError("the op was cancelled")
            if poll.poll(_METER_MILLISECONDS if meter else _POLL_MILLISECONDS):
                if not (count := os.readv(source, [rest])):
                    raise EOFError
                rest = rest[count:]
            elif meter:
                meter.read(pid)
        return array

    size = int(filled(np.empty((), "<u8")))
    report = json.loads(filled(np.empty(size, np.uint8)).tobytes())
    if "error" in report:
        raise errors.of_kind(*report["error"])
    if meter:
        meter.cover(sum(math.prod(x[1]) * np.dtype(x[0]).itemsize for x in report["arrays"]))
    return [
        filled(np.empty(shape, dtype)).transpose(layout.inverse(tuple(order)))
        for dtype, shape, order in report["arrays"]
    ]
