"""Transfers over a link of limited bandwidth, in MB/s of the array. Each row is a new connection.

The relay takes bytes no faster than it carries them, and adds no delay.
"""

import argparse
import asyncio
import sys
import time

import harness
import numpy as np

import teletensor as tt

_BURST_SECONDS = 0.005


def samples(nbytes: int) -> dict[str, np.ndarray]:
    rng, n = np.random.default_rng(0), nbytes // 8
    walk = np.cumsum(rng.standard_normal(2 * n)) / 100
    return {
        "Random float32": rng.random(2 * n, np.float32),
        "A random walk to two decimals, float32": walk.round(2).astype(np.float32),
        "Labels from 0 to 9, int64": rng.integers(0, 10, n),
        "`arange`, float64": np.arange(n, dtype=float),
    }


async def relay(target: str, bytes_per_second: float) -> None:
    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        free_at = 0.0
        while data := await source.read(1 << 17):
            free_at = max(free_at, time.monotonic() - _BURST_SECONDS) + len(data) / bytes_per_second
            await asyncio.sleep(free_at - time.monotonic())
            sink.write(data)
            await sink.drain()

    async def join(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection(*target.split(":"))
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    link = await asyncio.start_server(join, harness.HOST, 0)
    print(f"{harness.HOST}:{link.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.sleep(600)


def rates(address: str, first: np.ndarray) -> list[float]:
    """Of two uploads, and then of two downloads."""
    arrays = [first, first[::-1].copy()]  # the same one would not be uploaded again
    with tt.connect(address, new=True):
        uploads = [harness.timed(lambda x=x: tt.asarray(x)) for x in arrays]
        downloads = [harness.timed(x.resolve) for _, x in uploads]
    assert all(np.array_equal(x, y) for x, (_, y) in zip(arrays, downloads, strict=True))
    return [first.nbytes / 1e6 / seconds for seconds, _ in uploads + downloads]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mbits", type=float, default=100, help="the link's Mbit/s")
    parser.add_argument("--mib", type=int, default=32, help="the size of an array")
    args = parser.parse_args()
    print("| Data | First upload | Second | First download | Second |\n|---|---:|---:|---:|---:|")
    with (
        harness.server() as (_, far),
        harness.process(__file__, "relay", far, str(args.mbits * 1e6 / 8)) as (_, near),
    ):
        for name, array in samples(args.mib << 20).items():
            print(f"| {name} | {' | '.join(f'{x:,.1f}' for x in rates(near, array))} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["relay"]:
        asyncio.run(relay(sys.argv[2], float(sys.argv[3])))
    else:
        main()
