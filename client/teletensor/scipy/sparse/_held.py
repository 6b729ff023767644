"""What a sparse array on the server is: its parts, which are ordinary handles, and its shape."""

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import scipy.sparse

from teletensor import _tree
from teletensor._array import creation
from teletensor._compound import Compound
from teletensor._core.values import Cell
from teletensor._handles import reading
from teletensor._handles.apply import has_data
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import translating
from teletensor_protocol.packs import sparse
from teletensor_protocol.shapes import Dims

# A length that depends on data is a *ruler*: a handle of shape (length, 0), which holds no bytes.
Length: TypeAlias = int | TensorHandle

CLASSES: dict[str, Any] = {}  # by kind


class Held(Compound, _tree.Node, kind="sparse"):
    _class: ClassVar[str]  # its kind, such as "csr_array"
    _lengths: tuple[Length, ...]
    _arrays: tuple[TensorHandle, ...]  # the data, and then the indices

    if TYPE_CHECKING:  # the classes have SciPy's methods, many of them from tables

        def __getattr__(self, name: str) -> Any: ...

    @property
    def format(self) -> str:
        """One of "csr", "csc", "coo" and "dia"."""
        return self._class[:3]

    @property
    def shape(self) -> tuple[Any, ...]:
        """It waits if a length depends on data. In a function's definition that one is None."""
        return tuple(n if isinstance(n, int) else n.shape[0] for n in self._lengths)

    @property
    def ndim(self) -> int:
        return len(self._lengths)

    @property
    def dtype(self) -> DType:
        return self._arrays[0].dtype

    def _known_shape(self) -> Dims:
        return tuple(n if isinstance(n, int) else n._spec.shape[0] for n in self._lengths)

    def resolve(self) -> Any:
        """Copies it back, as SciPy's own object."""
        handles, known = self._split()
        found = reading.resolve(*handles)
        parts, rulers = found[: len(self._arrays)], iter(found[len(self._arrays) :])
        shape = tuple(len(next(rulers)) if n is None else n for n in known)
        with translating(self._class):
            return sparse.build(self._class, shape, parts)

    # ---- As a name's value, and a function's argument or result

    def _parts(self) -> dict[str, Any]:
        return {"class": self._class, "shape": list(self._lengths), "parts": list(self._arrays)}

    @classmethod
    def _from_parts(cls, parts: dict[str, Any]) -> Any:
        lengths = [n if isinstance(n, int) else len(n) for n in parts["shape"]]
        return made(parts["class"], lengths, parts["parts"])

    def _split(self) -> tuple[list[Any], Dims]:
        rulers = [
            n for n, known in zip(self._lengths, self._known_shape(), strict=True) if known is None
        ]
        return [*self._arrays, *rulers], self._known_shape()

    @classmethod
    def _joined(cls, handles: list[Any], rest: Any) -> Any:
        count = 1 + sparse.index_count(cls._class, len(rest))
        rulers = iter(handles[count:])
        return made(cls._class, [next(rulers) if n is None else n for n in rest], handles[:count])

    def _state(self) -> tuple[Any, ...]:
        return (*self._arrays, *self._lengths)

    def _take_state(self, other: "Held") -> None:
        self._arrays, self._lengths = other._arrays, other._lengths


def is_held(x: Any) -> bool:
    return issubclass(type(x), Held)


def is_local(x: Any) -> bool:
    return not is_held(x) and bool(scipy.sparse.issparse(x))


def made(kind: str, lengths: Sequence[Length], arrays: Sequence[TensorHandle]) -> Any:
    sparse.class_of(kind)
    x = object.__new__(CLASSES[kind])
    x._lengths, x._arrays = tuple(lengths), tuple(arrays)
    return x


def uploaded(local: Any, *beside: Any) -> Any:
    """To the device of any handle or sparse array beside it."""
    near = [x._arrays[0] if is_held(x) else x for x in beside]
    kind, shape = sparse.kind_of(local), tuple(map(int, local.shape))
    with translating(kind):
        sparse.check_shape(kind, shape)
        return made(kind, shape, [creation.as_handle(x, *near) for x in sparse.parts_of(local)])


def is_shared(x: Held) -> bool:
    """Whether anything else can see its data. That is whatever outlives x's own hold on it."""
    data, *index = x._arrays
    if type(data._cell) is not Cell or data._cell.shared_key or not has_data(data):
        return True
    handle, cell = weakref.ref(data), weakref.ref(data._cell)
    twin = TensorHandle(Cell(data._cell.value), data._view, data._read_only)
    x._arrays = (twin, *index)
    del data
    if (alive := cell()) is not None:
        twin._cell = alive
        x._arrays = (twin if (same := handle()) is None else same, *index)
    return alive is not None


def become(x: Held, new: Held) -> bool:
    """Writes into x's arrays, so that all who share them see it. False if they have other sizes."""
    pairs = list(zip(x._arrays, new._arrays, strict=True))
    if not has_data(pairs[0][1]) or pairs[0][0].shape != pairs[0][1].shape or x.shape != new.shape:
        return False
    for old, now in pairs:
        if old is not now:
            old[...] = now
    return True
