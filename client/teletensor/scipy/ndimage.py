"""`scipy.ndimage`: filters, morphology, interpolation and measurements of images.

The functions that take a callable run here.
"""

import math
import operator
from typing import Any

import numpy as np

from teletensor._handles.apply import handles_in, has_data
from teletensor._handles.handle import TensorHandle
from teletensor.scipy import _fetching, _regions, _serving
from teletensor.scipy._outputs import Output, is_array
from teletensor.scipy._serving import Call, is_remote
from teletensor_protocol import dtypes, shapes, specs
from teletensor_protocol.errors import InvalidValueError, StateError, translating
from teletensor_protocol.specs import Spec

_module = _serving.Module(globals())

_INT32, _UINT32, _COMPLEX64 = map(dtypes.canonical, ("int32", "uint32", "complex64"))
# With `output=input`, these read what they have already written.
_SPOILING = """laplace gaussian_laplace gaussian_gradient_magnitude morphological_laplace
white_tophat black_tophat map_coordinates affine_transform shift zoom rotate""".split()  # noqa: SIM905


def _name(call: Call) -> str:
    return call.name.rpartition(".")[2]


def _image(call: Call, shape: Any, dtype: Any, *, returns_output: bool = True) -> Any:
    """For a function that gives a new array of this shape and dtype, or fills its `output`."""
    if not is_array(call["output"]):
        return call.run(specs.dense(shape, dtype))
    spoils_input = _name(call) in _SPOILING or _has_complex_weights(call)
    output = Output(call, "output", spoils_input=spoils_input)
    if not shapes.compatible(shape, output.spec.shape):
        raise StateError(f"{_name(call)}: output shape not correct")
    output.write(call.run(output.spec))
    return output.array if returns_output else None


def _has_complex_weights(call: Call) -> bool:
    return "weights" in call.given and _kind(call.spec("weights").dtype) == "c"


def _kind(dtype: Any) -> str | None:
    return None if dtype is None else dtype.kind


def _asked_dtype(call: Call, default: Any) -> Any:
    if call["output"] is None or is_array(call["output"]):
        return default
    with translating(_name(call)):
        return dtypes.canonical(np.dtype(call["output"]))


def _filtered_dtype(call: Call) -> Any:
    given = [call.spec(x).dtype for x in ("input", "weights") if x in call.given]
    dtype = _asked_dtype(call, given[0])
    if any(x is None for x in given):
        return None
    is_promoted = any(x.kind == "c" for x in given) and dtype.kind != "c"
    return dtypes.canonical(np.promote_types(dtype, _COMPLEX64)) if is_promoted else dtype


@_module.serves(
    """correlate correlate1d convolve convolve1d gaussian_filter gaussian_filter1d gaussian_laplace
    gaussian_gradient_magnitude laplace prewitt sobel uniform_filter uniform_filter1d minimum_filter
    minimum_filter1d maximum_filter maximum_filter1d median_filter percentile_filter rank_filter
    grey_erosion grey_dilation grey_opening grey_closing white_tophat black_tophat spline_filter
    spline_filter1d shift"""
)
def _filter(call: Call) -> Any:
    return _image(call, call.spec("input").shape, _filtered_dtype(call))


@_module.serves("morphological_gradient morphological_laplace")
def _difference(call: Call) -> Any:
    """As with the binary ones, SciPy takes no notice of an `output` that is a dtype."""
    return _image(call, *call.spec("input")[:2])


@_module.serves(
    """binary_erosion binary_dilation binary_opening binary_closing binary_propagation
    binary_hit_or_miss binary_fill_holes"""
)
def _binary(call: Call) -> Any:
    returns_output = _name(call) not in ("binary_hit_or_miss", "binary_fill_holes")
    return _image(call, call.spec("input").shape, dtypes.BOOL, returns_output=returns_output)


@_module.serves("iterate_structure")
def _iterate_structure(call: Call) -> Any:
    structure, turns, origin = call.spec("structure"), int(call["iterations"]), call["origin"]
    call.given["origin"] = None
    if turns < 2:
        return call.run(specs.dense(structure.shape, structure.dtype))
    shape = structure.shape and tuple(n and turns * (n - 1) + 1 for n in structure.shape)
    found = call.run(specs.dense(shape, dtypes.BOOL))
    if origin is None:
        return found
    return found, [turns * x for x in _for_each_axis(call, origin, found.ndim)]


def _for_each_axis(call: Call, value: Any, rank: int) -> list[Any]:
    listed = list(value) if np.ndim(value) else [value] * rank
    if len(listed) != rank:
        raise StateError(f"{_name(call)}: sequence argument must have length equal to input rank")
    return listed


@_module.serves("fourier_gaussian fourier_uniform fourier_ellipsoid fourier_shift")
def _fourier(call: Call) -> Any:
    shape, dtype = call.spec("input")[:2]
    kept, other = ("FD", dtypes.COMPLEX128) if "shift" in call.name else ("fFD", dtypes.FLOAT64)
    return _image(
        call, shape, _asked_dtype(call, dtype if dtype is None or dtype.char in kept else other)
    )


@_module.serves("distance_transform_edt distance_transform_cdt distance_transform_bf")
def _distances(call: Call) -> Any:
    shape, method = call.spec("input").shape, call.name.rpartition("_")[2]
    if method == "edt" and shape == ():
        shape = (1,)
    dtype = _INT32 if method == "cdt" else dtypes.FLOAT64
    if method == "bf" and str(call["metric"]).lower() != "euclidean":
        dtype = _UINT32
    results = {
        "distances": specs.dense(shape, dtype),
        "indices": specs.dense(None if shape is None else (len(shape), *shape), _INT32),
    }
    outputs = [
        # Two of them look their results up in the array of indices that they are given.
        Output(call, x, is_read=x == "indices" and method != "edt")
        for x in results
        if is_array(call[x])
    ]
    new = [x for name, x in results.items() if call[f"return_{name}"] and call[name] is None]
    found = call.run([*(x.spec for x in outputs), *new] or [specs.UNKNOWN])
    for output in outputs:
        output.write(found.pop(0))
    return tuple(found) if len(found) > 1 else found[0] if found else None


# ---- Interpolation


@_module.serves("map_coordinates")
def _map_coordinates(call: Call) -> Any:
    shape = call.spec("coordinates").shape
    if not isinstance(call["coordinates"], TensorHandle):
        call.given["coordinates"] = np.asarray(call["coordinates"])  # a list could be huge as text
    return _image(call, shape and shape[1:], _filtered_dtype(call))


@_module.serves("affine_transform")
def _affine_transform(call: Call) -> Any:
    shape = call["output_shape"]
    if shape is None:
        shape = call.spec("output" if is_array(call["output"]) else "input").shape
    else:
        with translating("affine_transform"):
            shape = call.given["output_shape"] = tuple(map(_as_length, shape))
    return _image(call, shape, _filtered_dtype(call))


def _as_length(n: Any) -> int:
    if (length := operator.index(n)) < 0:
        raise InvalidValueError("negative dimensions are not allowed")
    return length


@_module.serves("zoom")
def _zoom(call: Call) -> Any:
    shape = call.spec("input").shape
    if shape and is_remote(call["zoom"]):
        shape = (None,) * len(shape)
    elif shape:
        pairs = zip(shape, _for_each_axis(call, call["zoom"], len(shape)), strict=True)
        with translating("zoom"):
            shape = tuple(None if n is None else _as_length(round(n * by)) for n, by in pairs)
    return _image(call, shape, _filtered_dtype(call))


@_module.serves("rotate")
def _rotate(call: Call) -> Any:
    shape = call.spec("input").shape
    if shape and call["reshape"]:
        shape = _rotated(shape, call["angle"], call["axes"]) or (None,) * len(shape)
    return _image(call, shape, _filtered_dtype(call))


def _rotated(shape: Any, angle: Any, axes: Any) -> Any:
    """None if a length is not known, or so near a half that the server might round it otherwise."""
    if handles_in([angle, axes]):
        return None
    try:
        (i, j), lengths = (range(len(shape))[int(axis)] for axis in axes), list(shape)
        cos, sin = (abs(f(math.radians(float(angle) % 360))) for f in (math.cos, math.sin))
        for a, b in ((i, j), (j, i)):
            lengths[a] = int(span := cos * shape[a] + sin * shape[b] + 0.5)
            if i == j or abs(span - round(span)) < 1e-6 * span:
                return None
    except (TypeError, ValueError, IndexError):
        return None
    return tuple(lengths)


# ---- Regions


@_module.serves("label")
def _label(call: Call) -> Any:
    """It waits for the count, which as a handle would promote other dtypes than an int does."""
    shape, count = call.spec("input").shape, specs.computed((), dtypes.INT64)
    if is_array(call["output"]):
        output = Output(call, "output")
        labels, n = call.run((output.spec, count))
        output.write(labels)
        return _as_int(n)
    labels, n = call.run(
        (specs.dense(shape, _asked_dtype(call, _label_dtype(call.spec("input")))), count)
    )
    return labels, _as_int(n)


def _label_dtype(x: Spec) -> Any:
    if (shape := shapes.known(x.shape)) is None:
        return None
    return dtypes.INT64 if math.prod(shape) >= 2**31 - 2 else _INT32


def _as_int(n: TensorHandle) -> Any:
    return int(n) if has_data(n) and n._device_target().part_count == 1 else n


@_module.serves("watershed_ift")
def _watershed(call: Call) -> Any:
    return _image(call, call.spec("input").shape, call.spec("markers").dtype)


_module.serves("sum sum_labels mean variance standard_deviation minimum maximum median")(
    _regions.statistic
)
_module.serves("center_of_mass minimum_position maximum_position")(_regions.points)
_module.serves("extrema")(_regions.extrema)
_module.serves("histogram")(_regions.histogram)
_module.serves("find_objects")(_regions.find_objects)
_module.serves("value_indices")(_regions.value_indices)
_fetching.add_the_rest(globals(), _module.original)
