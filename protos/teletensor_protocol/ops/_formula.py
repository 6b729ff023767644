"""Elementwise ops that are written once, as a formula, for every back end.

A formula takes `xp`, then its inputs as floats of one dtype, then its attributes. It may use
Python's arithmetic operators and numbers, and any elementwise function `xp.NAME` of NumPy or of
`scipy.special`. Another library runs it with its own functions of those names, and leaves it to
NumPy if it lacks one.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.dtypes import Array, DType
from teletensor_protocol.ops import _sizing
from teletensor_protocol.ops._op import Op
from teletensor_protocol.ops._traits import Signals
from teletensor_protocol.specs import Spec


class _NumPyAndSciPy:
    def __getattr__(self, name: str) -> Any:
        """The names come from formulas, never from the wire."""
        function = getattr(np, name, None)
        if function is None:
            from scipy import special  # it takes longer to load than all the rest

            function = getattr(special, name)
        setattr(self, name, function)
        return function


_XP = _NumPyAndSciPy()


def _floating(*operands: Any) -> DType:
    """Integers become the floats that `np.exp` makes of them."""
    dtype = dtypes.canonical(np.result_type(*operands))
    return dtype if dtypes.KINDS[dtype] == "f" else np.promote_types(dtype, np.float16)


def _converted(*operands: Any, **attrs: Any) -> list[Array]:
    dtype = dtypes.working(_floating(*operands))
    return [np.asarray(x, dtype) for x in operands]


def formula(name: str, *, copies: int = 4) -> Callable[[Callable[..., Any]], Op]:
    """Adds the decorated formula. It holds at most `copies` arrays at once, with its result."""

    def add(function: Callable[..., Any]) -> Op:
        @functools.wraps(function)
        def rule(*inputs: Spec, **attrs: Any) -> Spec:
            dtype = _floating(*(x.stand_in() for x in inputs))
            shape = shapes.broadcast(*(x.shape for x in inputs))
            return specs.computed(shape, dtype, specs.iteration_order(shape, *inputs))

        def kernel(*operands: Any, **attrs: Any) -> Any:
            return function(_XP, *_converted(*operands), **attrs)

        inputs = function.__code__.co_varnames[1 : function.__code__.co_argcount]
        return Op(
            name,
            rule,
            inputs=inputs,
            probe=_converted if len(inputs) > 1 else None,
            kernel=kernel,
            formula=function,
            copies=copies,
            is_elementwise=True,
            accepts="iuf",
            signals=Signals.NEVER,
            sizing=_sizing.broadcasting,
        )

    return add
