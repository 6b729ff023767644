"""MATLAB's files from before version 7.3, through SciPy. A matrix is read whole."""

import contextlib
import math
from collections.abc import Iterator
from typing import IO

import numpy as np
import scipy.io

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import UnsupportedDTypeError, quote
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.layout import Ints
from teletensor_protocol.v1.formats_pb2 import LoadRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks, groups
from teletensor_server.storage.formats.matlab_classes import DTYPES
from teletensor_server.storage.formats.stored import Contents, Ranges, Stored

_COPIES = 4  # of a complex matrix's real part, while SciPy joins it with the other


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file:
        listed = {x[0]: x for x in scipy.io.whosmat(file) if not x[0].startswith("__")}
        group = groups.Group(listed, lambda name: _describe(file, *listed[name], job=job))
        yield groups.choose(group, request, job)


def _describe(file: IO[bytes], name: str, shape: Ints, kind: str, *, job: Job) -> Stored:
    def refusal(kind: str) -> Exception:
        return UnsupportedDTypeError(
            f"its MATLAB class is {quote(kind)}, not one of numbers: save it as a full matrix in "
            "MATLAB or, if it is a struct, with '-v7.3'"
        )

    if kind not in DTYPES:
        raise refusal(kind)
    dtype = DTYPES[kind]

    @contextlib.contextmanager
    def whole() -> Iterator[Array]:
        with blocks.reserving(job, _COPIES * math.prod(shape) * DTYPES[kind].itemsize):
            yield scipy.io.loadmat(file, variable_names=[name])[name]

    with whole() as matrix:  # SciPy tells only then whether it is complex
        if not isinstance(matrix, np.ndarray):
            raise refusal("sparse")
        if matrix.dtype.kind == "c":
            dtype = np.dtype(np.complex64) if kind == "single" else dtypes.COMPLEX128
        del matrix

    def fill(out: Array, ranges: Ranges) -> None:
        with whole() as matrix:
            out[...] = matrix[slices_of(ranges)]

    return Stored(shape, dtype, fill, is_column_major=True, chunk=shape)
