"""A function's definition, and the specs of its parameters."""

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from google.protobuf import text_format
from google.protobuf.message import DecodeError
from numpy.typing import DTypeLike

from teletensor import _display
from teletensor._display import Displayed
from teletensor._handles.handle import TensorHandle
from teletensor._transport.sites import BodySites, Site
from teletensor_protocol import dtypes, functions, literals, specs
from teletensor_protocol.attributes import as_int
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import (
    InvalidKeyError,
    InvalidTypeError,
    InvalidValueError,
    quote,
    translating,
)
from teletensor_protocol.shapes import Dims
from teletensor_protocol.v1 import data_pb2


def _dimension(size: int | None) -> int | None:
    return None if size in (None, -1) else as_int(size)


@dataclass(frozen=True, init=False)
class TensorSpec:
    """A parameter's shape and dtype. None leaves a dimension, the rank or the dtype open."""

    __module__ = "teletensor"
    shape: Dims | None
    dtype: DType | None

    def __init__(
        self, shape: Sequence[int | None] | int | None = None, dtype: DTypeLike | None = None
    ) -> None:
        with translating("TensorSpec"):
            sizes = [shape] if isinstance(shape, int) else shape
            spec = specs.dense(
                None if sizes is None else tuple(map(_dimension, sizes)),
                None if dtype is None else dtypes.canonical(dtype),
            )
        object.__setattr__(self, "shape", spec.shape)
        object.__setattr__(self, "dtype", spec.dtype)

    def _key(self) -> tuple[Dims | None, str]:
        return self.shape, str(self.dtype)  # NumPy takes None for float64 when it compares

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())


class _Attributes(MutableMapping[str, Any]):
    """Values are checked and copied as they are set."""

    def __init__(self, message: data_pb2.FunctionDef) -> None:
        self._attrs = message.attrs

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str) or name not in self._attrs:
            raise InvalidKeyError(f"the function has no attribute {quote(name)}")
        return literals.decode(self._attrs[name])

    def __setitem__(self, name: str, value: Any) -> None:
        functions.check_name(name)
        with translating(f"attribute {quote(name)}"):
            literal = literals.encode(value)
        self._attrs[name].CopyFrom(literal)

    def __delitem__(self, name: str) -> None:
        self[name]  # raises if it is missing
        del self._attrs[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._attrs))

    def __len__(self) -> int:
        return len(self._attrs)

    def __repr__(self) -> str:
        return repr(dict(self))


class Provenance(NamedTuple):
    """What the process that recorded a function knows of it. It is neither saved nor sent."""

    captures: Sequence[TensorHandle]  # what the last parameters stand for
    updated: Sequence[TensorHandle]  # those of them whose new values are the last results
    sites: dict[str, Site]  # by node
    callee_sites: BodySites


class FunctionDef(literals.Callee, Displayed):
    """A function as a flat list of ops. It comes from `FunctionBuilder` or from `f.trace`."""

    __module__ = "teletensor"
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, message: data_pb2.FunctionDef, provenance: Provenance | None = None) -> None:
        self._message = message
        self._provenance = provenance or Provenance((), (), {}, {})

    @property
    def name(self) -> str:
        """The name under which it is registered, unless another is given."""
        return self._message.name

    @property
    def attrs(self) -> MutableMapping[str, Any]:
        """The author's notes, which are stored with the function. Setting one overwrites it."""
        return _Attributes(self._message)

    def to_bytes(self) -> bytes:
        """The versioned binary form: a `teletensor.v1.FunctionDef` message."""
        return self._message.SerializeToString(deterministic=True)

    def to_text(self) -> str:
        """The same message in protobuf's text format."""
        return text_format.MessageToString(self._message, use_short_repeated_primitives=True)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FunctionDef":
        """Reads what `to_bytes` wrote. The body is checked when it is registered."""
        if not isinstance(data, bytes | bytearray | memoryview):
            raise InvalidTypeError(f"from_bytes takes bytes, not {type(data).__name__}")
        try:
            return cls._checked(data_pb2.FunctionDef.FromString(bytes(data)))
        except (DecodeError, UnicodeError):
            raise InvalidValueError(
                "not a FunctionDef, or one that is damaged or cut short"
            ) from None

    @classmethod
    def from_text(cls, text: str) -> "FunctionDef":
        """Reads what `to_text` wrote. The body is checked when it is registered."""
        if not isinstance(text, str):
            raise InvalidTypeError(f"from_text takes a string, not {type(text).__name__}")
        text = text.removeprefix("\ufeff")
        try:
            # A newer format has to be reported as that, and not by its first unknown field.
            lenient = text_format.Parse(text, data_pb2.FunctionDef(), allow_unknown_field=True)
            if lenient.version:
                functions.check_version(lenient)
            return cls._checked(text_format.Parse(text, data_pb2.FunctionDef()))
        except (text_format.ParseError, RecursionError) as error:
            raise InvalidValueError(f"not a FunctionDef: {quote(str(error))}") from None

    @classmethod
    def _checked(cls, message: data_pb2.FunctionDef) -> "FunctionDef":
        functions.check_version(message)
        with translating(f"function {quote(message.name)}"):
            literals.decode_attrs(message.attrs)
        return cls(message)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionDef) and self.to_bytes() == other.to_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return FunctionDef.from_bytes, (self.to_bytes(),)

    def _card(self) -> Any:
        return _display.definition_card(self._message)

    def _outline(self) -> str:
        message = self._message
        return (
            f"<teletensor.FunctionDef {self.name!r}: {len(message.parameters)} parameters, "
            f"{len(message.nodes)} ops, {len(message.results)} results>"
        )
