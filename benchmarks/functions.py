"""Times a function's stages as it grows, and the convolutional example on a slow link."""

import functools
import re
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

import harness
from harness import timed

# isort: split
import teletensor as tt

ROUNDS = 3
EXAMPLE = Path(__file__).parent.parent / "examples" / "train_convnet.py"


def chain(x: Any, count: int) -> Any:
    for _ in range(count):
        x = x + 1.0
    return x.sum()


def stages(ctx: tt.Context, nodes: int) -> list[float]:
    """The seconds to trace, register, call and differentiate a new function."""
    x = tt.zeros(16)
    function = tt.function(functools.partial(chain, count=nodes - 1))
    tracing, fdef = timed(lambda: function.trace(x))
    registering, _ = timed(lambda: ctx.register_function(fdef, "chain"))
    calling, total = timed(lambda: float(ctx.execute("chain", x)[0]))
    differentiating, g = timed(lambda: tt.grad(lambda x: ctx.execute("chain", x)[0])(x).resolve())
    ctx.remove_function("chain")
    assert total == 16 * (nodes - 1) and (g == 1).all()
    return [tracing, registering, calling, differentiating]


def train_example(address: str) -> tuple[float, float]:
    output = subprocess.check_output([sys.executable, EXAMPLE, address], text=True, timeout=300)
    figures = dict(re.findall(r"^(\w+).*: ([\d.]+)", output, re.MULTILINE))
    return float(figures["seconds"]), float(figures["accuracy"])


def main() -> None:
    titles = ("trace", "register", "call", "gradient")
    print(f"{'microseconds per node':24}" + "".join(f"{title:>10}" for title in titles))
    with harness.server() as (_, address):
        with tt.connect(address) as ctx:
            for nodes in (1000, 10_000, 100_000):
                timings = [stages(ctx, nodes) for _ in range(ROUNDS)]
                medians = map(statistics.median, zip(*timings, strict=True))
                cells = "".join(f"{1e6 * seconds / nodes:10.1f}" for seconds in medians)
                print(f"{nodes:<24,}{cells}", flush=True)
        with harness.slow_link(address, 30) as (_, slow):
            rounds = [[train_example(where) for where in (address, slow)] for _ in range(ROUNDS)]
    for title, runs in zip(("no delay", "30 ms"), zip(*rounds, strict=True), strict=True):
        seconds, accuracy = map(statistics.median, zip(*runs, strict=True))
        print(f"{EXAMPLE.name}, {title}: {seconds:.2f} s, {accuracy:.1f}% of held-out digits")


if __name__ == "__main__":
    main()
