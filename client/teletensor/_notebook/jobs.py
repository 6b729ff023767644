"""A job's display: how far it has got, and a curve for each scalar that its step returns."""

import base64
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from teletensor._notebook import cards
from teletensor_protocol.dtypes import Array
from teletensor_protocol.v1.admin_pb2 import JobStatus

_BARS = "▁▂▃▄▅▆▇█"
_WIDTH, _HEIGHT = 420, 110
_TEXT_POINTS, _HTML_POINTS = 48, 420
_MAX_CURVES = 4
_LOG_RANGE = 100  # positive values that span more are drawn by their logarithms


class Curve(NamedTuple):
    label: str
    values: Array

    def _levels(self, points: int) -> tuple[Array, bool]:
        """From 0 to 1, with the values averaged into so many. And whether that is by logarithms."""
        finite = self.values[np.isfinite(self.values)]
        if not len(finite):
            return finite, False
        is_log = finite.min() > 0 and finite.max() / _LOG_RANGE > finite.min()
        scaled = np.log(finite) if is_log else finite / (np.abs(finite).max() or 1)
        means = np.array([x.mean() for x in np.array_split(scaled, min(points, len(scaled)))])
        return (means - means.min()) / (np.ptp(means) or 1), bool(is_log)

    def _caption(self, is_log: bool) -> cards.Note:
        first, last = self.values[[0, -1]]
        return cards.Note(f"{self.label}: {first:.4g} to {last:.4g}{' (log scale)' * is_log}")

    def text(self) -> str:
        levels, is_log = self._levels(_TEXT_POINTS)
        bars = "".join(_BARS[round(x * (len(_BARS) - 1))] for x in levels.tolist())
        return f"{bars} {self._caption(is_log).text()}"

    def html(self) -> str:
        """An image of its own, since some notebooks strip an inline drawing."""
        levels, is_log = self._levels(_HTML_POINTS)
        across = np.linspace(2, _WIDTH - 2, len(levels))
        down = _HEIGHT - 2 - levels * (_HEIGHT - 4)
        points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(across, down, strict=True))
        drawing = (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}">'
            f'<polyline points="{points}" fill="none" stroke="{cards.ACCENT}" stroke-width="1.5"/>'
            "</svg>"
        )
        source = f"data:image/svg+xml;base64,{base64.b64encode(drawing.encode()).decode()}"
        return f'{self._caption(is_log).html()}<img alt="curve" src="{source}" style="margin:0">'


def card(status: JobStatus, state: str, history: Any, error: Exception | None) -> cards.Card:
    shown = cards.Card(f"Job {status.name!r}", state=state)
    words = f"{status.steps_done:,} of {cards.count(status.steps, 'step')}"
    shown.parts.append(cards.Gauge(words, status.steps_done / status.steps))
    curves = list(_curves("result", history[1], is_top=True)) if history else []
    shown.parts += curves[:_MAX_CURVES]
    if error is not None:
        shown.parts.append(cards.Listing([str(error), *getattr(error, "__notes__", ())]))
    return shown


def _curves(label: str, values: Any, *, is_top: bool = False) -> Iterator[Curve]:
    if isinstance(values, np.ndarray) and len(values) and values.dtype.kind in "biuf":
        yield Curve(label, values.astype(float))
    elif isinstance(values, dict) or hasattr(values, "_asdict"):
        for key, x in (values if isinstance(values, dict) else values._asdict()).items():
            yield from _curves(str(key) if is_top else f"{label}.{key}", x)
    elif isinstance(values, list | tuple):
        for index, x in enumerate(values):
            yield from _curves(f"{label}[{index}]", x)
