"""What fusion may do with an op: move it, leave it out, or run it on blocks."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import ops, specs
from teletensor_protocol.errors import Error
from teletensor_protocol.ops import NAMED_INPUTS, Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.backends.on_numpy.options import Options
from teletensor_server.fusion import reductions
from teletensor_server.fusion.blocks import Grid
from teletensor_server.fusion.reductions import Reduction


def _named(*lines: str) -> set[Op]:
    return {ops.CATALOGUE[name] for line in lines for name in line.split()}


_ELEMENTWISE = {op for ufunc, op in ops.elementwise.BY_UFUNC.items() if ufunc.nout == 1}
_ELEMENTWISE |= _named(
    "astype clip imag isclose nan_to_num real round sinc where",
    "nn_divide_no_nan nn_erf nn_erfc nn_gelu nn_relu nn_sigmoid",
)
_ROUNDED_ONCE = _named("abs add astype divide multiply negative sqrt square subtract where")
# Once the rule has accepted their inputs' specs, no values can make these fail.
_OTHER_SURE = _named(
    "argsort concat copy cumprod cumsum einsum full matmul ones",
    "permute_dims reshape sort stack tensordot zeros",
)
_ANY_DTYPE_HOLDS = range(128)
# A larger result is refused for want of memory, rather than worked on for hours.
_MAX_SIZE = 1 << 34


class FusionTraits(NamedTuple):
    """Of an op that has no effect, and one result of a known spec."""

    op: Op
    attrs: Attrs
    is_large: bool  # enough to be worth a look at the ops after it
    is_sure: bool  # no tensor's values can make it fail
    grid: Grid | None = None  # if it can run on blocks; then it has one of the next two
    into: Callable[..., Any] | None = None  # takes blocks of the inputs, and `out`
    reduction: Reduction | None = None

    def can_fail(self, operands: Sequence[Any], result: Spec) -> bool:
        """Other than for want of memory. The operands are specs, or else scalars' values."""
        if not self.is_sure or any(x == specs.SCALAR_SPECS[int] for x in operands):
            return True
        if self.op is ops.elementwise.pow and result.dtype.kind == "i":
            exponent = operands[1]
            if exponent.dtype.kind == "i" if isinstance(exponent, Spec) else exponent < 0:
                return True
        if all(type(x) is not int or x in _ANY_DTYPE_HOLDS for x in operands):
            return False
        try:
            self.op.check_scalars(operands, self.attrs)
        except Error:
            return True
        return self.op.reference is not None  # it has no check of its own


def of(
    op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], options: Options
) -> FusionTraits | None:
    is_pure = op.effect in (Effect.NEW, Effect.VIEW, Effect.DENSE_VIEW)
    if not (options.is_on and is_pure and len(outputs) == 1 and outputs[0].is_known):
        return None
    [result] = outputs
    is_elementwise = op in _ELEMENTWISE
    is_sure = is_elementwise or op in _OTHER_SURE or op.name in reductions.NAMES
    if NAMED_INPUTS in dict(attrs):
        return FusionTraits(op, attrs, is_large=False, is_sure=False)
    is_reduction = op.name in reductions.NAMES
    sized = inputs[0] if is_reduction else result
    role = FusionTraits(
        op, attrs, is_sure and op.effect is Effect.NEW and is_large(sized, options), is_sure
    )
    if role.is_large and is_elementwise and not _rounds_by_stride(op, inputs, result):
        return role._replace(grid=Grid.of(result), into=_writing(op, attrs))
    if role.is_large and is_reduction and inputs[0].strides == specs.compacted(inputs[0]).strides:
        reduction = reductions.find(op, attrs, inputs[0], result, options.block_size)
        return role._replace(grid=reduction and reduction.grid, reduction=reduction)
    return role


def is_large(spec: Spec, options: Options) -> bool:
    return (
        options.is_on and spec.is_known and options.min_size <= math.prod(spec.shape) <= _MAX_SIZE
    )


def _rounds_by_stride(op: Op, inputs: Sequence[Spec], result: Spec) -> bool:
    """NumPy copies some layouts through a buffer, where it might read a block of them as it lies.

    That shows where its vector and scalar code differ: the first does not step backwards, and
    `pow` takes short cuts while its exponent stays the same.
    """
    is_real = all(x.dtype.kind != "c" for x in inputs)
    if result.dtype.kind not in "fc" or (is_real and op in _ROUNDED_ONCE):
        return False
    last = inputs[-1]
    is_repeated = last.shape and (last.shape != result.shape or 0 in last.strides)
    if op is ops.elementwise.pow and is_repeated:
        return True
    return any(stride < 0 for x in inputs for stride in x.strides)


def _writing(op: Op, attrs: Attrs) -> Callable[..., Any]:
    kernel = kernels.bind(op, attrs)
    if isinstance(kernel, np.ufunc):
        return kernel
    if op is ops.elementwise.astype:
        return lambda x, out: np.copyto(out, x, "unsafe")
    if op is ops.neural.relu:
        return lambda x, out: np.maximum(x, 0, out=out)
    return lambda *inputs, out: np.copyto(out, kernel(*inputs), "unsafe")
