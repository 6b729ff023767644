"""Where in the user's code an op was issued. Sites never leave the client."""

import os
import sys
from types import CodeType
from typing import TypeAlias

Site: TypeAlias = tuple[CodeType, int]
BodySites: TypeAlias = dict[str, dict[str, Site]]  # by a function's name, and then a node's

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def caller(depth: int) -> Site:
    """The innermost frame outside this package, skipping `depth` that are known to be in it.

    The offset becomes a line number only if the op fails.
    """
    frame = sys._getframe(depth + 1)
    while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


def describe(site: Site) -> str:
    code, offset = site
    line = next(
        (n for start, end, n in code.co_lines() if start <= offset < end), code.co_firstlineno
    )
    return sys.intern(f"{code.co_filename}:{line}")


def level() -> int:
    """The `stacklevel` at which the caller's warning points outside this package."""
    frame, depth = sys._getframe(1), 1
    while frame.f_code.co_filename.startswith(PACKAGE) and frame.f_back:
        frame, depth = frame.f_back, depth + 1
    return depth
