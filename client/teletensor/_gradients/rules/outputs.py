"""Gradients of the ops that stand for another, but round or check as NumPy does in one place."""

from typing import Any

import numpy as np

from teletensor._gradients.registry import no_gradient
from teletensor._gradients.rules._composite import composite_gradient
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.ops import CATALOGUE, elementwise, outputs

no_gradient(elementwise.as_element)


@composite_gradient(elementwise.on_scalars)
def _on_scalars(*inputs: Any, combine: str) -> TensorHandle:
    return apply(CATALOGUE[combine], *inputs)


@composite_gradient(outputs.with_out)
def _with_out(out: TensorHandle, x: Any, *rest: Any, **options: Any) -> TensorHandle:
    op, keywords = outputs.unwrap(**options)
    if isinstance(x, TensorHandle) and out.dtype.kind == x.dtype.kind:
        x = x.astype(np.result_type(x, out), copy=False)
    return apply(op, x, *rest, **keywords).astype(out.dtype, copy=False)
