"""Where a NetCDF4 file's variables are not simply its HDF5 datasets."""

import functools
from typing import Any

import h5py
import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.layout import Ints
from teletensor_server.storage.formats.hdf5 import attributes
from teletensor_server.storage.formats.stored import Ranges, Stored

# Before the name of a variable that has a dimension's name, and is not its coordinate.
RENAMED = "_nc4_non_coord_"
_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable"


def is_bare_dimension(dataset: Any) -> bool:
    """It has a length and no values."""
    return str(attributes.read(dataset, ["NAME"]).get("NAME")).startswith(_BARE_DIMENSION)


class Dimensions:
    """An unlimited one is as long as its longest variable. The others were not written that far."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._lengths: dict[Any, int] = {}

    def padded(self, dataset: Any, stored: Stored) -> Stored:
        shape = self._shape_of(dataset)
        if shape == stored.shape:
            return stored
        filler = attributes.read(dataset, ["_FillValue"]).get("_FillValue")

        def fill(out: Array, ranges: Ranges) -> None:
            pairs = zip(ranges, stored.shape, strict=True)
            written = tuple(range(x.start, min(x.stop, n), x.step) for x, n in pairs)
            out[...] = _default_fill(stored.dtype) if filler is None else filler
            if all(written):
                stored.fill(out[tuple(slice(len(x)) for x in written)], written)

        return stored._replace(shape=shape, fill=fill)

    def names_of(self, dataset: Any) -> tuple[str, ...]:
        if "DIMENSION_LIST" in dataset.attrs:
            refs = dataset.attrs["DIMENSION_LIST"]
            scales = [self._root[x[0]] for x in refs] if all(map(len, refs)) else []
        else:
            scales = [dataset] if "_Netcdf4Dimid" in dataset.attrs and dataset.ndim == 1 else []
        return tuple(map(_last_name, scales))

    def all_names_of(self, dataset: Any) -> tuple[str, ...]:
        """With those that NetCDF's library makes up."""
        if names := self.names_of(dataset):
            return names
        if h5py.h5ds.is_scale(dataset.id) and dataset.ndim == 1:
            return (_last_name(dataset),)
        if "_Netcdf4Coordinates" in dataset.attrs and dataset.ndim:
            scales = [x for _, found in self._groups for x in found if "_Netcdf4Dimid" in x.attrs]
            by_id = {int(x.attrs["_Netcdf4Dimid"]): x for x in scales if h5py.h5ds.is_scale(x.id)}
            return tuple(_last_name(by_id[i]) for i in dataset.attrs["_Netcdf4Coordinates"])
        return self._made_up.get(dataset.id, ())

    @functools.cached_property
    def _groups(self) -> list[tuple[Any, list[Any]]]:
        """Each with its datasets, and after the groups inside it."""
        found, seen = [], set()

        def visit(group: Any) -> None:
            seen.add(group.id)
            names = (x for x in group if isinstance(group.get(x, getlink=True), h5py.HardLink))
            nodes = [group[name] for name in names]
            for x in nodes:
                if isinstance(x, h5py.Group) and x.id not in seen:
                    visit(x)
            arrays = (x for x in nodes if isinstance(x, h5py.Dataset) and not x.is_virtual)
            found.append((group, [x for x in arrays if x.shape]))

        visit(self._root)
        return found

    @functools.cached_property
    def _made_up(self) -> dict[Any, tuple[str, ...]]:
        """An axis takes its group's first dimension of that length that the array has not yet."""
        scales = [[x for x in found if h5py.h5ds.is_scale(x.id)] for _, found in self._groups]
        count, names = sum(map(len, scales)), {}
        for (_, datasets), own in zip(self._groups, scales, strict=True):
            known = {_last_name(x): (x.shape[0], x.maxshape[0] is None) for x in own}
            for x in (x for x in datasets if x not in own and not self.names_of(x)):
                taken: list[str] = []
                for axis in zip(x.shape, (most is None for most in x.maxshape), strict=True):
                    free = (name for name, y in known.items() if y == axis and name not in taken)
                    taken.append(next(free, f"phony_dim_{count}"))
                    count += taken[-1] not in known
                    known[taken[-1]] = axis
                names[x.id] = tuple(taken)
        return names

    def _shape_of(self, dataset: Any) -> Ints:
        return tuple(
            n if most is not None else max(n, self._length(dataset, axis))
            for axis, (n, most) in enumerate(zip(dataset.shape, dataset.maxshape, strict=True))
        )

    def _length(self, dataset: Any, axis: int) -> int:
        if "DIMENSION_LIST" in dataset.attrs and len(refs := dataset.attrs["DIMENSION_LIST"][axis]):
            scale = self._root[refs[0]]
        elif axis == 0 and "REFERENCE_LIST" in dataset.attrs:
            scale = dataset
        else:
            return 0
        if not ("_Netcdf4Dimid" in scale.attrs or "_NCProperties" in self._root.attrs):
            return 0
        if scale.id not in self._lengths:
            users = [(self._root[ref], i) for ref, i in scale.attrs.get("REFERENCE_LIST", ())]
            users += [] if is_bare_dimension(scale) else [(scale, 0)]
            # Asking for a virtual dataset's shape can open other files.
            lengths = (
                x.shape[i] for x, i in users if isinstance(x, h5py.Dataset) and not x.is_virtual
            )
            self._lengths[scale.id] = max(lengths, default=0)
        return self._lengths[scale.id]


def _last_name(node: Any) -> str:
    return str(node.name).rpartition("/")[2]


def _default_fill(dtype: DType) -> Any:
    if dtype.kind in "OS":
        return ""
    if dtype.kind in "iu":
        limits, inset = np.iinfo(dtype), dtype.itemsize == 8
        return limits.min + 1 + inset if dtype.kind == "i" else limits.max - inset
    return 15 * 2.0**119 if dtype.kind == "f" else 0
