"""The part of a tensor that an operand stands for."""

import math
from typing import NamedTuple

from teletensor_protocol import layout, ops, shapes, specs
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Op
from teletensor_protocol.specs import Spec


class Window(NamedTuple):
    """Strides count elements in the tensor, taken as gapless in `order`. So does the offset,
    which is kept apart, since it changes on every turn of a loop.
    """

    order: Ints
    shape: Ints
    strides: Ints
    is_element: bool = False  # a copy of one, and not a view

    @property
    def attrs(self) -> Attrs:
        """As `strided_view` and `strided_update` take them."""
        return ("order", self.order), ("shape", self.shape), ("strides", self.strides)

    def spec_in(self, base: Spec) -> Spec:
        """Raises if it could be no window on such a tensor, at any offset."""
        shapes.permutation(self.order, len(base.shape))
        shapes.check(self.shape, base.dtype.itemsize)
        form = specs.NUMPY_SCALAR if self.is_element else specs.ARRAY
        return Spec(self.shape, base.dtype, self.strides, form, base.device)

    def offsets_in(self, base: Spec) -> range:
        """Those at which it is in bounds."""
        if 0 in self.shape:
            return range(-(2**63), 2**63)
        before, after = layout.reach(self.shape, self.strides)
        return range(-before, math.prod(base.shape) - after)

    def as_op(self, base: Spec, *, is_at_start: bool) -> tuple[Op, Attrs]:
        """The op that takes it. A transpose is the cheaper one, and has no input for the offset."""
        if is_at_start and len(self.shape) == len(base.shape) > 0:
            whole = base.shape, layout.dense_strides(base.shape, self.order)
            if (axes := layout.transposition(whole, (self.shape, self.strides))) is not None:
                return ops.manipulation.permute_dims, (("axes", axes),)
        return ops.strided.strided_view, self.attrs
