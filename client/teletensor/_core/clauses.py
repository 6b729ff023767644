"""Reads from bytecode which `except` and `with` clauses surround an instruction.

The source would be easier to read, but `python -c`, `exec` and the prompt keep none.
"""

import bisect
import dis
import functools
import inspect
import sys
from collections.abc import Iterator
from types import CodeType, ModuleType
from typing import Any, NamedTuple

_MATCHES = ("CHECK_EXC_MATCH", "CHECK_EG_MATCH", "JUMP_IF_NOT_EXC_MATCH")
_NO_CLAUSE = ("PUSH_EXC_INFO", "POP_EXCEPT", "RERAISE", "SETUP_FINALLY", "END_ASYNC_FOR")
_ENTRIES = ("SETUP_WITH", "BEFORE_WITH", "BEFORE_ASYNC_WITH")
_LOADS = ("LOAD_NAME", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ENDS = ("RETURN_VALUE", "RAISE_VARARGS", "RERAISE", "JUMP_FORWARD", "JUMP_ABSOLUTE")  # in 3.10


class Name(NamedTuple):
    """Such as `np.linalg.LinAlgError`."""

    root: str
    attributes: tuple[str, ...]
    is_local: bool  # or it may be, as in a class's body

    def follow(self, x: Any) -> Any:
        """From its root's value. It runs no property, and gives None for what it cannot find."""
        for attribute in self.attributes:
            if type(x) is ModuleType:
                x = vars(x).get(attribute)
            else:
                x = inspect.getattr_static(x, attribute, None)
        return x


class Clause(NamedTuple):
    is_with: bool
    names: list[Name]  # all those in its expression. A bare `except` has none


def around(code: CodeType, offset: int) -> list[Clause]:
    """A `finally` is no clause, unless it drops the exception at once."""
    return [x for handler in _handlers(code, offset) for x in _listing(code).clauses(handler)]


@functools.lru_cache(maxsize=256)
def around_yields(code: CodeType) -> list[Clause]:
    yields = [x.offset for x in _listing(code).instructions if x.opname == "YIELD_VALUE"]
    return [clause for offset in yields for clause in around(code, offset)]


@functools.lru_cache(maxsize=256)
def around_uses(code: CodeType, offset: int, attributes: frozenset[str]) -> list[Clause]:
    """Around that offset, and around each use of one of these."""
    loads = (x for x in _listing(code).instructions if x.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    offsets = [offset, *(x.offset for x in loads if x.argval in attributes)]
    return [clause for at in offsets for clause in around(code, at)]


@functools.lru_cache(maxsize=256)
def may_return_true(code: CodeType) -> bool:
    instructions = _listing(code).instructions
    returned = [
        x if x.opname == "RETURN_CONST" else instructions[index - 1]
        for index, x in enumerate(instructions)
        if x.opname.startswith("RETURN_")
    ]
    return any("_CONST" not in x.opname or x.argval for x in returned)


class _Handler(NamedTuple):
    start: int  # of the code that it protects
    target: int


def _handlers(code: CodeType, offset: int) -> Iterator[_Handler]:
    """The innermost first."""
    if sys.version_info < (3, 11):
        yield from reversed(_listing(code).blocks_at(offset))
        return
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    for _ in entries:  # a handler's own code is protected by the next one out
        entry = next((x for x in entries if x.start <= offset < x.end), None)
        if entry is None:
            return
        offset = entry.target
        yield _Handler(min(x.start for x in entries if x.target == offset), offset)


class _Listing:
    def __init__(self, code: CodeType) -> None:
        skipped = ("EXTENDED_ARG", "NOP", "NOT_TAKEN")
        self.instructions = [x for x in dis.get_instructions(code) if x.opname not in skipped]
        self._offsets = [x.offset for x in self.instructions]

    def _index(self, offset: int) -> int:
        return bisect.bisect_left(self._offsets, offset)

    def _jump(self, x: dis.Instruction) -> int | None:
        return self._index(x.argval) if x.opcode in dis.hasjrel or x.opcode in dis.hasjabs else None

    def blocks_at(self, offset: int) -> tuple[_Handler, ...]:
        """Python 3.10 has no table of handlers, so this follows the jumps."""
        wanted, seen = self._index(offset), set()
        ways: list[tuple[int, tuple[_Handler, ...]]] = [(0, ())]
        while ways:
            index, blocks = ways.pop()
            if index == wanted:
                return blocks
            if index in seen or index == len(self.instructions):
                continue
            seen.add(index)
            x = self.instructions[index]
            if (target := self._jump(x)) is not None:
                ways.append((target, blocks))
                if x.opname.startswith("SETUP_"):
                    blocks = (*blocks, _Handler(x.offset + 2, x.argval))
            if x.opname not in _ENDS:
                ways.append((index + 1, blocks[:-1] if x.opname == "POP_BLOCK" else blocks))
        return ()

    def clauses(self, handler: _Handler) -> list[Clause]:
        index = self._index(handler.target)
        if sys.version_info >= (3, 11):
            if self.instructions[index].opname != "PUSH_EXC_INFO":  # the compiler's own clean-up
                return []
            index += 1
        if self.instructions[index].opname == "WITH_EXCEPT_START":
            return list(self._managers(self._index(handler.start)))
        return list(self._excepts(index))

    def _excepts(self, index: int) -> Iterator[Clause]:
        instructions = self.instructions
        while instructions[index].opname != "POP_TOP":
            start = index
            while instructions[index].opname not in _MATCHES:
                if instructions[index].opname in _NO_CLAUSE or index + 1 == len(instructions):
                    return
                index += 1
            yield Clause(False, dotted_names(instructions[start:index]))
            is_group = instructions[index].opname == "CHECK_EG_MATCH"
            index = next(i for x in instructions[index:] if (i := self._jump(x)) is not None)
            index += is_group  # `except*` first drops the match that it did not find
        yield Clause(False, [])

    def _managers(self, end: int) -> Iterator[Clause]:
        """Of the `with` whose block starts there. `a if c else b` gives two."""
        instructions = self.instructions
        while not _enters(instructions[end := end - 1]):
            pass
        end -= instructions[end].opname == "LOAD_SPECIAL"  # it follows a COPY
        for last in (end, *(i for i, x in enumerate(instructions) if self._jump(x) == end)):
            start, depth = last, 0
            while depth < 1 and start:
                x = instructions[start := start - 1]
                is_pair = x.opname == "STORE_FAST_LOAD_FAST"  # its first half is not of this
                depth += is_pair or dis.stack_effect(x.opcode, x.arg, jump=False)
            yield Clause(True, dotted_names(instructions[start:last]))


_listing = functools.lru_cache(maxsize=64)(_Listing)


def _enters(x: dis.Instruction) -> bool:
    return x.opname in _ENTRIES or (x.opname == "LOAD_SPECIAL" and "exit" in x.argrepr)


def dotted_names(expression: list[dis.Instruction]) -> list[Name]:
    names: list[Name] = []
    is_open = False  # whether the last name is on top of the stack
    for x in expression:
        loaded: Any = x.argval if isinstance(x.argval, tuple) else (x.argval,)
        if is_open and x.opname in ("LOAD_ATTR", "LOAD_METHOD"):
            names[-1] = names[-1]._replace(attributes=(*names[-1].attributes, x.argval))
        elif is_open := x.opname.startswith(_LOADS) or x.opname == "STORE_FAST_LOAD_FAST":
            roots = loaded[x.opname.startswith("STORE") :]
            names += [Name(root, (), x.opname != "LOAD_GLOBAL") for root in roots]
    return names
