"""Opens lines between the gateway and a worker, and answers those that the other end opens."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable
from typing import Any

from teletensor_server.worker.lines import END, FAILURE, HungUpError, Line, failure_for

_RETRY_SECONDS = 0.005


class Exchange:
    """One end of the socket over which new lines are passed, in both directions."""

    def __init__(self, end: socket.socket, answer: Callable[[Line, Any], Awaitable[None]]) -> None:
        """`answer` gets a line and its first frame. It is cancelled if the caller hangs up."""
        end.setblocking(False)
        self._socket, self._answer = end, answer
        self._loop = asyncio.get_running_loop()
        self.hung_up: asyncio.Future[None] = self._loop.create_future()
        self._answering: set[asyncio.Task[None]] = set()
        self._loop.add_reader(end.fileno(), self._accept)

    async def dial(self, opening: Any) -> Line:
        """If the other process has gone, so has the line's other end."""
        ours, theirs = socket.socketpair()
        with contextlib.ExitStack() as undo, theirs:
            line = undo.enter_context(contextlib.closing(Line(ours)))
            while not self._try_to_pass(theirs):
                await asyncio.sleep(_RETRY_SECONDS)
            theirs.close()
            await line.write_json(opening)
            undo.pop_all()
        return line

    def _try_to_pass(self, end: socket.socket) -> bool:
        try:
            socket.send_fds(self._socket, [b"."], [end.fileno()])
        except OSError as error:
            return not isinstance(error, BlockingIOError)
        return True

    def _accept(self) -> None:
        try:
            data, descriptors, _, _ = socket.recv_fds(self._socket, 1, 1)
        except BlockingIOError:
            return
        except OSError:
            data, descriptors = b"", []
        if not data:
            self.close()
        for descriptor in descriptors:
            task = asyncio.create_task(self._serve(Line(socket.socket(fileno=descriptor))))
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    async def _serve(self, line: Line) -> None:
        task = asyncio.current_task()
        assert task

        def stop(_: object) -> None:
            task.cancel()

        line.hung_up.add_done_callback(stop)
        with contextlib.closing(line), contextlib.suppress(HungUpError, asyncio.CancelledError):
            try:
                await self._answer(line, await line.read_json())
                last = b"", END
            except HungUpError:
                raise
            except Exception as error:
                last = failure_for(error).SerializeToString(), FAILURE
            await line.write(*last)
        line.hung_up.remove_done_callback(stop)

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            self._loop.remove_reader(self._socket.fileno())
            self._socket.close()
            self.hung_up.set_result(None)
