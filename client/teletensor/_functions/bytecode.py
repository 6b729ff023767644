"""What a function's code says about the names that it uses."""

import collections
import dis
import types
import weakref
from typing import NamedTuple

_GLOBAL_READS = ("LOAD_GLOBAL", "LOAD_NAME")
_READS = (*_GLOBAL_READS, "LOAD_ATTR", "LOAD_DEREF")
_WRITES = ("STORE_GLOBAL", "STORE_NAME", "STORE_ATTR", "STORE_DEREF")


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    modules: frozenset[str]  # that it imports
    strings: frozenset[str]
    computed_with: frozenset[str]  # names and keys that it reads for more than `name += 1`


_known: weakref.WeakKeyDictionary[types.CodeType, Names] = weakref.WeakKeyDictionary()


def names_in(code: types.CodeType) -> Names:
    """Those of its inner functions too."""
    if code not in _known:
        inner = [names_in(x) for x in code.co_consts if isinstance(x, types.CodeType)]
        parts = zip(_own_names(code), *inner, strict=True)
        _known[code] = Names(*(frozenset().union(*part) for part in parts))
    return _known[code]


def _own_names(code: types.CodeType) -> Names:
    instructions = [x for x in dis.get_instructions(code) if isinstance(x.argval, str)]

    def count(*opnames: str) -> collections.Counter[str]:
        return collections.Counter(x.argval for x in instructions if x.opname in opnames)

    named = (x for x in instructions if x.opcode in dis.hasname)
    strings = count("LOAD_CONST")
    repeated_keys = [text for text, uses in strings.items() if uses > 1]
    return Names(
        frozenset(count(*_GLOBAL_READS)),
        frozenset(x.argval for x in named if x.opname not in _GLOBAL_READS),
        frozenset(count("IMPORT_NAME")),
        frozenset(strings),
        frozenset((*(count(*_READS) - count(*_WRITES)), *repeated_keys)),
    )
