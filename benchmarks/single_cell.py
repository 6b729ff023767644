"""A sparse count matrix from a file: normalise, log, 50 components, 15 neighbours and k-means.
By turns over a slow link, and here in SciPy and scikit-learn. Both may use every core.
"""

import argparse
import os
import statistics
import tempfile
from pathlib import Path
from typing import Any

import harness

for _variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):  # which `harness` has set to 1
    del os.environ[_variable]

# isort: split
import numpy as np  # noqa: E402
import scipy.sparse  # noqa: E402
import scipy.sparse.linalg  # noqa: E402
from sklearn.cluster import KMeans  # noqa: E402
from sklearn.neighbors import NearestNeighbors  # noqa: E402

import teletensor as tt  # noqa: E402
from teletensor.scipy import sparse  # noqa: E402

KINDS, CLUSTERS, COMPONENTS, NEIGHBOURS = 60, 20, 50, 15
TIME_TARGET, TRIPS_TARGET, BYTES_TARGET = 1.1, 5, 1e6


def write(path: Path, cells: int, genes: int, reads: int) -> int:
    """Each kind of cell has its own rates for the genes. Gives the number of stored counts."""
    rng, blocks = np.random.default_rng(0), []
    usual = rng.lognormal(0, 1.5, genes)
    for size in map(len, np.array_split(range(cells), KINDS)):
        rates = usual * rng.lognormal(0, 1, genes)
        columns = rng.choice(genes, size * reads, p=rates / rates.sum()).astype(np.int32)
        rows = rng.integers(size, size=len(columns), dtype=np.int32)
        ones = np.ones(len(columns), np.float32)
        blocks.append(scipy.sparse.csr_array((ones, (rows, columns)), (size, genes)))
    counts = scipy.sparse.vstack(blocks, format="csr")[rng.permutation(cells)]
    scipy.sparse.save_npz(path, counts, compressed=False)
    return counts.nnz


def embed(module: Any, path: Any) -> tuple[Any, Any]:
    """The same lines for either module."""
    counts = module.load_npz(path)
    logged = (module.diags_array(1e4 / counts.sum(axis=1)) @ counts).log1p()
    u, s, _ = module.linalg.svds(logged, COMPONENTS, random_state=0)
    return u * s, s


def on_teletensor(ctx: tt.Context) -> tuple[Any, int, int]:
    """Gives the results, the round trips and the bytes."""
    before = ctx.stats()
    embedding, s = embed(sparse, "data/counts.npz")
    distances, _ = tt.nearest_neighbors(embedding, embedding, k=NEIGHBOURS)
    _, labels, inertia = tt.kmeans(embedding, CLUSTERS)
    found = tt.resolve(s, distances[:, -1].mean(), inertia, labels.astype(np.int8))
    after = ctx.stats()
    moved = after.bytes_sent + after.bytes_received - before.bytes_sent - before.bytes_received
    return found, after.round_trips - before.round_trips, moved


def here(path: Path) -> Any:
    embedding, s = embed(scipy.sparse, path)
    distances, _ = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(embedding).kneighbors(embedding)
    fitted = KMeans(CLUSTERS, n_init=1, random_state=0).fit(embedding)
    return s, distances[:, -1].mean(), fitted.inertia_, fitted.labels_


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=100_000)
    parser.add_argument("--genes", type=int, default=20_000)
    parser.add_argument("--reads", type=int, default=500, help="in a cell, on average")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    ratios = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "counts.npz")
        stored = write(path, args.cells, args.genes, args.reads)
        print(f"{args.cells:,} cells, {args.genes:,} genes, {stored:,} counts")
        with (
            harness.server("--root", f"data={folder}") as (_, address),
            harness.slow_link(address, 30, 3600) as (_, relay),
            tt.connect(relay) as ctx,
        ):
            for _ in range(args.rounds):
                seconds, (ours, trips, moved) = harness.timed(lambda: on_teletensor(ctx))
                print(
                    f"teletensor {seconds:6.1f} s, {trips} round trips (at most {TRIPS_TARGET}), "
                    f"{moved / 1e6:.2f} MB (under {BYTES_TARGET / 1e6:.0f})"
                )
                local_seconds, theirs = harness.timed(lambda: here(path))
                print(f"local      {local_seconds:6.1f} s")
                ratios.append(seconds / local_seconds)
                for x, y, tolerance in zip(ours, theirs, (1e-4, 1e-3, 0.1), strict=False):
                    np.testing.assert_allclose(x, y, rtol=tolerance)  # k-means starts at random
    print(f"median ratio {statistics.median(ratios):.2f} (target: at most {TIME_TARGET})")


if __name__ == "__main__":
    main()
