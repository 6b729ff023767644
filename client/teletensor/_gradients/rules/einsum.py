"""The gradient of `einsum`, which is another `einsum` for each operand."""

import functools
import string
from typing import Any

from teletensor._gradients.registry import gradient
from teletensor._gradients.rules._arithmetic import masked
from teletensor._gradients.rules._lengths import positions
from teletensor._gradients.shaping import conj
from teletensor._handles.apply import apply
from teletensor._handles.handle import TensorHandle
from teletensor_protocol.dtypes import DType
from teletensor_protocol.errors import UnsupportedError
from teletensor_protocol.ops import linear_algebra as ops


def _spelled_out(subscripts: str, ranks: list[int]) -> list[str]:
    """Each operand's letters and then the result's, with spare letters for an ellipsis."""
    terms, output = ops.einsum_labels(subscripts, ranks)
    spare = [letter for letter in string.ascii_letters if letter not in subscripts]
    if len({label for term in terms for label in term}) > len(string.ascii_letters):
        raise UnsupportedError("the gradient of einsum needs a letter for each axis, and has 52")
    return [
        "".join(spare[label] if isinstance(label, int) else label for label in term)
        for term in (*terms, output)
    ]


@gradient(ops.einsum)
def _einsum(
    g: TensorHandle,
    y: Any,
    *operands: TensorHandle,
    subscripts: str,
    optimize: str | None = None,
    dtype: DType | None = None,
    **_: Any,
) -> list[Any]:
    *terms, output = _spelled_out(subscripts, [x.ndim for x in operands])

    def of_operand(index: int) -> TensorHandle:
        x, term = operands[index], terms[index]
        others = [i for i in range(len(operands)) if i != index]
        factors = [operands[i] if dtype is None else operands[i].astype(dtype) for i in others]
        given = ",".join([output, *(terms[i] for i in others)])
        # The gradient is the same all along an axis whose label nothing else has.
        kept = [i for i, label in enumerate(term) if label in given and term.index(label) == i]
        spelling = f"{given}->{''.join(term[i] for i in kept)}"
        result = apply(ops.einsum, g, *map(conj, factors), subscripts=spelling, optimize=optimize)
        if len(kept) < x.ndim:
            result = result[tuple(slice(None) if i in kept else None for i in range(x.ndim))]
        for axis, label in enumerate(term):
            if (first := term.index(label)) != axis:  # only a diagonal was read
                result = masked(result, positions(x, first) == positions(x, axis))
        return result

    return [functools.partial(of_operand, index) for index in range(len(operands))]
