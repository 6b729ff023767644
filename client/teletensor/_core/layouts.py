"""One object for each spec that windows have, with what indexing and the encoder need of it.

A loop takes the same few windows at new offsets. Finding their layout costs less than making a
spec, and it is hashed by identity.
"""

from typing import Any

from teletensor_protocol.dtypes import DType
from teletensor_protocol.ops import Op
from teletensor_protocol.specs import ARRAY, NUMPY_SCALAR, Spec

_MAX_LAYOUTS = 16384
_MAX_RUNS = 1024
_new_tuple: Any = tuple.__new__  # a named tuple's own constructor takes twice as long


class Layout:
    __slots__ = ("column", "kind", "length", "row", "runs", "spec", "stride", "words")

    spec: Spec
    words: tuple[int, ...]  # its lengths and strides, as a record has them
    kind: object  # the same for those that differ only in their lengths
    # Of a vector: the layouts of its parts, by length. Any other has None.
    runs: Any
    length: int
    stride: int
    # Of a matrix: the layouts of those vectors. Any other has None.
    row: Any
    column: Any


class View:
    """A handle's window on its cell, whose value counts as one run of elements."""

    __slots__ = ("layout", "offset", "part")

    def __init__(self, offset: int, spec: Spec, part: Op | None = None) -> None:
        self.offset = offset
        self.layout = LAYOUTS[spec]
        self.part = part  # `real` or `imag`, for a window on one half of complex elements

    @property
    def spec(self) -> Spec:
        return self.layout.spec

    def __eq__(self, other: object) -> bool:
        if type(other) is not View or self.offset != other.offset:
            return False
        return self.layout.spec == other.layout.spec and self.part is other.part

    def __hash__(self) -> int:
        return hash((self.offset, self.layout.spec))


class _Runs(dict[int, Layout]):
    """The vectors with one dtype and stride."""

    __slots__ = ("_dtype", "_strides")
    __hash__ = object.__hash__  # type: ignore[assignment]
    __eq__ = object.__eq__

    def __init__(self, dtype: DType, stride: int) -> None:
        self._dtype, self._strides = dtype, (stride,)

    def __missing__(self, length: int) -> Layout:
        if len(_grown) >= _MAX_LAYOUTS:
            _start_afresh()
        _grown.append(self)  # as `_count` does
        if len(self) >= _MAX_RUNS:
            try:  # noqa: SIM105
                self.popitem()  # the newest: one that dies young costs the collector nothing
            except KeyError:  # another thread has started afresh
                pass
        layout = self[length] = Layout()
        layout.spec = _new_tuple(Spec, ((length,), self._dtype, self._strides, ARRAY, None))
        layout.kind = layout.runs = self
        layout.length = length
        layout.stride = stride = self._strides[0]
        layout.words = length, stride
        layout.row = layout.column = None
        return layout


class _AllRuns(dict[tuple[DType, int], _Runs]):
    def __missing__(self, key: tuple[DType, int]) -> _Runs:
        _count(self)
        return self.setdefault(key, _Runs(*key))


class _BySpec(dict[tuple[Any, ...], Layout]):
    def __missing__(self, key: tuple[Any, ...]) -> Layout:
        _count(self)
        shape, dtype, strides, _, _ = spec = _new_tuple(Spec, key)
        rank = len(strides or ())
        if rank == 1:
            return self.setdefault(spec, _runs[dtype, strides[0]][shape[0]])
        layout = Layout()
        layout.spec, layout.kind = spec, spec[1:4]
        layout.words = shape + strides if rank else ()
        layout.runs = layout.row = layout.column = None
        if rank == 2:
            layout.column = _runs[dtype, strides[0]][shape[0]]
            layout.row = _runs[dtype, strides[1]][shape[1]]
        return self.setdefault(spec, layout)


class _ByDType(dict[DType, Layout]):
    def __init__(self, form: str) -> None:
        self._form = form

    def __missing__(self, dtype: DType) -> Layout:
        return self.setdefault(dtype, LAYOUTS[Spec((), dtype, (), self._form)])


def _count(table: dict[Any, Any]) -> None:
    if len(_grown) >= _MAX_LAYOUTS:
        _start_afresh()
    _grown.append(table)


def _start_afresh() -> None:
    """All the tables do so together, so that new lengths take no more memory."""
    for table in dict(zip(map(id, _grown), _grown, strict=False)).values():
        table.clear()
    _grown.clear()


_grown: list[dict[Any, Any]] = []  # a table, each time that it has gained an entry
_runs = _AllRuns()
LAYOUTS = _BySpec()  # by a spec, or a plain tuple of its fields
ZERO_D, SCALARS = _ByDType(ARRAY), _ByDType(NUMPY_SCALAR)
