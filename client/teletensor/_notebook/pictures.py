"""A preview's histogram and thumbnail, as parts of a card."""

import base64
import struct
import zlib
from typing import NamedTuple

import numpy as np

from teletensor._notebook.cards import ACCENT
from teletensor_protocol.dtypes import Array, is_time

_BARS = " ▁▂▃▄▅▆▇█"
_WIDTH, _HEIGHT = 320, 128
_MIN_SIDE = 48
_RAMP = np.array([[40, 20, 90], [45, 105, 160], [50, 180, 140], [250, 230, 60]])
_BESIDE = "display:inline-block;vertical-align:top;margin:10px 14px 0 0"


def digits_between(least: float, most: float) -> int:
    """Enough significant digits to tell the two apart."""
    return next((n for n in range(6, 18) if f"{least:.{n - 2}g}" != f"{most:.{n - 2}g}"), 6)


class Histogram(NamedTuple):
    counts: Array
    edges: Array

    def _heights(self, most: int) -> list[int]:
        return [int(x) for x in np.ceil(self.counts / (self.counts.max() or 1) * most)]

    def _edge(self, index: int) -> str:
        if is_time(self.edges.dtype):
            return str(self.edges[index])
        return f"{self.edges[index]:.{digits_between(self.edges[0], self.edges[-1])}g}"

    def text(self) -> str:
        bars = "".join(_BARS[height] for height in self._heights(len(_BARS) - 1))
        return f"{self._edge(0)} |{bars}| {self._edge(-1)}"

    def html(self) -> str:
        tallest = _HEIGHT - 18
        bars = "".join(
            f'<div title="{count:,} from {self._edge(index)}" style="flex:1;margin-right:1px;'
            f'height:{height}px;background:{ACCENT}"></div>'
            for index, (count, height) in enumerate(
                zip(self.counts, self._heights(tallest), strict=True)
            )
        )
        return (
            f'<div class="histogram" style="{_BESIDE};width:{_WIDTH}px">'
            f'<div style="display:flex;align-items:flex-end;height:{tallest}px">{bars}</div>'
            f'<span>{self._edge(0)}</span><span style="float:right">{self._edge(-1)}</span>'
            "</div>"
        )


class Thumbnail(NamedTuple):
    pixels: Array

    def text(self) -> str:
        return ""

    def html(self) -> str:
        zoom = _HEIGHT / max(self.pixels.shape[:2])
        height, width = (max(round(n * zoom), _MIN_SIDE) for n in self.pixels.shape[:2])
        data = base64.b64encode(_png(_coloured(self.pixels))).decode()
        return (
            f'<img alt="thumbnail" src="data:image/png;base64,{data}" style="{_BESIDE};'
            f'height:{height}px;width:{width}px;image-rendering:pixelated">'
        )


def _coloured(pixels: Array) -> Array:
    if pixels.ndim == 3:
        return pixels
    stops = np.linspace(1, 255, len(_RAMP))
    channels = [np.interp(pixels, stops, levels) for levels in _RAMP.T]
    return np.dstack([*channels, 255 * (pixels > 0)]).astype(np.uint8)


def _png(pixels: Array) -> bytes:
    """Eight bits a channel, unfiltered. An imaging library would be a dependency for this alone."""

    def chunk(kind: bytes, data: bytes) -> bytes:
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    height, width, channels = pixels.shape
    header = struct.pack(">2I5B", width, height, 8, 6 if channels == 4 else 2, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels))
    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")
    )
