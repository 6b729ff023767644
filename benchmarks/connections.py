"""Whether several connections move bulk data faster than one over a long link.

Bare grpcio moves 256 MiB through a relay that adds 30 ms to the round trip. The relay only delays:
it shows the limits of HTTP/2's flow control, but not those of TCP's window or of lost packets.
"""

import argparse
import contextlib
import statistics
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import harness
from harness import BULK_BYTES, CHUNK_BYTES, HOST

# gRPC's own window starts at 64 KiB, and grows as it measures the link.
FIXED_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 64 << 20)]
WINDOWS = {"default": [], "fixed": FIXED_WINDOW}
CASES = [(1, "default"), (2, "default"), (4, "default"), (1, "fixed")]
CHUNK = bytes(CHUNK_BYTES)


def pieces(nbytes: int) -> Iterator[bytes]:
    return (CHUNK for _ in range(nbytes // CHUNK_BYTES))


def count(chunks: Iterable[bytes]) -> int:
    return sum(map(len, chunks))


def serve(window: str) -> None:
    methods = {
        "Put": grpc.stream_unary_rpc_method_handler(lambda chunks, _: b"%d" % count(chunks)),
        "Get": grpc.unary_stream_rpc_method_handler(lambda size, _: pieces(int(size))),
    }
    handlers = [grpc.method_handlers_generic_handler("B", methods)]
    server = grpc.server(ThreadPoolExecutor(4), handlers, options=WINDOWS[window])
    print(f"{HOST}:{server.add_insecure_port(f'{HOST}:0')}", flush=True)
    server.start()
    server.wait_for_termination(600)


def upload(channel: Any, nbytes: int) -> int:
    return int(channel.stream_unary("/B/Put")(pieces(nbytes), timeout=60))


def download(channel: Any, nbytes: int) -> int:
    return count(channel.unary_stream("/B/Get")(b"%d" % nbytes, timeout=60))


def rates(address: str, connections: int, window: str, move: Callable[..., int]) -> list[float]:
    """MB/s of the first transfer on new connections, and of the second."""
    # Without a pool of its own, each channel would share the first one's connection.
    options = [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)]
    with contextlib.ExitStack() as cleanup:
        threads = cleanup.enter_context(ThreadPoolExecutor(connections))
        channels = [
            cleanup.enter_context(grpc.insecure_channel(address, options + WINDOWS[window]))
            for _ in range(connections)
        ]

        def transfer(nbytes: int) -> None:
            assert sum(threads.map(lambda x: move(x, nbytes // connections), channels)) == nbytes

        transfer(0)  # connects
        return [BULK_BYTES / 1e6 / harness.timed(lambda: transfer(BULK_BYTES))[0] for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rtt-ms", type=float, default=30)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        addresses = {}
        for window in WINDOWS:
            _, far = cleanup.enter_context(harness.process(__file__, "serve", window))
            relay = harness.slow_link(far, args.rtt_ms)
            addresses[window] = cleanup.enter_context(relay)[1]
        # The cases take turns, so that a busy moment does not fall on one of them.
        runs: dict[tuple[int, str], list[list[float]]] = {case: [] for case in CASES}
        for connections, window in CASES * args.repeats:
            case = addresses[window], connections, window
            runs[connections, window].append(rates(*case, upload) + rates(*case, download))
    print("| Connections | Window | First upload | Second | First download | Second |")
    print("|---|---|---|---|---|---|")
    for (connections, window), rows in runs.items():
        medians = (f"{statistics.median(x):,.0f} MB/s" for x in zip(*rows, strict=True))
        print(f"| {connections} | {window} | {' | '.join(medians)} |")


if __name__ == "__main__":
    serve(sys.argv[2]) if sys.argv[1:2] == ["serve"] else main()
