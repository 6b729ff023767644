"""Where in the user's code an op was issued, and whose code a frame runs.

Sites leave the client only with a job, for a later client to show.
"""

import enum
import functools
import os
import sys
import threading
from types import CodeType, FrameType
from typing import Any, TypeAlias

import teletensor_connect
import teletensor_protocol

Site: TypeAlias = tuple[CodeType, int]
BodySites: TypeAlias = dict[str, dict[str, Site]]  # by a function's name, and then a node's

PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OWN = PACKAGE, *(x.__path__[0] + os.sep for x in (teletensor_connect, teletensor_protocol))
_MAX_FILES = 4096
_asking_sysconfig = threading.RLock()  # two threads that both call it first can make it fail


class _OwnFiles(dict[str, bool]):
    def __missing__(self, file: str) -> bool:
        if len(self) >= _MAX_FILES:
            self.clear()
        self[file] = is_own = file.startswith(PACKAGE)
        return is_own


# Whether a file is in this package. Each op asks, and a look-up is quicker than `startswith`.
IS_OWN = _OwnFiles()


def caller(depth: int) -> Site:
    """The innermost frame outside this package, skipping `depth` that are known to be in it.

    The offset becomes a line number only if the op fails.
    """
    frame = sys._getframe(depth + 1)
    while IS_OWN[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame.f_code, frame.f_lasti


class Author(enum.Enum):
    """Whose Python code it is."""

    OWN = enum.auto()
    STANDARD = enum.auto()  # Python's
    LIBRARY = enum.auto()  # an installed package's
    USER = enum.auto()


@functools.lru_cache(maxsize=4096)
def author_of(file: str) -> Author:
    """Goes by where the file is, so a package that is installed for editing is the user's."""
    import sysconfig

    def is_under(*folders: str) -> bool:
        with _asking_sysconfig:
            return file.startswith(tuple(sysconfig.get_path(x) + os.sep for x in folders))

    if file.startswith(_OWN):
        return Author.OWN
    if "site-packages" in file or "dist-packages" in file or is_under("purelib", "platlib"):
        return Author.LIBRARY
    return Author.STANDARD if file.startswith("<frozen") or is_under("stdlib") else Author.USER


def is_own(frame: FrameType) -> bool:
    return author_of(frame.f_code.co_filename) is Author.OWN


def outside() -> FrameType:
    """The innermost frame outside this package. Compiled code has none of its own."""
    frame = sys._getframe(1)
    while IS_OWN[frame.f_code.co_filename] and frame.f_back:
        frame = frame.f_back
    return frame


def users_frame() -> FrameType:
    """The innermost outside installed libraries; failing that, outside this package."""
    frame: FrameType | None = sys._getframe(1)
    while frame and author_of(frame.f_code.co_filename) is not Author.USER:
        frame = frame.f_back
    return frame or outside()


def users_own() -> Site:
    frame = users_frame()
    return frame.f_code, frame.f_lasti


def ipython() -> Any:
    """The running shell, or None."""
    get_ipython = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_ipython and get_ipython()


def line_of(site: Site) -> int:
    code, offset = site
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or code.co_firstlineno


def describe(site: Site, *, is_short: bool = False) -> str:
    """A notebook's cell goes by its number, since its file is a temporary one."""
    file, shell = site[0].co_filename, ipython()
    name_of = shell and getattr(shell.compile, "format_code_name", None)  # IPython 7 has none
    if name_of and (cell := name_of(file)):
        return f"{cell[1]}, line {line_of(site)}"
    return f"{os.path.basename(file) if is_short else file}:{line_of(site)}"


def source(site: Site) -> str:
    import linecache

    return linecache.getline(site[0].co_filename, line_of(site)).strip()


def quote(site: Site) -> str:
    """Where the line is, and its text if that can be found."""
    return ": ".join(filter(None, [describe(site, is_short=True), source(site)]))


def level() -> int:
    """The `stacklevel` at which the caller's warning points outside this package."""
    frame, depth = sys._getframe(1), 1
    while IS_OWN[frame.f_code.co_filename] and frame.f_back:
        frame, depth = frame.f_back, depth + 1
    return depth


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]
