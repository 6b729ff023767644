"""Times large single ops on a server beside local NumPy, on the same cores.

The two take turns, and each round gives a ratio of NumPy's time to the server's. The data is on the
server already, and the result stays there. Once for each op it is fetched, and must have NumPy's
bytes.
"""

import argparse
import os
import re
import statistics
from typing import Any

import harness

# Both sides have BLAS's own threads, as they would for a user.
del os.environ["OPENBLAS_NUM_THREADS"], os.environ["OMP_NUM_THREADS"]

import numpy as np

import teletensor as tt

# Each input has N elements, or the part of them that its expression says.
INPUTS = {
    "x": "rng.random(N)",
    "k": "rng.integers(0, 1000, N)",
    "normal": "rng.standard_normal(N // 10)",
    "picks": "rng.integers(0, N, N // 5)",
    "table": "np.sort(rng.random(N // 500))",
    "square": "rng.random((int(N**0.5),) * 2)",
    "image": "rng.random((2 ** int(np.log2(N // 4) / 2),) * 2)",
    "stack": "rng.random((N // 5000, 24, 24))",
    "half": "rng.standard_normal((int((2 * N) ** (1 / 3)),) * 2).astype('f2')",
}
CASES = {
    "sort": "np.sort(x)",
    "sort integers": "np.sort(k)",
    "sort rows": "np.sort(square)",
    "unique": "np.unique(x)",
    "unique integers": "np.unique(k, return_counts=True)",
    "unique inverse": "np.unique(normal, return_inverse=True)",
    "histogram": "np.histogram(x, 100)",
    "histogram weights": "np.histogram(x, 100, weights=x)",
    "histogram 2d": "np.histogram2d(normal, normal[::-1], 50)",
    "bincount": "np.bincount(k)",
    "argsort": "np.argsort(normal)",
    "argsort stable": "np.argsort(normal, stable=True)",
    "argsort ties": "np.argsort(k[: N // 10])",
    "median": "np.median(x)",
    "quantile": "np.quantile(x, [0.05, 0.5, 0.95])",
    "median columns": "np.median(image, axis=0)",
    "gather": "x[picks]",
    "mask": "x[x > 0.5]",
    "searchsorted": "np.searchsorted(table, x[: N // 10])",
    "copy": "x.copy()",
    "transpose": "square.T.copy()",
    "concatenate": "np.concatenate([x, normal])",
    "inv stack": "np.linalg.inv(stack)",
    "eigh stack": "np.linalg.eigh(stack)",
    "matmul stack": "stack @ stack",
    "fft rows": "np.fft.rfft(image)",
    "fft 2d": "np.fft.fft2(image)",
    "matmul float16": "half @ half",
}


def ratios(context: Any, expression: str, size: int, rounds: int) -> tuple[float, list[float]]:
    """NumPy's median time, and each round's ratio."""
    code, common = compile(expression, "case", "eval"), {"np": np, "N": size}
    sources = {**common, "rng": np.random.default_rng(0)}
    arrays = {name: eval(INPUTS[name], sources) for name in code.co_names if name in INPUTS}
    handles = {name: tt.asarray(x) for name, x in arrays.items()}

    def local() -> Any:
        results = eval(code, common, arrays)
        return results if isinstance(results, tuple) else (results,)

    def remote() -> Any:
        results = eval(code, common, handles)
        context.sync()
        return results if isinstance(results, tuple) else (results,)

    for handle, array in zip(remote(), local(), strict=True):
        assert handle.resolve().tobytes() == array.tobytes(), expression
    del handle, array
    pairs = []
    for _ in range(rounds):
        context.sync()  # so that the last results are freed
        pairs.append((harness.timed(local)[0], harness.timed(remote)[0]))
    return statistics.median(a for a, _ in pairs), [a / b for a, b in pairs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match it")
    parser.add_argument("--size", type=int, default=50_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", help="the server's --fusion-threads")
    args = parser.parse_args()
    flags = ["--fusion-threads", args.threads] if args.threads else []
    print(f"{'':20}{'NumPy, ms':>10}{'speed':>8}  least to most")
    with harness.server(*flags) as (_, address), tt.connect(address) as context:
        for name, expression in CASES.items():
            if re.search(args.pattern, name):
                seconds, found = ratios(context, expression, args.size, args.rounds)
                middle, spread = statistics.median(found), f"{min(found):.2f} to {max(found):.2f}"
                print(f"{name:20}{seconds * 1e3:10.0f}{middle:7.2f}x  {spread}", flush=True)


if __name__ == "__main__":
    main()
