"""What SciPy would give for a call, found by running it here on miniatures of the arguments.

So a result's class, format, dtype and shape, and any refusal, are this machine's SciPy's. Each
length has a small one that stands for it, by which the result's lengths are read back.
"""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from teletensor._array.matrices import Matrix
from teletensor._handles.handle import TensorHandle
from teletensor.scipy.sparse._held import is_held
from teletensor_protocol import dtypes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import translate
from teletensor_protocol.packs import sparse
from teletensor_protocol.shapes import Dims

OPEN = 7  # stands for any length that is not known
# Falling, so that a part of an axis is shorter than the axis. No message has these for itself.
_LENGTHS = (37, 31, 29, 23, 19, 17, 13, 11)


class Sample(NamedTuple):
    """An array of ones, or with `is_index` of zeros."""

    kind: str  # a sparse array's, "ndarray" or "matrix"
    shape: tuple[int, ...]
    dtype: DType
    is_index: bool = False


class Outcome(NamedTuple):
    kind: str  # as a sample's, "scalar", or "constant" for NotImplemented or a bool
    shape: Dims = ()
    dtype: Any = None
    is_column_major: bool = False
    constant: Any = None
    warnings: tuple[str, ...] = ()


class Probe:
    def __init__(self, assumed: int | None = None) -> None:
        self._assumed = assumed  # for the lengths that are not known
        self._unused = iter(_LENGTHS)
        self._small: dict[int | None, int] = {0: 0, 1: 1, None: OPEN}
        self._real: dict[int, int] = {0: 0, 1: 1}
        self.is_sure = True  # else lengths that are not known may be why SciPy refuses

    def length(self, n: int | None, *, is_new: bool = False) -> int:
        """A new one equals no other, whatever it stands for."""
        self.is_sure &= n is not None
        n = self._assumed if n is None else n
        if n is None or n < 2 or (n in self._small and not is_new):
            return self._small[n]
        small = next(self._unused)
        self._real[small] = n
        self._small.setdefault(n, small)
        return small

    def sample(self, x: Any, number: int = 1) -> Any:
        """`number` stands for a 0-d handle. What is no array stands for itself."""
        if is_held(x):
            return Sample(x._class, tuple(map(self.length, x._known_shape())), x.dtype)
        if not isinstance(x, TensorHandle | np.ndarray):
            return x
        if not x.ndim:
            return x.dtype.type(number) if isinstance(x, TensorHandle) else x[()]
        kind = "matrix" if isinstance(x, Matrix | np.matrix) else "ndarray"
        return Sample(kind, tuple(map(self.length, known_shape(x))), x.dtype)

    def run(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Outcome:
        try:
            found = _outcome(function, _frozen(args), _frozen(tuple(kwargs.items())))
        except Exception as error:
            error.args = (re.sub(r"\b\d\d?\b", self._restored, str(error)),)
            raise translate(error, name) from None
        return found._replace(shape=tuple(map(self._real.get, found.shape)))  # type: ignore[arg-type]

    def _restored(self, match: re.Match[str]) -> str:
        small = int(match[0])
        return "None" if small == OPEN and not self.is_sure else str(self._real.get(small, small))


def known_shape(x: Any) -> Dims:
    if is_held(x):
        return x._known_shape()  # type: ignore[no-any-return]
    if isinstance(x, TensorHandle) and x._spec.shape is not None:
        return x._spec.shape  # type: ignore[no-any-return]
    return tuple(np.shape(x))


def _frozen(x: Any) -> tuple[Any, Any]:
    """As a key, in which 1, 1.0 and True differ."""
    if type(x) in (tuple, list):
        return type(x), tuple(map(_frozen, x))
    return type(x), (x.start, x.stop, x.step) if type(x) is slice else x


def _thawed(frozen: tuple[Any, Any]) -> Any:
    kind, x = frozen
    if kind in (tuple, list):
        return kind(map(_thawed, x))
    if kind is not Sample:
        return slice(*x) if kind is slice else x
    dense = np.full(x.shape, not x.is_index, x.dtype)
    if x.kind in sparse.CLASSES:
        return sparse.CLASSES[x.kind](dense)
    return dense.view(np.matrix) if x.kind == "matrix" else dense


@functools.lru_cache(maxsize=512)
def _outcome(function: Callable[..., Any], args: Any, kwargs: Any) -> Outcome:
    given = _thawed(args), dict(_thawed(kwargs))
    with warnings.catch_warnings(record=True) as caught, np.errstate(all="ignore"):
        warnings.simplefilter("always")
        x = function(*given[0], **given[1])
    if x is NotImplemented or x is None or type(x) is bool:
        return Outcome("constant", constant=x)
    slow = (str(w.message) for w in caught if w.category is scipy.sparse.SparseEfficiencyWarning)
    if scipy.sparse.issparse(x):
        kind = sparse.kind_of(x)
        return Outcome(kind, x.shape, dtypes.canonical(x.dtype), warnings=tuple(slow))
    kind = (
        "matrix"
        if isinstance(x, np.matrix)
        else "ndarray"
        if isinstance(x, np.ndarray)
        else "scalar"
    )
    x = np.asarray(x)
    return Outcome(kind, x.shape, dtypes.canonical(x.dtype), not x.flags.c_contiguous)
