"""The .npz files of `scipy.sparse.save_npz`, which have a sparse array's parts and its format."""

import zipfile
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.packs import sparse as held
from teletensor_server.storage.formats import sparse
from teletensor_server.storage.formats.stored import Sparse, Stored, unread

_MAX_FORMAT_BYTES = 1024


def describe(
    archive: zipfile.ZipFile, members: dict[str, zipfile.ZipInfo], find: Callable[[str], Stored]
) -> Stored | None:
    """None if it only has arrays with such names."""
    if (format := _format(archive, members["format"])) is None:
        return None

    def member(name: str) -> Stored:
        if name not in members:
            raise InvalidValueError(
                f"it has a sparse array in the format {format}, but no {name!r}"
            )
        return find(name)

    def small(name: str) -> Array:
        if sparse.nbytes_of([stored := member(name)]) > _MAX_FORMAT_BYTES:
            raise InvalidValueError(f"its {name!r} has the shape {stored.shape}")
        return sparse.whole(stored)

    shape = tuple(small("shape").ravel().tolist())
    family = "array" if "_is_array" in members and small("_is_array").all() else "matrix"
    kind = f"{format}_{family}"
    if format == "bsr":
        return _of_blocks(f"csr_{family}", shape, list(map(member, sparse.part_names("csr", 2))))
    if format == "coo" and "coords" in members:
        held.check_shape(kind, shape)
        parts = [member("data"), member("coords")]

        def read() -> list[Array]:
            return [sparse.whole(parts[0]), *map(np.array, sparse.whole(parts[1]))]

        return Stored(
            shape, parts[0].dtype, unread, sparse=Sparse(kind, 2 * sparse.nbytes_of(parts), read)
        )
    return sparse.of_parts(kind, shape, list(map(member, sparse.part_names(kind, len(shape)))))


def _format(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> str | None:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return None
    with archive.open(member) as file:
        text = file.read(_MAX_FORMAT_BYTES)
    header, _, name = text[10:].partition(b"\n")
    if not any(descr in header for descr in (b"'|S", b"'<U", b"'>U")):
        return None
    if (format := name.replace(b"\0", b"").decode("latin-1")) not in (*held.FORMATS, "bsr"):
        raise InvalidValueError(f"it has a sparse array in the unknown format {quote(format)}")
    return format


def _of_blocks(kind: str, shape: Any, parts: list[Stored]) -> Stored:
    """BSR is loaded as CSR."""
    held.check_shape(kind, shape)
    count, *block = parts[0].shape
    if len(block) != 2 or 0 in block or shape[0] % block[0] or shape[1] % block[1]:
        raise InvalidValueError(f"blocks of shape {tuple(block)} do not make the shape {shape}")

    def read() -> list[Array]:
        data, *index = map(sparse.whole, parts)
        held.check(kind, (shape[0] // block[0], shape[1] // block[1]), [data[:, 0, 0], *index])
        return held.parts_of(scipy.sparse.bsr_matrix((data, *index), shape=shape))

    nbytes = 3 * sparse.nbytes_of(parts) + 16 * count * block[0] * block[1] + 8 * shape[0]
    return Stored(shape, parts[0].dtype, unread, sparse=Sparse(kind, nbytes, read))


def members_of(x: Any) -> dict[str, Array]:
    kind = held.kind_of(x)
    arrays = dict(zip(sparse.part_names(kind, x.ndim), held.parts_of(x), strict=True))
    if x.format == "coo" and x.ndim == 1:
        arrays["coords"] = arrays.pop("col")[None]
    arrays |= {"format": np.array(x.format.encode()), "shape": np.array(x.shape)}
    return arrays | ({"_is_array": np.array(True)} if kind.endswith("_array") else {})
