"""The sockets between the gateway and a worker."""

import asyncio
import os
import socket
import sys

import pytest

from teletensor_server.runtime import pages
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


@pytest.mark.parametrize("can_splice", [True, False])
def test_chunks_arrive_as_they_were_when_they_were_written(monkeypatch, can_splice):
    spliced = []
    splice = pages.splice
    monkeypatch.setattr(
        pages, "splice", lambda *x: can_splice and not spliced.append(1) and splice(*x)
    )

    async def write(line):
        memory = bytearray(900_000)
        for i in range(8):
            memory[:] = bytes([i]) * len(memory)
            await line.write_joined([b"x", memoryview(memory)])
            await line.write(bytes([i]) * 100_000)
        await line.write(b"", END)
        line.close()

    async def talk():
        before = len(os.listdir("/dev/fd"))
        near, far = map(Line, socket.socketpair())
        writing = asyncio.create_task(write(far))
        for i in range(8):
            await asyncio.sleep(0.002)
            assert await near.read() == b"x" + bytes([i]) * 900_000
            assert await near.read() == bytes([i]) * 100_000
        assert await near.read() is None
        await writing
        near.close()
        assert len(os.listdir("/dev/fd")) == before

    pytest.importorskip("uvloop").run(asyncio.wait_for(talk(), 10))
    assert bool(spliced) == (can_splice and sys.platform == "linux")
