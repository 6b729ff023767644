"""Monthly NetCDF files, three times the server's memory: a climatology, anomalies, their rolling
mean, a trend and a saved result. By turns over a slow link, and in xarray with Dask.
"""

import argparse
import statistics
import tempfile
import warnings
from pathlib import Path
from typing import Any

import harness  # first, since it limits BLAS's threads

# isort: split
import numpy as np
import xarray as xr

import teletensor as tt

MONTHS = 36
TIME_TARGET, TRIPS_TARGET, BYTES_TARGET = 1.3, 15, 5e6


def write(folder: Path, months: int, rows: int, encoding: dict[str, Any]) -> int:
    """Daily temperatures on a grid, with land. Gives their size in memory."""
    rng, nbytes = np.random.default_rng(0), 0
    grid = {"lat": np.linspace(-80, 80, rows), "lon": np.arange(2 * rows) * 180 / rows}
    land = np.sin(grid["lat"] / 20)[:, None] * np.sin(grid["lon"] / 30) > 0.5
    starts = xr.date_range("1990-01-01", periods=months + 1, freq="MS")
    for month, start in enumerate(starts[:-1]):
        time = xr.date_range(start, starts[month + 1], inclusive="left")
        sst = rng.standard_normal((len(time), *land.shape), np.float32)
        sst += 288 + 4 * np.sin(month * np.pi / 6) + month / 100
        sst[:, land] = np.nan
        dataset = xr.Dataset({"sst": (("time", "lat", "lon"), sst)}, {"time": time, **grid})
        dataset.to_netcdf(folder / f"sst_{start:%Y%m}.nc", encoding={"sst": encoding})
        nbytes += sst.nbytes
    return nbytes


def analyse(sst: Any, has_accessor: bool = False) -> Any:
    climatology = sst.groupby("time.month").mean()
    anomaly = sst.groupby("time.month") - climatology
    smooth = anomaly.rolling(time=7, center=True).mean()
    fitted = (anomaly.tt if has_accessor else anomaly).polyfit("time", 1)
    weights = np.cos(np.deg2rad(sst.lat))
    return xr.Dataset(
        {
            "climatology": climatology,
            "smooth": smooth.drop_vars("month"),
            "global_mean": smooth.weighted(weights).mean(("lat", "lon")).drop_vars("month"),
            "trend": fitted.polyfit_coefficients,
        }
    )


def on_teletensor(ctx: tt.Context, has_accessor: bool) -> tuple[int, int]:
    """Gives the round trips and the bytes."""
    before = ctx.stats()
    tt.save("data/ours.nc", analyse(tt.open_dataset("data/sst_*.nc").sst, has_accessor))
    after = ctx.stats()
    moved = after.bytes_sent + after.bytes_received - before.bytes_sent - before.bytes_received
    return after.round_trips - before.round_trips - 1, moved


def on_dask(folder: Path) -> None:
    with xr.open_mfdataset(str(folder / "sst_*.nc")) as dataset, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of the land's empty means
        analyse(dataset.sst).to_netcdf(folder / "theirs.nc")


def check(folder: Path) -> None:
    with xr.open_dataset(folder / "ours.nc") as ours, xr.open_dataset(folder / "theirs.nc") as dask:
        for name in dask.data_vars:
            x, y = (
                z[name].isel(lat=slice(None, None, 9), missing_dims="ignore") for z in (ours, dask)
            )
            if name == "trend":  # per nanosecond
                x, y = (z.sel(degree=1) * 3e16 for z in (x, y))
            xr.testing.assert_allclose(x, y, rtol=1e-5, atol=2e-4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--times", type=int, default=1, help="the files, with no more memory")
    parser.add_argument("--rows", type=int, default=240, help="of the grid")
    parser.add_argument("--packed", action="store_true", help="as compressed 16-bit integers")
    parser.add_argument("--plain", action="store_true", help="xarray's own polyfit, not .tt's")
    parser.add_argument("--alone", action="store_true", help="leave Dask's side out")
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 288, "_FillValue": -32768}
    with tempfile.TemporaryDirectory() as name:
        folder, encoding = Path(name), {**packing, "zlib": True} if args.packed else {}
        nbytes = write(folder, MONTHS * args.times, args.rows, encoding)
        limit = nbytes // args.times // 3
        print(f"{MONTHS * args.times} files, {nbytes >> 20:,} MiB, with {limit >> 20:,} MiB")
        flags = "--writable-root", f"data={folder}", "--memory-limit", str(limit)
        with (
            harness.server(*flags) as (pid, address),
            harness.slow_link(address, 30, 3600) as (_, relay),
            tt.connect(relay) as ctx,
        ):
            ratios = []
            for _ in range(args.rounds):
                seconds, (trips, moved) = harness.timed(lambda: on_teletensor(ctx, not args.plain))
                peak = harness.mebibytes(pid, "VmHWM")
                print(
                    f"teletensor {seconds:6.1f} s, {trips} round trips (at most {TRIPS_TARGET}), "
                    f"{moved / 1e6:.2f} MB (at most {BYTES_TARGET / 1e6:.0f}), peak {peak:.0f} MiB"
                )
                if not args.alone:
                    theirs, _ = harness.timed(lambda: on_dask(folder))
                    print(f"Dask       {theirs:6.1f} s")
                    ratios.append(seconds / theirs)
                    check(folder)
    if ratios:
        print(f"median ratio {statistics.median(ratios):.2f} (target: at most {TIME_TARGET})")


if __name__ == "__main__":
    main()
