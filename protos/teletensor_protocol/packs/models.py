"""What a model takes and gives, as JSON. Names and checkpoints keep this text."""

import json
from typing import Any, NamedTuple

from teletensor_protocol import dtypes
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.shapes import Dims

PACK = "onnx.models"

# An axis has a fixed length, or a name that stands for a length, or neither.
Axes = tuple[int | str | None, ...]


class Port(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str  # NumPy's name, or else what it is instead of an array
    axes: Axes | None = None  # as the model declares them
    is_array: bool = True
    is_optional: bool = False
    # An input's axes with a name for each free one. An output's as far as they follow from those.
    derived: Axes | None = None
    replaces: str = ""  # the output of maps whose values this one has as a matrix

    @property
    def shape(self) -> Dims | None:
        """With only the lengths that are fixed."""
        if self.axes is None:
            return None
        return tuple(n if isinstance(n, int) else None for n in self.axes)

    def describe(self) -> str:
        if not self.is_array:
            return self.dtype
        axes = ("...",) if self.axes is None else self.axes
        return f"{self.dtype}[{', '.join('?' if n is None else str(n) for n in axes)}]"


class Signature(NamedTuple):
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    provider: str  # onnxruntime's, when the model was loaded
    nbytes: int  # of the tensor that holds the model

    @property
    def results(self) -> list[Port]:
        """The outputs that a call computes."""
        return [x for x in self.outputs if x.is_array]


def write(signature: Signature) -> str:
    return json.dumps(signature, separators=(",", ":"))


def read(text: str | bytes) -> Signature:
    try:
        inputs, outputs, provider, nbytes = json.loads(text)
        _require(type(provider) is str and type(nbytes) is int)
        return Signature(tuple(map(_port, inputs)), tuple(map(_port, outputs)), provider, nbytes)
    except (ValueError, TypeError, RecursionError):
        raise InvalidValueError("the model's signature is malformed") from None


def _port(fields: Any) -> Port:
    port = Port(*fields)
    _require(all(type(x) is str for x in (port.name, port.dtype, port.replaces)))
    _require(port.dtype in dtypes.ROWS or not port.is_array)
    return port._replace(axes=_axes(port.axes), derived=_axes(port.derived))


def _axes(axes: Any) -> Axes | None:
    if axes is None:
        return None
    _require(all(n is None or type(n) is str or (type(n) is int and 0 <= n < 2**63) for n in axes))
    return tuple(axes)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError
