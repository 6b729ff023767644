"""The display of what a file holds."""

import itertools
import math

from teletensor._files.inventory import ArrayInfo, Inventory
from teletensor._notebook import cards

_MAX_ROWS = 60
_MAX_ATTRIBUTES = 12
_TELLING = ("long_name", "units")


def card(title: str, inventory: Inventory) -> cards.Card:
    known = [(x.shape, x.dtype) for x in inventory.values()]
    nbytes = sum(math.prod(shape) * dtype.itemsize for shape, dtype in known if dtype and shape)
    shown = dict(itertools.islice(inventory.items(), _MAX_ROWS))
    columns = [
        ["array", *shown],
        ["dtype", *("text" if x.is_categorical else str(x.dtype or "") for x in shown.values())],
        ["shape", *map(_shape, shown.values())],
        ["chunks", *(str(x.chunks or "") for x in shown.values())],
        ["", *map(_summary, shown.values())],
    ]
    header, *rows = zip(*(x for x in columns if any(x[1:])), strict=True) if shown else [()]
    parts: list[cards.Part] = [cards.Table(header, rows)] if rows else []
    if hidden := len(inventory) - len(shown):
        parts.append(cards.Note(f"and {hidden:,} more"))
    parts += [
        cards.Note(f"{name} cannot be loaded: {x.problem}")
        for name, x in shown.items()
        if x.problem
    ]
    if attributes := list(inventory.attributes.items())[:_MAX_ATTRIBUTES]:
        parts.append(cards.Table(["attribute", "value"], [[k, str(v)] for k, v in attributes]))
    return cards.Card(
        title, [cards.count(len(inventory), "array"), cards.size(nbytes)], parts=parts
    )


def _shape(x: ArrayInfo) -> str:
    if x.shape and len(x.dimensions) == len(x.shape):
        return f"({', '.join(f'{d}: {n}' for d, n in zip(x.dimensions, x.shape, strict=True))})"
    return "" if x.shape is None else str(x.shape)


def _summary(x: ArrayInfo) -> str:
    telling = [str(x.attributes[key]) for key in _TELLING if key in x.attributes]
    return ", ".join(x.columns or telling or (f"{k}={v}" for k, v in x.attributes.items()))
