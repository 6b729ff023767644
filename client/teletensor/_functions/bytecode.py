"""What a function's code says about the names that it uses."""

import collections
import dis
import types
import weakref
from typing import NamedTuple

_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_GLOBAL_USES = (*_GLOBAL_READS, "STORE_GLOBAL", "DELETE_GLOBAL")
_READS = (*_GLOBAL_READS, "LOAD_ATTR", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_NAME", "STORE_ATTR", "STORE_DEREF")
_REFLECTION = frozenset(
    (
        *("getattr", "setattr", "delattr", "hasattr", "vars", "dir", "globals", "AttributeError"),
        *("__dict__", "__getattribute__", "__setattr__", "attrgetter", "methodcaller"),
        *("asdict", "astuple", "replace", "deepcopy", "getmembers", "dumps", "format"),
    )
)


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    modules: frozenset[str]  # that it imports
    strings: frozenset[str]
    computed_with: frozenset[str]  # names and keys that it reads for more than `name += 1`
    reflects: bool  # whether it can use attributes that it does not name


_known: weakref.WeakKeyDictionary[types.CodeType, Names] = weakref.WeakKeyDictionary()


def names_in(code: types.CodeType) -> Names:
    """Those of its inner functions are left out."""
    if (names := _known.get(code)) is None:
        names = _known[code] = _read(code)
    return names


def _read(code: types.CodeType) -> Names:
    instructions = list(dis.get_instructions(code))
    with_text = [x for x in instructions if isinstance(x.argval, str)]

    def count(*opnames: str) -> collections.Counter[str]:
        return collections.Counter(x.argval for x in with_text if x.opname in opnames)

    named = (x for x in with_text if x.opcode in dis.hasname)
    strings = count("LOAD_CONST")
    repeated_keys = [text for text, uses in strings.items() if uses > 1]
    listed = (y for x in code.co_consts if type(x) is tuple for y in x if isinstance(y, str))
    matches = any(x.opname == "MATCH_CLASS" for x in instructions)
    return Names(
        frozenset(count(*_GLOBAL_USES)),
        frozenset(x.argval for x in named if x.opname not in _GLOBAL_USES),
        frozenset(count("IMPORT_NAME")),
        frozenset((*strings, *listed)),
        frozenset((*(count(*_READS) - count(*_WRITES)), *repeated_keys)),
        matches or not _REFLECTION.isdisjoint(code.co_names),
    )
