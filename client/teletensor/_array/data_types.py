"""Questions about dtypes and devices. They are answered here, without the server."""

from __future__ import annotations

from typing import Any

import numpy as np

from teletensor._array.table import implements
from teletensor._core.device import Device, device_of
from teletensor._core.device_target import DeviceTarget
from teletensor._handles.apply import find_target
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import dtypes, shapes
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import translating


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, TensorHandle | np.ndarray) else x


@implements
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    """Whether promotion, or another of NumPy's rules, lets a dtype or array become `to`."""
    with translating("can_cast"):
        return np.can_cast(_dtype_of(from_), to, casting)


@implements
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these arrays, dtypes and scalars promote to."""
    with translating("result_type"):
        return np.result_type(*map(_dtype_of, arrays_and_dtypes))


@implements
def common_type(*arrays: Any) -> Any:
    return np.common_type(*(np.empty(0, x.dtype) for x in arrays))


@implements
def min_scalar_type(a: Any, /) -> Any:
    return a.dtype if isinstance(a, TensorHandle) and a.ndim else np.min_scalar_type(np.asarray(a))


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether the dtype is that one, or of a kind such as "real floating", or of any in a tuple."""
    with translating("isdtype"):
        return np.isdtype(dtype, kind)


class FloatInfo:
    """NumPy's `finfo`, with Python's floats for its numbers."""

    dtype: DType
    bits: int
    precision: int
    nmant: int
    eps: float
    max: float
    min: float
    resolution: float
    smallest_normal: float
    smallest_subnormal: float
    tiny: float

    def __init__(self, info: Any) -> None:
        self.dtype = info.dtype
        self.bits = info.bits
        self.precision = info.precision
        self.nmant = info.nmant
        self.eps = float(info.eps)
        self.max = float(info.max)
        self.min = float(info.min)
        self.resolution = float(info.resolution)
        self.smallest_normal = self.tiny = float(info.smallest_normal)
        self.smallest_subnormal = float(info.smallest_subnormal)

    def __repr__(self) -> str:
        return f"finfo(dtype={self.dtype}, eps={self.eps}, min={self.min}, max={self.max})"


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of an array's."""
    with translating("finfo"):
        return FloatInfo(np.finfo(_dtype_of(type)))


def iinfo(type: Any, /) -> Any:
    """The limits of an integer dtype, or of an array's."""
    with translating("iinfo"):
        return np.iinfo(_dtype_of(type))


class NamespaceInfo:
    """What `__array_namespace_info__()` returns."""

    def capabilities(self) -> dict[str, Any]:
        """Which of the standard's optional features there are, and the highest rank."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": shapes.MAX_RANK,
        }

    def default_device(self) -> Device:
        """Where a new array would go."""
        return device_of(find_target(()))

    def devices(self) -> tuple[Device, ...]:
        """The devices of the context that a new array would go to."""
        target = find_target(())
        return tuple(
            map(
                device_of,
                target.home.devices.served if isinstance(target, DeviceTarget) else [target],
            )
        )

    def default_dtypes(self, *, device: str | None = None) -> dict[str, DType]:
        """The dtype that each kind of number gets unless another is asked for."""
        return {
            "real floating": dtypes.FLOAT64,
            "complex floating": dtypes.COMPLEX128,
            "integral": dtypes.INT64,
            "indexing": dtypes.INT64,
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name, which leave out float16."""
        return {
            name: dtype
            for dtype, name in dtypes.NAMES.items()
            if name != "float16" and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> NamespaceInfo:
    """The Array API's inspection functions."""
    return NamespaceInfo()
