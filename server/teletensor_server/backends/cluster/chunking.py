"""Chooses how arrays are cut, and lines up the chunks of an op's operands."""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da
import dask.blockwise

from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import OutOfMemoryError
from teletensor_protocol.layout import Ints
from teletensor_server.backends.cluster import graphs, tasks
from teletensor_server.backends.cluster.graphs import Chunks, DaskArray
from teletensor_server.backends.resident import DeclinedError

# The server and the scheduler hold each task in memory, and no limit counts that.
MAX_CHUNKS = 100_000
_SLACK = 2  # a chunk is not cut again until it is this many times too large
_MAX_FRAGMENTS = 16  # for each chunk that an array of its size would have

Labels: TypeAlias = Sequence[Hashable]  # one for each axis, as in einsum


def check_count(count: int) -> None:
    if count > MAX_CHUNKS:
        raise OutOfMemoryError(
            f"it would take {count:,} chunks, and an op on the cluster has at most {MAX_CHUNKS:,}, "
            "whose size is set by --cluster-chunk-size"
        )


def evenly(total: int, length: int) -> Ints:
    count, rest = divmod(total, length)
    return (length,) * count + (rest,) * bool(rest or not total)


def is_array(operand: Any) -> bool:
    return isinstance(operand, da.Array)


def rechunked(x: DaskArray, chunks: Chunks) -> DaskArray:
    return x if chunks == x.chunks else x.rechunk(chunks, method="tasks")


def trailing(operand: Any, rank: int) -> range:
    """The labels of an operand that is broadcast to so many axes."""
    return range(rank - (operand.ndim if is_array(operand) else 0), rank)


class Chunking:
    def __init__(self, chunk_bytes: int) -> None:
        self.chunk_bytes = chunk_bytes

    def choose(self, shape: Ints, dtype: DType, unit: Ints | None = None) -> Chunks:
        """Cuts the longest side first, so a tall matrix keeps its rows whole.

        `unit` is the shape of a file's own chunks, which are best read whole.
        """
        most = max(self.chunk_bytes // dtype.itemsize, 1)
        lengths = [max(n, 1) for n in shape]
        units = list(map(min, unit or [1] * len(shape), lengths))
        if math.prod(units) > _SLACK * most:
            units = [1] * len(shape)
        while (size := math.prod(lengths)) > most:
            divisible = [i for i, n in enumerate(lengths) if n > units[i]]
            if not divisible:
                break
            axis = max(divisible, key=lengths.__getitem__)
            fitting = max(most // (size // lengths[axis]), lengths[axis] // 2)
            lengths[axis] = max(fitting // units[axis], 1) * units[axis]
        counts = [max(-(-n // length), 1) for n, length in zip(shape, lengths, strict=True)]
        check_count(math.prod(counts))
        # As many chunks, but with no sliver at the end.
        even = [-(-max(n, 1) // (c * u)) * u for n, c, u in zip(shape, counts, units, strict=True)]
        return tuple(map(evenly, shape, even))

    def tidied(self, x: DaskArray) -> DaskArray:
        """Joins and reshapes can leave chunks that are huge, or countless."""
        is_coarse = math.prod(x.chunksize) * x.itemsize > _SLACK * self.chunk_bytes
        is_fine = x.npartitions > _MAX_FRAGMENTS * (x.nbytes // self.chunk_bytes + 1)
        return rechunked(x, self.choose(x.shape, x.dtype)) if is_coarse or is_fine else x

    def broadcast(self, x: DaskArray, shape: Ints) -> DaskArray:
        if x.shape == shape:
            return x
        x = graphs.with_ones(x, (1,) * (len(shape) - x.ndim) + x.shape)
        chunks = self.choose(shape, x.dtype)
        x = rechunked(x, tuple((1,) if n == 1 else c for n, c in zip(x.shape, chunks, strict=True)))
        return da.broadcast_to(x, shape, chunks)

    def each(self, function: Callable[..., Any], operands: Sequence[Any], dtype: DType) -> Any:
        """For a function that works element by element, and broadcasts."""
        rank = max(x.ndim for x in operands if is_array(x))
        labels = [trailing(x, rank) for x in operands]
        return self.blockwise(function, operands, labels, range(rank), dtype)

    def blockwise(
        self,
        function: Callable[..., Any],
        operands: Sequence[Any],
        labels: Sequence[Labels],
        output: Labels,
        dtype: DType,
        *,
        whole: Collection[Hashable] = (),
        collapsed: Collection[Hashable] = (),
        keepdims: bool = True,
    ) -> DaskArray:
        """Calls the function on matching blocks. `output` holds every label.

        Axes in `whole` are not cut. Those in `collapsed` have length 1 in each block of the result;
        without `keepdims`, the function leaves them out and they are put back.
        """
        pairs = [(x, axes) for x, axes in zip(operands, labels, strict=True) if is_array(x)]
        kept = [label for label in output if label not in collapsed]
        cuts = self._cuts(pairs, kept, dtype, whole)
        numbers = {label: number for number, label in enumerate(output)}
        arrays, arguments = [], []
        for x, axes in pairs:
            chunks = ((1,) if n == 1 else cuts[a] for n, a in zip(x.shape, axes, strict=True))
            arrays.append(rechunked(x, tuple(chunks)))
            arguments += [arrays[-1].name, tuple(numbers[label] for label in axes)]
        scalars = {i: x for i, x in enumerate(operands) if not is_array(x)}
        dropped = () if keepdims else tuple(numbers[label] for label in collapsed)
        name = graphs.new_name("blockwise")
        layer = dask.blockwise.blockwise(
            tasks.OnBlocks(function, scalars, dtype, dropped),
            name,
            tuple(numbers.values()),
            *arguments,
            numblocks={x.name: x.numblocks for x in arrays},
        )
        result = tuple((1,) * len(cuts[a]) if a in collapsed else cuts[a] for a in output)
        return graphs.array(name, layer, result, dtype, *arrays)

    def _cuts(
        self,
        pairs: Sequence[tuple[DaskArray, Labels]],
        output: Labels,
        dtype: DType,
        whole: Collection[Hashable],
    ) -> Mapping[Hashable, Ints]:
        """The largest operand stays as it is, unless some block would then be too large."""
        cuts: dict[Hashable, Ints] = {}
        bounded = [(list(output), dtype.itemsize)]
        for x, axes in sorted(pairs, key=lambda pair: -pair[0].nbytes):
            for label, n, lengths in zip(axes, x.shape, x.chunks, strict=True):
                if cuts.get(label, (1,)) == (1,):
                    cuts[label] = (n,) if label in whole else lengths
            bounded.append(([a for a, n in zip(axes, x.shape, strict=True) if n > 1], x.itemsize))
        for axes, itemsize in bounded:
            while math.prod(max(cuts[a]) for a in axes) > max(
                _SLACK * self.chunk_bytes // itemsize, 1
            ):
                divisible = [a for a in axes if a not in whole and max(cuts[a]) > 1]
                if not divisible:
                    raise DeclinedError
                label = max(divisible, key=lambda a: max(cuts[a]))
                half = -(-max(cuts[label]) // 2)
                cuts[label] = tuple(part for n in cuts[label] for part in evenly(n, half))
                check_count(math.prod(map(len, cuts.values())))
        check_count(math.prod(map(len, cuts.values())))
        return cuts
