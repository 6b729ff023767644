"""Times `tt.load` against `np.load` and pyarrow, and measures each format's memory. Linux only.

With the argument `csv`, it only times CSV.
"""

import functools
import gzip
import importlib.util
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import harness
from harness import mebibytes, timed

# isort: split
import numpy as np
import pyarrow as pa
import pyarrow.csv

import teletensor as tt

ROUNDS = 9
COLUMNS = 128
ROWS_PER_MIB = (1 << 20) // (8 * COLUMNS)
# Each format's library, and the size of its array in MiB.
FORMATS = {
    "npy": ("numpy", 512),
    "npz": ("numpy", 512),
    "safetensors": ("safetensors", 512),
    "h5": ("h5py", 512),
    "zarr": ("zarr", 512),
    "parquet": ("pyarrow", 512),
    "csv": ("pyarrow", 64),
}
CSV_CELLS = 8_000_000
# Each file's columns, and whether they hold floats.
CSV_FILES = {
    "floats_4.csv": (4, True),
    "integers_4.csv": (4, False),
    "floats_100.csv": (100, True),
    "integers_100.csv": (100, False),
    "floats_2000.csv": (2000, True),
    "integers_2000.csv": (2000, False),
    "floats_4.csv.gz": (4, True),
}


def server(folder: str) -> harness.Child:
    return harness.server("--writable-root", f"data={folder}")


def race(folder: str) -> None:
    print(f"{'.npy in the page cache':24}{'np.load, ms':>14}{'tt.load, ms':>14}{'ratio':>8}")
    path = Path(folder, "race.npy")
    with server(folder) as (_, address), tt.connect(address) as ctx:
        for size in (1, 16, 128, 512):
            np.save(path, np.ones((size * ROWS_PER_MIB, COLUMNS)))
            rounds = []
            for _ in range(ROUNDS):
                local = timed(lambda: np.load(path))[0]
                rounds.append((local, timed(lambda: tt.load("data/race.npy"))[0]))
                ctx.sync()  # so that the array is freed outside the timing, as NumPy's is
            local, remote = map(statistics.median, zip(*rounds, strict=True))
            ratio = statistics.median(remote / local for local, remote in rounds)
            print(f"{f'{size} MiB':24}{1e3 * local:14.2f}{1e3 * remote:14.2f}{ratio:8.2f}")


def write_csv(path: Path, width: int, has_floats: bool) -> None:
    rng, shape = np.random.default_rng(0), (width, CSV_CELLS // width)
    columns = rng.standard_normal(shape) if has_floats else rng.integers(10**6, size=shape)
    with gzip.open(path, "wb", 1) if path.suffix == ".gz" else path.open("wb") as file:
        pyarrow.csv.write_csv(pa.table({f"c{i}": x for i, x in enumerate(columns)}), file)


def race_csv(folder: str) -> None:
    """pyarrow has its defaults, and so all cores. It stops at a table, short of a matrix."""
    print(f"{'':24}{'MiB':>6}{'pyarrow, ms':>14}{'tt.load, ms':>14}{'speed':>8}")
    with server(folder) as (_, address), tt.connect(address) as ctx:
        for name, layout in CSV_FILES.items():
            write_csv(path := Path(folder, name), *layout)
            rounds = []
            for _ in range(ROUNDS):
                local = timed(functools.partial(pyarrow.csv.read_csv, path))[0]
                rounds.append((local, timed(functools.partial(tt.load, f"data/{name}"))[0]))
                ctx.sync()
            local, remote = map(statistics.median, zip(*rounds, strict=True))
            speed = statistics.median(local / remote for local, remote in rounds)
            size = path.stat().st_size >> 20
            print(f"{name:24}{size:6}{1e3 * local:14.0f}{1e3 * remote:14.0f}{speed:8.2f}")
            path.unlink()


def measure(folder: str, suffix: str, prepare: Callable[[], Callable[[], Any]]) -> list[float]:
    """The seconds, the rise of peak memory and the result's size, on a new server."""
    with server(folder) as (pid, address), tt.connect(address) as ctx:
        tt.save(f"data/small.{suffix}", tt.ones((2, 2)))  # imports the library
        tt.load(f"data/small.{suffix}")
        work = prepare()
        ctx.sync()
        harness.reset_peak(pid)
        before = mebibytes(pid, "VmRSS")
        seconds, result = timed(work)
        size = 0 if result is None else result.nbytes / (1 << 20)
        return [seconds, mebibytes(pid, "VmHWM") - before, size]


def saving(path: str, size: int) -> Callable[[], None]:
    x = tt.random.default_rng(0).random((size * ROWS_PER_MIB, COLUMNS))
    return lambda: tt.save(path, x)


def loading(path: str, index: Any) -> Callable[[], Any]:
    return lambda: tt.load(path, index=index)


def report(suffix: str, size: int) -> None:
    path, rows = f"data/x.{suffix}", size * ROWS_PER_MIB
    cases = {
        f"save {size} MiB": functools.partial(saving, path, size),
        "load": functools.partial(loading, path, ...),
        "load 1/8 of the rows": functools.partial(loading, path, np.s_[rows // 2 : rows * 5 // 8]),
        "load 1/8 of the columns": functools.partial(loading, path, np.s_[:, : COLUMNS // 8]),
    }
    with tempfile.TemporaryDirectory() as folder:
        for title, prepare in cases.items():
            seconds, rise, result = measure(folder, suffix, prepare)
            ratio = f"{rise / result:14.2f}" if result else ""
            print(f"{suffix:12}{title:26}{seconds:8.2f}{rise:18.0f}{ratio}", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        race_csv(folder)
        if sys.argv[1:] == ["csv"]:
            return
        race(folder)
    print(f"\n{'':38}{'seconds':>8}{'peak rise, MiB':>18}{'over result':>14}")
    for suffix, (library, size) in FORMATS.items():
        if importlib.util.find_spec(library):
            report(suffix, size)
        else:
            print(f"{suffix:12}needs {library}")


if __name__ == "__main__":
    main()
