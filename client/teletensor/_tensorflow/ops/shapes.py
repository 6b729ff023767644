"""Ops that give, compute with or change shapes, and that join and pad arrays."""

import itertools
import math
from typing import Literal

import numpy as np

from teletensor._tensorflow import values
from teletensor._tensorflow.attributes import Shape
from teletensor._tensorflow.data_types import ARRAY, INTEGER, STRING, TypeName
from teletensor._tensorflow.ops._op import Takes, op, passing
from teletensor._tensorflow.ops.creation import check_scalars
from teletensor._tensorflow.values import Value, known, known_int, known_ints, known_shape
from teletensor_protocol import shapes
from teletensor_protocol.errors import InvalidValueError
from teletensor_protocol.layout import Ints

_MEASURED = {"T": (*ARRAY, STRING), "out_type": INTEGER}


@passing("Shape", "input: T -> output: out_type", **_MEASURED)
def _shape(x: Value, *, out_type: TypeName = "int32") -> Value:
    return np.array(known_shape(x), out_type)


@passing("ShapeN", "input: N*T -> output: N*out_type", **_MEASURED)
def _shape_n(inputs: list[Value], *, out_type: TypeName = "int32") -> list[Value]:
    return [_shape(x, out_type=out_type) for x in inputs]


@passing("Size", "input: T -> output: out_type", **_MEASURED)
def _size(x: Value, *, out_type: TypeName = "int32") -> Value:
    return np.array(math.prod(known_shape(x)), out_type)


@passing("Rank", "input: T -> output: int32", T=_MEASURED["T"])
def _rank(x: Value) -> Value:
    return values.unpacked(x).ndim


@op("EnsureShape", "input: T -> output: T", takes=Takes.ANYTHING)
def _ensure_shape(x: Value, *, shape: Shape) -> Value:
    if not shapes.compatible(values.unpacked(x).shape, shape):
        raise InvalidValueError(f"expected shape {shape}, not {values.unpacked(x).shape}")
    return x


@op("BroadcastArgs", "$s0: T, $s1: T -> r0: T")
def _broadcast_args(s0: Value, s1: Value) -> Value:
    return shapes.broadcast(known_ints(s0), known_ints(s1))


@op("BroadcastGradientArgs", "$s0: T, $s1: T -> r0: T, r1: T")
def _broadcast_gradient_args(s0: Value, s1: Value) -> list[Value]:
    """For each operand, the axes of the result to sum its gradient over."""
    first, second = known_ints(s0), known_ints(s1)
    if first == second:
        return [(), ()]
    rank = len(shapes.broadcast(first, second) or ())
    padded = ((1,) * (rank - len(shape)) + shape for shape in (first, second))
    return [[axis for axis, n in enumerate(shape) if n == 1] for shape in padded]


@op("ConcatOffset", "$concat_dim: int32, $shape: N*shape_type -> offset: N*shape_type")
def _concat_offset(axis: Value, given: list[Value]) -> list[Value]:
    sizes = np.array([known_ints(shape) for shape in given])
    along = shapes.axis_index(known_int(axis), sizes.shape[1])
    offsets = np.zeros_like(sizes)
    offsets[1:, along] = np.cumsum(sizes[:-1, along])
    return list(offsets)


@op("InvertPermutation", "x: T -> y: T", T=INTEGER)
def _invert_permutation(x: Value) -> Value:
    return np.argsort(x)


@op("Reshape", "tensor: T, $shape: Tshape -> output: T")
def _reshape(x: Value, shape: Value) -> Value:
    wanted = known_ints(shape)
    if any(n < -1 for n in wanted):
        raise InvalidValueError(f"the only negative dimension is -1, in {wanted}")
    if -1 in wanted and 0 in wanted and 0 in x.shape:  # TensorFlow leaves the zeros out
        rest, others = (math.prod(n for n in dims if n > 0) for dims in (known_shape(x), wanted))
        wanted = tuple(rest // others if n == -1 else n for n in wanted)
    return x.reshape(wanted)


@op("ExpandDims", "input: T, $dim: Tdim -> output: T")
def _expand_dims(x: Value, axis: Value) -> Value:
    return np.expand_dims(x, known_int(axis))


@op("Squeeze", "input: T -> output: T")
def _squeeze(x: Value, *, squeeze_dims: Ints = ()) -> Value:
    axes = tuple({shapes.axis_index(axis, x.ndim) for axis in squeeze_dims})
    return np.squeeze(x, axes or None)


@op("Transpose", "x: T, $perm: Tperm -> y: T")
def _transpose(x: Value, perm: Value) -> Value:
    return np.transpose(x, known_ints(perm))


@op("ConjugateTranspose", "x: T, $perm: Tperm -> y: T")
def _conjugate_transpose(x: Value, perm: Value) -> Value:
    return _transpose(np.conj(x) if x.dtype.kind == "c" else x, perm)


@op("BroadcastTo", "input: T, $shape: Tidx -> output: T")
def _broadcast_to(x: Value, shape: Value) -> Value:
    return np.broadcast_to(x, known_ints(shape))


@op("ReverseV2", "tensor: T, $axis: Tidx -> output: T")
def _reverse(x: Value, axes: Value) -> Value:
    return np.flip(x, known_ints(axes))


@op("Roll", "input: T, $shift: Tshift, $axis: Taxis -> output: T")
def _roll(x: Value, shift: Value, axes: Value) -> Value:
    return np.roll(x, known_ints(shift), known_ints(axes))


@op("Tile", "input: T, $multiples: Tmultiples -> output: T")
def _tile(x: Value, multiples: Value) -> Value:
    counts = known_ints(multiples)
    if len(counts) != x.ndim or any(n < 0 for n in counts):
        raise InvalidValueError(f"cannot tile an array of shape {x.shape} by {counts}")
    if values.is_local(x):
        x = values.remote_if_large(x, x.size * math.prod(counts))
    return np.tile(x, counts) if counts else x


@op("Pack", "values: N*T -> output: T", takes=Takes.ANYTHING)
def _pack(members: list[Value], *, T: TypeName, axis: int = 0) -> Value:
    if all(map(values.is_small, members)):
        return np.stack(members, axis)
    members = list(map(values.unpacked, members))
    if T in INTEGER and axis in (0, -1) and all(x.shape == () for x in members):
        return values.Packed(tuple(members))
    return np.stack(list(map(values.remote, members)), axis)


@op("ConcatV2", "values: N*T, $axis: Tidx -> output: T")
def _concat_v2(members: list[Value], axis: Value) -> Value:
    return np.concatenate(members, known_int(axis))


@op("Concat", "$concat_dim: int32, values: N*T -> output: T")
def _concat(axis: Value, members: list[Value]) -> Value:
    return _concat_v2(members, axis)


def _pairs(given: Value, count: int) -> list[list[int]]:
    pairs = known(given)
    if pairs.shape != (count, 2) or (pairs < 0).any():
        raise InvalidValueError(f"expected {count} pairs of widths, not {pairs.tolist()}")
    return pairs.tolist()  # type: ignore[no-any-return]


def _padded(
    x: Value, widths: list[list[int]], mode: Literal["constant", "reflect", "symmetric"]
) -> Value:
    if values.is_local(x):
        size = math.prod(n + sum(pair) for n, pair in zip(x.shape, widths, strict=True))
        x = values.remote_if_large(x, size)
    return np.pad(x, widths, mode) if widths else x


@op("Pad", "input: T, $paddings: Tpaddings -> output: T")
def _pad(x: Value, paddings: Value) -> Value:
    return _padded(x, _pairs(paddings, x.ndim), "constant")


@op("PadV2", "input: T, $paddings: Tpaddings, constant_values: T -> output: T")
def _pad_v2(x: Value, paddings: Value, fill: Value) -> Value:
    check_scalars(fill)
    return np.where(_pad(np.ones_like(x, bool), paddings), _pad(x, paddings), fill)


@op("MirrorPad", "input: T, $paddings: Tpaddings -> output: T")
def _mirror_pad(x: Value, paddings: Value, *, mode: Literal["REFLECT", "SYMMETRIC"]) -> Value:
    widths = _pairs(paddings, x.ndim)
    for n, pair in zip(known_shape(x), widths, strict=True):
        if max(pair) > max(n - (mode == "REFLECT"), 0):
            raise InvalidValueError(f"an axis of length {n} is too short to mirror by {pair}")
    return _padded(x, widths, "reflect" if mode == "REFLECT" else "symmetric")


def _blocks(x: Value, block_shape: Value) -> Ints:
    blocks = known_ints(block_shape)
    if len(blocks) >= x.ndim or any(n < 1 for n in blocks):
        raise InvalidValueError(f"an array of shape {x.shape} has no blocks of shape {blocks}")
    return blocks


@op("SpaceToBatchND", "input: T, $block_shape: Tblock_shape, $paddings: Tpaddings -> output: T")
def _space_to_batch(x: Value, block_shape: Value, paddings: Value) -> Value:
    blocks = _blocks(x, block_shape)
    m = len(blocks)
    x = _padded(x, [[0, 0], *_pairs(paddings, m), *[[0, 0]] * (x.ndim - m - 1)], "constant")
    batch, *dims = known_shape(x)
    counts = [n // block for n, block in zip(dims, blocks, strict=False)]
    x = x.reshape(batch, *itertools.chain(*zip(counts, blocks, strict=True)), *dims[m:])
    x = np.moveaxis(x, range(2, 2 * m + 1, 2), range(m))
    return x.reshape(batch * math.prod(blocks), *counts, *dims[m:])


@op("BatchToSpaceND", "input: T, $block_shape: Tblock_shape, $crops: Tcrops -> output: T")
def _batch_to_space(x: Value, block_shape: Value, crops: Value) -> Value:
    blocks = _blocks(x, block_shape)
    m = len(blocks)
    batch, *dims = known_shape(x)
    batch //= math.prod(blocks)
    x = np.moveaxis(x.reshape(*blocks, batch, *dims), range(m), range(2, 2 * m + 1, 2))
    sizes = [n * block for n, block in zip(dims, blocks, strict=False)]
    kept = [slice(a, n - b) for n, (a, b) in zip(sizes, _pairs(crops, m), strict=True)]
    if any(window.start > window.stop for window in kept):
        raise InvalidValueError(f"cannot crop {known(crops).tolist()} from sizes {sizes}")
    return x.reshape(batch, *sizes, *dims[m:])[(slice(None), *kept)]
