"""The one op through which all the ops of packs run."""

from teletensor_protocol import dtypes, errors
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops._op import op
from teletensor_protocol.ops._traits import Signals, can_raise
from teletensor_protocol.packs import results as declared
from teletensor_protocol.specs import Spec

_ANY_ERROR = can_raise(
    *(errors.InvalidValueError, errors.InvalidTypeError, errors.InvalidIndexError),
    *(errors.InvalidAxisError, errors.LinearAlgebraError, errors.NumberOverflowError),
    *(errors.DivisionByZeroError, errors.StateError, errors.UnsupportedError),
    *(errors.OutOfMemoryError, errors.FileMissingError, errors.AccessDeniedError),
    *(errors.InvalidKeyError, errors.FailedAssertionError),
)


@op(accepts=dtypes.ANY_KIND, raises=_ANY_ERROR, signals=Signals.NEVER)
def pack_op(
    *inputs: Spec,
    name: str,
    arguments: str = "",
    results: str = "",
    has_gradient: bool = False,
    gradients: Ints | None = None,
) -> list[Spec]:
    """Calls the op `name`, which is "PACK.OP". The server checks its results when it has them.

    With `gradients` it gives those of the inputs at these positions. It then takes the op's inputs,
    its results, and the gradient of each result.
    """
    return declared.read(results)
