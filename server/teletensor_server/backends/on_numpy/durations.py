"""About the longest that each NumPy kernel takes, since a kernel that has begun cannot be stopped.

An estimate that is too high costs a fork, and one that is too low delays a stop. So the rates are
those of a slow machine, on unkind layouts. `benchmarks/scratch.py --seconds` checks them.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from teletensor_protocol import ops
from teletensor_protocol.dtypes import DType, as_numbers
from teletensor_protocol.layout import Ints
from teletensor_protocol.ops import Attrs, Effect, Op
from teletensor_protocol.ops.linear_algebra import einsum_strategy
from teletensor_protocol.specs import Spec
from teletensor_server.backends.on_numpy import special_limits

# All times below are in nanoseconds.
PER_BYTE = 0.5  # of new memory
_PER_CALL = 3000  # of NumPy, from a loop in Python
_PER_LANE = 40  # of an inner loop
_OUT_OF_ORDER = 8  # for an element that is far from the last
_USUAL, _PER_SLOW_ELEMENT = 30, 500
# For an element, by op. Those that are left out take the usual.
_PER_ELEMENT = {
    name: time
    for time, names in {
        0: "zeros",
        1: "ones full full_like eye arange copy reshape_like concat stack reinterpret roll astype "
        "matmul dot inner_product vecdot matvec vecmat multi_dot tensordot tile tril triu pad "
        "add subtract multiply negative positive real imag conj square sum prod min max all any "
        "mean argmin argmax count_nonzero equal not_equal less less_equal greater greater_equal "
        "logical_and logical_or logical_xor logical_not maximum minimum isnan isinf isfinite",
        5: "cumsum cumprod where abs divide sqrt clip sum_like var std einsum norm vector_norm "
        "nonzero repeat constant delete",
        12: "exp log tanh random_sample gather take linspace",
        60: "nn_standardize",
        150: "sort argsort lexsort pow float_power i0 gcd lcm nn_erf nn_erfc nn_gelu histogram "
        "histogramdd unwrap geomspace fft ifft rfft irfft hfft ihfft fftn ifftn rfftn irfftn "
        "quantile nanquantile percentile nanpercentile nanmedian fmod remainder divmod "
        "floor_divide",
        400: "searchsorted digitize interp unique random_choice",
        1000: "isin intersect1d setdiff1d setxor1d",
    }.items()
    for name in names.split()
}
_QUICK_DRAWS = ("random", "uniform", "integers", "normal", "standard_normal")
# How much slower than other numbers. NumPy emulates halves.
_SLOWNESS = {"e": 8, "F": 4, "D": 4}
# These keep the GIL, as do products and decompositions whose results are small.
_WITH_GIL = {"repeat", "tile", "scatter", "unique", "isin", "intersect1d", "setdiff1d", "setxor1d"}
_LEAST_RESULT_WITHOUT_GIL = 501
UNDERFLOW_SLOWNESS, _SAMPLE_SIZE = 60, 256


class Duration(NamedTuple):
    seconds: float
    is_linear: bool  # most of it goes by the size of the largest array
    holds_gil: bool


class _Call(NamedTuple):
    name: str
    size: int  # of the first result
    dtype: DType


_MORE: dict[str, Callable[..., float]] = {}  # the time beyond one pass over the elements


def estimate(op: Op, attrs: Attrs, inputs: Sequence[Spec], outputs: list[Spec]) -> Duration:
    """Results whose size depends on data are left out."""
    positional, keywords = op.arguments(inputs, attrs)
    results, name = [x for x in outputs if x.is_known], op.name
    if op.effect is Effect.UPDATE:
        shape = keywords.get("shape", inputs[0].shape)
        target = Spec(shape, inputs[0].dtype, keywords.get("strides", inputs[0].strides))
        positional, results = [target, *positional[2:]], []
        if op is ops.strided.scatter:
            target = ops.selection.picked(target, keywords["index"], positional[2:])
        arrays = [target if target.is_known else positional[0], *positional[1:]]
        name = name if op is ops.strided.scatter else keywords.get("combine") or "copy"
    elif name in ("gather", "take", "take_along_axis") and results:
        arrays = [*inputs[1:], *results]
    else:
        arrays = [*inputs, *results]
    arrays = [x for x in arrays if x.shape]
    rate = _PER_ELEMENT.get(name, _USUAL)
    if op is ops.special.scipy_special:
        if keywords["function"] not in special_limits.QUICK:  # it goes by the values
            return Duration(math.inf, False, False)
        rate = special_limits.QUICK_ELEMENT
    elif op is ops.random.random_sample:
        is_quick = keywords["distribution"] in _QUICK_DRAWS and not any(x.shape for x in inputs[1:])
        rate = rate if is_quick else _PER_SLOW_ELEMENT
    elif name == "scatter" and keywords.get("combine"):  # `at` casts each element by itself
        is_alike = all(x.dtype == inputs[0].dtype for x in inputs[2:3] if x.shape)
        rate = rate if is_alike else _PER_SLOW_ELEMENT
    elif "where" in keywords:
        rate += _USUAL
    elif name in ("cumsum", "cumprod", "accumulate"):  # lane by lane, across memory
        rate += _USUAL * (len(inputs[0].shape) > 1)
    elif name.endswith(("fft", "fftn")):
        rate *= 1 if all(_is_smooth(n) for x in arrays for n in x.shape) else 3
    slowness = max(
        (_SLOWNESS.get(x.dtype.char, 1) for x in (*inputs, *results) if x.dtype is not None),
        default=1,
    )
    linear = rate and max(
        (_size(x) * (rate * slowness + _going_over(x)) for x in arrays), default=0
    )
    linear += rate and PER_BYTE * sum(x.nbytes for x in results)
    more = 0.0
    if op.name in _MORE:
        numbers = [as_numbers(x.dtype) for x in inputs if x.shape]
        dtype = keywords.get("dtype") or np.result_type(bool, *numbers)
        call = _Call(op.name, _size(outputs[0]) if outputs[0].is_known else 0, np.dtype(dtype))
        more = _MORE[op.name](call, *positional, **keywords)
    is_small = all(_size(x) < _LEAST_RESULT_WITHOUT_GIL for x in results)
    holds_gil = op.name in _WITH_GIL or bool(more and is_small)
    return Duration((linear + more) / 1e9, more <= linear, holds_gil)


def _size(x: Spec) -> int:
    return int(math.prod(x.shape))


def _is_smooth(length: int) -> bool:
    """A transform of a length with a large prime factor is made of several longer ones."""
    return length < 64 or pow(math.factorial(47), 64, length) == 0


def slowness_of(arrays: Sequence[Any]) -> float:
    """Arithmetic that underflows is slow. This goes by a sample of the elements."""
    share = 0.0
    for x in arrays:
        if isinstance(x, np.ndarray) and x.dtype.char in "fdFD" and x.size:
            sample = np.abs(x.flat[:: x.size // _SAMPLE_SIZE | 1])
            is_tiny = (sample > 0) & (sample < np.sqrt(np.finfo(x.dtype).tiny))
            share = max(share, float(is_tiny.mean()))
    return 1 + share * (UNDERFLOW_SLOWNESS - 1)


def _going_over(x: Spec) -> float:
    """For an element: NumPy's loops are slow over short lanes, and across memory."""
    lanes = [(n, stride) for n, stride in zip(x.shape, x.strides, strict=True) if n > 1]
    if not lanes:
        return 0
    length, stride = lanes[-1]
    return float(_PER_LANE / length + _OUT_OF_ORDER * (abs(stride) > 1))


def _beyond(names: str) -> Callable[[Callable[..., float]], Callable[..., float]]:
    def add(function: Callable[..., float]) -> Callable[..., float]:
        _MORE.update(dict.fromkeys(names.split(), function))
        return function

    return add


def _term(dtype: DType, *, is_blocked: bool) -> float:
    """A multiplication and an addition. Only BLAS's products of matrices stay in the cache."""
    if dtype.char in "fdFD":
        return (0.06 if is_blocked else 1) * _SLOWNESS.get(dtype.char, 1)
    return 3 * _SLOWNESS.get(dtype.char, 1)


@_beyond("matmul dot inner_product vecdot matvec vecmat")
def _product(call: _Call, x1: Spec, x2: Spec, **attrs: Any) -> float:
    if not (x1.shape and x2.shape):
        return 0
    summed = x1.shape[attrs.get("axis", -2 if attrs.get("transpose_a") else -1)]
    ranks = len(x1.shape), len(x2.shape)
    is_stack = call.name == "matmul" and min(ranks) > 1
    are_matrices = is_stack or (call.name in ("dot", "inner_product") and ranks == (2, 2))
    # Older versions of NumPy leave BLAS for a matrix that it cannot step through.
    suits = all(1 in x.strides[-2:] and 0 not in x.strides[-2:] for x in (x1, x2))
    term = _term(call.dtype, is_blocked=are_matrices and suits)
    if call.name == "dot" and max(ranks) > 2:  # one call of BLAS for each element
        return float(call.size * summed * 8)
    return float(call.size * summed * (term if suits or not are_matrices else max(term, 3)))


@_beyond("tensordot")
def _tensordot(call: _Call, x1: Spec, x2: Spec, *, axes1: Ints, axes2: Ints) -> float:
    summed = math.prod(x1.shape[axis] for axis in axes1)
    return float(call.size * summed * _term(call.dtype, is_blocked=True))


@_beyond("multi_dot")
def _multi_dot(call: _Call, *arrays: Spec) -> float:
    """Finding the order is a loop in Python, and that order is no worse than from either end."""
    ends = (*arrays[0].shape[-2:-1], 1)[0], (*arrays[-1].shape[1:], 1)[0]
    terms = min(ends) * sum(map(_size, arrays))
    return float(terms * _term(call.dtype, is_blocked=True) + len(arrays) ** 3 * _PER_CALL)


@_beyond("einsum")
def _einsum(
    call: _Call,
    *operands: Spec,
    subscripts: str,
    optimize: str | None = None,
    path: Ints | None = None,
    **_: Any,
) -> float:
    stand_ins = [np.broadcast_to(0, x.shape) for x in operands]
    strategy = einsum_strategy(optimize, len(operands), path)
    report = np.einsum_path(subscripts, *stand_ins, optimize=strategy)[1]
    [count] = re.findall(r"Optimized FLOP count:\s*(\S+)", report)
    return float(count) * _SLOWNESS.get(call.dtype.char, 1) * (1 if len(operands) < 3 else 2)


def _factoring(x: Spec, weight: float) -> float:
    """In double precision. The weight is the number of terms over that of a product."""
    rows, columns = (1, 1, *x.shape)[-2:]
    terms = _size(x) * min(rows, columns) * weight * (4 if x.dtype.kind == "c" else 1)
    matrices = _size(x) // max(rows * columns, 1)
    return float(0.06 * terms + weight * (10 * _size(x) + 200 * matrices))


_WEIGHTS = {"cholesky": 0.6, "det": 1, "slogdet": 1, "inv": 3, "qr": 6, "eigvalsh": 6, "eigh": 12}
_WEIGHTS |= {"matrix_rank": 15, "condition_number": 15, "svd": 30, "pinv": 35}
_WEIGHTS |= {"eigvals": 50, "eig": 80}


@_beyond(" ".join(_WEIGHTS))
def _decomposing(call: _Call, x: Spec, **attrs: Any) -> float:
    """A complete factor is as large as the longer side makes it."""
    is_complete = call.name in ("svd", "qr")
    completing = is_complete * call.size * min(x.shape[-2:]) * 0.3
    return _factoring(x, _WEIGHTS[call.name]) + float(completing)


@_beyond("solve lstsq")
def _solving(call: _Call, a: Spec, b: Spec, **_: Any) -> float:
    """`solve` factors its matrix again for each member of a stack on the right."""
    repeats = max(math.prod(b.shape[:-2]), call.size // max(_size(b), 1), 1)
    repeats = max(repeats // max(math.prod(a.shape[:-2]), 1), 1)
    weight = 1 if call.name == "solve" else 30
    return _factoring(a, weight * repeats) + float(max(call.size, _size(b)) * a.shape[-1] * 0.5)


@_beyond("norm")
def _norm(call: _Call, x: Spec, *, ord: Any = None, axis: Ints | None = None, **_: Any) -> float:
    lengths = [x.shape[i] for i in axis] if axis else x.shape
    is_spectral = len(lengths) == 2 and ord in (2, -2, "nuc")
    return float(_size(x) * (4 * min(lengths) + 1000) if is_spectral else 0)


@_beyond("matrix_power")
def _matrix_power(call: _Call, x: Spec, *, n: int) -> float:
    products = 2 * abs(n).bit_length() + 3 * (n < 0)
    return float(products * _size(x) * (x.shape[-1] * _term(x.dtype, is_blocked=True) + 10))


@_beyond("cov corrcoef")
def _covariance(call: _Call, x: Spec, **_: Any) -> float:
    dtype = np.result_type(call.dtype, np.float32)
    return float(_size(x) * x.shape[0] * _term(dtype, is_blocked=True))


@_beyond("convolve correlate polymul")
def _sliding(call: _Call, x1: Spec, x2: Spec, **_: Any) -> float:
    terms = (call.size or _size(x1) + _size(x2)) * min(_size(x1), _size(x2))
    return terms * _term(call.dtype, is_blocked=False)


@_beyond("polyval")
def _polyval(call: _Call, coefficients: Spec, x: Spec) -> float:
    each = 5 * call.size * _SLOWNESS.get(call.dtype.char, 1) + _PER_CALL
    return float((*coefficients.shape, 1)[0] * each)


@_beyond("polydiv")
def _polydiv(call: _Call, x1: Spec, x2: Spec) -> float:
    return _size(x1) * (10 * _size(x2) + 10 * _PER_CALL)


@_beyond("poly_from_roots")
def _poly_from_roots(call: _Call, zeros: Spec) -> float:
    count = (*zeros.shape, 1)[0]
    return _factoring(zeros, _WEIGHTS["eigvals"]) + float(count * (30 * count + 3 * _PER_CALL))


@_beyond("roots")
def _roots(call: _Call, coefficients: Spec) -> float:
    companion = coefficients._replace(shape=(_size(coefficients),) * 2)
    return _factoring(companion, _WEIGHTS["eigvals"])


@_beyond("polyfit")
def _polyfit(call: _Call, x: Spec, y: Spec, *, deg: int, **_: Any) -> float:
    return _solving(call._replace(name="lstsq"), x._replace(shape=(_size(x), deg + 1)), y)


@_beyond("quantile percentile nanquantile nanpercentile nanmedian")
def _quantiles(call: _Call, x: Spec, q: Spec | None = None, **attrs: Any) -> float:
    """Some go lane by lane in Python, and each quantile can take a pass of its own."""
    count = _size(q) if q else 1
    is_by_lane = call.name.startswith("nan") or "weights" in attrs
    return is_by_lane * call.size / max(count, 1) * 50 * _PER_CALL + 5 * count * _size(x)


@_beyond("partition argpartition")
def _partition(call: _Call, x: Spec, *kth: Spec, **attrs: Any) -> float:
    return 10 * _size(x) * max(np.size(attrs.get("kth", 0)), *map(_size, kth), 1)


@_beyond("lexsort histogramdd choose")
def _over_each(call: _Call, *arrays: Spec, **_: Any) -> float:
    return len(arrays) * 150 * max(call.size, *map(_size, arrays))


@_beyond("histogram")
def _histogram(call: _Call, x: Spec, *, estimator: str | None = None, **inputs: Any) -> float:
    """Each block of 65,536 elements meets all the edges. Stone's rule tries many counts."""
    edges = _size(inputs["edges"]) if inputs.get("edges") else 0
    counts = max(100, math.sqrt(_size(x))) if estimator == "stone" else 0
    return _size(x) * (edges * 50 / 65536 + counts * 15)


@_beyond("unique")
def _unique(call: _Call, x: Spec, *, axis: int | None = None, **_: Any) -> float:
    """With an axis it sorts records, field by field."""
    if axis is None:
        return 0
    return float(5000 * x.shape[axis] + 1000 * _size(x) + 10_000 * _size(x) / max(x.shape[axis], 1))


@_beyond("reduceat")
def _reduceat(call: _Call, x: Spec, starts: Spec, **_: Any) -> float:
    """Starts that go back and forth have it reduce the whole axis many times."""
    return 2 * _size(x) * _size(starts)


@_beyond("pad")
def _pad(call: _Call, x: Spec, *, widths: Ints, mode: str = "constant", **_: Any) -> float:
    """Some modes add one period at a time."""
    turns = max(widths, default=0) / max(min(x.shape, default=1) - 1, 1)
    return 0 if mode == "constant" else _USUAL * call.size + 5 * _PER_CALL * turns


@_beyond("random_sample")
def _drawing(call: _Call, state: Spec, *parameters: Spec, distribution: str, **_: Any) -> float:
    if distribution != "multivariate_normal":
        return 0
    return _factoring(parameters[1], 40) + float(call.size * parameters[1].shape[-1] * 0.1)


@_beyond("random_choice")
def _choice(call: _Call, state: Spec, *, population: int, replace: bool = True, **_: Any) -> float:
    return 0 if replace else 50 * min(population, 50 * call.size)


@_beyond("nn_conv2d nn_conv2d_input_gradient nn_conv2d_filter_gradient")
def _convolution(call: _Call, x: Spec, filters: Spec, *gradient: Spec, **_: Any) -> float:
    positions = (_size(gradient[0]) if gradient else call.size) / max(filters.shape[3], 1)
    patch = math.prod(filters.shape[:3])
    return float(positions * (5 * patch + 0.1 * _size(filters)) + patch * _PER_CALL)


@_beyond("nn_max_pool nn_max_pool_gradient nn_max_pool_select nn_avg_pool nn_avg_pool_gradient")
def _pooling(call: _Call, x: Spec, *others: Spec, window: Ints, **_: Any) -> float:
    return sum(window) * (5 * max(call.size, _size(x)) + _PER_CALL)
