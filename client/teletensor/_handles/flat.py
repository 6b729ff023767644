"""The small objects behind `x.flat` and `x.flags`."""
# mypy: disable-error-code="no-any-return"

import operator
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from teletensor_protocol import layout
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidKeyError, InvalidValueError

Handle = TypeVar("Handle", bound=Any)  # always `TensorHandle`, whose module imports this one

_LOCKED = "its writeable flag is off"
_SHORT_NAMES = {"C": "c_contiguous", "F": "f_contiguous", "O": "owndata", "W": "writeable"}
_SHORT_NAMES |= {"A": "aligned", "X": "writebackifcopy"}


def _comparison(test: Callable[[Any, Any], Any]) -> Any:
    def compare(self: "Flat[Any]", other: Any) -> Any:
        return test(self.base.reshape(-1), other.copy() if isinstance(other, Flat) else other)

    return compare


class Flat(Generic[Handle]):
    """A handle's elements in row-major order: what `x.flat` gives."""

    base: Handle

    def __init__(self, base: Handle) -> None:
        self.base = base

    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Any]:
        return iter(self.base.reshape(-1))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.base.reshape(-1).__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Handle:
        picked = self.base.reshape(-1)[key]
        return picked.copy() if picked._cell is self.base._cell else picked

    def __setitem__(self, key: Any, values: Any) -> None:
        """Writes into the array. Too few values are repeated."""
        flat = self.base.reshape(-1)
        if hasattr(key, "__index__") and not np.ndim(key):
            try:
                flat[key] = values
            except (OverflowError, TypeError) as error:  # NumPy has one error for them all here
                raise InvalidValueError(str(error)) from None
        elif (values := np.asarray(values, flat.dtype, like=flat)).size == 1:
            flat[key] = values.reshape(())
        elif values.size:
            flat[key] = np.resize(values, flat[key].shape)
        if flat._cell is not self.base._cell:
            self.base[...] = flat.reshape(self.base.shape)

    def copy(self) -> Handle:
        """The elements, as an array of one dimension."""
        return self.base.flatten()


class Flags:
    """NumPy's flags for the array that the handle stands for."""

    aligned = True
    writebackifcopy = False

    def __init__(self, x: Any) -> None:
        self._x = x

    def _is_dense(self, direction: int) -> bool:
        if not self._x._infer_shape() and self._x._view is None:
            # A function takes it as row-major.
            return direction == 1 or self._x.ndim < 2
        shape, _, strides, *_ = self._x._known_spec()
        is_part = getattr(self._x._view, "part", None) is not None
        return not is_part and layout.is_row_major(shape[::direction], strides[::direction])

    @property
    def c_contiguous(self) -> bool:
        """Whether it is row-major, with no gaps."""
        return self._is_dense(1)

    @property
    def f_contiguous(self) -> bool:
        """Whether it is column-major, with no gaps."""
        return self._is_dense(-1)

    contiguous = c_contiguous
    fortran = f_contiguous

    @property
    def owndata(self) -> bool:
        """Whether it is no view."""
        return self._x._view is None

    @property
    def writeable(self) -> bool:
        """Whether it can be written through this handle. It can be set."""
        return not self._x._read_only

    @writeable.setter
    def writeable(self, allow: bool) -> None:
        if allow and self._x._read_only not in ("", _LOCKED):
            raise InvalidValueError(f"cannot make the array writeable: {self._x._read_only}")
        self._x._read_only = "" if allow else self._x._read_only or _LOCKED

    @property
    def fnc(self) -> bool:
        """Whether it is column-major, and not row-major too."""
        return self.f_contiguous and not self.c_contiguous

    @property
    def forc(self) -> bool:
        """Whether it is either."""
        return self.f_contiguous or self.c_contiguous

    @property
    def carray(self) -> bool:
        """Whether it is row-major and writable."""
        return self.c_contiguous and self.writeable

    @property
    def farray(self) -> bool:
        """Whether it is column-major, not row-major, and writable."""
        return self.fnc and self.writeable

    def __getitem__(self, name: str) -> bool:
        flag = getattr(self, _SHORT_NAMES.get(name, name.lower()), None)
        if not isinstance(flag, bool):
            raise InvalidKeyError(f"unknown flag {name!r}")
        return flag

    def __setitem__(self, name: str, allow: bool) -> None:
        if name not in ("W", "WRITEABLE"):
            raise InvalidKeyError(f"only the flag 'WRITEABLE' can be set, not {name!r}")
        self.writeable = allow

    def __repr__(self) -> str:
        return "".join(f"  {name.upper()} : {self[name]}\n" for name in _SHORT_NAMES.values())
