"""`scipy.spatial.distance`: the distances between the rows of matrices."""

from typing import Any

from teletensor.scipy import _serving
from teletensor.scipy._outputs import Output, is_array
from teletensor.scipy._serving import Call
from teletensor_protocol import shapes, specs
from teletensor_protocol.errors import InvalidValueError

_module = _serving.Module(globals())


def _rows(call: Call, parameter: str) -> tuple[int | None, int | None]:
    shape = call.spec(parameter).shape
    if shape is not None and len(shape) != 2:
        raise InvalidValueError(f"{parameter} must be a 2-dimensional array, not of shape {shape}")
    return shape or (None, None)


def _distances(call: Call, shape: tuple[int | None, ...]) -> Any:
    """The dtype is left open, since it goes by the metric and by SciPy's version."""
    if not is_array(out := call["out"]) or callable(call["metric"]):
        return call.run(specs.dense(shape, None))
    output = Output(call, "out")
    if not shapes.compatible(shape, output.spec.shape) or out.dtype != float:
        raise InvalidValueError(f"out has to be float64 of shape {shape}")
    call.given["out"] = None
    output.write(call.run(specs.dense(shape, None)))
    return out


@_module.serves("cdist")
def _cdist(call: Call) -> Any:
    (m, width), (n, other_width) = _rows(call, "XA"), _rows(call, "XB")
    if None not in (width, other_width) and width != other_width:
        raise InvalidValueError("XA and XB must have the same number of columns")
    return _distances(call, (m, n))


@_module.serves("pdist")
def _pdist(call: Call) -> Any:
    n, _ = _rows(call, "X")
    return _distances(call, (None if n is None else n * (n - 1) // 2,))


@_module.serves("squareform")
def _squareform(call: Call) -> Any:
    x = call.spec("X")
    rank = None if x.shape is None else {1: 2, 2: 1}.get(len(x.shape))
    return call.run(specs.dense((None,) * rank if rank else None, x.dtype))
