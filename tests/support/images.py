"""Calls of `scipy.ndimage`, as text, and their comparison with SciPy's own results."""

import warnings

import numpy as np
import scipy
from scipy import ndimage as theirs

import teletensor as tt
from support.comparisons import assert_equal_arrays, on_the_server
from support.modes import SAME_NUMPY
from teletensor.scipy import ndimage as ours

MODES = ("reflect", "constant", "nearest", "mirror", "wrap", "grid-wrap", "grid-constant")
HAS_AXES = tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 15)
_RNG = np.random.default_rng(0)
CONSTANTS = {"w": _RNG.normal(size=(3, 4)), "cross": theirs.generate_binary_structure(2, 1)}
# Each can be cut, and takes `x`, `u` and `m` of two axes: floats, bytes and a mask.
FILTERS = [
    *(f"nd.gaussian_filter(x, (1, 1.5), mode='{mode}', cval=2)" for mode in MODES),
    *(f"nd.convolve(x, w, mode='{mode}', cval=2, origin=(1, -2))" for mode in MODES),
    "nd.gaussian_filter(u, 1, (0, 1), np.float32, ['wrap', 'mirror'], radius=(2, 5))",
    "nd.gaussian_filter1d(x, 2, 0, 1), nd.gaussian_filter(x.T, 1, axes=-1)",
    "nd.gaussian_laplace(x, 1, truncate=2), nd.gaussian_gradient_magnitude(x, 1, mode='wrap')",
    "nd.sobel(u, 0, 'i2'), nd.prewitt(x, mode=['wrap', 'nearest']), nd.laplace(x)",
    "nd.correlate(x, w * 1j), nd.correlate1d(u, [1, 2], 0), nd.convolve1d(x, w[0], origin=1)",
    "nd.uniform_filter(x, (4, 5), mode='wrap'), nd.uniform_filter1d(x, 9, 0)",
    "nd.maximum_filter(np.where(m, x, np.nan), 4), nd.minimum_filter1d(u, 5, origin=-2)",
    "nd.minimum_filter(x, footprint=cross), nd.maximum_filter1d(x, 3, 0)",
    "nd.median_filter(x, 3, mode='wrap'), nd.rank_filter(u, -2, (2, 3))",
    "nd.percentile_filter(x, 30, footprint=cross), nd.spline_filter1d(u, 3, 0)",
    "nd.grey_erosion(x, structure=w), nd.grey_dilation(u, (2, 4)), nd.grey_opening(x, 3)",
    "nd.grey_closing(u, 2, mode='wrap'), nd.white_tophat(x, 3), nd.black_tophat(m, 3)",
    "nd.morphological_gradient(u, 3, output=np.float64), nd.morphological_laplace(x, (2, 3))",
    "nd.binary_erosion(m, border_value=1), nd.binary_dilation(~m, iterations=3, mask=u > 50)",
    "nd.binary_opening(m, np.ones((2, 3))), nd.binary_closing(~m, cross, 2)",
    "nd.binary_hit_or_miss(m, [[1, 1]], [[0], [1]], origin2=(-1, 0))",
    "nd.gaussian_filter(x, 1, output=x) is x, nd.binary_erosion(m, output=u) is u, x, u",
]


def images(shape):
    rng = np.random.default_rng(1)
    x = rng.normal(size=shape)
    return {"x": x, "u": rng.integers(0, 256, shape, np.uint8), "m": x > -1}


def evaluate(code, nd, arrays):
    """The value of its last line."""
    *statements, last = code.split("; ")
    names = {"np": np, "nd": nd, **CONSTANTS, **arrays}
    exec("\n".join(statements), names)
    return eval(last, names)


def expect(code, arrays):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return evaluate(code, theirs, {name: x.copy("K") for name, x in arrays.items()})


def check(code, arrays, upload=tt.asarray):
    """`upload` takes an array, and gives its handle."""
    with on_the_server():
        found = evaluate(code, ours, {name: upload(x) for name, x in arrays.items()})
    assert_same(found, expect(code, arrays))
    return found


def assert_same(found, expected):
    if isinstance(found, tt.TensorHandle):
        promised = found._spec
        assert promised.dtype is None or promised.dtype == expected.dtype
        if SAME_NUMPY or expected.dtype != np.float64:
            assert_equal_arrays(found.resolve(), expected)
        else:  # another SciPy rounds a rotation's matrix differently
            np.testing.assert_allclose(found.resolve(), expected, 1e-13, 1e-13, strict=True)
    elif isinstance(expected, dict):
        assert list(found) == list(expected)
        assert_same(list(found.values()), list(expected.values()))
    elif isinstance(expected, tuple | list) or getattr(expected, "dtype", None) == "O":
        assert type(found) is type(expected)
        for x, y in zip(found, expected, strict=True):
            assert_same(x, y)
    elif isinstance(expected, np.ndarray | np.generic):
        # With SCIPY_ARRAY_API, SciPy makes 0-d arrays of its scalars.
        assert isinstance(found, np.ndarray if expected.ndim else np.generic)
        assert_equal_arrays(np.asarray(found), expected)
    else:
        assert (type(found), found) == (type(expected), expected)
