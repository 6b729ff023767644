"""How the window of a convolution or a pooling slides over images."""

from typing import NamedTuple

import numpy as np

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import InvalidValueError, quote
from teletensor_protocol.layout import Ints
from teletensor_protocol.shapes import Dims

# Products of two such attributes still fit the integers that kernels index with.
_MAX_STEP = 2**31 - 1
# Where the batch, height, width and channel axes are.
_IMAGE_AXES = {"NHWC": (0, 1, 2, 3), "NCHW": (0, 2, 3, 1)}


class Slide(NamedTuple):
    """How a window moves along one axis.

    At position p, tap t of the window reads element `p * stride + t * dilation - before`.
    """

    size: int
    taps: int
    stride: int
    dilation: int
    before: int
    positions: int

    @property
    def extent(self) -> int:
        """From the first element that it reads to the last, with the padding."""
        return (self.positions - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def counts(self) -> Array:
        """How many elements of each window are not padding, if it has no dilation."""
        starts = np.arange(self.positions) * self.stride - self.before
        counts: Array = np.minimum(starts + self.taps, self.size) - starts.clip(0)
        return counts


class Sliding:
    """The checked attributes that convolution and pooling share.

    `pads` is (top, bottom, left, right), and goes with the padding "EXPLICIT".
    """

    def __init__(
        self,
        strides: Ints = (1, 1),
        padding: str = "VALID",
        pads: Ints | None = None,
        dilations: Ints = (1, 1),
        data_format: str = "NHWC",
    ) -> None:
        if padding not in ("VALID", "SAME", "EXPLICIT"):
            raise InvalidValueError(
                f"the padding must be 'VALID', 'SAME' or explicit amounts, not {quote(padding)}"
            )
        if (padding == "EXPLICIT") != (pads is not None):
            raise InvalidValueError("give pads if the padding is 'EXPLICIT', and only then")
        self.axes = image_axes(data_format)
        self.pads = checked_steps(
            "padding", (0, 0, 0, 0) if pads is None else pads, count=4, least=0
        )
        self._strides = checked_steps("strides", strides)
        self._dilations = checked_steps("dilations", dilations)
        self._is_same = padding == "SAME"

    def split(self, images: Dims | None) -> Dims:
        """The batch size, height, width and channel count."""
        if images is not None and len(images) != 4:
            raise InvalidValueError(f"the images must have 4 dimensions, not shape {images}")
        return tuple(None if images is None else images[axis] for axis in self.axes)

    def slide(self, which: int, size: int, taps: int) -> Slide:
        """Along the height if `which` is 0, or the width if it is 1."""
        stride, dilation = self._strides[which], self._dilations[which]
        span = (taps - 1) * dilation + 1
        if self._is_same:
            positions = -(-size // stride)
            before = max((positions - 1) * stride + span - size, 0) // 2
        else:
            before, after = self.pads[2 * which : 2 * which + 2]
            if span > before + size + after:
                raise InvalidValueError(
                    f"the window spans {span} {('rows', 'columns')[which]}, and the images "
                    f"have {before + size + after} with their padding"
                )
            positions = (before + size + after - span) // stride + 1
        return Slide(size, taps, stride, dilation, before, positions)

    def result(self, images: Dims | None, window: Dims, channels: int | None) -> Dims:
        batch, *sizes, _ = self.split(images)
        positions = [
            None if size is None or taps is None else self.slide(which, size, taps).positions
            for which, (size, taps) in enumerate(zip(sizes, window, strict=True))
        ]
        ordered = (batch, *positions, channels)
        return tuple(ordered[self.axes.index(axis)] for axis in range(4))


def image_axes(data_format: str) -> Ints:
    if not isinstance(data_format, str) or data_format not in _IMAGE_AXES:
        raise InvalidValueError(f"data_format must be 'NHWC' or 'NCHW', not {quote(data_format)}")
    return _IMAGE_AXES[data_format]


def checked_steps(name: str, values: Ints, count: int = 2, least: int = 1) -> Ints:
    if len(values) != count or not all(least <= n <= _MAX_STEP for n in values):
        raise InvalidValueError(
            f"the {name} must be {count} integers from {least} to {_MAX_STEP}, not {quote(values)}"
        )
    return values
