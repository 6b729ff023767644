"""A call of an op that is elementwise or has a `reach`, as calls on blocks of its arrays.

A block comes with a margin, whose results are dropped. At the end of an axis it has none, so the op
treats that edge in its own way, unless the axis wraps round.
"""

import dataclasses
import inspect
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.errors import StateError
from teletensor_protocol.layout import Ints
from teletensor_server.packs.declaring import PackOp, Reach
from teletensor_server.packs.registry import INSTALLED

_MAX_BLOCKS = 1 << 20
_RUN = 32  # elements that lie side by side, and so share lines of the cache
_DEPTHS = 16  # a block that is so long spends an eighth more on its margins


@dataclasses.dataclass
class Stage:
    """It holds its op by name, so that it can be sent to a cluster's workers."""

    name: str
    arguments: dict[str, Any]  # those that each block gets whole
    cut: list[str]
    shape: Ints
    reach: list[Reach | None]

    def _apply(self, op: PackOp, function: Any, arrays: Iterable[Array]) -> Any:
        given = self.arguments | dict(zip(self.cut, arrays, strict=True))
        bound = inspect.BoundArguments(op.signature, given)
        return function(*bound.args, **bound.kwargs)

    def seconds(self, shape: Ints, dtypes: Iterable[DType]) -> float:
        op = INSTALLED.find(self.name)
        arrays = (stand_in(shape, dtype) for dtype in dtypes)
        return self._apply(op, op.seconds, arrays) if op.seconds else math.inf

    def run(self, blocks: Sequence[Array], kept: tuple[slice, ...]) -> list[Array]:
        """`kept` leaves out the margins."""
        op, shape = INSTALLED.find(self.name), np.broadcast_shapes(*(x.shape for x in blocks))
        pairs = zip(self.reach, kept, strict=True)
        for check in {x.check for x, part in pairs if x and x.check and part != slice(None)}:
            check(blocks[0])
        try:
            found = self._apply(op, op.function, map(_read_only, blocks))
        except SystemExit:
            raise StateError("it called sys.exit") from None
        results = found if isinstance(found, tuple) else (found,)
        if any(type(x) is not np.ndarray or x.shape != shape for x in results):
            raise StateError(f"for a block of shape {shape} it has to give arrays of that shape")
        return [x[kept] for x in results]

    def depths(self, counts: Iterable[int]) -> list[int]:
        """Of the margins, where the axes are cut into so many blocks."""
        return [x.depth if x and n > 1 else 0 for x, n in zip(self.reach, counts, strict=True)]

    def kept(self, at: Ints, counts: Ints) -> tuple[slice, ...]:
        """Where the block of this index lies among its margins."""
        return tuple(
            slice(x.depth * (x.wraps or i > 0), -x.depth if x.wraps or i < n - 1 else None)
            if x and x.depth and n > 1
            else slice(None)
            for x, i, n in zip(self.reach, at, counts, strict=True)
        )

    def largest(self, chunks: Sequence[Ints]) -> Ints:
        """The shape of a block with its margins."""
        depths = self.depths(map(len, chunks))
        return tuple(max(x) + 2 * depth for x, depth in zip(chunks, depths, strict=True))

    def work(self, chunks: Sequence[Ints]) -> float:
        """How many times over the blocks with their margins cover the array."""
        return math.prod(self.largest(chunks)) / math.prod(map(max, chunks))

    def allows(self, chunks: Sequence[Ints]) -> bool:
        pairs = zip(self.reach, chunks, strict=True)
        return all(len(lengths) == 1 or (x and min(lengths) > x.depth) for x, lengths in pairs)

    def chunks(self, size: int, order: Ints | None = None) -> tuple[Ints, ...]:
        """The blocks' lengths along each axis, for up to `size` elements if that can be."""
        axes = order or range(len(self.shape))
        cuttable = [(axis, x.depth) for axis in axes if (x := self.reach[axis])]
        # Each may go down to this length, once those before it have not been enough.
        floors = [(axis, _RUN if axis == axes[-1] else 1) for axis, depth in cuttable if not depth]
        for factor in (_DEPTHS, 4, 1):
            floors += [(axis, factor * depth + 1) for axis, depth in cuttable]
        counts = [1] * len(self.shape)
        for axis, floor in floors:
            spans = zip(self.shape, counts, self.depths(counts), strict=True)
            lengths = [-(-n // count) + 2 * depth for n, count, depth in spans]
            if math.prod(lengths) <= size:
                break
            room = size // (math.prod(lengths) // lengths[axis]) - 2 * dict(cuttable)[axis]
            n = self.shape[axis]
            counts[axis] = max(min(-(-n // max(room, 1)), n // floor), counts[axis])
        if math.prod(counts) > _MAX_BLOCKS:
            counts = [1] * len(counts)
        return tuple(map(_in_equal_parts, self.shape, counts))


def _in_equal_parts(total: int, count: int) -> Ints:
    length, rest = divmod(total, count)
    return (length + 1,) * rest + (length,) * (count - rest)


def _read_only(block: Array) -> Array:
    view = np.asarray(block).view()
    view.flags.writeable = False
    return view


def stand_in(shape: Ints, dtype: DType) -> Array:
    return np.broadcast_to(np.zeros((), dtype), shape)


def cut_parameters(op: PackOp, given: dict[str, Any]) -> list[str]:
    """A number, or an array that was left out, is the same for every block."""
    if op.keeps_state or not (op.is_elementwise or op.reach):
        return []
    names = op.cut or (op.arrays if op.is_elementwise else op.arrays[:1])
    if any(isinstance(given.get(x), list | tuple | dict) for x in names):
        return []
    return [x for x in names if isinstance(given.get(x), np.ndarray) and given[x].ndim]


def plans(name: str, bound: inspect.BoundArguments) -> list[list[Stage]]:
    """The ways to run it: in passes, if it has them, and then in one stage."""
    op = INSTALLED.find(name)
    if not (cut := cut_parameters(op, bound.arguments)):
        return []
    bound.apply_defaults()
    shapes = {bound.arguments[x].shape for x in cut}
    shape = np.broadcast_shapes(*shapes) if op.is_elementwise else shapes.pop()
    if 0 in shape or (shapes - {shape} and not op.is_elementwise):
        return []

    def stage(changes: dict[str, Any]) -> Stage:
        call = inspect.BoundArguments(op.signature, bound.arguments | changes)
        reach = op.reach(*call.args, **call.kwargs) if op.reach else 0
        others = {key: x for key, x in call.arguments.items() if key not in cut}
        reach = _for_each_axis(reach, len(shape))
        if changes:  # a pass has other axes to cut, on which no value can make it fail
            reach = [None if x and x.check else x for x in reach]
        return Stage(name, others, cut, shape, reach)

    passes = op.passes(*bound.args, **bound.kwargs) if op.passes else []
    found = [list(map(stage, passes))] * bool(passes) + [[stage({})]]
    return [stages for stages in found if all(any(x.reach) for x in stages)]


def _for_each_axis(reach: Any, rank: int) -> list[Reach | None]:
    given = reach if isinstance(reach, list | tuple) else [reach] * rank
    found = [x if x is None or isinstance(x, Reach) else Reach(operator.index(x)) for x in given]
    if len(found) != rank or any(x and x.depth < 0 for x in found):
        raise StateError(f"its reach has to be a depth of 0 or more for each of {rank} axes")
    return found
