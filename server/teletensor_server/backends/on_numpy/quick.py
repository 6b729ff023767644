"""Runs a numbered op on small arrays of any lengths, straight from the words of its record.

Preparing a step for new lengths takes as long as fifty small kernels. So once a step has shown that
the op accepts inputs of some dtypes and ranks, a quick runner serves all others like them. At
anything out of the ordinary it raises before it has written, and the record goes to a step, which
does the work or says what is wrong.
"""

import collections
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from teletensor_protocol import dtypes, ops
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.ops.strided import COMBINERS
from teletensor_protocol.specs import Spec
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.on_numpy import durations, kernels, scratch, steps, stoppable
from teletensor_server.backends.on_numpy.kernels.strided import stops_halfway
from teletensor_server.backends.on_numpy.readers import NeedsStepError, reader
from teletensor_server.ir.records import Field
from teletensor_server.runtime.memory import Account, Value, can_reuse

# With this limit, a runner takes only work that is over in a few milliseconds at most.
INLINE_SIZE = 1 << 15
_REMEMBERED_SIZES = 32
_NUMBERS = (pb.Define.INT, pb.Define.FLOAT)
_NEVER = sys.maxsize  # a size that no limit allows

# Takes a record's operands, and a limit: it raises if an array has that many elements.
QuickRunner: TypeAlias = Callable[[Account, list[Any], int], Value]
# The result's spec and bytes, the size of the largest array, the kernel, and whether the result
# could be written into the first input, and into the second.
_Sizes: TypeAlias = tuple[Spec, int, int, kernels.Kernel, bool, bool]


def prepare(
    op: Op, attrs: Attrs, fields: Sequence[Field], inputs: Sequence[Spec], outputs: list[Spec]
) -> QuickRunner | None:
    """`inputs` and `outputs` are an example that the op's rule has accepted, on one device."""
    is_plain = op.is_cacheable and ops.ERRSTATE not in dict(attrs)
    if not (is_plain and inputs and len(outputs) == 1 and outputs[0].is_known):
        return None
    if op.effect is Effect.NEW and op is not ops.packs.pack_op:
        return _computing(op, attrs, fields, inputs, outputs[0])
    if op is ops.strided.strided_update and dict(attrs).keys() <= {"combine"}:
        return _updating(dict(attrs).get("combine", ""), fields, inputs)
    return None


def _computing(
    op: Op, attrs: Attrs, fields: Sequence[Field], inputs: Sequence[Spec], result: Spec
) -> QuickRunner:
    on_scalars, dtype = op.scalar_form(inputs), result.dtype
    kernel = on_scalars or kernels.bind(op, attrs)
    is_exact = isinstance(kernel, np.ufunc) and bool(result.shape)  # the rule has asked this ufunc
    measure = _measuring(op, attrs, kernel, fields, inputs, result)
    readers = [
        reader(*pair, as_scalar=bool(on_scalars)) for pair in zip(fields, inputs, strict=True)
    ]
    # A tensor or a plain number is quicker to take with no reader.
    x_source, y_source = fields[0].source, fields[-1].source
    x_is_tensor, y_is_tensor = (
        x == pb.Define.TENSOR and not on_scalars for x in (x_source, y_source)
    )
    read_x = None if x_source in _NUMBERS else readers[0]
    read_y = None if y_source in _NUMBERS else readers[-1]
    is_unary, y_at = len(fields) == 1, fields[-1].start
    x_seen: Any = None  # the last inputs, and what `measure` made of them
    y_seen: Any = None
    sizes: Any = None
    # A training step has a few shapes in turn, and comparing those is quicker than hashing.
    has_matrices = any(len(x.shape) > 1 for x in inputs)
    recent: collections.deque[Any] = collections.deque(maxlen=4 if has_matrices else 1)

    def run_one_or_two(account: Account, operands: list[Any], limit: int) -> Value:
        nonlocal x_seen, y_seen, sizes
        if x_is_tensor:
            x = operands[0]
            x_spec, x = x.spec, x.array
        else:
            x, x_spec = read_x(operands) if read_x else (operands[0], inputs[0])
        if is_unary:
            y_spec = None
        elif y_is_tensor:
            y = operands[y_at]
            y_spec, y = y.spec, y.array
        else:
            y, y_spec = read_y(operands) if read_y else (operands[y_at], inputs[1])
        if x_spec is not x_seen or y_spec is not y_seen:
            for x_seen, y_seen, sizes in recent:  # noqa: B007 (it finds them)
                if x_spec == x_seen and y_spec == y_seen:
                    break
            else:
                x_seen = None  # in case it raises
                sizes = measure(x_spec) if is_unary else measure(x_spec, y_spec)
                recent.appendleft((x_spec, y_spec, sizes))
            x_seen, y_seen = x_spec, y_spec
        spec, nbytes, size, kernel, x_fits, y_fits = sizes
        if size >= limit:
            raise NeedsStepError
        if x_fits and can_reuse(operands, 0):
            kernel(x, x) if is_unary else kernel(x, y, out=x)
            return operands[0]  # type: ignore[no-any-return]
        if y_fits and can_reuse(operands, y_at):
            kernel(x, y, out=y)
            return operands[y_at]  # type: ignore[no-any-return]
        value = Value(account, spec, nbytes)
        array = kernel(x) if is_unary else kernel(x, y)
        if not is_exact:
            array = np.asarray(array, dtype)
            if array.shape != spec[0]:
                raise NeedsStepError
        value.array = array
        return value

    def run_more(account: Account, operands: list[Any], limit: int) -> Value:
        nonlocal x_seen, sizes
        arrays, given = [], []
        for read in readers:
            array, spec = read(operands)
            arrays.append(array)
            given.append(spec)
        if given != x_seen:
            sizes, x_seen = measure(*given), given
        spec, nbytes, size, kernel, _, _ = sizes
        if size >= limit:
            raise NeedsStepError
        value = Value(account, spec, nbytes)
        value.array = steps.conform(kernel(*arrays), spec)
        return value

    return run_one_or_two if len(fields) <= 2 else run_more


def _measuring(
    op: Op,
    attrs: Attrs,
    kernel: kernels.Kernel,
    fields: Sequence[Field],
    example: Sequence[Spec],
    result: Spec,
) -> Callable[..., _Sizes]:
    """Gives a function of the specs of the inputs."""
    sizer, device, itemsize = op.sizer(example, attrs), result.device, result.dtype.itemsize
    is_whole = [x.source == pb.Define.TENSOR for x in fields]
    wholes = [(i, signature(x)) for i, x in enumerate(example) if is_whole[i]]  # readers check
    larger = [i for i, x in enumerate(example) if x.shape and not op.ufunc]
    # One that fails halfway must leave its inputs for the step.
    may_reuse = steps.is_elementwise(kernel) and not stops_halfway(kernel, result.dtype)
    x_may_fit, y_may_fit = may_reuse and is_whole[0], may_reuse and is_whole[1:] == [True]
    is_product = kernel is np.matmul and len(result.shape) == 2
    is_by_vector = kernel is np.matmul and len(result.shape) == 1
    is_half = result.dtype == np.float16
    # Only sizes bound the time of these. Another's attributes may ask for any amount of work.
    least = 0 if sizer and (op.reduction or not attrs) else INLINE_SIZE
    checked = -1  # up to this size, its scratch space and its time are known to be negligible

    def measure(*inputs: Any) -> _Sizes:
        nonlocal checked
        for i, expected in wholes:
            shape, dtype, _, form, place = inputs[i]
            if (len(shape), dtype, form, place) != expected:
                raise NeedsStepError
        spec = sizer(*inputs) if sizer else None
        if spec is None:
            [spec] = op.infer([Spec(*x[:4]) for x in inputs], attrs)
            if signature(spec)[:2] != signature(result)[:2] or any(0 in x[0] for x in inputs):
                raise NeedsStepError
        if device:
            spec = spec._replace(device=device)
        size = count = math.prod(spec[0]) if spec[0] else 1
        for i in larger:
            if (n := math.prod(inputs[i][0])) > size:
                size = n
        if size > checked:
            given = [Spec(*x) for x in inputs]
            peak = scratch.Peak(op, attrs, given, [spec])
            nbytes = peak.worst_bytes() - peak.result_bytes
            seconds, is_linear, holds_gil = durations.estimate(op, attrs, given, [spec])
            limit = stoppable.NOTICEABLE_SECONDS if holds_gil else stoppable.LONG_SECONDS
            limit = limit if is_linear else min(limit, stoppable.DOUBTFUL_SECONDS)
            if sizer and 2 * nbytes < scratch.NEGLIGIBLE_BYTES and 8 * seconds < limit:
                checked = 2 * size
            if nbytes >= scratch.NEGLIGIBLE_BYTES or seconds >= limit:
                size = _NEVER
        if is_by_vector and INLINE_SIZE < size < _NEVER:  # it cannot fuse, so it needs no step
            size = INLINE_SIZE
        if is_half and steps.is_long_half_product(op, inputs, [spec]):
            size = _NEVER
        x_fits = x_may_fit and count > 1 and inputs[0] == spec  # as in `can_write_over`
        y_fits = y_may_fit and count > 1 and inputs[1] == spec
        best = np.ndarray.dot if is_product and steps.is_blas_product(kernel, inputs) else kernel
        return spec, count * itemsize, size if size > least else least, best, x_fits, y_fits

    is_slow = not sizer or any(len(x.shape) > 1 for x in example)
    return functools.lru_cache(_REMEMBERED_SIZES)(measure) if is_slow else measure


def signature(x: Spec) -> tuple[Any, ...]:
    return len(x.shape), x.dtype, x.form, x.device


def _updating(combine: str, fields: Sequence[Field], inputs: Sequence[Spec]) -> QuickRunner | None:
    """NumPy checks the shapes, and a Python integer's range, before it writes."""
    ufunc: Any = combine and kernels.bind(COMBINERS[combine], ())
    if combine and (not steps.is_elementwise(ufunc) or stops_halfway(ufunc, inputs[0].dtype)):
        return None
    if dtypes.is_time(inputs[0].dtype) and inputs[2].dtype != inputs[0].dtype:
        return None
    is_unary, source_at = combine and ufunc.nin == 1, fields[2].start
    is_element = fields[0].source == pb.Define.ELEMENT
    # Arithmetic on scalars is ten times as quick as a ufunc's on 0-d arrays.
    operands = [inputs[0], inputs[2]]
    is_alike = inputs[2].dtype == inputs[0].dtype or fields[2].source in _NUMBERS
    is_scalar = is_element or is_alike
    on_scalars = is_scalar and combine and not is_unary and COMBINERS[combine].scalar_form(operands)
    read_target = reader(fields[0], inputs[0], as_scalar=is_element and bool(on_scalars))
    read_source = reader(fields[2], inputs[2], as_scalar=bool(on_scalars))
    dtype = inputs[0].dtype

    def run(account: Account, operands: list[Any], limit: int) -> Value:
        target, spec = read_target(operands)
        source, _ = read_source(operands)
        if is_element:
            value = Value(account, spec, dtype.itemsize)
            if on_scalars:
                value.array = np.array(on_scalars(target, source)).astype(dtype, copy=False)
                return value
            value.array = target = target.copy()
        else:
            is_shared = operands[source_at] is operands[0]
            if target.size >= limit or not can_reuse(operands, 0, is_shared):
                raise NeedsStepError
            if is_shared and not on_scalars:
                if source.nbytes >= scratch.NEGLIGIBLE_BYTES:
                    raise NeedsStepError
                source = source.copy("K")
            value = operands[0]
        if not combine:
            target[...] = source
        elif on_scalars:
            target[()] = on_scalars(target[()], source)
        elif is_unary:
            ufunc(target, target)
        else:
            ufunc(target, source, out=target)
        return value

    return run
