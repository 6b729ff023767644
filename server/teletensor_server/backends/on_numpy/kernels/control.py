"""The one control op that looks at values. The executor runs the others."""

from teletensor_protocol.dtypes import Array
from teletensor_protocol.errors import FailedAssertionError
from teletensor_server.backends.on_numpy.kernels.summary import summarize
from teletensor_server.backends.on_numpy.kernels.table import kernel


@kernel("assert")
def _assert(condition: Array, *data: Array, message: str = "") -> list[Array]:
    if not condition.all():
        shown = [summarize(x) for x in data[:8]]
        raise FailedAssertionError(" ".join([message or "the condition is false", *shown]))
    return []
