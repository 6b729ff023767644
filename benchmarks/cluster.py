"""Standardises a tall matrix and takes its SVD, on `cluster:0` and in dask.array, by turns.

Both read one Zarr store in the same chunks, on the same workers, and leave U there.
"""

import argparse
import statistics
import tempfile
import time
from typing import Any

import harness  # first, since it limits BLAS's threads

# isort: split
import dask.array as da
import distributed
import numpy as np
import zarr

import teletensor as tt

TARGET = 1.2


def write(path: str, rows: int, columns: int, chunk_rows: int) -> None:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(columns, columns))
    store = zarr.create_array(path, shape=(rows, columns), dtype="f8", chunks=(chunk_rows, columns))
    for start in range(0, rows, chunk_rows):
        store[start : start + chunk_rows] = rng.normal(size=(chunk_rows, columns)) @ mixing + 3


def on_teletensor(ctx: tt.Context) -> tuple[np.ndarray, ...]:
    x = tt.load("data/x.zarr", device="cluster:0")
    u, s, vh = np.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0), full_matrices=False)
    ctx.sync()
    return tt.resolve(u[:100], s, vh)


def on_dask(client: Any, path: str) -> tuple[np.ndarray, ...]:
    x = da.from_zarr(path)
    u, s, vh = client.persist(list(da.linalg.svd((x - x.mean(axis=0)) / x.std(axis=0))))
    distributed.wait([u, s, vh])
    return tuple(client.gather(client.compute([u[:100], s, vh])))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chunks", type=int, default=16)
    parser.add_argument("--chunk-rows", type=int, default=32_768)
    parser.add_argument("--columns", type=int, default=32)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    rows, chunk_bytes = args.chunks * args.chunk_rows, args.chunk_rows * args.columns * 8
    with (
        tempfile.TemporaryDirectory() as folder,
        distributed.LocalCluster(
            n_workers=args.workers,
            threads_per_worker=1,
            local_directory=folder,
            host=harness.HOST,
            protocol="tcp://",
            dashboard_address=None,
        ) as cluster,
        distributed.Client(cluster) as client,
        harness.server(
            *("--root", f"data={folder}"),
            *("--cluster", cluster.scheduler_address, "--cluster-chunk-size", str(chunk_bytes)),
        ) as (_, address),
        tt.connect(address) as ctx,
    ):
        write(path := f"{folder}/x.zarr", rows, args.columns, args.chunk_rows)
        jobs = {
            "teletensor": lambda: on_teletensor(ctx),
            "dask.array": lambda: on_dask(client, path),
        }
        times: dict[str, list[float]] = {name: [] for name in jobs}
        for turn in range(args.rounds + 1):
            results = []
            for name in sorted(jobs, reverse=bool(turn % 2)):
                seconds, result = harness.timed(jobs[name])
                times[name] += [seconds] if turn else []  # the first turn loads the libraries
                results.append(result)
                ctx.sync()
                while any(client.has_what().values()):  # neither may reuse a chunk
                    time.sleep(0.05)
            for first, second in zip(*results, strict=True):
                np.testing.assert_allclose(abs(first), abs(second), rtol=1e-7, atol=1e-9)
    print(f"{rows:,} x {args.columns} float64 in {args.chunks} chunks, on {args.workers} workers")
    for name, found in times.items():
        print(
            f"{name:<12}{statistics.median(found):6.2f} s  ({min(found):.2f} to {max(found):.2f})"
        )
    ratio = statistics.median(a / b for a, b in zip(*times.values(), strict=True))
    print(f"median ratio {ratio:.2f} (target: at most {TARGET})")


if __name__ == "__main__":
    main()
