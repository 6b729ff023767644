"""The methods by which local code takes a handle's value."""

import enum
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from teletensor._handles import conversions
from teletensor._handles.handle import TensorHandle, method
from teletensor._transport.tracebacks import hide_own_frames
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import Error

_AS_STRIDED = np.lib.stride_tricks.as_strided.__code__

method("_fetch")(conversions.fetch)


@method("__array__")
def _array(self: TensorHandle, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
    try:
        if sys._getframe(1).f_code is _AS_STRIDED:
            return conversions.to_strided(self)
        return conversions.to_array(self, dtype, copy)
    except Error as error:
        hide_own_frames(error)
        raise


@method("__dlpack__")
def _dlpack(
    self: TensorHandle,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[enum.IntEnum, int] | None = None,
    copy: bool | None = None,
) -> Any:
    options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    return conversions.to_dlpack(self, copy, options)


@method("__float__")
def _float(self: TensorHandle) -> float:
    conversions.check_number(self, "math")
    return float(self._convert(float))


@method("__complex__")
def _complex(self: TensorHandle) -> complex:
    conversions.check_number(self, "cmath")
    return complex(self._convert(complex))


@method("to_numpy")
def _to_numpy(self: TensorHandle) -> Array:
    return conversions.to_numpy(self)
