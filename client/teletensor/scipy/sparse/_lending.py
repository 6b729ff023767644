"""To a library such as scikit-learn, a sparse array on the server is SciPy's own object.

SciPy has no protocol for other sparse arrays: libraries ask `issparse`, and then hand `x.data` to
compiled code. So their look-ups go to a local copy, which is fetched within the download limit.
What they change in it is written back when the array is next used.
"""

import zlib
from types import FrameType
from typing import Any

import numpy as np

from teletensor._array import creation
from teletensor._handles import conversions
from teletensor._handles.apply import has_data
from teletensor._transport import sites
from teletensor._transport.sites import Author
from teletensor._workarounds import callers, inspectors
from teletensor.scipy.sparse import _held
from teletensor.scipy.sparse._held import Held
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.packs import sparse

# They only pass a user's call on, or describe what they are given.
_GO_BETWEENS = frozenset(["numpy", "IPython", "ipykernel", "_pytest", "pluggy"])


def is_library(frame: FrameType) -> bool:
    if sites.author_of(frame.f_code.co_filename) is not Author.LIBRARY:
        return False
    return sites.package_of(frame) not in _GO_BETWEENS and not inspectors.is_asking()


def is_taken_for_local(frame: FrameType) -> bool:
    """For `__class__`, which a failing `isinstance` reads."""
    if sites.module_of(frame) == "abc":
        frame = frame.f_back or frame
    is_asked = frame.f_code.co_name == "issparse" and frame.f_back is not None
    if sites.is_own(frame.f_back if is_asked else frame):  # type: ignore[arg-type]
        return False
    return is_library(frame) or callers.mentions(frame, "isinstance")


def fetched(x: Held) -> Any:
    """A local copy that nobody asked for with `resolve()`."""
    if not all(y._cell.value.owner.has_data for y in x._arrays):
        raise UnsupportedError("that does not run on the server, so a function cannot use it")
    conversions.check(*x._arrays)
    return x.resolve()


def _sums(local: Any) -> list[tuple[Any, ...]]:
    parts = map(np.ascontiguousarray, sparse.parts_of(local))
    return [(x.shape, x.dtype, zlib.crc32(x.data)) for x in parts]


class Loan:
    def __init__(self, x: Held) -> None:
        self.local = fetched(x)
        self.is_out = False
        self._note(x)

    def _note(self, x: Held) -> None:
        self._sums, self._source = _sums(self.local), self._version(x)

    @staticmethod
    def _version(x: Held) -> list[Any]:
        return [x._known_shape(), *((id(y), y._cell.value.id) for y in x._arrays)]

    def is_current(self, x: Held) -> bool:
        """Other clients can change a shared array, so that is fetched for each new use."""
        is_private = self.is_out or not any(y._cell.shared_key for y in x._arrays)
        return is_private and self._source == self._version(x)

    def settle(self, x: Held) -> None:
        self.is_out = False
        if not has_data(x._arrays[0]):
            return
        sums = _sums(self.local)
        if sums == self._sums and self.local.shape == x.shape:
            return
        parts = zip(x._arrays, sparse.parts_of(self.local), self._sums, sums, strict=True)
        arrays = [old if a == b else creation.as_handle(now, old) for old, now, a, b in parts]
        new = _held.made(x._class, self.local.shape, arrays)
        if new.dtype != x.dtype or not _held.become(x, new):
            x._take_state(new)
        self._note(x)


def lend(x: Any) -> Any:
    state = object.__getattribute__(x, "__dict__")
    loan = state.pop("_loan", None)  # so that nothing settles it meanwhile
    if loan is None or not loan.is_current(x):
        loan = Loan(x)
    state["_loan"], loan.is_out = loan, True
    return loan.local
