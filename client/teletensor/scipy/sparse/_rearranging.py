"""A sparse array's methods that change its format, its shape or which elements it stores."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor._array import matrices
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse import (
    _calling,
    _changing,
    _held,
    _lending,
)
from teletensor.scipy.sparse._held import Held
from teletensor.scipy.sparse._probing import Outcome, Probe
from teletensor_protocol.errors import (
    InvalidIndexError,
    translating,
)
from teletensor_protocol.packs import sparse


class Rearranging(Held):
    # ---- Formats and shapes

    def asformat(self, format: str | None, copy: bool = False) -> Any:
        if format is None or format == self.format:
            return self.copy() if copy else self
        if format not in sparse.FORMATS:
            if format in ("array", "dense"):
                return getattr(self, f"to{format}")()
            return _lending.fetched(self).asformat(format)  # only SciPy here has that format
        x = _calling.run(f"to{format}", _calling.method(f"to{format}"), self)
        if format == "coo" and self.format in sparse.COMPRESSED and not copy:
            x.data = self.data  # which stays in its order, and which SciPy shares
        return _changing.note_canonical(x) if self.format == "coo" else x

    def tobsr(self, blocksize: Any = None, copy: bool = False) -> Any:
        return _lending.fetched(self).tobsr(blocksize)

    def todense(self, order: Any = None, out: Any = None) -> Any:
        dense = self.toarray(order=order, out=out)
        if self._class.endswith("_array"):
            return dense
        return matrices.wrapped(dense) if isinstance(dense, TensorHandle) else np.asmatrix(dense)

    def transpose(self, axes: Any = None, copy: bool = False) -> Any:
        order = tuple(reversed(range(self.ndim)))
        if axes is not None and tuple(axes) != order:
            Probe().run(
                "transpose", _calling.method("transpose"), Probe().sample(self), tuple(axes)
            )
            return self.copy() if copy else self.__copy__()
        if self.format == "dia":
            return _calling.run("transpose", _calling.method("transpose"), self)
        data, *index = (self.copy() if copy else self)._arrays
        swapped = {"csr": "csc", "csc": "csr"} if self.ndim == 2 else {}
        kind = swapped.get(self.format, self.format) + self._class[3:]
        index = index[::-1] if self.format == "coo" else index
        return _held.made(kind, self._lengths[::-1], [data, *index])

    def getH(self) -> Any:
        return self.conjugate().transpose()

    T, H = property(transpose), property(getH)
    A = property(lambda self: self.toarray())

    def reshape(self, *shape: Any, order: str = "C", copy: bool = False) -> Any:
        with translating("reshape"):
            wanted = np.broadcast_to(0, self.shape).reshape(*shape).shape
            if wanted == self.shape:
                return self.copy() if copy else self
            kind = f"coo{self._class[3:]}"
            sparse.check_shape(kind, wanted)
        x = _calling.issue("reshape", Outcome(kind, wanted, self.dtype), self, wanted, order=order)
        if not copy and self.format != "dia":
            x.data = self.data
        return x

    def resize(self, *shape: Any) -> None:
        wanted = tuple(map(operator.index, shape[0] if np.ndim(shape[0]) else shape))
        with translating("resize"):
            sparse.check_shape(self._class, wanted)
        self._take_state(_calling.issue("resize", _calling.like(self, wanted), self, wanted))

    def _line(self, axis: int, position: Any) -> Any:
        """SciPy's own is in the format that suits it."""
        probe, n = Probe(), self.shape[axis]
        if not -n <= (i := operator.index(position)) < n:
            raise InvalidIndexError(f"index ({i}) out of range")
        outcome = probe.run(
            "index", _calling.method(("getrow", "getcol")[axis]), probe.sample(self), 0
        )
        key = (slice(None),) * axis + (slice(i % n, i % n + 1),)
        x = self if self.format in sparse.COMPRESSED else self.asformat("csr")
        return _calling.issue("getitem", outcome, x, key)

    def getrow(self, i: Any) -> Any:
        return self._line(0, i)

    def getcol(self, j: Any) -> Any:
        return self._line(1, j)

    def diagonal(self, k: int = 0) -> Any:
        (m, n), k = (None, None) if self.ndim != 2 else self._known_shape(), operator.index(k)
        probe = Probe()
        outcome = probe.run("diagonal", _calling.method("diagonal"), probe.sample(self))
        length = None if m is None or n is None else max(min(m + min(k, 0), n - max(k, 0)), 0)
        return _calling.issue("diagonal", outcome._replace(shape=(length,)), self, k=k)

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def nonzero(self) -> tuple[Any, ...]:
        return _calling.send("nonzero", [self], {}, (_calling.INDEX,) * self.ndim)  # type: ignore[no-any-return]

    # ---- Changes in place

    def setdiag(self, values: Any, k: int = 0) -> None:
        _changing.assign("setdiag", self, _calling.operand(values, self), operator.index(k))

    def eliminate_zeros(self) -> None:
        _changing.tidy("eliminate_zeros", self)

    def sort_indices(self) -> None:
        if not _changing.is_canonical(self):
            _changing.tidy("sort_indices", self)

    def sorted_indices(self) -> Any:
        return _calling.issue("sort_indices", _calling.like(self), self)

    sum_duplicates = _changing.sum_duplicates

    def prune(self) -> None:
        """The server's arrays never have room to spare."""


def _conversion(format: str) -> Callable[..., Any]:
    def convert(self: Held, copy: bool | None = None) -> Any:
        if copy is None:
            copy = _calling.signature(self._class, f"to{format}").parameters["copy"].default
        return self.asformat(format, bool(copy))

    return convert


for _format in (*sparse.FORMATS, "lil", "dok"):
    setattr(Rearranging, f"to{_format}", _conversion(_format))
