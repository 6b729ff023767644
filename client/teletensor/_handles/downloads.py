"""The limit on what moves over a network without `resolve()`."""

import sys
import threading
import warnings
import weakref
from types import FrameType

from teletensor._handles import reading
from teletensor._handles.handle import TensorHandle
from teletensor._transport import sites
from teletensor._transport.sites import Author
from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import LimitError

_QUIET_BYTES = 1 << 24
_COUNTED_BYTES = 1 << 10  # smaller copies are not worth adding up
_warned: set[tuple[str, int]] = set()


class _Copies(threading.local):
    """Those that the latest call has made. NumPy converts a list's handles one at a time."""

    def __init__(self) -> None:
        self.call: object = None
        self.arrays: list[weakref.ref[Array]] = []
        self.nbytes = 0  # of some that have gone since, too

    def recount(self, frame: FrameType) -> None:
        """Keeps those in use. One with a name is an earlier turn's, in `y = np.asarray(x)`."""
        named = set(map(id, frame.f_locals.values()))
        held = [x for ref in self.arrays if (x := ref()) is not None and id(x) not in named]
        self.arrays, self.nbytes = list(map(weakref.ref, held)), sum(x.nbytes for x in held)


_copies = _Copies()


def is_limited(x: TensorHandle) -> bool:
    return reading.device_target_of(x).home.link.is_remote


def check(x: TensorHandle, nbytes: int) -> None:
    """Warns of, or refuses, fetching this much from x's server, with what the same call holds."""
    if (nbytes < _COUNTED_BYTES and nbytes <= _limit_of(x)) or not is_limited(x):
        return
    frame, limit = sites.outside(), _limit_of(x)
    if _copies.call != (call := (id(frame), frame.f_code, frame.f_lasti)):
        _copies.call, _copies.arrays, _copies.nbytes = call, [], 0
    if nbytes + _copies.nbytes <= min(limit, _QUIET_BYTES):
        return
    name, user, level = _culprit()
    line = user.f_code.co_filename, user.f_lineno
    if nbytes + _copies.nbytes <= limit and line in _warned:
        return
    _copies.recount(frame)
    total = nbytes + _copies.nbytes
    if total > limit:
        raise LimitError(
            f"{name} would download {total:,} bytes or more, and ctx.download_limit is {limit:,}: "
            "call resolve() if you want the values here, or raise the limit. To keep a list of "
            "handles on the server, np.stack it"
        )
    if total > _QUIET_BYTES and line not in _warned:
        _warned.add(line)
        warnings.warn(
            f"{name} is downloading {total / 2**20:,.0f} MiB or more from the server: call "
            "resolve() first if you want the values here",
            stacklevel=level,
        )


def count(array: Array, x: TensorHandle) -> Array:
    """Adds a copy of x to those of the call that was last checked."""
    if array.nbytes >= _COUNTED_BYTES and is_limited(x):
        _copies.arrays.append(weakref.ref(array))
        _copies.nbytes += array.nbytes
    return array


def _limit_of(x: TensorHandle) -> float:
    return reading.device_target_of(x).home.context.download_limit


def _culprit() -> tuple[str, FrameType, int]:
    """The library's function that the user's line called, that line, and its `stacklevel`."""
    frame, level, name = sys._getframe(1), 1, "a conversion to a local array"
    while frame.f_back and (author := sites.author_of(frame.f_code.co_filename)) is not Author.USER:
        if author is Author.LIBRARY:
            function = frame.f_code.co_name
            if function in frame.f_globals:  # else it is a decorator's wrapper, or a method
                name = f"{sites.module_of(frame).partition('._')[0]}.{function}"
            elif hasattr(owner := type(frame.f_locals.get("self")), function):
                name = f"{owner.__module__.partition('._')[0]}.{owner.__name__}.{function}"
        frame, level = frame.f_back, level + 1
    return name, frame, level
