"""The specs of a pack op's results, as JSON: `[dtype, shape, order, is_scalar]` for each.

What is not known yet is null. They travel with the op, so that a saved function can be read and
checked where its pack is not installed.
"""

import functools
import json
from collections.abc import Sequence

from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.attributes import as_int, as_ints
from teletensor_protocol.errors import InvalidValueError, LimitError
from teletensor_protocol.specs import Spec

_MAX_LENGTH = 1 << 16


def write(results: Sequence[Spec]) -> str:
    rows = [
        [
            None if x.dtype is None else dtypes.NAMES[x.dtype],
            x.shape and [None if n is None else int(n) for n in x.shape],
            x.order,
            x.form == specs.NUMPY_SCALAR,
        ]
        for x in results
    ]
    return json.dumps(rows, separators=(",", ":"))


def read(text: str) -> list[Spec]:
    """With no text there is one result, of which nothing is known."""
    if len(text) > _MAX_LENGTH:
        raise LimitError("it has too many results")
    try:
        return list(_read(text)) if text else [specs.UNKNOWN]
    except (ValueError, TypeError, RecursionError) as error:
        raise InvalidValueError(f"the attribute `results` is malformed: {error}") from None


@functools.lru_cache(maxsize=64)
def _read(text: str) -> tuple[Spec, ...]:
    found = []
    for name, sizes, order, is_scalar in json.loads(text):
        shape = None if sizes is None else tuple(None if n is None else as_int(n) for n in sizes)
        axes = None if order is None else shapes.permutation(as_ints(order), len(shape or ()))
        spec = specs.dense(shape, None if name is None else dtypes.named(name), axes)
        found.append(spec._replace(form=specs.NUMPY_SCALAR) if is_scalar and shape == () else spec)
    return tuple(found)
