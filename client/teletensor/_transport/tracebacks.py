"""Makes an error's traceback about the user's code."""

import functools
import sys
from types import FrameType, TracebackType
from typing import Any

from teletensor._transport import sites
from teletensor_protocol.errors import Error

_OWN_PACKAGES = (
    "teletensor",
    "teletensor_connect",
    "teletensor_protocol",
    "contextlib",
    "threading",
)


class FailedOp(Exception):
    """The cause of an error that is raised later than the line that issued its op."""

    __module__ = "teletensor"


def _is_own(frame: FrameType) -> bool:
    return sites.package_of(frame) in _OWN_PACKAGES


def hide_own_frames(error: BaseException) -> None:
    """A bare `Error` is a fault of teletensor's, and keeps them. So does `python -X dev`."""
    if type(error) is Error or sys.flags.dev_mode:
        return
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries += [] if _is_own(entry.tb_frame) else [entry]
        entry = entry.tb_next
    for kept in reversed(entries):
        entry = TracebackType(entry, kept.tb_frame, kept.tb_lasti, kept.tb_lineno)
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


@functools.cache
def shorten_at_exit() -> None:
    """Does the same for an `Error` that ends a script, and then calls the hook that was there."""

    def hook(kind: type[BaseException], error: BaseException, entry: TracebackType | None) -> None:
        if isinstance(error, Error):
            hide_own_frames(error)
            entry = error.__traceback__
        previous(kind, error, entry)

    previous, sys.excepthook = sys.excepthook, hook


def blame(error: Error, *path: sites.Site) -> Error:
    """Has a traceback open with these lines, the outermost first. Their frames are gone."""
    lines = ["this line's op failed on the server", *map(_as_in_a_traceback, path)]
    error.__cause__ = FailedOp("\n".join(lines))
    return error


def _as_in_a_traceback(site: sites.Site) -> str:
    code, line, source = site[0], sites.line_of(site), sites.source(site)
    if sites.ipython():
        return f"{sites.describe(site)}\n----> {line} {source}"
    return f'  File "{code.co_filename}", line {line}, in {code.co_name}\n    {source}'.rstrip()
