"""Makes an error's traceback about the user's code."""

import functools
import sys
from typing import Any

from teletensor._transport import sites
from teletensor_protocol.errors import Error

# Their frames lie among ours. The last has the wrapper of `@np.errstate`.
_PLUMBING = ("contextlib", "threading", "numpy._core._ufunc_config")


def hide_own_frames(error: BaseException) -> None:
    """A bare `Error` is a fault of teletensor's, and keeps them. So does `python -X dev`."""
    if type(error) is Error or sys.flags.dev_mode:
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    error.__traceback__ = None
    for entry in reversed(entries):
        entry.tb_next = error.__traceback__
        if not sites.is_own(entry.tb_frame) and sites.module_of(entry.tb_frame) not in _PLUMBING:
            error.__traceback__ = entry


def for_ipython(error: BaseException) -> Any:
    """What IPython shows for an error that has this as its `_render_traceback_`."""
    hide_own_frames(error)
    return sites.ipython().InteractiveTB.structured_traceback(
        type(error), error, error.__traceback__
    )


def shorten_in_ipython(error: BaseException) -> None:
    """For one that is no `Error`."""
    if sites.ipython():
        vars(error)["_render_traceback_"] = functools.partial(for_ipython, error)
