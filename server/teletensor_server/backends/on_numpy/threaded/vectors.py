"""A copy of a long vector, for a team to sort or select from.

Floats are ordered by their bits, as integers, which NumPy does faster. That puts the negative ones
first but backwards, so they are turned round afterwards.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_server.backends.on_numpy.threaded import partitioning
from teletensor_server.backends.on_numpy.threaded.team import Team, require


def takes(dtype: DType) -> bool:
    """NumPy's vector code treats the NaNs of float16 otherwise, and it has none for the rest."""
    return dtype.kind in "iu" or dtype.char in "fd"


class Vector:
    """Declines if equal values differ in their bits, since then only NumPy's own way of sorting
    gives its result: that is, if there are zeros of both signs, or two kinds of NaN.
    """

    def __init__(self, team: Team, x: Array) -> None:
        self._team, self.values = team, team.vector(len(x), x.dtype)
        self._nans: set[bytes] = set()  # the copy has positive ones instead, which come last
        self._has_negative_zero = False
        pieces = team.pieces(len(x), 1 + x.itemsize)
        self._negatives = sum(team.map(lambda piece: self._fill(piece, x), pieces))
        require(len(self._nans) <= 1)
        if self._has_negative_zero:
            bits = self.values.view(f"u{x.itemsize}")
            require(all(team.map(lambda piece: bits[piece].min(), pieces)))

    def _fill(self, piece: slice, x: Array) -> int:
        """Says how many of these are negative floats."""
        values = self.values[piece]
        values[...] = x[piece]
        if x.dtype.kind != "f":
            return 0
        bits = _as_integers(values)
        if np.isnan(values.max()):
            are_nan = np.isnan(values)
            nans = bits[are_nan]
            self._nans.update([nans.min().tobytes(), nans.max().tobytes()])
            values[are_nan] = np.nan
        if (least := bits.min()) == np.iinfo(bits.dtype).min:
            self._has_negative_zero = True
        return int(np.count_nonzero(bits < 0)) if least < 0 else 0

    def sorted(self, kind: Any = None) -> Array:
        team, values = self._team, self.values
        partitioning.sort(team, _as_integers(values))
        partitioning.reverse(team, values[: self._negatives])
        if self._nans:
            tail = values[values.searchsorted(values[-1]) :]
            nan = np.sort(self._nan().repeat(2), kind=kind)[0]  # some kinds write NaNs of their own
            team.map(lambda piece: tail[piece].fill(nan), team.pieces(len(tail)))
        return values

    def select(self, values: Array, ranks: Sequence[int]) -> None:
        """As `values.partition(ranks)`, for the copy, or what is left of it without NaNs."""
        negatives = self._negatives
        mirrored = {negatives - 1 - rank if rank < negatives else rank for rank in ranks}
        if 0 < negatives < len(values):
            mirrored.add(negatives)
        partitioning.select(self._team, _as_integers(values), sorted(mirrored))
        partitioning.reverse(self._team, values[:negatives])
        if np.isnan(values[-1]):
            values[-1:] = self._nan()

    def _nan(self) -> Array:
        [nan] = self._nans
        return np.frombuffer(nan, self.values.dtype)


def _as_integers(x: Array) -> Array:
    return x.view(f"i{x.itemsize}") if x.dtype.kind == "f" else x
