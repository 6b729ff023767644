"""Processes for the benchmarks: a teletensor server, bare gRPC, and a slow link."""

import asyncio
import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # before NumPy loads

import grpc
import numpy as np

HOST = "127.0.0.1"
SERVE = ("-m", "teletensor_server", "serve", "--listen", f"{HOST}:0")
BULK_BYTES = 256 << 20
CHUNK_BYTES = 1 << 20


@contextlib.contextmanager
def process(*arguments: str) -> Iterator[tuple[int, str]]:
    """Runs a Python program that prints its address, and gives its process id and that."""
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as child:
        try:
            assert child.stdout
            yield child.pid, child.stdout.readline().decode().strip().rpartition("/")[2]
        finally:
            child.kill()


def server() -> contextlib.AbstractContextManager[tuple[int, str]]:
    return process(*SERVE, "--no-auth")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def split(array: np.ndarray) -> Iterator[bytes]:
    return (array[i : i + CHUNK_BYTES].tobytes() for i in range(0, BULK_BYTES, CHUNK_BYTES))


def join(chunks: Iterable[bytes]) -> np.ndarray:
    array = np.empty(BULK_BYTES, np.uint8)
    for index, chunk in enumerate(chunks):
        array.data[index * CHUNK_BYTES : (index + 1) * CHUNK_BYTES] = chunk
    return array


def serve_bare_grpc() -> None:
    """Echoes and stores raw bytes: the most that grpcio can do."""
    held = {}

    def put(chunks: Iterable[bytes], _: object) -> bytes:
        held["array"] = join(chunks)
        return b""

    methods = {
        "Echo": grpc.stream_stream_rpc_method_handler(lambda requests, _: iter(requests)),
        "Put": grpc.stream_unary_rpc_method_handler(put),
        "Get": grpc.unary_stream_rpc_method_handler(lambda *_: split(held["array"])),
    }
    bare = grpc.server(ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("B", methods)])
    print(f"{HOST}:{bare.add_insecure_port(f'{HOST}:0')}", flush=True)
    bare.start()
    bare.wait_for_termination(600)


async def serve_slow_link(target: str, round_trip_seconds: float) -> None:
    loop = asyncio.get_running_loop()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        while data := await source.read(1 << 18):
            loop.call_later(round_trip_seconds / 2, sink.write, data)

    async def relay(near_in: asyncio.StreamReader, near_out: asyncio.StreamWriter) -> None:
        far_in, far_out = await asyncio.open_connection(HOST, int(target.rpartition(":")[2]))
        await asyncio.gather(carry(near_in, far_out), carry(far_in, near_out))

    link = await asyncio.start_server(relay, HOST, 0)
    print(f"{HOST}:{link.sockets[0].getsockname()[1]}", flush=True)
    await asyncio.sleep(600)


if __name__ == "__main__":
    if sys.argv[1] == "grpc":
        serve_bare_grpc()
    else:
        asyncio.run(serve_slow_link(sys.argv[2], float(sys.argv[3])))
