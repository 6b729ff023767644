"""Makes a kernel of an op's reference, which is the NumPy function that defines it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from teletensor_protocol.ops import Op


def is_oversized(operand: Any) -> bool:
    return type(operand) is int and not -(2**63) <= operand < 2**64


def from_reference(op: Op) -> Callable[..., Any]:
    """NumPy can answer with a view of an input, which an update could then reach; or with a
    small part of a large temporary, which would stay in memory without being counted.
    """
    reference = op.reference
    assert reference, f"{op.name} has no kernel"

    def own(result: Any, inputs: Sequence[Any]) -> Any:
        if not isinstance(result, np.ndarray):
            return result
        holder = result.base
        if holder is None:
            is_borrowed = any(result is x for x in inputs)
        else:
            # A dtype of records, as `unique` makes, can be larger than the array.
            is_whole = isinstance(holder, np.ndarray) and holder.nbytes == result.nbytes
            is_borrowed = (
                not is_whole
                or holder.dtype.kind == "V"
                or any(np.may_share_memory(result, x) for x in inputs if isinstance(x, np.ndarray))
            )
        return result.copy("K") if is_borrowed else result

    def kernel(*arrays: Any, **keywords: Any) -> Any:
        inputs = (*arrays, *keywords.values())
        if type(initial := keywords.get("initial")) is np.ndarray:
            keywords["initial"] = initial[()]  # NumPy checks that a scalar fits, and casts an array
        try:
            results = reference(*arrays, **keywords)
        except AttributeError:  # NumPy made a Python object of it, and took that for an array
            if any(map(is_oversized, inputs)):
                raise OverflowError("an integer does not fit in 64 bits") from None
            raise
        if isinstance(results, tuple | list):
            owned = [own(result, inputs) for result in results]
            return owned[0] if len(owned) == 1 else owned
        return own(results, inputs)

    return kernel
