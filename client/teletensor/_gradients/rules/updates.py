"""Gradients of item assignment, of `+=` and its kin, and of `ufunc.at`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from teletensor._array import creation, elementwise
from teletensor._gradients import shaping
from teletensor._gradients.registry import Use, joint_gradient
from teletensor._gradients.tape import LINEAR_UPDATES, PrivateTape
from teletensor._handles.apply import apply, apply_all
from teletensor._handles.handle import TensorHandle
from teletensor_protocol import ops
from teletensor_protocol.errors import NoGradientError


class _Region:
    """The elements that an update wrote, in any array of its base's shape."""

    def __init__(self, use: Use) -> None:
        self._op = use.op
        self._attrs = dict(use.attrs)
        self.combine: str = self._attrs.pop("combine", "")
        _, self._offset, _, *self.indices = use.inputs

    def read(self, base: TensorHandle) -> TensorHandle:
        """A copy, since a view would keep the next update from being made in place."""
        window = {k: self._attrs[k] for k in ("order", "shape", "strides") if k in self._attrs}
        if window:
            [base] = apply_all(ops.strided.strided_view, base, self._offset, **window)
        if part := self._attrs.get("part"):
            base = elementwise.real(base) if part == "real" else elementwise.imag(base)
        if not self.indices:
            return base.copy("K")
        return self.pick(base)

    def pick(self, window: TensorHandle) -> TensorHandle:
        index = self._attrs["index"]
        return apply(ops.selection.gather, window, *self.indices, index=index)

    def written(self, base: TensorHandle, values: Any, combine: str = "") -> TensorHandle:
        inputs = (base, self._offset, values, *self.indices)
        return apply(self._op, *inputs, combine=combine, **self._attrs)

    def may_repeat(self) -> bool:
        return any(
            isinstance(i, TensorHandle) and i.dtype.kind != "b" and i._spec.shape != ()
            for i in self.indices
        )

    def is_last_write(self, picked: TensorHandle, base: TensorHandle) -> TensorHandle:
        """Of several writes to one element, NumPy keeps the last."""
        ones = creation.ones_like(picked, np.int64)
        turns = shaping.reshape_like(ones.cumsum(), picked)
        shape = self._attrs.get("shape")
        if shape is None:
            window = creation.zeros_like(base, np.int64)
        else:
            window = creation.zeros(shape, np.int64, device=base.device)
        inputs = (window, 0, turns, *self.indices)
        return self.pick(apply(self._op, *inputs, index=self._attrs["index"])) == turns


def _linear(use: Use, region: _Region, g: TensorHandle) -> Sequence[Any]:
    def of_operand() -> TensorHandle:
        picked = region.read(g)
        if not region.combine and region.may_repeat():
            return elementwise.where(region.is_last_write(picked, g), picked, 0)
        return -picked if region.combine == "subtract" else picked

    of_base = g if region.combine else lambda: region.written(g, 0)
    return [of_base, None, of_operand, *[None] * len(region.indices)]


@joint_gradient(ops.strided.strided_update)
def _strided_update(use: Use) -> Sequence[Any]:
    region, [g] = _Region(use), use.gradients
    assert g is not None
    if region.combine in LINEAR_UPDATES:
        return _linear(use, region, g)
    combiner = ops.strided.COMBINERS[region.combine]
    old, operand = region.read(use.inputs[0]), use.inputs[2]
    if use.needed[2]:  # a value of its own, though it may be the base, as in `x *= x`
        operand = apply(ops.control.identity, operand)
    sources = [x for x, needed in zip((old, operand), use.needed[::2], strict=True) if needed]
    with PrivateTape() as tape:
        tape.watch(sources)
        new = apply(combiner, *(old, operand)[: len(combiner.inputs)])
    found = tape.gradient(new, sources, region.read(g))
    of_old = 0 if found[0] is None else found[0]
    return [lambda: region.written(g, of_old), None, found[-1]]


@joint_gradient(ops.strided.scatter)
def _scatter(use: Use) -> Sequence[Any]:
    region, [g] = _Region(use), use.gradients
    assert g is not None
    if region.combine in LINEAR_UPDATES:
        return _linear(use, region, g)
    base, _, operand, *indices = use.inputs
    [result] = use.outputs
    rest = [None] * len(indices)
    if region.combine in ("maximum", "minimum", "fmax", "fmin"):
        # The gradient is shared among the values that tie.
        kept = (base == result).astype(g.dtype)
        won = (region.read(result) == operand).astype(g.dtype)
        share = g / elementwise.maximum(region.written(kept, won, "add"), 1)
        return [lambda: share * kept, None, lambda: region.read(share) * won, *rest]
    if region.combine == "negative":
        return [region.written(g, 0, "negative"), None, None, *rest]
    if region.combine == "divide":
        return [
            lambda: region.written(g, shaping.conj(operand), "divide"),
            None,
            lambda: -region.read(g) * shaping.conj(region.read(result) / operand),
            *rest,
        ]
    if region.combine == "multiply":
        return [
            lambda: region.written(g, shaping.conj(operand), "multiply"),
            None,
            lambda: region.read(g) * shaping.conj(_other_factors(region, base, operand)),
            *rest,
        ]
    raise NoGradientError(
        f"{region.combine}.at has no gradient rule: write it with item assignment, use "
        "tt.custom_gradient, or pass its inputs through tt.stop_gradient"
    )


def _other_factors(region: _Region, base: TensorHandle, factors: TensorHandle) -> TensorHandle:
    """For each factor of `multiply.at`, the product of the rest, without dividing by zero."""
    is_zero = factors == 0
    nonzero = elementwise.where(is_zero, 1, factors)
    zeros = region.read(region.written(creation.zeros_like(base), is_zero, "add"))
    product = region.read(region.written(base, nonzero, "multiply"))
    return elementwise.where(zeros == is_zero, product / nonzero, 0)
