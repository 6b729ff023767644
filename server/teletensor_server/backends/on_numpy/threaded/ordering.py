"""The order that a stable `argsort` gives a long vector.

Each element becomes one integer: the leading bits of its value, and then its position. Sorting
those orders the values, and ties by position. What the lost bits decide is put right afterwards.
"""

import numpy as np

from teletensor_protocol.dtypes import INT64, Array
from teletensor_server.backends.on_numpy.threaded import partitioning
from teletensor_server.backends.on_numpy.threaded.team import Team, between

_WORD = np.dtype(np.uint64)
_BITS = 64


def stable_order(team: Team, x: Array) -> Array:
    pieces = team.pieces(len(x), 2 * _WORD.itemsize)
    least, most = zip(*team.map(lambda piece: _extremes(_keys(x[piece])), pieces), strict=True)
    position_bits = len(x).bit_length()
    lost_bits = max((max(most) - min(least)).bit_length() + position_bits - _BITS, 0)
    words, offset = team.vector(len(x), _WORD), min(least)
    team.map(lambda p: _pack(x[p], offset, lost_bits, position_bits, p.start, words[p]), pieces)
    partitioning.sort(team, words)
    mask = (1 << position_bits) - 1
    if not lost_bits:
        team.map(lambda piece: np.bitwise_and(words[piece], mask, out=words[piece]), pieces)
        return words.view(INT64)

    def finish(part: slice) -> None:
        shortened = words[part] >> position_bits
        is_tied = np.zeros(len(shortened) + 1, bool)
        np.equal(shortened[1:], shortened[:-1], out=is_tied[1:-1])
        del shortened
        positions = np.bitwise_and(words[part], mask, out=words[part]).view(INT64)
        are_tied = is_tied[1:] | is_tied[:-1]
        with team.fork() as ties:
            ties.reserve(7 * _WORD.itemsize * int(np.count_nonzero(are_tied)))
            _order_ties(x, positions, np.flatnonzero(are_tied))

    # Words with the same leading bits stay in one part.
    firsts = words[:: pieces[0].stop] >> position_bits << position_bits
    parts = between([*words.searchsorted(firsts).tolist(), len(x)])
    longest = sorted((part.stop - part.start for part in parts), reverse=True)[: team.threads]
    team.reserve((_WORD.itemsize + 2) * sum(longest))
    team.map(finish, parts)
    return words.view(INT64)


def _order_ties(x: Array, positions: Array, tied: Array) -> None:
    picked = positions[tied]
    values = x[picked]
    if not (values[:-1] <= values[1:]).all():
        positions[tied] = picked[_short_order(values)]


def _short_order(x: Array) -> Array:
    """Values that lie close, and are few, mostly fit into a word whole."""
    least, most = _extremes(_keys(x))
    position_bits = len(x).bit_length()
    if (most - least).bit_length() + position_bits > _BITS:
        return x.argsort(kind="stable")
    words = np.empty(len(x), _WORD)
    _pack(x, least, 0, position_bits, 0, words)
    words.sort()
    words &= (1 << position_bits) - 1
    return words.view(INT64)


def _keys(x: Array) -> Array:
    """Integers that compare as sorting compares the values: zeros alike, and NaNs last."""
    if x.dtype.kind != "f":
        return x
    bits = x.view(f"i{x.itemsize}")
    greatest = np.iinfo(bits.dtype).max
    keys: Array = bits & greatest
    keys *= np.sign(bits)
    if np.isnan(x.max()):
        keys[np.isnan(x)] = np.array(np.inf, x.dtype).view(bits.dtype) + 1
    return keys


def _extremes(keys: Array) -> tuple[int, int]:
    return int(keys.min()), int(keys.max())


def _pack(x: Array, least: int, lost_bits: int, position_bits: int, start: int, out: Array) -> None:
    np.subtract(_keys(x), _WORD.type(least % (1 << _BITS)), out=out, dtype=_WORD, casting="unsafe")
    out >>= lost_bits
    out <<= position_bits
    out |= np.arange(start, start + len(x), dtype=_WORD)
