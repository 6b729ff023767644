"""The sockets between the gateway and a worker."""

import asyncio
import socket

import pytest

from teletensor_server.worker.lines import END, HungUpError, Line


def test_all_arrives_from_an_end_that_closed_with_something_unread():
    async def talk():
        near, far = map(Line, socket.socketpair())
        frames = [bytes([i]) * 50_000 for i in range(3)]
        await near.write(b"never read")
        for frame in frames:
            await far.write(frame)
        await far.write(b"", END)
        far.close()
        assert [await near.read() for _ in range(4)] == [*frames, None]
        with pytest.raises(HungUpError):
            await near.read()
        near.close()

    pytest.importorskip("uvloop").run(asyncio.wait_for(talk(), 10))
