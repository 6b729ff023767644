"""`load` and `save`: arrays to and from files that the server reads and writes."""

import codecs
import operator
import os
import sys
import types
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from teletensor import _compound
from teletensor._core.device_target import DeviceTarget
from teletensor._core.values import Cell, Value
from teletensor._files.paths import PathLike, Paths, as_text, server_path, server_pattern
from teletensor._handles.apply import find_target, move, upload
from teletensor._handles.handle import TensorHandle
from teletensor._labels import refuse_labelled
from teletensor._remote.attachment import Attachment, attachment_of
from teletensor._transport import sites
from teletensor._xarray import labelled
from teletensor_protocol import dtypes, indexing, labels, literals, specs, tensors
from teletensor_protocol.errors import (
    InvalidTypeError,
    InvalidValueError,
    UnsupportedError,
    quote,
    translating,
)
from teletensor_protocol.v1.formats_pb2 import (
    LoadedArray,
    LoadRequest,
    SaveRequest,
    Selection,
    Sparse,
)

Choice: TypeAlias = str | int | Iterable[str | int]


class Categorical(NamedTuple):
    """A column of text. Each code is a position among the categories, or -1 for a missing value."""

    codes: TensorHandle
    categories: list[str]


def load(
    path: Paths,
    key: Choice | None = None,
    *,
    index: Any = (),
    axis: int = 0,
    stack: bool | None = None,
    columns: Choice | None = None,
    format: str | None = None,
    device: str | None = None,
    decode: bool = True,
    dtype: DTypeLike | None = None,
    missing: complex | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    comments: str | None = None,
    encoding: str | None = None,
    skiprows: int | None = None,
    max_rows: int | None = None,
    skip_empty_rows: bool | None = None,
) -> Any:
    """Has the server read a file of arrays, a table or a picture, and waits.

    A file of one unnamed array gives a handle, and a file of named arrays a dict of handles.
    `key` picks one array, group or column, or with a list several. `index`, such as
    `np.s_[:100, ::2]`, reads that part of each. The suffix gives the format, unless `format` does.

    The files of a list, a pattern or a folder are joined along `axis`, which `stack` makes a new
    one. Pictures are stacked unless it is False. A column of text gives a `Categorical`.
    SciPy's .npz, a .mtx file and the sparse groups of .h5ad give `teletensor.scipy.sparse` arrays.

    NetCDF, HDF5 and Zarr arrays are unpacked and masked as xarray does it, and a MATLAB matrix
    has the shape that it has in MATLAB. `decode=False` gives the stored numbers instead.

    An array that does not fit in the server's memory stays in its file, and is read as it is used.
    So does a .npy file of 256 MiB or more.

    For a table, `columns` makes one matrix of the columns with those names or positions,
    of `dtype`, with `missing` (NaN by default) in its empty cells.

    The other options are for CSV, and are only needed where a file is ambiguous: `delimiter`,
    the `decimal` mark, whether there is a `header`, what starts `comments`, the `encoding`
    (UTF-8 by default), the lines to skip at the top, the most rows to read, and whether to
    `skip_empty_rows`.
    """
    target, attachment, request = request_for("load", **locals())
    return run_load(attachment, request, target)


def request_for(
    action: str, path: Paths, key: Choice | None, **given: Any
) -> tuple[DeviceTarget, Attachment, LoadRequest]:
    """It takes the options of `load`."""
    defaults: Any = load.__kwdefaults__
    if unknown := given.keys() - defaults.keys():
        raise InvalidTypeError(f"{action} has no option {quote(min(unknown))}")
    options = types.SimpleNamespace(**defaults | given)
    target = _target_for(action, [], options.device)
    attachment = target if isinstance(target, Attachment) else attachment_of(target)
    with translating(action):
        request = LoadRequest(
            **_files(attachment, path),
            axis=_axis(options.axis),
            stack=checked_option("stack", options.stack, bool),
            format=checked_option("format", options.format, str),
            key=_selection(key),
            index=_index_terms(options.index),
            as_stored=not _flag("decode", options.decode),
            columns=_selection(options.columns),
            dtype=None if options.dtype is None else dtypes.NAMES[dtypes.canonical(options.dtype)],
            missing=None if options.missing is None else literals.encode(options.missing),
            delimiter=checked_option("delimiter", options.delimiter, str),
            decimal=checked_option("decimal", options.decimal, str),
            header=checked_option("header", options.header, bool),
            comments=checked_option("comments", options.comments, str),
            encoding=_canonical_encoding(checked_option("encoding", options.encoding, str)),
            skiprows=_count("skiprows", options.skiprows),
            max_rows=_count("max_rows", options.max_rows),
            skip_empty_rows=checked_option("skip_empty_rows", options.skip_empty_rows, bool),
            device=attachment.wire_name,
        )
    return target, attachment, request


def _files(attachment: Attachment, path: Paths) -> dict[str, Any]:
    if isinstance(path, Iterable) and not isinstance(path, str | bytes | os.PathLike):
        if isinstance(path, set | frozenset):
            raise InvalidTypeError("a set of paths has no order: pass a list")
        if not (paths := [server_path(attachment, x) for x in path]):
            raise InvalidValueError("the list of paths is empty")
        return {"paths": paths}
    is_pattern = any(x in as_text(path) for x in "*?[")
    pattern = server_pattern(attachment, path)[0] if is_pattern else ""
    return {"path": server_path(attachment, path), "pattern": pattern}


def _axis(axis: Any) -> int:
    if abs(number := _integer(axis, "an integer for axis=")) >= 2**31:
        raise InvalidValueError(f"there is no axis {number}")
    return number


def run_load(attachment: Attachment, request: LoadRequest, target: DeviceTarget) -> Any:
    """Each id has its `Value` before the server uses it, so Ctrl-C anywhere leaves no array."""
    request.id = attachment.reserve_ids(1)
    held = [Value(attachment, request.id, specs.UNKNOWN)]
    try:
        loaded = attachment.request(load=request).loaded
        first = attachment.reserve_ids(len(loaded.arrays) or 1)
        for value_id, array in enumerate(loaded.arrays, first):
            held.append(
                Value(attachment, value_id, tensors.decode_header(array.header), sites.caller(1))
            )
        attachment.post(load=LoadRequest(id=request.id, unpack=first))

        def handle(position: int) -> TensorHandle:
            return move(TensorHandle(Cell(held[1 + position])), target)

        waiting = ((x, handle(i)) for i, x in enumerate(loaded.arrays))
        results = {array.name: _result(array, x, waiting) for array, x in waiting}
        return results if loaded.is_named else results[""]
    finally:
        held.clear()  # a notebook keeps the last traceback, and with it this frame


def _result(array: LoadedArray, x: TensorHandle, rest: Iterator[tuple[Any, TensorHandle]]) -> Any:
    """A sparse array takes its indices from the arrays that follow it."""
    if array.HasField("sparse"):
        from teletensor_protocol.packs import sparse  # SciPy is slow to load

        kind, shape = array.sparse.kind, list(array.sparse.shape)
        index = [next(rest)[1] for _ in range(sparse.index_count(kind, len(shape)))]
        return _compound.rebuild("sparse", {"class": kind, "shape": shape, "parts": [x, *index]})
    return Categorical(x, list(array.categories.names)) if array.HasField("categories") else x


def _sparse_parts(x: Any) -> tuple[Sparse, list[Any]] | None:
    """Of a sparse array, on the server or here."""
    if isinstance(x, _compound.Compound):
        if x._kind != "sparse":
            return None
        found = x._parts()
        shape = [n if isinstance(n, int) else len(n) for n in found["shape"]]
        return Sparse(kind=found["class"], shape=shape), found["parts"]
    if "scipy.sparse" not in sys.modules or not sys.modules["scipy.sparse"].issparse(x):
        return None
    from teletensor_protocol.packs import sparse

    return Sparse(kind=sparse.kind_of(x), shape=x.shape), sparse.parts_of(x)


def save(
    path: PathLike,
    x: Any,
    *,
    key: str | None = None,
    index: Any = None,
    format: str | None = None,
    device: str | None = None,
    columns: Sequence[str] | None = None,
    delimiter: str | None = None,
    compress: bool = False,
) -> None:
    """Has the server write an array, a dict of them, or xarray's Dataset or DataArray, and waits.

    A sparse array goes into .npz or .mtx.
    Local arrays are uploaded. The suffix gives the format, unless `format` does. An old file is
    only replaced once the new one is whole. `columns` names a matrix's columns in a table,
    `delimiter` is for CSV, and `compress` for .npz, HDF5, NetCDF, Arrow and TIFF.

    With `index`, such as `np.s_[100:200]`, x is assigned to that part of the array `key` in an
    existing Zarr store or HDF5 file.
    """
    described = None
    if index is None and (matrix := _sparse_parts(x)):
        described, x = matrix[0], {str(i): part for i, part in enumerate(matrix[1])}
    is_dataset = labels.is_labelled(x) and index is None
    names = list(x) if isinstance(x, Mapping) and not is_dataset else []
    with translating("save"):
        if index is not None and isinstance(x, Mapping):
            raise InvalidTypeError("index= takes one array")
        if index is None and key is not None:
            raise InvalidValueError("key= goes with index=. To name an array, pass {key: x}")
        arrays = labelled.take_apart(x) if is_dataset else [x[name] for name in names] or [x]
        if any(map(_sparse_parts, arrays)):
            raise InvalidTypeError("a sparse array is saved whole, in a file of its own")
        if isinstance(x, Mapping) and not (is_dataset or names):
            raise InvalidValueError("the dict is empty")
        if any(isinstance(array, Categorical) for array in arrays):
            raise InvalidTypeError("only numbers are stored: of a Categorical, save its .codes")
        refuse_labelled(arrays if is_dataset else [x, *arrays])
        if any(isinstance(array, Mapping) for array in arrays):
            raise InvalidTypeError("a dict cannot hold dicts: use names such as 'layer/bias'")
    attachment = attachment_of(_target_for("save", arrays, device))
    with translating("save"):
        request = SaveRequest(
            path=server_path(attachment, path),
            format=checked_option("format", format, str),
            names=checked_names(names),
            columns=None if columns is None else checked_names(columns),
            delimiter=checked_option("delimiter", delimiter, str),
            compress=bool(compress),
            is_dataset=is_dataset,
            sparse=described,
            index=None if index is None else _index_terms(index) or _index_terms(...),
            key=checked_option("key", key, str),
        )
    held: list[Value] = []
    try:
        with translating("save"):
            held.extend(upload(array, attachment) for array in arrays)
        request.ids.extend(value.id for value in held)
        attachment.request(save=request)
    finally:
        held.clear()


def _target_for(action: str, inputs: Sequence[Any], device: str | None) -> DeviceTarget:
    target = find_target(inputs, device)
    if not isinstance(target, DeviceTarget):
        raise UnsupportedError(
            f"a function cannot {action} a file, since its Python runs only when it is traced: "
            f"call tt.{action} outside it"
        )
    return target


def checked_option(name: str, value: Any, kind: type) -> Any:
    if value is not None and not isinstance(value, kind):
        raise InvalidTypeError(f"{name}= is a {kind.__name__}, not {quote(value)}")
    return value


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool):
        raise InvalidTypeError(f"{name}= is True or False, not {quote(value)}")
    return bool(value)


def _count(name: str, value: int | None) -> int | None:
    if value is not None and not 0 <= operator.index(value) < 2**63:
        raise InvalidValueError(f"{name}= is a count, not {value}")
    return None if value is None else operator.index(value)


def checked_names(names: Iterable[Any]) -> list[str]:
    listed = [names] if isinstance(names, str) else list(names)
    for name in listed:
        if not (isinstance(name, str) and name):
            raise InvalidTypeError(f"a name is a string that is not empty, unlike {quote(name)}")
    return listed


def _canonical_encoding(encoding: str | None) -> str | None:
    try:
        return None if encoding is None else codecs.lookup(encoding).name
    except LookupError:
        raise InvalidValueError(f"there is no encoding {quote(encoding)}") from None


def _integer(value: Any, expected: str) -> int:
    """A bool, which NumPy would take as a mask, is none."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InvalidTypeError(f"expected {expected}, not {quote(value)}")
    return int(value)


def _selection(choice: Choice | None) -> Selection | None:
    if choice is None:
        return None
    items = choice if isinstance(choice, Iterable) and not isinstance(choice, str | bytes) else None
    selection = Selection(is_single=items is None)
    for item in [choice] if items is None else items:
        if isinstance(item, str):
            selection.items.add(name=item)
        else:
            selection.items.add(position=_integer(item, "a name or a position"))
    return selection


def _index_terms(index: Any) -> tuple[str, ...]:
    def checked(term: Any) -> Any:
        if isinstance(term, slice):
            bounds = term.start, term.stop, term.step
            return slice(*(None if n is None else operator.index(n) for n in bounds))
        if term is None or term is ...:
            return term
        return _integer(term, "integers, slices, None and ... in index=")

    terms = index if isinstance(index, tuple) else (index,)
    return indexing.to_text([checked(term) for term in terms])
