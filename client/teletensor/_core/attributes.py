"""Checks an op's attributes, once for each way in which a loop writes them."""

import functools
from typing import Any

from teletensor_protocol import dtypes
from teletensor_protocol.ops import Attrs, Op

# Equal values of one of these types mean the same. Floats do not (0.0 and -0.0), and hashing
# a handle would wait for it.
_KEYABLE = frozenset([type(None), bool, int, str, type, *map(type, dtypes.NAMES)])
_INT = frozenset([int])


def bind(op: Op, keywords: dict[str, Any]) -> Attrs:
    """As `op.bind`."""
    for value in keywords.values():
        # `typed` tells 1 from True, but not (1,) from (True,).
        if type(value) not in _KEYABLE and not (
            type(value) is tuple and _INT.issuperset(map(type, value))
        ):
            return op.bind(keywords)
    return _bind(op, **keywords)


@functools.lru_cache(maxsize=1024, typed=True)
def _bind(op: Op, /, **keywords: Any) -> Attrs:
    return op.bind(keywords)
