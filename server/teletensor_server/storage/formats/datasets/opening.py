"""Opens files as one Dataset, whose large variables stay in them."""

import contextlib
import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from xarray.core import indexing as lazily

from teletensor_protocol import dtypes, labels, specs
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import (
    Error,
    InvalidValueError,
    LimitError,
    UnsupportedError,
    quote,
)
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.v1.formats_pb2 import LoadRequest, Selection
from teletensor_server.backends import moving
from teletensor_server.backends.device import Device
from teletensor_server.backends.sources.source import Plan, Ranges, Reading, Source
from teletensor_server.runtime import jobs
from teletensor_server.runtime.cancelling import stop_if_cancelled
from teletensor_server.runtime.jobs import Job
from teletensor_server.runtime.memory import Value
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.files.roots import Roots
from teletensor_server.storage.formats import (
    blocks,
    catalogue,
    finding,
    loading,
    parts,
    reporting,
    watching,
)
from teletensor_server.storage.formats.datasets.unread import Unread
from teletensor_server.storage.formats.stored import Stored

_SENT_COORDINATE_BYTES = 1 << 20  # a larger one stays here, unless it is an index
_BYTES_PER_OBJECT = 200  # a string, or a date of another calendar
_BYTES_PER_VARIABLE = 4000  # of one file


def load(roots: Roots, request: LoadRequest, device: Device, job: Job) -> list[Value]:
    """Its labels, and then the arrays that they refer to."""
    with contextlib.ExitStack() as reservations:
        opener = _Opener(request, job, reservations)
        datasets = [opener.open(*x) for x in finding.sources(roots, request, job)[0]]
        text, members = labels.encode(_combined(datasets, request), _stays)
    if len(text) > labels.MAX_BYTES:
        raise _too_many_labels()
    values = [Value(job.account, specs.dense((len(text),), np.dtype(np.uint8)), len(text))]
    values[0].array = np.frombuffer(text, np.uint8)
    moving.to_device(values[0], device)
    for x in members:
        values.append(Value(job.account, specs.dense(x.shape, x.dtype), 0))
        loading.leave(values[-1], x.source, device)
    watching.await_tick()
    return values


def _stays(variable: Any, is_coordinate: bool) -> bool:
    return isinstance(variable.data, Unread)


def _too_many_labels() -> LimitError:
    return LimitError(
        f"its indexes and text go to the client, and have over {labels.MAX_BYTES >> 20} MiB: leave "
        "some out with drop_variables="
    )


def _combined(datasets: list[Any], request: LoadRequest) -> Any:
    """As `open_mfdataset` does it."""
    try:
        if request.concat_dim:
            return xr.combine_nested(datasets, request.concat_dim, combine_attrs="override")
        if len(datasets) == 1:
            return datasets[0]
        return xr.combine_by_coords(datasets, combine_attrs="override")
    except Error:
        raise
    except (ValueError, TypeError) as error:
        advice = "" if request.concat_dim else ". To join them in their order, pass concat_dim="
        raise InvalidValueError(f"the files cannot be combined: {error}{advice}") from None


class _Opener:
    def __init__(self, request: LoadRequest, job: Job, reservations: contextlib.ExitStack) -> None:
        self._request, self._job, self._reservations = request, job, reservations
        self._last: dict[Any, Any] = {}  # the variables that were read from the file before

    def open(self, location: Location, request: LoadRequest) -> Any:
        stop_if_cancelled(self._job)
        if catalogue.format_of(request).name not in ("hdf5", "zarr"):
            raise UnsupportedError(
                f"{quote(location.shown)}: a Dataset is in NetCDF, HDF5 or Zarr. Use tt.load"
            )
        file, group = watching.Watched(location), self._request.group.strip("/")

        def asking_for(*names: str, describe: bool = False) -> LoadRequest:
            path = "/".join(filter(None, (group, *names)))
            key = Selection(items=[Selection.Item(name=path)], is_single=True) if path else None
            options = {"as_stored": True, "as_dataset": True, "describe": describe}
            return LoadRequest(path=request.path, format=request.format, key=key, **options)  # type: ignore[arg-type]

        with (
            file.unchanged(),
            catalogue.opened(location, asking_for(describe=True), self._job) as contents,
        ):
            if not isinstance(contents, dict) or "/" not in contents:
                raise InvalidValueError("it is one array, and no group of variables: use tt.load")
            attributes, raw = contents.pop("/").attributes, {}
            self._reserve(_BYTES_PER_VARIABLE * len(contents))
            for name, stored in contents.items():
                if name not in self._request.drop_variables:
                    with reporting.naming(f"{quote(name)} (which drop_variables= can leave out)"):
                        _check(stored)
                    raw[name] = _Raw(stored, parts.FileArray(file, asking_for(name), "", stored))
            dataset = self._decoded(_Store(raw, attributes))
            for name, variable in dataset.variables.items():
                with reporting.naming(quote(name)):
                    self._place(dataset, name, variable, raw[name].later)
            for x in raw.values():
                x.stored = None
        return dataset

    def _decoded(self, store: "_Store") -> Any:
        request = self._request
        options = {"decode_cf": not request.as_stored, "decode_times": not request.times_as_stored}
        try:
            return xr.open_dataset(store, engine="store", cache=False, **options)
        except ValueError as error:
            if "unable to decode time units" not in str(error):
                raise
            cause = str(error).rpartition("unable to decode")[2].partition(". Try")[0]
            raise InvalidValueError(
                f"xarray cannot decode{cause}: pass decode_times=False"
            ) from None

    def _reserve(self, nbytes: int) -> None:
        self._reservations.enter_context(blocks.reserving(self._job, nbytes))

    def _place(self, dataset: Any, name: str, variable: Any, stored: Source) -> None:
        is_sent = name in dataset.coords and variable.nbytes <= _SENT_COORDINATE_BYTES
        is_sent = is_sent or name in dataset.xindexes or not (variable.size and variable.ndim)
        if not is_sent and labels.can_be_remote(variable.dtype):
            variable.data = Unread(_Decoded(variable.copy(deep=False), stored), self._job)
            return
        nbytes = variable.size * max(
            variable.dtype.itemsize, _BYTES_PER_OBJECT * variable.dtype.hasobject
        )
        if variable.nbytes > labels.MAX_BYTES:
            raise _too_many_labels()
        with blocks.reserving(self._job, 2 * nbytes):
            variable.load()
        # Files of one series mostly have the same grid.
        last: Any = self._last.get(name)
        is_same = last is not None and last.dtype == variable.dtype and last.equals(variable)
        if is_same and name not in dataset.xindexes:
            variable.data = last.data
        else:
            self._reserve(nbytes)
        self._last[name] = variable


def _check(stored: Stored) -> None:
    if stored.problem:
        raise UnsupportedError(stored.problem)
    if len(stored.dimensions) != len(stored.shape):
        raise InvalidValueError("its dimensions have no names, so only tt.load can read it")


class _Raw(xr.backends.BackendArray):  # type: ignore[misc]
    """A variable as it is stored. `stored` serves while the file is open."""

    def __init__(self, stored: Stored, later: parts.FileArray) -> None:
        self.shape, self.dtype, self.later = stored.shape, stored.dtype, later
        self.stored: Stored | None = stored

    def __getitem__(self, key: Any) -> Any:
        support = lazily.IndexingSupport.BASIC
        return lazily.explicit_indexing_adapter(key, self.shape, support, self._read)

    def _read(self, index: Any) -> Array:
        shape, job = parts.shape_after(self.shape, index), jobs.current.get() or jobs.unlimited()
        if 0 in shape:
            return np.empty(shape, self.dtype)
        ranges = tuple(parts.ranges_of(self.shape, index))
        if self.stored is None:
            return self.later.read(ranges, job).reshape(shape)
        # xarray reads an index whole as it opens the file.
        with blocks.reserving(job, 2 * math.prod(shape) * self.dtype.itemsize):
            return parts.read(self.stored, ranges, shape)


class _Store(xr.backends.AbstractDataStore):  # type: ignore[misc]
    def __init__(self, variables: dict[str, _Raw], attributes: Mapping[str, Any]) -> None:
        self._variables, self._attributes = variables, attributes

    def get_attrs(self) -> dict[str, Any]:
        return dict(self._attributes)

    def get_variables(self) -> dict[str, Any]:
        return {name: _variable(x) for name, x in self._variables.items()}


def _variable(raw: _Raw) -> Any:
    """As xarray's own back ends give it."""
    assert raw.stored
    attributes = dict(raw.stored.attributes)
    encoding: dict[str, Any] = {"dtype": str if raw.dtype.hasobject else raw.dtype}
    if raw.dtype.kind == "S" and isinstance(fill := attributes.get("_FillValue"), str):
        attributes["_FillValue"] = np.bytes_(fill.encode())
    if "least_significant_digit" in attributes:
        encoding["least_significant_digit"] = attributes.pop("least_significant_digit")
    return xr.Variable(raw.stored.dimensions, lazily.LazilyIndexedArray(raw), attributes, encoding)


class _Decoded(Source):
    """xarray unpacks and masks each part that is read."""

    def __init__(self, variable: Any, stored: Source) -> None:
        super().__init__(variable.shape, dtypes.canonical(variable.dtype), stored.grains, [stored])
        self._variable = variable
        self.weight = max(self.weight, self.dtype.itemsize)

    def plan(self, ranges: Ranges) -> Plan:
        return Plan((), functools.partial(self._read, ranges))

    def _read(self, ranges: Ranges, _: Any, reading: Reading) -> Array:
        outer = jobs.current.set(reading.job)
        try:
            found: Array = self._variable[slices_of(ranges)].values
        finally:
            jobs.current.reset(outer)
        if found.dtype.hasobject or not np.can_cast(found.dtype, self.dtype, "equiv"):
            raise InvalidValueError(
                f"{self.file}: some of its values do not decode as {self.dtype}: pass decode=False"
            )
        return found.astype(self.dtype, copy=False)
