"""A relay on loopback that adds a delay: `slow_link.py ADDRESS ROUND_TRIP LIFE`, in seconds."""

import asyncio
import sys

from harness import HOST


async def serve(target: str, round_trip_seconds: float, life: float) -> None:
    loop = asyncio.get_running_loop()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(1 << 18):
            loop.call_later(round_trip_seconds / 2, sink.write, data)

    async def relay(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection(HOST, int(target.rpartition(":")[2]))
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    link = await asyncio.start_server(relay, HOST, 0)
    print(f"{HOST}:{link.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.sleep(life)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1], *map(float, sys.argv[2:])))
