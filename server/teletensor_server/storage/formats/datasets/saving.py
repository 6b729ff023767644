"""Has xarray write a Dataset or a DataArray, a block at a time."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr

from teletensor_protocol import labels
from teletensor_protocol.errors import InvalidValueError, LimitError, UnsupportedError, quote
from teletensor_protocol.v1.formats_pb2 import SaveRequest
from teletensor_server.backends import moving
from teletensor_server.backends.backend import Backend
from teletensor_server.backends.spread import Scheduler, SpreadDevice
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, catalogue, pouring, reporting
from teletensor_server.storage.formats.stored import suffix_of

_WHOLE_BYTES = 1 << 20
_COPIES_OF_LABELS = 8
# Packing is left out: the values may have changed, and would then be rounded or wrap round.
_KEPT_ENCODING = ("units", "calendar", "coordinates", "grid_mapping", "bounds", "char_dim_name")

warnings.filterwarnings("ignore", module="xarray")  # advice for a caller whom it would not reach
warnings.filterwarnings("ignore", module="zarr")


def save(
    location: Location, request: SaveRequest, values: list[Value], backend: Backend, job: Job
) -> None:
    """The first value holds the labels."""
    kind = catalogue.name_for(suffix_of(request))
    if kind not in ("hdf5", "zarr") or suffix_of(request) in ("mat", "h5ad"):
        raise InvalidValueError(
            "only NetCDF and Zarr keep dimensions, coordinates and attributes: save as .nc or "
            ".zarr, or pass x.data"
        )
    if values[0].spec.nbytes > labels.MAX_BYTES:
        raise LimitError(f"indexes, text and attributes have at most {labels.MAX_BYTES >> 20} MiB")
    writer = _Writer(values, backend, request.compress, job)
    with blocks.reserving(job, _COPIES_OF_LABELS * values[0].spec.nbytes):
        if kind == "zarr":
            catalogue.codec_for(SaveRequest(format="zarr"))
            with reporting.writing(location):
                writer.to_zarr(location)
        else:
            with reporting.writing(location):
                writer.to_netcdf(location)


class _Writer:
    def __init__(self, values: Sequence[Value], backend: Backend, compress: bool, job: Job) -> None:
        self._values, self._compress, self._job = values, compress, job
        self._local: Scheduler = backend.first.overflow.local
        self._held: list[Value] = []

    def _rebuilt(self, scheduler: Scheduler, chunks_key: str) -> Any:
        units, is_netcdf = {}, chunks_key == "chunksizes"

        def member(index: int) -> Any:
            value = self._values[1 + index]
            if value.spec.nbytes <= _WHOLE_BYTES:
                self._held.append(moving.on_host(value, self._job.account))
                return self._held[-1].array
            source = pouring.source_of(value, scheduler, self._held, self._job)
            graph, unit = pouring.graph_of(source, scheduler)
            units[graph.name] = unit
            return graph

        text = moving.on_host(self._values[0], self._job.account).array.tobytes()
        x = labels.decode(text, member)
        variables = (
            x.variables if isinstance(x, xr.Dataset) else {x.name: x.variable, **x.coords.variables}
        )
        for name, variable in variables.items():
            if isinstance(name, str) and (name in ("", ".", "..") or {*"/\\\0"} & {*name}):
                raise InvalidValueError(f"a variable cannot have the name {quote(name)} in a file")
            encoding = {k: v for k, v in variable.encoding.items() if k in _KEPT_ENCODING}
            if "units" in encoding and variable.dtype.kind in "MmO":
                encoding["dtype"] = np.dtype(np.int64)  # xarray then finds units that lose nothing
            if variable.dtype.hasobject and variable.isnull().any():
                encoding |= _mark_for_missing_text(name, variable, is_netcdf)
            if variable.dtype.kind == "c" and is_netcdf:
                raise InvalidValueError(f"NetCDF cannot hold the complex {quote(name)}: use .zarr")
            if variable.chunks:
                encoding.pop("units", None)  # a block could not choose finer ones
                encoding[chunks_key] = units[variable.data.name]
            if self._compress and is_netcdf and variable.dtype.kind not in "OSUT":
                encoding["zlib"] = True
            variable.encoding = encoding
        if isinstance(x, xr.Dataset):
            x.encoding = {}
        return x

    def to_netcdf(self, location: Location) -> None:
        if not {"netcdf4", "h5netcdf"} & xr.backends.list_engines().keys():
            raise UnsupportedError(
                "NetCDF needs netCDF4 where the server runs: pip install 'teletensor[xarray]'"
            )
        catalogue.codec_for(SaveRequest(format="hdf5"))
        from teletensor_server.storage.formats.hdf5 import opening

        opening.check_not_being_written(location)
        x = self._rebuilt(self._local, "chunksizes")
        with location.replacing(self._job) as path:
            self._local.run(self._job, [x.to_netcdf(path, format="NETCDF4", compute=False)])

    def to_zarr(self, location: Location) -> None:
        import zarr

        from teletensor_server.storage.formats.zarr import writing

        writing.check_replaceable(location)
        with location.replacing_folder(self._job) as draft:
            devices = (x.spec.device for x in self._values)
            spread = next((x for x in devices if isinstance(x, SpreadDevice)), None)
            found = spread and location.local_path and spread.scheduler_for(draft.path)
            scheduler = found or self._local
            x, store = self._rebuilt(scheduler, "chunks"), zarr.storage.LocalStore(draft.path)
            # Zarr would leave out a chunk that equals its fill value, as one of -0.0 does.
            options = {
                "write_empty_chunks": True,
                "zarr_format": writing.format_beside(location, self._job, is_array=False),
            }
            scheduler.run(self._job, [x.to_zarr(store, compute=False, **options)])


def _mark_for_missing_text(name: Any, variable: Any, is_netcdf: bool) -> dict[str, Any]:
    """As an encoding. Without one, xarray would write an empty string."""
    present = set(variable.values[variable.notnull().values].tolist())
    if not all(isinstance(x, str | bytes) for x in present):
        return {}
    marks: list[str | bytes] = ["", "NA"]
    if any(isinstance(x, bytes) for x in present):
        marks = [b"?", b"*"] if is_netcdf else []
    for mark in marks:
        if mark not in present:
            return {"_FillValue" if is_netcdf else "missing_value": mark}
    raise InvalidValueError(f"the file cannot mark the missing text in {quote(name)}: use fillna")
