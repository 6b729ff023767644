"""Runs a numbered op on small arrays of any lengths, straight from the words of its record.

Preparing a step for new lengths takes as long as fifty small kernels. So once a step has shown that
the op accepts inputs of some dtypes and ranks, a quick runner serves all others like them. At
anything out of the ordinary it raises before it has written, and the record goes to a step, which
does the work or says what is wrong.
"""

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import layout, ops, specs
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.on_numpy import kernels, scratch, steps
from teletensor_server.ir.records import Field
from teletensor_server.runtime.memory import Account, Value, can_reuse

# An op on fewer elements than this is soon over, if its sizes follow a quick rule.
TINY_SIZE = 512
_REMEMBERED_SIZES = 32
_NEVER = sys.maxsize  # a size that no limit allows

# Takes a record's operands, and a limit: it declines if an array has that many elements.
QuickRunner: TypeAlias = Callable[[Account, list[Any], int], Value]
# Gives an input's array or scalar, and its spec, which may be a plain tuple.
_Reader: TypeAlias = Callable[[list[Any]], tuple[Any, Any]]


class _DeclinedError(Exception):
    pass


def prepare(
    op: Op, attrs: Attrs, fields: Sequence[Field], inputs: Sequence[Spec], outputs: list[Spec]
) -> QuickRunner | None:
    """`inputs` and `outputs` are an example that the op's rule has accepted, on one device."""
    is_plain = op.is_cacheable and ops.ERRSTATE not in dict(attrs)
    if not (is_plain and inputs and len(outputs) == 1 and outputs[0].is_known):
        return None
    if op.effect is Effect.NEW:
        return _computing(op, attrs, fields, inputs, outputs[0])
    if op is ops.strided.strided_update and dict(attrs).keys() <= {"combine"}:
        return _updating(dict(attrs).get("combine", ""), fields, inputs)
    return None


def _computing(
    op: Op, attrs: Attrs, fields: Sequence[Field], inputs: Sequence[Spec], result: Spec
) -> QuickRunner:
    kernel, count = kernels.bind(op, attrs), len(fields)
    is_exact = isinstance(kernel, np.ufunc) and bool(result.shape)  # the rule has asked this ufunc
    # Whole tensors and plain numbers need no reader, unless a window has moved their words.
    wholes, readers = [], []
    for i, field in enumerate(fields):
        if field.source == pb.Define.TENSOR:
            wholes.append((i, field.start))
        elif field.start != i or field.source not in (pb.Define.INT, pb.Define.FLOAT):
            readers.append((i, _reader(field, inputs[i])))
    measure = _measuring(op, attrs, kernel, wholes, inputs, result)
    seen, sizes = list(inputs), None  # the last inputs, and what `measure` made of them

    def run(account: Account, operands: list[Any], limit: int) -> Value:
        nonlocal sizes
        arrays = operands[:count]
        for i, at in wholes:
            arrays[i], given = operands[at].array, operands[at].spec
            if given != seen[i]:
                seen[i], sizes = given, None
        for i, read in readers:
            arrays[i], given = read(operands)
            if given != seen[i]:
                seen[i], sizes = given, None
        if sizes is None:
            sizes = measure(*seen)
        spec, nbytes, size, donors = sizes
        if size >= limit:
            raise _DeclinedError
        for at in donors:
            if can_reuse(operands, at):
                kernel(*arrays, out=operands[at].array)
                return operands[at]  # type: ignore[no-any-return]
        value = Value(account, spec, nbytes)
        value.array = kernel(*arrays)
        if not is_exact:
            value.array = steps.conform(value.array, spec)
        return value

    def run_pair(account: Account, operands: list[Any], limit: int) -> Value:
        """The same for a ufunc of two whole tensors, in two thirds of the time."""
        x, y = operands
        if sizes is None or x.spec != seen[0] or y.spec != seen[1]:
            del x, y
            return run(account, operands, limit)
        x, y = x.array, y.array
        spec, nbytes, size, donors = sizes
        if size >= limit:
            raise _DeclinedError
        for at in donors:
            if can_reuse(operands, at):
                kernel(x, y, out=y if at else x)
                return operands[at]  # type: ignore[no-any-return]
        value = Value(account, spec, nbytes)
        value.array = kernel(x, y)
        return value

    return run_pair if is_exact and count == len(wholes) == 2 else run


def _measuring(
    op: Op,
    attrs: Attrs,
    kernel: kernels.Kernel,
    wholes: list[tuple[int, int]],
    example: Sequence[Spec],
    result: Spec,
) -> Callable[..., tuple[Spec, int, int, list[int]]]:
    """Gives the result's spec and bytes, the size of the largest array, and the words of the
    inputs whose buffers would fit.
    """
    sizer, device, itemsize = op.sizer(example, attrs), result.device, result.dtype.itemsize
    # One that fails halfway must leave its inputs for the step.
    may_reuse = steps.can_write_over(kernel, result) and not _stops_halfway(kernel, result)
    checked = 0  # up to this size, its scratch space is known to be negligible

    def measure(*inputs: Any) -> tuple[Spec, int, int, list[int]]:
        nonlocal checked
        for i, _ in wholes:
            if signature(inputs[i]) != signature(example[i]):
                raise _DeclinedError
        spec = sizer(*inputs) if sizer else None
        if spec is None:
            [spec] = op.infer([Spec(*x[:4]) for x in inputs], attrs)
            if signature(spec)[:2] != signature(result)[:2] or any(0 in x[0] for x in inputs):
                raise _DeclinedError
        if device:
            spec = spec._replace(device=device)
        count = size = math.prod(spec.shape)
        for x in inputs:
            if (n := math.prod(x[0])) > size:
                size = n
        if size > checked or not sizer:
            peak = scratch.Peak(op, attrs, [Spec(*x) for x in inputs], [spec])
            nbytes = peak.worst_bytes() - peak.result_bytes
            if nbytes >= scratch.NEGLIGIBLE_BYTES:
                size = _NEVER
            elif 2 * nbytes < scratch.NEGLIGIBLE_BYTES:
                checked = 2 * size
        donors = [at for i, at in wholes if inputs[i] == spec] if may_reuse else []
        return spec, count * itemsize, size if sizer else max(size, TINY_SIZE), donors

    is_slow = not sizer or any(len(x.shape) > 1 for x in example)
    return functools.lru_cache(_REMEMBERED_SIZES)(measure) if is_slow else measure


def signature(x: Spec) -> tuple[Any, ...]:
    return len(x.shape), x.dtype, x.form, x.device


def _stops_halfway(kernel: kernels.Kernel, result: Spec) -> bool:
    """An integer power can meet a negative exponent."""
    return kernel is np.power and result.dtype.kind not in "fc"


def _updating(combine: str, fields: Sequence[Field], inputs: Sequence[Spec]) -> QuickRunner | None:
    """NumPy checks the shapes, and a Python integer's range, before it writes."""
    ufunc: Any = combine and kernels.bind(COMBINERS[combine], ())
    if combine and (not steps.is_elementwise(ufunc) or _stops_halfway(ufunc, inputs[0])):
        return None
    read_target, read_source = _reader(fields[0], inputs[0]), _reader(fields[2], inputs[2])
    is_element, source_at = fields[0].source == pb.Define.ELEMENT, fields[2].start
    is_unary = combine and ufunc.nin == 1

    def run(account: Account, operands: list[Any], limit: int) -> Value:
        (target, spec), (source, _) = read_target(operands), read_source(operands)
        is_shared = operands[source_at] is operands[0]
        if is_element:
            value = Value(account, spec, target.itemsize)
            value.array = target = target.copy()
        elif target.size < limit and can_reuse(operands, 0, is_shared):
            value = operands[0]
            if is_shared:
                if source.nbytes >= scratch.NEGLIGIBLE_BYTES:
                    raise _DeclinedError
                source = source.copy("K")
        else:
            raise _DeclinedError
        if not combine:
            target[...] = source
        elif is_unary:
            ufunc(target, out=target)
        else:
            ufunc(target, source, out=target)
        return value

    return run


def _reader(field: Field, example: Spec) -> _Reader:
    """It declines another dtype or device than the example's, and a window out of bounds."""
    at, stop, order = field.start, field.stop, field.order
    dtype, device = example.dtype, example.device
    itemsize, ndarray = dtype.itemsize, np.ndarray
    is_row_major = order == tuple(range(len(order or ())))

    def scalar(operands: list[Any]) -> tuple[Any, Any]:
        if specs.SCALAR_SPECS[type(operands[at])] != example:
            raise _DeclinedError
        return operands[at], example

    def whole(operands: list[Any]) -> tuple[Any, Any]:
        spec = operands[at].spec
        if spec.dtype != dtype or spec.device is not device:
            raise _DeclinedError
        return operands[at].array, spec

    def window(operands: list[Any]) -> tuple[Any, Any]:
        shape: Ints
        steps: Ints
        value, offset = operands[at], operands[at + 1]
        base, spec = value.array, value.spec
        if spec.device is not device or spec.dtype != dtype or base.ndim != base_rank:
            raise _DeclinedError
        if not is_row_major:
            base = base.transpose(order)
        if rank == 1:
            n, stride = operands[at + 2], operands[at + 3]
            shape, steps, first = (n,), (stride * itemsize,), offset
            last = offset + (n - 1) * stride
            if stride < 0:
                first, last = last, first
            spec = shape, dtype, (stride,), specs.ARRAY, device
            if n <= 0:
                raise _DeclinedError
        elif rank:
            shape, strides, steps, before, after = _extent(itemsize, *operands[at + 2 : stop])
            first, last = offset + before, offset + after
            spec = shape, dtype, strides, specs.ARRAY, device
        else:
            shape, steps, first, last, spec = (), (), offset, offset, example
        if first < 0 or last >= base.size or not base.flags.c_contiguous:
            raise _DeclinedError
        return ndarray(shape, dtype, base, offset * itemsize, steps), spec

    if order is None:
        return whole if field.source == pb.Define.TENSOR else scalar
    rank, base_rank = field.rank, len(order)
    return window


@functools.lru_cache(maxsize=4096)
def _extent(itemsize: int, *words: int) -> tuple[Ints, Ints, Ints, int, int]:
    """A window's shape, its strides in elements and in bytes, and how far it reaches."""
    shape, strides = words[: len(words) // 2], words[len(words) // 2 :]
    if min(shape) <= 0:
        raise _DeclinedError
    return shape, strides, (*[x * itemsize for x in strides],), *layout.reach(shape, strides)
