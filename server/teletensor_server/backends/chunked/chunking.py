"""Chooses how arrays are cut, and lines up the chunks of an op's operands."""

import functools
import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import dask.array as da
import dask.blockwise

from teletensor_protocol.dtypes import DType
from teletensor_protocol.layout import Ints
from teletensor_server.backends.chunked import graphs, tasks
from teletensor_server.backends.chunked.graphs import DaskArray
from teletensor_server.backends.resident import DeclinedError
from teletensor_server.backends.sources.cutting import Chunks, blocks, check_count, evenly
from teletensor_server.backends.sources.kernels.table import is_array
from teletensor_server.backends.sources.tasks import OnBlocks

_SLACK = 2  # a chunk is not cut again until it is this many times too large
_MAX_FRAGMENTS = 16  # for each chunk that an array of its size would have

Labels: TypeAlias = Sequence[Hashable]  # one for each axis, as in einsum


def rechunked(x: DaskArray, chunks: Chunks) -> DaskArray:
    """A graph that reads a source may have a better way than to pass pieces of its blocks on."""
    if chunks == x.chunks:
        return x
    recut = getattr(x.dask.layers[x.name], "recut", None)
    return recut(chunks) if recut else x.rechunk(chunks, method="tasks")


def trailing(operand: Any, rank: int) -> range:
    """The labels of an operand that is broadcast to so many axes."""
    return range(rank - (operand.ndim if is_array(operand) else 0), rank)


class Chunking:
    def __init__(self, chunk_bytes: int) -> None:
        self.chunk_bytes = chunk_bytes

    def choose(self, shape: Ints, dtype: DType) -> Chunks:
        """Cuts the longest side first, so a tall matrix keeps its rows whole."""
        most = max(self.chunk_bytes // dtype.itemsize, 1)
        lengths = [max(n, 1) for n in shape]
        while (size := math.prod(lengths)) > most:
            axis = lengths.index(max(lengths))
            lengths[axis] = max(most // (size // lengths[axis]), lengths[axis] // 2)
        counts = [max(-(-n // length), 1) for n, length in zip(shape, lengths, strict=True)]
        check_count(math.prod(counts))
        # As many chunks, but with no sliver at the end.
        even = [-(-max(n, 1) // count) for n, count in zip(shape, counts, strict=True)]
        return tuple(map(evenly, shape, even))

    def can_hold(self, nbytes: int) -> bool:
        return nbytes <= _SLACK * self.chunk_bytes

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
            OnBlocks(function, scalars, dtype, dropped),
            name,
            tuple(numbers.values()),
            *arguments,
            numblocks={x.name: x.numblocks for x in arrays},
        )
        result = tuple((1,) * len(cuts[a]) if a in collapsed else cuts[a] for a in output)
        return graphs.array(name, layer, result, dtype, *arrays)

    def by_lanes(
        self,
        function: Callable[[Any], Any],
        x: DaskArray,
        lengths: Mapping[int, int],
        dtype: DType,
        leading: Ints = (),
    ) -> DaskArray:
        """For a function that needs some axes whole, gives them those lengths, and adds others."""
        growth = math.prod((*leading, *lengths.values())) / math.prod(x.shape[a] for a in lengths)
        narrower = Chunking(int(self.chunk_bytes / max(growth * dtype.itemsize / x.itemsize, 1)))
        cuts = narrower._cuts([(x, range(x.ndim))], (), dtype, lengths)
        x = rechunked(x, tuple(cuts[axis] for axis in range(x.ndim)))
        own = ((lengths[axis],) if axis in lengths else c for axis, c in enumerate(x.chunks))
        chunks, name = (*((n,) for n in leading), *own), graphs.new_name("lanes")
        layer = {
            (name, *at): (
                functools.partial(tasks.on_lanes, function, tuple(map(len, ranges)), dtype),
                (x.name, *at[len(leading) :]),
            )
            for at, ranges in blocks(chunks)
        }
        return graphs.array(name, layer, chunks, dtype, x)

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
                # Whole lanes are best had from long runs of the last axes.
                label = divisible[0] if whole else max(divisible, key=lambda a: max(cuts[a]))
                half = -(-max(cuts[label]) // 2)
                cuts[label] = tuple(part for n in cuts[label] for part in evenly(n, half))
                check_count(math.prod(map(len, cuts.values())))
        check_count(math.prod(map(len, cuts.values())))
        return cuts
