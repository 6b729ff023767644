"""Reads `x[i]` in a loop a block at a time. A value never changes, so a block cannot go stale."""

import math
from typing import Any

from teletensor._core import dispatch
from teletensor._core.device_target import PlacementPriority, ServerTarget
from teletensor._core.elements import Element
from teletensor._core.operands import Window
from teletensor._core.values import Cell, View
from teletensor_protocol import ops
from teletensor_protocol.dtypes import Array
from teletensor_protocol.specs import Spec

_BLOCK_SIZE = 512
_MAX_BLOCKS = 32


def read(element: Element, home: ServerTarget) -> Array | None:
    """Its value, from the second read in its block on. None leaves it to be fetched alone."""
    source = element.source
    if type(source) is not tuple or source[2] or element.owner.priority != PlacementPriority.PLAIN:
        return None
    array, offset, _ = source
    start = offset - offset % _BLOCK_SIZE
    key, blocks = (array.id, start), home.blocks
    block: Any = blocks.get(key)
    if block is None:
        if key not in blocks:
            if len(blocks) >= _MAX_BLOCKS:
                blocks.clear()
            blocks[key] = None
            return None
        length = min(_BLOCK_SIZE, math.prod(array.spec.shape) - start)
        window = Window(Cell(array), View(start, Spec((length,), array.spec.dtype, (1,))))
        copy = dispatch.unobserved(element.owner, ops.manipulation.copy, (), [window])
        [block] = home.resolve(copy)
        blocks[key] = block
    home.check_usable()
    return block[offset - start, ...].copy()  # type: ignore[no-any-return]
