"""`teletensor.scipy.ndimage` gives SciPy's values, types and errors."""

import inspect
import json
import runpy

import numpy as np
import pytest
from scipy import ndimage as theirs

import teletensor as tt
from support import ROOT, flatten, images, public_type
from support.images import FILTERS, HAS_AXES, assert_same, check, evaluate, expect
from teletensor.scipy import ndimage
from teletensor_protocol.errors import NoGradientError

pytestmark = pytest.mark.usefixtures("shared_ctx")

ARRAYS = images.images((12, 15))
ARRAYS["k"] = theirs.label(ARRAYS["x"] > 0.5)[0]
STATISTICS = "sum sum_labels mean variance standard_deviation minimum maximum median".split()  # noqa: SIM905
POINTS = ["center_of_mass", "minimum_position", "maximum_position", "extrema"]
WITHOUT_WAITING = [
    "nd.binary_propagation(k == 1, mask=m), nd.binary_fill_holes(m), nd.spline_filter(u, 2)",
    "nd.fourier_gaussian(u, 2), nd.fourier_uniform(x.astype('f4'), (2, 3), 28)",
    "nd.fourier_ellipsoid(x * 1j, 2), nd.fourier_shift(x, 1.5, output=np.complex64)",
    "nd.distance_transform_edt(m, (1, 2), True, True), nd.distance_transform_cdt(m, 'taxicab')",
    "nd.distance_transform_bf(m, 'chessboard'), nd.distance_transform_cdt(m, cross, False, True)",
    "nd.zoom(u, (1.5, 0.7)), nd.zoom(x * 1j, 2, order=1, mode='nearest', grid_mode=True)",
    "nd.rotate(x, 33), nd.rotate(u[None], -90, (-1, 1)), nd.rotate(x, 10, reshape=False)",
    "nd.shift(u, (0.5, -2), np.float64), nd.affine_transform(x, w[:2, :3], output_shape=(3, 4))",
    "nd.map_coordinates(x, [[0.5, 2], [1, 3.5]]), nd.map_coordinates(w, [x, x], order=1)",
    "nd.watershed_ift(u, k), nd.iterate_structure(m[:3, :2], 2, 1), nd.histogram(x, -1, 1, 4)",
    "nd.correlate(w, x[:2, :2]), nd.gaussian_filter(x, abs(x[0, 0])), nd.sobel(x[:0])",
    "nd.median_filter(x[:2], 11, mode='nearest'), nd.median_filter(x[0], 5)",
    *(
        f"f = nd.{name}; f(u), f(x, k), f(m, k, 2), f(u, k, [3, 1, 99]), f(x, k, k[0])"
        for name in STATISTICS
    ),
]
WAITING = [
    "nd.label(m), nd.label(x > 0, np.ones((3, 3)), np.uint8), nd.label(m[:0]), nd.label(m[0, 0])",
    "nd.find_objects(k), nd.find_objects(k * 2, 5), nd.find_objects(k * 0), nd.value_indices(k)",
    "nd.value_indices(k, ignore_value=0), nd.zoom(x, abs(x[0, 0]) + 1), nd.rotate(u, x[0, 0])",
    "f = lambda i: nd.histogram(x, 0, 2, 3, k, i); f(2), f(99), f([1, 99, 2])",
    "nd.gaussian_filter(x[m], 1), nd.mean(x[m], k[m], np.unique(k)), nd.label(x[m] > 0)",
    "nd.mean(x, k * 0, np.arange(1, 1)), nd.center_of_mass(x, k, []), nd.extrema(x, k, range(0))",
    "nd.mean(x, k, range(1, 400)), nd.maximum(x, k, np.arange(400)[::-1])",
    *(
        f"f = nd.{name}; f(u), f(x, k), f(x, k, 2), f(x, k, [3, 1]), f(x, k, k[0])"
        for name in POINTS
    ),
]
OUTPUTS = [
    "nd.uniform_filter(u, 3, x) is x, x",
    "nd.sobel(x[:5], output=x[6:11]).shape, nd.zoom(w, 2, u[:6, :8], 1), x, u",
    "nd.laplace(x, x), nd.shift(u, 1.5, u, 1), nd.white_tophat(k, 3, output=k)",
    "nd.binary_fill_holes(m, output=u), nd.binary_hit_or_miss(m, output=m), u, m",
    "nd.morphological_gradient(u, 3, output=x), nd.affine_transform(u, [2, 1], output=k[:4]), k",
    "nd.label(m, output=u), nd.label(k, output=k), u, k",
    "nd.fourier_gaussian(x, 1, output=x), nd.watershed_ift(u, k, output=k)",
    "nd.distance_transform_edt(m, distances=x), x",
    "i = np.stack([k, k]); nd.distance_transform_edt(m, None, True, True, indices=i), i",
    "i = np.stack([k, k]); nd.distance_transform_bf(m, 'euclidean', None, 1, 1, x, i), i, x",
    "y = x[m]; nd.gaussian_filter(u[m], 1, output=y), y",
    "y = np.zeros((12, 15), 'f4'); nd.gaussian_filter(x, 1, output=y) is y, y",
    "y = np.zeros((12, 15), 'i2'); nd.label(m, output=y), y",
]
ERRORS = [
    "nd.gaussian_filter(x, (1, 2, 3))",
    "nd.gaussian_filter(x, 1, mode='other')",
    "nd.gaussian_filter(x.astype('f2'), 1)",
    "nd.gaussian_filter(x, 1, output=x[:3].copy())",
    "nd.gaussian_filter(x, 1, output=np.broadcast_to(u[0], u.shape))",
    "nd.gaussian_filter(x * 1j, 1, output=u)",
    "nd.gaussian_filter(x)",
    "nd.convolve(x, w, origin=3)",
    "nd.sobel(x, 2)",
    "nd.median_filter(x * 1j, 3)",
    "nd.grey_erosion(x)",
    "nd.binary_erosion(m, iterations=1.5)",
    "nd.zoom(x, (1, 2, 3))",
    "nd.zoom(x, -1)",
    "nd.rotate(x[0], 5)",
    "nd.label(m, w)",
    "nd.label(m, output=u[1:])",
    "nd.mean(x, k[1:], [1])",
    "nd.distance_transform_edt(m, return_distances=False)",
    "nd.distance_transform_cdt(m, distances=x)",
]


def round_trips(ctx, work):
    before = ctx.stats().round_trips
    work()
    return ctx.stats().round_trips - before


def handles():
    return {name: tt.asarray(x) for name, x in ARRAYS.items()}


def test_all_that_takes_arrays_and_no_callable_is_served():
    callables = {"function", "func", "derivative", "derivative2", "mapping"}
    for name in theirs.__all__:
        if inspect.isfunction(original := getattr(theirs, name)):
            signature = inspect.signature(original)
            is_served = callables.isdisjoint(signature.parameters)
            assert (name in ndimage._served) == (is_served and name != "generate_binary_structure")
            assert inspect.signature(getattr(ndimage, name)) == signature


@pytest.mark.parametrize("code", [*FILTERS, *WITHOUT_WAITING, *WAITING, *OUTPUTS])
def test_results_are_scipys(code):
    check(code, ARRAYS)


@pytest.mark.skipif(not HAS_AXES, reason="SciPy's morphology has no `axes` yet")
def test_axes():
    check("nd.binary_dilation(m, axes=0), nd.convolve(x, w[0], axes=(1,))", ARRAYS)


def test_shapes_and_dtypes_are_known_at_once(shared_ctx):
    given, found = handles(), []

    def work():
        found.extend(evaluate(code, ndimage, given) for code in [*FILTERS, *WITHOUT_WAITING])

    assert round_trips(shared_ctx, work) == 0
    assert all(x._spec.is_known for x in flatten(found) if isinstance(x, tt.TensorHandle))


@pytest.mark.parametrize("code", ERRORS)
def test_errors_are_of_scipys_types(ctx, code):
    with pytest.raises((TypeError, ValueError, RuntimeError)) as expected:
        expect(code, ARRAYS)
    with pytest.raises(public_type(expected.value)):
        evaluate(code, ndimage, handles())
        ctx.sync()


@pytest.mark.parametrize("shape", [(12, 15), (None, None)])
def test_in_a_function(shape):
    code = (
        "y = nd.gaussian_filter(x, 1); k, n = nd.label(y > 0); nd.sobel(x, output=y); "
        "y, k, n + 1, nd.mean(x, k, [1, 2]), nd.zoom(x, 2), nd.rotate(x, 20), "
        "nd.center_of_mass(x, k, [1, 2]), nd.extrema(x), nd.distance_transform_edt(k)"
    )
    f = tt.function(
        lambda x: evaluate(code, ndimage, {"x": x}), input_signature=[tt.TensorSpec(shape, "f8")]
    )
    expected = list(expect(code, ARRAYS))
    expected[2] = np.int64(expected[2])
    assert_same(list(f(tt.asarray(ARRAYS["x"]))), expected)


def test_a_function_refuses_lists_whose_length_depends_on_data():
    with pytest.raises(NotImplementedError, match="outside the function"):
        tt.function(ndimage.find_objects)(tt.asarray(ARRAYS["k"]))


def test_the_count_of_labels_is_an_int_and_its_range_is_not_uploaded(ctx):
    mask, found = tt.arange(200_000) % 2, []
    before = ctx.stats()
    labels, n = ndimage.label(mask)
    for index in (np.arange(1, n + 1), range(1, n + 1)):
        found.append(ndimage.sum_labels(mask, labels, index).sum())
    assert (json.dumps(n), tt.resolve(*found)) == ("100000", (n, n))
    after = ctx.stats()
    assert after.round_trips - before.round_trips == 2
    assert after.bytes_sent - before.bytes_sent < 10_000


@pytest.mark.parametrize("code", ["nd.find_objects(k)", *(f"nd.{f}(x, k, [1, 2])" for f in POINTS)])
def test_a_list_takes_one_round_trip(shared_ctx, code):
    given = handles()
    assert round_trips(shared_ctx, lambda: evaluate(code, ndimage, given)) == 1


def test_an_output_that_overlaps_the_input_in_part_is_refused():
    x = tt.asarray(ARRAYS["x"])
    with pytest.raises(NotImplementedError, match="overlaps input"):
        ndimage.sobel(x[1:], output=x[:-1])


def test_a_rank_filter_of_one_axis_can_change_the_dtype():
    """SciPy's own kernel writes past the end of such an output."""
    x = ARRAYS["x"].ravel()
    found = ndimage.median_filter(tt.asarray(x), 5, output=np.float32)
    assert_same(found, theirs.median_filter(x, 5).astype(np.float32))


@pytest.mark.parametrize(
    "code",
    [
        "nd.grey_erosion(x, footprint=np.ones((9, 9)), structure=w[:1, :1])",
        "nd.binary_dilation(m[:2], np.ones((15, 15)), 3, origin=(-12, 0))",
        "nd.map_coordinates(x, [[np.nan, 1e300], [np.inf, -1e19]], mode='reflect')",
        "nd.affine_transform(x, [0, 0], mode='nearest')",
        "nd.affine_transform(x, [1, 1], output_shape=(9,))",
        "nd.distance_transform_cdt(m, np.ones(3))",
        "nd.fourier_gaussian(x, [[], []])",
    ],
)
def test_arguments_that_c_would_misread_leave_the_worker_alive(ctx, code):
    given = handles()
    evaluate(code, ndimage, given).status()
    assert_same(given["x"] + 0, ARRAYS["x"])


@pytest.mark.parametrize(
    "code",
    [
        "nd.gaussian_filter(x, (1, 3), (2, 0), mode=['wrap', 'reflect'])",
        "nd.gaussian_laplace(x, 1, mode='constant', cval=3, truncate=2) + nd.laplace(x)",
        "nd.uniform_filter(x, (3, 5)) + nd.gaussian_filter1d(x, 1, 0)",
        "nd.correlate(x, w, mode='constant', origin=(1, -2))",
        "nd.convolve1d(x, w[0], 0, mode='wrap', origin=1)",
    ],
)
def test_a_linear_filters_gradient_is_its_transpose(code):
    g = ARRAYS["x"][:4, :5]
    units = np.eye(g.size).reshape(-1, *g.shape)
    expected = [np.sum(g * (expect(code, {"x": x}) - expect(code, {"x": 0 * x}))) for x in units]
    found = tt.grad(lambda x: (evaluate(code, ndimage, {"x": x}) * g).sum())(tt.ones(g.shape))
    np.testing.assert_allclose(found.resolve().ravel(), expected, atol=1e-12)


@pytest.mark.parametrize(
    "code",
    [
        "nd.gaussian_filter(x, 1, mode='nearest')",
        "nd.gaussian_filter(x, 1, 1)",
        "nd.uniform_filter(x, 4)",
        "nd.convolve(x, w)",
        "nd.convolve(w, x, mode='wrap')",
        "nd.median_filter(x, 3)",
        "x * nd.center_of_mass(x)[0]",
    ],
)
def test_any_other_gradient_is_an_error(code):
    with pytest.raises(NoGradientError):
        tt.grad(lambda x: evaluate(code, ndimage, {"x": x}).sum())(tt.ones((4, 5)))


def test_the_example(capsys):
    names = runpy.run_path(str(ROOT / "examples/segment_images.py"))
    assert capsys.readouterr().out.startswith(f"{names['n']} cells")
    stack = names["stack"].resolve()
    labels, n = theirs.label(theirs.gaussian_filter(stack, 1.5) > 0.4)
    assert_same(names["brightness"], theirs.mean(stack, labels, np.arange(1, n + 1)))
