"""How a nest's structure is written down, for any later client to rebuild it."""

import collections
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor import _tree
from teletensor._compound import Compound
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import labels
from teletensor_protocol.errors import InvalidTypeError, InvalidValueError, StateError, quote

_VERSION = 1
_PLAIN = (bool, int, float, str, type(None))
_KINDS: dict[str, Any] = {"list": list, "tuple": tuple}
_KINDS |= {"dict": dict, "OrderedDict": collections.OrderedDict}


def is_generator(x: Any) -> bool:
    random = sys.modules.get("teletensor.random")  # there is none until that has loaded
    return random is not None and isinstance(x, random.Generator)


def is_nest(x: Any) -> bool:
    """A list of numbers is an array, as it is for NumPy."""
    if not _tree.is_nest(x):
        return isinstance(x, Compound) or is_generator(x) or labels.is_labelled(x)
    if isinstance(x, dict) or hasattr(x, "_make"):
        return True
    return any(isinstance(y, TensorHandle | np.ndarray) or is_nest(y) for y in x)


def describe(nest: Any, leaf: Callable[[Any], Any]) -> str:
    """Numbers, strings and None are written as they are, and `leaf` gives JSON for the others."""

    def visit(x: Any, is_key: bool = False) -> Any:
        if type(x) in _PLAIN:
            return x
        if is_key and type(x) is not tuple:
            raise InvalidTypeError(f"a dict's key is a string, a number or a tuple, not {quote(x)}")
        if not _tree.is_nest(x):
            return {"leaf": leaf(x)}
        if isinstance(x, dict):
            kind = "OrderedDict" if isinstance(x, collections.OrderedDict) else "dict"
            return {"kind": kind, "items": [[visit(k, True), visit(v)] for k, v in x.items()]}
        items = [visit(y, is_key) for y in x]
        if hasattr(x, "_make"):
            return {"kind": type(x).__name__, "fields": x._fields, "items": items}
        return {"kind": type(x).__name__, "items": items}

    try:
        return json.dumps({"version": _VERSION, "nest": visit(nest)}, separators=(",", ":"))
    except RecursionError:
        raise InvalidValueError("a list or dict holds itself, or is nested too deeply") from None


def rebuild(description: str | bytes, leaf: Callable[[Any], Any]) -> Any:
    def visit(x: Any) -> Any:
        if isinstance(x, list):
            return list(map(visit, x))
        if not isinstance(x, dict):
            return x
        if "leaf" in x:
            return leaf(x["leaf"])
        if "fields" in x:
            kind: Any = collections.namedtuple(x["kind"], x["fields"], rename=True)  # type: ignore[misc]
            return kind(*visit(x["items"]))
        return _KINDS[x["kind"]](visit(x["items"]))

    document = json.loads(description)
    if document["version"] > _VERSION:
        raise StateError("that was written by a newer teletensor: upgrade this one")
    return visit(document["nest"])
