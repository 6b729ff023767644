"""What a neighbour's work does to a small op, and what a crowd does to the health check.

LOAD=tiles,sorts chooses loads. With SAME_USER=1 they come from other clients of the timed user.
"""

import contextlib
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import harness
import numpy as np
from grpc_health.v1 import health_pb2, health_pb2_grpc

import teletensor as tt
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_protocol.v1 import service_pb2_grpc
from teletensor_server.gateway.token_file import TokenFile

SECONDS = 8
CROWD = 200
Step = Callable[[], object]


def small_ops(ctx: tt.Context) -> Step:
    x = tt.zeros(100)
    return lambda: [x + 1 for _ in range(2000)]


def endless_loop(ctx: tt.Context) -> Step:
    tt.while_loop(lambda x: (x == x).all(), lambda x: x + 1, (tt.ones(100),))
    return lambda: time.sleep(0.1)


def matmuls(ctx: tt.Context) -> Step:
    x = tt.ones((3000, 3000))
    return lambda: [(x @ x)[0, 0], time.sleep(0.1)]


def determinants(ctx: tt.Context) -> Step:
    x = tt.random.default_rng(0).random((5000, 5000))
    return lambda: np.linalg.det(x).status()


def unique_rows(ctx: tt.Context) -> Step:
    x = tt.random.default_rng(0).integers(0, 9, (1_000_000, 8))
    return lambda: np.unique(x, axis=0).status()


def tiles(ctx: tt.Context) -> Step:
    x = tt.ones((1000, 3))
    return lambda: np.tile(x, (5000, 10)).status()


def endless_product(ctx: tt.Context) -> Step:
    x = np.broadcast_to(tt.ones(1, dtype="i8"), (10**13,))
    product = x @ x
    return lambda: [product, time.sleep(0.1)]


def sorts(ctx: tt.Context) -> Step:
    x = tt.random.default_rng(0).random(10_000_000)
    return lambda: [tt.argsort(x)[0], time.sleep(0.1)]


def formulas(ctx: tt.Context) -> Step:
    x = tt.random.default_rng(0).random(10_000_000)
    return lambda: float(np.sqrt(x * x + 1.0).sum())


def transfers(ctx: tt.Context) -> Step:
    array = np.ones(128 << 20, np.uint8)
    return lambda: tt.asarray(array, device=ctx.devices()[0]).resolve()


def registrations(ctx: tt.Context) -> Step:
    builder = tt.FunctionBuilder("long")
    x = builder.add_parameter(tt.TensorSpec((), tt.float64))
    for _ in range(10_000):
        x = x + 1
    function = builder.finalize(x)
    return lambda: [ctx.register_function(function), ctx.remove_function("long")]


def plain_calls(ctx: tt.Context) -> Step:
    link = ctx._attachment.link
    stub = service_pb2_grpc.TeletensorStub(link.channel)
    request = pb.StatsRequest(attachment=link.welcome.attachment)

    def step() -> None:
        for call in [stub.GetStats.future(request, 60, link.address.metadata) for _ in range(500)]:
            call.result()

    return step


# The load, how many users put it on, and with how many clients each.
LOADS = [
    (None, 0, 0),
    (determinants, 1, 1),
    (unique_rows, 1, 1),
    (tiles, 1, 1),
    (endless_product, 1, 1),
    (small_ops, 1, 8),
    (endless_loop, 1, 50),
    (endless_loop, 16, 2),
    (matmuls, 1, 8),
    (sorts, 1, 8),
    (formulas, 1, 8),
    (transfers, 1, 2),
    (registrations, 1, 8),
    (plain_calls, 1, 1),
]


def put_on_load(name: str, address: str, *tokens: str) -> None:
    """Runs in a process of its own, which stops by itself."""
    steps = [globals()[name](tt.connect(address, token=token, new=True)) for token in tokens]
    deadline = time.monotonic() + 5 * SECONDS

    def repeat(step: Step) -> None:
        while time.monotonic() < deadline:
            step()

    with ThreadPoolExecutor(len(steps)) as pool:
        loads = pool.map(repeat, steps)
        print("ready", flush=True)
        list(loads)


@contextlib.contextmanager
def team(count: int) -> Iterator[tuple[int, str, list[str]]]:
    with tempfile.TemporaryDirectory() as folder:
        file = TokenFile(Path(folder, "tokens.json"))
        tokens = [file.add(f"user{i}", is_admin=False) for i in range(count)]
        flags = ("--token-file", str(file.path), "--memory-limit", "4GiB")
        with harness.process(*harness.SERVE, *flags) as (pid, address):
            yield pid, address, tokens


def health_check(address: str) -> Step:
    channel = grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])
    return lambda: health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), 30)


def milliseconds(step: Step, until: Callable[[], bool]) -> np.ndarray:
    times = []
    while not until():
        times.append(harness.timed(step)[0])
        time.sleep(0.005)
    return 1000 * np.array(times)


def beside(load: Callable[..., Step] | None, users: int, clients: int) -> bool:
    with team(users + 1) as (_, address, (own, *others)), contextlib.ExitStack() as stack:
        stack.enter_context(tt.connect(address, token=own))
        x = tt.ones(4)
        if load:
            tokens = [own] * len(others) if os.environ.get("SAME_USER") else others
            stack.enter_context(
                harness.process(__file__, load.__name__, address, *tokens * clients)
            )
        time.sleep(0.5)

        def op_and_fetch() -> None:
            assert (x + x).sum().resolve() == 8

        end = time.monotonic() + SECONDS
        times = milliseconds(op_and_fetch, lambda: time.monotonic() > end)
        health = milliseconds(health_check(address), lambda: time.monotonic() > end + 1)
        median, p99 = np.percentile(times, [50, 99])
        what = f"{load.__name__}, {users} x {clients}" if load else "nothing"
        print(f"{what:<26}{median:8.1f}{p99:8.1f}{health.max():8.1f}")
    return bool(p99 <= 100 and health.max() <= 1000)


def crowd(users: int) -> bool:
    def compute(token: str) -> None:
        with tt.connect(address, token=token, new=True) as ctx:
            x = tt.full((500, 500), 1 / 500, device=ctx.devices()[0])
            for _ in range(10):
                x = x @ x
            np.testing.assert_allclose(x.resolve(), 1 / 500)

    with team(users) as (_, address, tokens), ThreadPoolExecutor(CROWD) as pool:
        check = health_check(address)
        waits = [pool.submit(compute, tokens[i % users]) for i in range(CROWD)]

        def is_done() -> bool:
            return all(x.done() for x in waits)

        slowest = milliseconds(check, is_done).max()
        for wait in waits:
            wait.result()
    print(f"{CROWD} clients of {users} users: health within {slowest:.0f} ms")
    return bool(slowest <= 1000)


def main() -> None:
    warnings.filterwarnings("ignore", ".*has waited for the server")
    chosen = os.environ.get("LOAD", "")
    print(f"{'ms beside (users x clients)':<26}{'median':>7}{'p99':>8}{'health':>8}")
    held = [beside(*row) for row in LOADS if not chosen or (row[0] and row[0].__name__ in chosen)]
    held += [] if chosen else [crowd(1), crowd(CROWD)]
    sys.exit(None if all(held) else "over 100 ms for an op, or over a second for health")


if __name__ == "__main__":
    put_on_load(*sys.argv[1:]) if sys.argv[1:] else main()
