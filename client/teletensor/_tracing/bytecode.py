"""What a function's code says about the names that it uses."""

import collections
import dis
import re
import types
import weakref
from typing import NamedTuple

from teletensor._core.clauses import Name, dotted_names

_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_GLOBAL_USES = (*_GLOBAL_READS, "STORE_GLOBAL", "DELETE_GLOBAL")
_READS = (*_GLOBAL_READS, "LOAD_ATTR", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_NAME", "STORE_ATTR", "STORE_DEREF")
_BY_NAME = frozenset(("getattr", "setattr", "delattr", "attrgetter", "methodcaller", "__setattr__"))
_WHOLE = frozenset(("vars", "dir", "globals", "__dict__", "__getattribute__", "dumps"))
_INSPECTING_OPS = ("COMPARE_OP", "CONTAINS_OP", "FORMAT_", "CONVERT_VALUE", "BINARY_MODULO")
_INSPECTING_CALLS = ("str", "repr", "ascii", "format", "index", "count")
_FORMATTED_ATTRIBUTE = re.compile(r"{\w*\.")


class NamesUsed(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    modules: frozenset[str]  # that it imports
    strings: frozenset[str]
    computed_with: frozenset[str]  # names and keys that it reads for more than `name += 1`
    takes_names: bool  # whether it uses attributes whose names it has as strings
    takes_all: bool  # whether it may use all of an object's
    inspected: frozenset[Name]  # what it may compare, or turn into text


_known: weakref.WeakKeyDictionary[types.CodeType, NamesUsed] = weakref.WeakKeyDictionary()


def names_in(code: types.CodeType) -> NamesUsed:
    """Those of its inner functions are left out."""
    if (names := _known.get(code)) is None:
        names = _known[code] = _read(code)
    return names


def formats_attribute(text: str) -> bool:
    """As the template `"{0.rate}"` does."""
    return _FORMATTED_ATTRIBUTE.search(text) is not None


def _read(code: types.CodeType) -> NamesUsed:
    instructions = list(dis.get_instructions(code))
    with_text = [x for x in instructions if isinstance(x.argval, str)]

    def count(*opnames: str) -> collections.Counter[str]:
        return collections.Counter(x.argval for x in with_text if x.opname in opnames)

    named = (x for x in with_text if x.opcode in dis.hasname)
    strings = count("LOAD_CONST")
    repeated_keys = [text for text, uses in strings.items() if uses > 1]
    listed = (y for x in code.co_consts if type(x) is tuple for y in x if isinstance(y, str))
    matches = any(x.opname == "MATCH_CLASS" for x in instructions)
    return NamesUsed(
        frozenset(count(*_GLOBAL_USES)),
        frozenset(x.argval for x in named if x.opname not in _GLOBAL_USES),
        frozenset(count("IMPORT_NAME")),
        frozenset((*strings, *listed)),
        frozenset((*(count(*_READS) - count(*_WRITES)), *repeated_keys)),
        matches or not _BY_NAME.isdisjoint(code.co_names),
        any(map(formats_attribute, strings)) or not _WHOLE.isdisjoint(code.co_names),
        _inspected(code, instructions),
    )


def _inspected(code: types.CodeType, instructions: list[dis.Instruction]) -> frozenset[Name]:
    """All that is named on a line that does so."""
    line_at = {i: line for start, end, line in code.co_lines() for i in range(start, end, 2)}
    lines = {
        line_at.get(x.offset)
        for x in instructions
        if x.opname.startswith(_INSPECTING_OPS)
        or x.argrepr == "%"
        or (x.opcode in dis.hasname and x.argval in _INSPECTING_CALLS)
    }
    return frozenset(dotted_names([x for x in instructions if line_at.get(x.offset) in lines]))
