"""What a handle learns from the stack, about callers that offer it no other way to know."""

import dis
import sys
from types import FrameType


def outside() -> FrameType:
    """The innermost frame that is not teletensor's. Compiled code has none of its own."""
    frame = sys._getframe(1)
    while package_of(frame) == "teletensor" and frame.f_back:
        frame = frame.f_back
    return frame


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def package_of(frame: FrameType) -> str:
    return module_of(frame).partition(".")[0]


def is_formatting() -> bool:
    """Whether the caller is at `text % numbers`, which calls `float()` on each."""
    frame = outside()
    at = (x for x in dis.get_instructions(frame.f_code) if x.offset == frame.f_lasti)
    return any(x.opname.endswith("_MODULO") or x.argrepr in ("%", "%=") for x in at)
