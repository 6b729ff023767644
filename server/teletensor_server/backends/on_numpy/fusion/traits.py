"""What fusion may do with an op: move it, leave it out, run it on blocks, or compile it."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from teletensor_protocol import dtypes, failing, layout, ops, specs
from teletensor_protocol.errors import Error
from teletensor_protocol.ops import NAMED_INPUTS, Attrs, Effect, Op
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.backends.on_numpy.compiler import forms
from teletensor_server.backends.on_numpy.fusion import reductions
from teletensor_server.backends.on_numpy.fusion.blocks import Grid
from teletensor_server.backends.on_numpy.fusion.reductions import BlockReduction
from teletensor_server.backends.on_numpy.options import Options

_ANY_DTYPE_HOLDS = range(128)
# A larger result is refused for want of memory, rather than worked on for hours.
_MAX_SIZE = 1 << 34


class FusionTraits(NamedTuple):
    """Of an op with one result of a known spec: one with no effect, or an update with a form."""

    op: Op
    attrs: Attrs
    result: Spec
    is_large: bool  # enough to be worth a look at the ops after it
    can_be_sure: bool  # no tensor's values can make it fail
    grid: Grid | None = None  # if it can be in a loop; then it has some of the next three
    into: Callable[..., Any] | None = None  # takes blocks of the inputs, and `out`
    reduction: BlockReduction | None = None
    form: forms.Form | None = None  # if it can be machine code
    is_partial: bool = False  # an update that leaves some of its base, or takes it in another order

    def is_sure(self, operands: Sequence[Any]) -> bool:
        """That only want of memory can fail it. The operands are specs, or else scalars' values."""
        if not self.can_be_sure:
            return False
        if all(type(x) is not int or x in _ANY_DTYPE_HOLDS for x in operands):
            return True
        try:
            self.op.check_scalars(operands, self.attrs)
        except Error:
            return False
        # An op with a reference has no check of its own.
        return not (self.op.reference or failing.errors_of(self.op, self.attrs, operands))


def of(
    op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec], options: Options
) -> FusionTraits | None:
    if op is ops.strided.strided_update:
        return _of_update(op, attrs, inputs, outputs[0], options) if options.compiles else None
    is_pure = op.effect in (Effect.NEW, Effect.VIEW, Effect.DENSE_VIEW)
    if not (options.is_on and is_pure and len(outputs) == 1 and outputs[0].is_known):
        return None
    [result] = outputs
    # Blocks and accumulators know nothing of NaT, nor of a time's overflow.
    if NAMED_INPUTS in dict(attrs) or any(dtypes.is_time(x.dtype) for x in (*inputs, result)):
        return FusionTraits(op, attrs, result, is_large=False, can_be_sure=False)
    is_sure = op.effect is not Effect.DENSE_VIEW and not op.raises(inputs, dict(attrs))
    is_reduction = op.reduction is not None
    sized = inputs[0] if is_reduction else result
    is_worth_a_look = is_sure and op.effect is Effect.NEW and is_large(sized, options)
    traits = FusionTraits(op, attrs, result, is_worth_a_look, is_sure)
    if is_sure and options.compiles and is_fusable(result, options):
        form = forms.find(op, inputs, result.dtype)
        traits = traits._replace(grid=form and Grid.of(result), form=form)
    is_mappable = traits.is_large and op.is_elementwise
    if is_mappable and (traits.form or not _rounds_by_stride(op, inputs, result)):
        return traits._replace(grid=Grid.of(result), into=kernels.bind_into(op, attrs))
    if traits.is_large and is_reduction and inputs[0].strides == specs.compacted(inputs[0]).strides:
        reduction = reductions.find(op, attrs, inputs[0], result, options.block_size)
        return traits._replace(grid=reduction and reduction.grid, reduction=reduction)
    return traits


def _of_update(
    op: Op, attrs: Attrs, inputs: Sequence[Spec], result: Spec, options: Options
) -> FusionTraits | None:
    given, (base, _, source) = dict(attrs), inputs
    target = Spec(given["shape"], base.dtype, given["strides"]) if "shape" in given else result
    if given.get("part") or not is_fusable(target, options):
        return None
    form = forms.of_update(given.get("combine", ""), target, source)
    if form is None or layout.may_overlap(target.shape, target.strides):
        return None
    is_partial = "shape" in given and not target[:3] == result[:3] == base[:3]
    grid, large = Grid.of(target), is_large(target, options)
    return FusionTraits(op, attrs, result, large, True, grid, form=form, is_partial=is_partial)


def is_fusable(spec: Spec, options: Options) -> bool:
    """Whether it is large enough for a loop of either kind."""
    least = options.medium_size if options.compiles else options.min_size
    return options.is_on and spec.is_known and least <= math.prod(spec.shape) <= _MAX_SIZE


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
    if result.dtype.kind not in "fc" or (is_real and op.rounds_once):
        return False
    last = inputs[-1]
    is_repeated = last.shape and (last.shape != result.shape or 0 in last.strides)
    if op is ops.elementwise.pow and is_repeated:
        return True
    return any(stride < 0 for x in inputs for stride in x.strides)
