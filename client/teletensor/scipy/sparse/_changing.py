"""Changes in place. The server gives new arrays, and whatever shares the old ones must see them."""

import weakref
from typing import Any

from teletensor._core.values import Cell
from teletensor._handles import views
from teletensor._handles.apply import has_data
from teletensor.scipy.sparse import _calling, _held
from teletensor.scipy.sparse._held import Held
from teletensor_protocol import specs
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.packs import sparse


def _is_named(x: Held) -> bool:
    return any(type(y._cell) is not Cell or y._cell.shared_key for y in x._arrays)


def tidy(name: str, x: Held) -> None:
    """For a method that keeps the array's value. SciPy gives COO new arrays."""
    new = _calling.issue(name, _calling.like(x), x)
    if not (x.format in sparse.COMPRESSED and _held.is_shared(x) and _held.become(x, new)):
        x._take_state(new)


def assign(name: str, x: Held, *args: Any, may_fail: bool = True) -> None:
    new = _calling.issue(name, _calling.like(x), x, *args)
    if may_fail:  # and x has to survive that
        views.infer_shape(new._arrays[0])
    if x.format != "coo" or _is_named(x):
        if _held.is_shared(x) and _held.become(x, new):
            return
        if _is_named(x):
            raise UnsupportedError(
                "a named sparse array cannot gain or lose stored elements: change a copy, and "
                "set the name to that"
            )
        if _held.is_shared(x):  # SciPy overwrites the elements that it has before it adds any
            old = x._arrays[0]
            old[...] = _calling.send(
                f"after_{name}", [x, *args], {}, specs.dense(old._spec.shape, old.dtype)
            )
    x._take_state(new)


# ---- Sorted indices with no duplicates


def note_canonical(x: Any) -> Any:
    """Only saves an op. The server takes nobody's word for it."""
    if not _is_named(x):
        x._canonical = [(weakref.ref(y._cell.value), y._view) for y in x._arrays[1:]]
    return x


def is_canonical(x: Any) -> bool:
    noted = vars(x).get("_canonical")
    return noted is not None and all(
        value() is y._cell.value and view is y._view
        for (value, view), y in zip(noted, x._arrays[1:], strict=True)
    )


def sum_duplicates(x: Held) -> None:
    if not is_canonical(x):
        tidy("sum_duplicates", x)
        note_canonical(x)


def canonical(x: Held) -> Held:
    """As in SciPy x itself is changed, so that its data lines up with that of a function of it."""
    if x.format == "dia" or is_canonical(x):
        return x
    data = x._arrays[0]
    may_change = has_data(data) and not (_is_named(x) or any(y._read_only for y in x._arrays))
    del data  # or it would count as shared
    if not may_change:
        return note_canonical(_calling.issue("sum_duplicates", _calling.like(x), x))  # type: ignore[no-any-return]
    sum_duplicates(x)
    return x
