"""Reads from the stack who is calling, and what their line is doing."""

import dis
import functools
from types import CodeType, FrameType

from teletensor._transport.sites import outside, package_of

GO_BETWEENS = ("numpy", "contextlib")


def frames_in(*packages: str) -> list[FrameType]:
    """The calls inside these that led here, innermost first. The last is the one the user made."""
    frames: list[FrameType] = []
    frame: FrameType | None = outside()
    while frame and (package := package_of(frame)) in (*packages, *GO_BETWEENS):
        frames += [frame] * (package in packages)
        frame = frame.f_back
    return frames


def is_assigning_item(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] == dis.opmap["STORE_SUBSCR"]


def is_formatting(frame: FrameType) -> bool:
    """Whether it is at `text % numbers`."""
    running = _line_so_far(frame.f_code, frame.f_lasti, frame.f_lineno)[-1:]
    return any(x.opname.endswith("_MODULO") or x.argrepr in ("%", "%=") for x in running)


def is_multiplying(frame: FrameType) -> bool:
    """Whether it is at `x * y`, and not in a call of `np.multiply`."""
    running = _line_so_far(frame.f_code, frame.f_lasti, frame.f_lineno)[-1:]
    return any(x.opname == "BINARY_MULTIPLY" or x.argrepr == "*" for x in running)


def mentions(frame: FrameType, *names: str) -> bool:
    """Whether the running line has loaded one of these. Only that tells of a compiled callee."""
    code, wanted = frame.f_code, set(names)
    if wanted.isdisjoint(code.co_names + code.co_varnames + code.co_freevars + code.co_cellvars):
        return False  # without the cost of disassembling it
    line = _line_so_far(code, frame.f_lasti, frame.f_lineno)
    return any(
        "LOAD" in x.opname and x.opcode not in dis.hasconst and x.argval in names for x in line
    )


def has_keyword(frame: FrameType, *names: str) -> bool:
    """Whether a call on the running line has been given one of these."""
    code, wanted = frame.f_code, set(names)
    found = [i for i, x in enumerate(code.co_consts) if type(x) is tuple and wanted & set(x)]
    line = _line_so_far(code, frame.f_lasti, frame.f_lineno) if found else []
    return any(x.opcode in dis.hasconst and x.arg in found for x in line)


@functools.lru_cache(maxsize=64)
def _line_so_far(code: CodeType, offset: int, line: int) -> list[dis.Instruction]:
    spans = [range(start, end) for start, end, at in code.co_lines() if at == line]
    done = (x for x in dis.get_instructions(code) if x.offset <= offset)
    return [x for x in done if any(x.offset in span for span in spans)]
