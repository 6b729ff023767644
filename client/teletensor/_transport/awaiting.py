"""Lets a coroutine wait for the server, on a thread that is not its event loop's."""

import asyncio
import concurrent.futures
import contextlib
import contextvars
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, TypeVar

from teletensor._transport import patience, sites, tracebacks
from teletensor._transport.outbox import Outbox
from teletensor_protocol.errors import Error

T = TypeVar("T")


async def on_a_thread(outbox: Outbox, site: sites.Site, wait: Callable[[], T]) -> T:
    """Cancelling it, as a timeout does, ends only the wait. Ctrl-C cancels the queued work too."""
    outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
    awaiter = patience.Awaiter(site)

    def run() -> None:
        patience.awaiter.set(awaiter)
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(wait())
            except Exception as error:
                outcome.set_exception(error)

    # Not the loop's pool, whose few threads long waits would use up.
    context = contextvars.copy_context()  # by which Jupyter knows the cell of a progress bar
    threading.Thread(target=context.run, args=[run], name="teletensor-await", daemon=True).start()
    with _counting_interrupts() as was_interrupted:
        try:
            return await asyncio.wrap_future(outcome)
        except asyncio.CancelledError as cancellation:
            tracebacks.shorten_in_ipython(cancellation)
            awaiter.has_left = True
            if was_interrupted():
                outbox.cancel()
            raise
        except Error as error:
            tracebacks.hide_own_frames(error)
            raise


class _Counter:
    def __init__(self, handler: Callable[[int, FrameType | None], Any]) -> None:
        self.handler = handler
        self.loop = asyncio.get_running_loop()
        self.signals = self.users = 0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self.signals += 1
        self.handler(number, frame)
        self.loop.call_soon_threadsafe(int)  # Jupyter's handler leaves the loop asleep


@contextlib.contextmanager
def _counting_interrupts() -> Iterator[Callable[[], bool]]:
    """Jupyter and `asyncio.run` turn Ctrl-C into the cancellation of a task, like any other."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield lambda: False
        return
    counter = handler if isinstance(handler, _Counter) else _Counter(handler)
    before = counter.signals
    counter.users += 1
    signal.signal(signal.SIGINT, counter)
    try:
        yield lambda: counter.signals > before
    finally:
        counter.users -= 1
        is_in_place = signal.getsignal(signal.SIGINT) is counter
        if is_in_place and not counter.users:
            signal.signal(signal.SIGINT, counter.handler)
