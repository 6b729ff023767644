"""What a compiled loop is made from, and how it is called.

    void loop(const int64 *layout, const word *operands, int64 start, int64 stop)

It computes the elements from `start` to `stop`, counted in row-major order. `layout` has the
lengths, and then each array's strides in bytes. `operands` has a word for each port: an array's
address, or a scalar as a double or an int64. Each element's inputs are read before its outputs are
written, so an output may be the very same elements as an input. It may overlap in no other way.
"""

import enum
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from teletensor_protocol.dtypes import DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.on_numpy.compiler.forms import Form

# Calling one lets go of the GIL. Its code is freed with it.
Function: TypeAlias = Callable[[bytes, bytes, int, int], None]


class Access(enum.IntEnum):
    """How an operand goes along the last axis. That is all that the code knows of its layout."""

    SCALAR = enum.auto()
    REPEATED = enum.auto()
    GAPLESS = enum.auto()
    STRIDED = enum.auto()

    @classmethod
    def of(cls, stride: int, dtype: DType) -> "Access":
        return cls.GAPLESS if stride == dtype.itemsize else cls.STRIDED if stride else cls.REPEATED


class Port(NamedTuple):
    dtype: DType
    access: Access


class Node(NamedTuple):
    form: Form
    inputs: Ints  # values are numbered: first the inputs, then the nodes


class Source(NamedTuple):
    rank: int  # two or more
    inputs: tuple[Port, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[Port, ...]
    results: Ints  # the value that goes to each output


def pack_layout(shape: Ints, strides: Sequence[Ints]) -> bytes:
    words = [*shape, *(stride for x in strides for stride in x)]
    return struct.pack(f"{len(words)}q", *words)


def operand_format(ports: Sequence[Port]) -> struct.Struct:
    scalars = {"f": "d", "i": "q", "u": "q", "b": "q"}
    return struct.Struct(
        "".join(scalars[x.dtype.kind] if x.access is Access.SCALAR else "Q" for x in ports)
    )
