"""A model's files as one array of bytes. Checkpoints hold this layout.

It has the length of a table in 8 bytes, the table, and then the files. The table is JSON with a
name and a size for each. The first is the ONNX file, and the others have the names that it uses.
"""

import json
from collections.abc import Sequence

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError

_LENGTH_BYTES = 8
_MAX_TABLE_BYTES = 4 << 20


def header(sizes: Sequence[tuple[str, int]]) -> Array:
    table = json.dumps(sizes).encode()
    return np.frombuffer(len(table).to_bytes(_LENGTH_BYTES, "little") + table, np.uint8)


def split(data: Array) -> tuple[Array, dict[str, Array]]:
    """Views of the ONNX file, and of the others by name."""
    try:
        length = int.from_bytes(data[:_LENGTH_BYTES].tobytes(), "little")
        start, files = _LENGTH_BYTES + length, []
        table = json.loads(data[_LENGTH_BYTES:start][:_MAX_TABLE_BYTES].tobytes())
        for name, size in table:
            if type(size) is not int or not 0 <= size <= len(data) - start:
                raise ValueError
            files.append((name, data[start : start + size]))
            start += size
        return files[0][1], dict(files[1:])
    except (ValueError, TypeError, IndexError, RecursionError):
        raise InvalidValueError("that tensor is not one that tt.load_model has made") from None
