"""Times the RPC `Call` of a small function beside a bare unary grpcio call, and watches memory.

    python benchmarks/calling.py [--calls 100000] [--rounds 15]

The bare server echoes the same request's bytes. Every caller sends and receives bytes, so the times
leave out its own protobuf library. Linux only.
"""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
import time
import urllib.parse
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import harness

# isort: split
import grpc
import numpy as np

CALL = "/teletensor.v1.Teletensor/Call"
BARE = "bare grpcio"
CALLS_PER_ROUND = 300
WIDTH = 16
RANDOM = np.random.default_rng(0)
X, WEIGHTS, BIAS = (RANDOM.random(x, np.float32) for x in ((1, WIDTH), (WIDTH, WIDTH), WIDTH))


class Caller(NamedTuple):
    pid: int  # of its server
    call: Callable[[], bytes]


def serve_echo() -> None:
    methods = {"Call": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    handler = grpc.method_handlers_generic_handler("teletensor.v1.Teletensor", methods)
    server = grpc.server(ThreadPoolExecutor(4), [handler])
    port = server.add_insecure_port(f"{harness.HOST}:0")
    server.start()
    print(f"{harness.HOST}:{port}", flush=True)
    server.wait_for_termination()


def caller(pid: int, address: str, request: bytes, token: str = "") -> Caller:
    method = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]).unary_unary(CALL)
    metadata = (("authorization", f"Bearer {token}"),) if token else None
    return Caller(pid, lambda: method(request, metadata=metadata))


def start_callers(cleanup: contextlib.ExitStack) -> dict[str, Caller]:
    import teletensor as tt
    from teletensor_protocol.v1.calling_pb2 import CallRequest, CallResponse
    from teletensor_server.gateway.token_file import TokenFile

    def request(**x: object) -> bytes:
        return CallRequest(context="served", function="layer", inputs=[x]).SerializeToString()

    as_bytes, as_list = request(data=X.tobytes()), request(values=X.ravel().tolist())
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    os.environ.update(XDG_STATE_HOME=str(folder), XDG_CONFIG_HOME=str(folder))
    users = TokenFile(folder / "users.json")
    users_token = users.add("alice", is_admin=False)
    callers = {BARE: caller(*cleanup.enter_context(harness.process(__file__, "--echo")), as_bytes)}
    for title, flags in {"serve": (), "--token-file": ("--token-file", str(users.path))}.items():
        state = "--state-dir", str(folder / title.strip("-"))
        serve = [x for x in harness.SERVE if x != "--no-state"]
        pid, place = cleanup.enter_context(harness.process(*serve, *state, *flags))
        address, _, query = place.partition("?")
        token = urllib.parse.parse_qs(query).get("token", [users_token])[0]
        with tt.connect(f"teletensor://{address}", token=token, name="served", new=True) as ctx:
            weights, bias = tt.asarray(WEIGHTS), tt.asarray(BIAS)
            layer = tt.function(lambda x, w=weights, b=bias: np.tanh(x @ w + b))
            ctx.register_function(layer.trace(tt.TensorSpec((None, WIDTH), "f4")), "layer")
        callers[title] = caller(pid, address, as_bytes, token)
        callers[f"{title}, lists"] = caller(pid, address, as_list, token)
        [result] = CallResponse.FromString(callers[title].call()).results
        assert result.data == np.tanh(X @ WEIGHTS + BIAS).tobytes()
    return callers


def cpu_seconds(pid: int) -> float:
    """Of a server's threads, to the nanosecond."""
    files = (
        y for x in harness.family(pid) for y in Path(f"/proc/{x.pid}/task").glob("*/schedstat")
    )
    return sum(int(x.read_text().split()[0]) for x in files) / 1e9


def one_round(x: Caller) -> tuple[float, float]:
    """The median call's time, and the processor's time for a call at both ends."""
    server, client = cpu_seconds(x.pid), time.process_time()
    times = [harness.timed(x.call)[0] for _ in range(CALLS_PER_ROUND)]
    spent = time.process_time() - client + cpu_seconds(x.pid) - server
    return statistics.median(times), spent / CALLS_PER_ROUND


def compare(callers: dict[str, Caller], rounds: int) -> None:
    figures = np.array([[one_round(x) for x in callers.values()] for _ in range(rounds + 1)])[1:]
    times, ratios = np.median(figures, 0) * 1e6, np.median(figures / figures[:, :1], 0)
    print("| Server | µs a call | Ratio | µs of CPU | Ratio |\n|---|---:|---:|---:|---:|")
    for title, (wall, cpu), (by_wall, by_cpu) in zip(callers, times, ratios, strict=True):
        print(f"| {title} | {wall:.0f} | {by_wall:.2f} | {cpu:.0f} | {by_cpu:.2f} |")


def watch_memory(x: Caller, calls: int) -> None:
    readings = [harness.mebibytes(x.pid, "VmRSS")]
    for _ in range(4):
        for _ in range(calls // 4):
            x.call()
        readings.append(harness.mebibytes(x.pid, "VmRSS"))
    shown = ", ".join(f"{n:.1f}" for n in readings)
    print(f"\nThe server's MiB, before and after each quarter of {calls:,} calls: {shown}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--calls", type=int, default=100_000, help="over which memory is watched")
    parser.add_argument("--rounds", type=int, default=15, help="of the timings, which alternate")
    args = parser.parse_args()
    with contextlib.ExitStack() as cleanup:
        callers = start_callers(cleanup)
        compare(callers, args.rounds)
        watch_memory(callers["serve"], args.calls)


if __name__ == "__main__":
    serve_echo() if sys.argv[1:] == ["--echo"] else main()
