"""PNG and JPEG, through Pillow. A picture is decoded whole."""

import contextlib
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np
from PIL import Image, ImageMode, JpegImagePlugin, PngImagePlugin

from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, UnsupportedError
from teletensor_protocol.indexing import slices_of
from teletensor_protocol.v1.formats_pb2 import LoadRequest, SaveRequest
from teletensor_server.runtime.jobs import Job
from teletensor_server.storage.files.location import Location
from teletensor_server.storage.formats import blocks
from teletensor_server.storage.formats.stored import Arrays, Contents, Ranges, Stored

_PNG = b"\x89PNG"
_BYTES_FOR_PIXEL = 16  # in Pillow's picture, its colours, and their way into an array
_SAVED = {("?", ()), ("H", ()), ("B", ()), ("B", (2,)), ("B", (3,)), ("B", (4,))}


@contextlib.contextmanager
def read(location: Location, request: LoadRequest, job: Job) -> Iterator[Contents]:
    with location.open() as file:
        picture = _opened(file)
        mode = picture.mode
        if mode == "P" and not request.as_stored:
            mode = "RGBA" if "transparency" in picture.info else "RGB"
        described = ImageMode.getmode(mode)
        channels = [len(described.bands)] * (len(described.bands) > 1)
        shape = (picture.height, picture.width, *channels)

        def fill(out: Array, ranges: Ranges) -> None:
            with blocks.reserving(job, _BYTES_FOR_PIXEL * picture.height * picture.width), picture:
                pixels = np.asarray(picture if mode == picture.mode else picture.convert(mode))
                # Pillow's True is the byte 255.
                out[...] = (pixels.view(np.uint8) if mode == "1" else pixels)[slices_of(ranges)]

        dtype = dtypes.canonical(np.dtype(described.typestr))
        yield Stored(shape, dtype, fill, chunk=shape, is_picture=True, attributes={"mode": mode})


def _opened(file: IO[bytes]) -> Any:
    """`Image.open` would try all of its formats, some of which run other programs."""
    start = file.read(26)
    file.seek(0)
    if not start.startswith(_PNG):  # many a .png is a JPEG, and the reverse
        return JpegImagePlugin.JpegImageFile(file)
    picture = PngImagePlugin.PngImageFile(file)
    depth, colours = start[24:]
    if depth == 16 and colours:
        raise UnsupportedError("it has several 16-bit channels, of which Pillow keeps only 8 bits")
    if picture.n_frames > 1:
        raise UnsupportedError("it is an animation: save its frames as a TIFF stack")
    return picture


def write(location: Location, arrays: Arrays, request: SaveRequest, job: Job) -> None:
    if isinstance(arrays, dict):
        raise InvalidValueError("a PNG file holds one picture, and no dict")
    if arrays.ndim < 2 or not arrays.size or (arrays.dtype.char, arrays.shape[2:]) not in _SAVED:
        raise InvalidValueError(
            "a PNG is a matrix of bool, uint8 or uint16, or has 2 to 4 channels of uint8 in its "
            f"last axis. Save {arrays.dtype} of shape {arrays.shape} as .tif, or convert it"
        )
    with (
        blocks.reserving(job, _BYTES_FOR_PIXEL * math.prod(arrays.shape[:2])),
        location.writing(job) as file,
    ):
        Image.fromarray(arrays).save(file, "PNG")
