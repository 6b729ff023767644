"""What a handle learns from the stack, about callers that offer it no other way to know."""

import dis
import functools
import sys
from types import CodeType, FrameType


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


def frames_in(*packages: str) -> list[FrameType]:
    """The calls inside these that led here, innermost first. The last is the one the user made."""
    frames: list[FrameType] = []
    frame: FrameType | None = outside()
    while frame and (package := package_of(frame)) in (*packages, "numpy", "contextlib"):
        frames += [frame] * (package in packages)
        frame = frame.f_back
    return frames


def is_at(frame: FrameType, *operations: str) -> bool:
    """Whether the instruction that is running is one of these, by its name or its operator."""
    return not _read(frame.f_code, frame.f_lasti, frame.f_lineno)[0].isdisjoint(operations)


def mentions(frame: FrameType, *names: str) -> bool:
    """Whether the running line uses one of these names, or keywords as "name=".

    Nothing else tells which compiled function it has called.
    """
    return not _read(frame.f_code, frame.f_lasti, frame.f_lineno)[1].isdisjoint(names)


@functools.lru_cache(maxsize=256)
def _read(code: CodeType, offset: int, line: int) -> tuple[set[str], set[object]]:
    spans = [range(start, end) for start, end, at in code.co_lines() if at == line]
    done = [x for x in dis.get_instructions(code) if x.offset <= offset]
    names: set[object] = set()
    for x in (x for x in done if any(x.offset in span for span in spans)):
        if x.opcode in dis.hasconst and isinstance(keywords := code.co_consts[x.arg or 0], tuple):
            names.update(f"{keyword}=" for keyword in keywords)
        elif x.opcode not in dis.hasconst and "LOAD" in x.opname:
            names.add(x.argval)
    return {done[-1].opname, done[-1].argrepr}, names
