"""`tt.nn` against plain formulas and loops, and its gradients against differences."""

import itertools
import math
import tracemalloc

import numpy as np
import pytest
import scipy.special

import teletensor as tt
from support import BACKEND, SAME_NUMPY
from teletensor import nn
from teletensor._gradients import backward
from teletensor_protocol import ops
from teletensor_server.backends.on_numpy import kernels
from teletensor_server.backends.on_numpy.kernels.neural import convolution, pooling

pytestmark = [pytest.mark.large, pytest.mark.usefixtures("shared_ctx")]

INF, NAN = np.inf, np.nan
FLOATS = [np.float16, np.float32, np.float64]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def assert_close(actual, expected, tolerance=1e-12):
    actual = np.asarray(actual)
    assert actual.shape == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


# ---- Oracles

erf, erfc = (np.vectorize(f, otypes=[float]) for f in (math.erf, math.erfc))


def softmax(x, axis=-1):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def standardized(x, axis=-1, epsilon=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def windows(shape, window, strides, padding, dilations=(1, 1)):
    """The output's size, and for each position the (tap, pixel) pairs that are not padding."""
    reads = []
    for axis, size in enumerate(shape[1:3]):
        span, stride = (window[axis] - 1) * dilations[axis] + 1, strides[axis]
        if padding == "SAME":
            total = max(span - (size % stride or stride), 0)
            before, after = total // 2, total - total // 2
        else:
            before, after = (0, 0) if padding == "VALID" else padding[axis]
        starts = range(-before, size + after - span + 1, stride)
        pixels = [range(start, start + span, dilations[axis]) for start in starts]
        reads.append([[(t, p) for t, p in enumerate(run) if 0 <= p < size] for run in pixels])
    cells = {
        (i, j): [((a, b), (p, q)) for a, p in rows for b, q in columns]
        for (i, rows), (j, columns) in itertools.product(*map(enumerate, reads))
    }
    return tuple(map(len, reads)), cells


def conv2d(x, filters, strides=(1, 1), padding="VALID", dilations=(1, 1)):
    size, cells = windows(x.shape, filters.shape, strides, padding, dilations)
    inputs, outputs = filters.shape[2:]
    result = np.zeros((len(x), *size, outputs))
    for (i, j), reads in cells.items():
        for (tap, (p, q)), k in itertools.product(reads, range(outputs)):
            first = k // (outputs * inputs // x.shape[3]) * inputs
            result[:, i, j, k] += x[:, p, q, first : first + inputs] @ filters[tap][:, k]
    return result


def pool(reduce, x, window, strides, padding="VALID"):
    size, cells = windows(x.shape, window, strides, padding)
    result = np.zeros((len(x), *size, x.shape[3]))
    for (i, j), reads in cells.items():
        result[:, i, j] = reduce([x[:, p, q] for _, (p, q) in reads], axis=0)
    return result


def max_pool_gradient(x, g, window, strides, padding):
    result = np.zeros(x.shape)
    for (i, j), reads in windows(x.shape, window, strides, padding)[1].items():
        for n, c in np.ndindex(len(x), x.shape[3]):
            _, (p, q) = reads[np.argmax([x[n, p, q, c] for _, (p, q) in reads])]
            result[n, p, q, c] += g[n, i, j, c]
    return result


def nchw(x):
    return x.transpose(0, 3, 1, 2)


def nhwc(x):
    return x.transpose(0, 2, 3, 1)


# ---- Samples: the call, its oracle, and the inputs. Those of 4 rows have a batch dimension.

X, IMAGES, LABELS = normal(4, 5), normal(4, 5, 6, 2), np.array([3, 0, 4, 4])
PADS = ((1, 0), (2, 1))
SAMPLES = {
    "relu": (nn.relu, lambda x: x * (x > 0), X),
    "sigmoid": (nn.sigmoid, lambda x: (1 + np.tanh(x / 2)) / 2, X),
    "erf": (nn.erf, erf, X),
    "erfc": (nn.erfc, erfc, X),
    "gelu": (nn.gelu, lambda x: x * (1 + erf(x / 2**0.5)) / 2, X),
    "gelu, approximate": (
        lambda x: nn.gelu(x, approximate=True),
        lambda x: x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2,
        X,
    ),
    "softmax": (nn.softmax, softmax, X),
    "softmax, axis": (lambda x: nn.softmax(x, 1), lambda x: softmax(x, 1), normal(4, 3, 2)),
    "log_softmax": (
        lambda x: nn.log_softmax(x, -2),
        lambda x: np.log(softmax(x, -2)),
        normal(4, 3, 2),
    ),
    "cross entropy": (
        lambda x, p: nn.softmax_cross_entropy(x, p, axis=1),
        lambda x, p: -(p * np.log(softmax(x, 1))).sum(1),
        normal(4, 3, 2),
        abs(normal(4, 3, 2, seed=1)),  # they need not sum to 1
    ),
    "sparse cross entropy": (
        nn.sparse_softmax_cross_entropy,
        lambda x, labels: -np.log(softmax(x))[np.arange(len(x)), labels],
        X,
        LABELS,
    ),
    "one_hot": (
        lambda labels, on, off: nn.one_hot(labels, 5, on, off),
        lambda labels, on, off: off + (on - off) * np.eye(5)[labels],
        LABELS,
        np.array(0.9),
        np.array(0.025),
    ),
    "bias_add": (nn.bias_add, np.add, IMAGES, normal(2)),
    "bias_add, NCHW": (
        lambda x, b: nn.bias_add(x, b, "NCHW"),
        lambda x, b: x + b[:, None, None],
        IMAGES,
        normal(5),
    ),
    "layer_norm": (
        nn.layer_norm,
        lambda x, a, b: standardized(x) * a + b,
        X,
        normal(5),
        normal(5, seed=1),
    ),
    "layer_norm, axes": (
        lambda x, a: nn.layer_norm(x, a, 0.5, axis=(-1, 1), epsilon=0.1),
        lambda x, a: standardized(x, (1, 3), 0.1) * a[:, None] + 0.5,
        normal(4, 3, 2, 2),
        normal(3, 2),
    ),
    "conv2d": (nn.conv2d, conv2d, IMAGES, normal(3, 2, 2, 3)),
    "conv2d, grouped": (
        lambda x, w: nn.conv2d(x, w, (2, 1), PADS, (1, 2), "NCHW"),
        lambda x, w: nchw(conv2d(nhwc(x), w, (2, 1), PADS, (1, 2))),
        normal(4, 4, 5, 3),
        normal(2, 2, 2, 6),
    ),
    "conv2d, depthwise": (
        lambda x, w: nn.conv2d(x, w, 2, "same"),
        lambda x, w: conv2d(x, w, (2, 2), "SAME"),
        IMAGES,
        normal(3, 3, 1, 2),
    ),
    "max_pool": (lambda x: nn.max_pool(x, 2), lambda x: pool(np.max, x, (2, 2), (2, 2)), IMAGES),
    "max_pool, overlapping": (
        lambda x: nn.max_pool(x, 3, (1, 2), "SAME", "NCHW"),
        lambda x: nchw(pool(np.max, nhwc(x), (3, 3), (1, 2), "SAME")),
        nchw(IMAGES),
    ),
    "avg_pool": (
        lambda x: nn.avg_pool(x, (2, 3), 2, PADS),
        lambda x: pool(np.mean, x, (2, 3), (2, 2), PADS),
        IMAGES,
    ),
    "divide_no_nan": (nn.divide_no_nan, np.divide, X, 1 + abs(normal(5))),
    "check_numerics": (nn.check_numerics, np.copy, X),
}
each_sample = pytest.mark.parametrize("name", SAMPLES)


def is_batched(x):
    return x.shape[:1] == (4,)


def cast(arrays, dtype):
    return [x.astype(dtype) if x.dtype.kind == "f" else x for x in arrays]


def open_specs(arrays):
    return [
        tt.TensorSpec((None, *x.shape[1:]) if is_batched(x) else x.shape, x.dtype) for x in arrays
    ]


@each_sample
@pytest.mark.parametrize("dtype", FLOATS)
def test_values_and_dtypes(name, dtype):
    call, oracle, *arrays = SAMPLES[name]
    arrays = cast(arrays, dtype)
    result, expected = call(*arrays), oracle(*cast(arrays, float))
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    assert_close(result, expected, 16 * np.finfo(dtype).eps)


@each_sample
def test_any_batch_size_in_one_function(ctx, name):
    call, oracle, *arrays = SAMPLES[name]
    definition = tt.function(lambda *xs: call(*xs)).trace(*open_specs(arrays))
    ctx.register_function(definition, "sample")
    for rows in (3, 1, 0):
        batch = [x[:rows] if is_batched(x) else x for x in arrays]
        assert_close(ctx.execute("sample", *batch)[0], oracle(*batch))


@each_sample
def test_strided_inputs_are_read_and_left_alone(name):
    call, oracle, *arrays = SAMPLES[name]
    views = [tt.asarray(np.flip(x).T.copy()).T[(np.s_[::-1],) * x.ndim] for x in arrays]
    result = call(*views)
    assert_close(result, oracle(*arrays))
    result[...] = 0
    for view, x in zip(views, arrays, strict=True):
        assert_close(view, x, 0)


@each_sample
def test_only_the_ranks_need_be_known(ctx, name):
    call, oracle, *arrays = SAMPLES[name]
    traced = tt.function(lambda *xs: [call(*xs), *gradients(call, *xs)])
    specs = [tt.TensorSpec((None,) * x.ndim, x.dtype) for x in arrays]
    ctx.register_function(traced.trace(*specs), "open")
    expected = [oracle(*arrays), *gradients(call, *arrays)]
    for actual, wanted in zip(ctx.execute("open", *arrays), expected, strict=True):
        assert_close(actual, wanted)


@each_sample
def test_nan_propagates(name):
    call, oracle, *arrays = SAMPLES[name]
    if name != "check_numerics":
        arrays = [x.copy() for x in arrays]
        next(x for x in arrays if x.dtype.kind == "f").flat[0] = NAN
        expected = oracle(*arrays)
        if name == "one_hot":
            expected = np.where(np.eye(5)[LABELS], NAN, arrays[2])
        assert np.isnan(expected).any()
        assert_close(call(*arrays), expected)


# ---- Activations and losses


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_and_erfc_are_accurate_to_rounding(dtype):
    tiny = 10.0 ** np.arange(-300, 0, 7)
    x = np.concatenate([np.random.default_rng(0).uniform(-7, 29, 30000), tiny, -tiny, X.flat])
    x, info = x.astype(dtype), np.finfo(dtype)
    for function, oracle in ((nn.erf, erf), (nn.erfc, erfc)):
        floor = info.eps if BACKEND == "jax" else info.tiny  # XLA's tail loses its last digits
        # SciPy rounds x * x, on which the tail of a double depends so steeply.
        steepness = 4 + x * x * (x > 0) if function is nn.erfc and dtype is np.float64 else 0
        expected = oracle(x)
        bound = (4 + steepness) * info.eps * abs(expected) + floor
        assert (abs(function(x).resolve() - expected) <= bound).all()
        if SAME_NUMPY:
            assert np.array_equal(function(x), getattr(scipy.special, function.__name__)(x))
    assert np.signbit(nn.erf(-0.0).resolve())


LIMITS = {
    "relu": (nn.relu, [0, 0, 0, 1e4, INF], [0, 0, 0, 1, 1]),
    "gelu": (nn.gelu, [0, 0, 0, 1e4, INF], [0, 0, 0.5, 1, 1]),
    "approximate": (lambda x: nn.gelu(x, True), [0, 0, 0, 1e4, INF], [0, 0, 0.5, 1, 1]),
    "sigmoid": (nn.sigmoid, [0, 0, 0.5, 1, 1], [0, 0, 0.25, 0, 0]),
    "erf": (nn.erf, [-1, -1, 0, 1, 1], [0, 0, 2 / np.pi**0.5, 0, 0]),
    "erfc": (nn.erfc, [2, 2, 1, 0, 0], [0, 0, -2 / np.pi**0.5, 0, 0]),
}
EXTREMES = np.array([-INF, -1e4, 0, 1e4, INF])


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_activations_reach_their_limits(name, dtype):
    function, values, _ = LIMITS[name]
    assert_close(function(EXTREMES.astype(dtype)), values, 0)
    assert_close(function(dtype(0)), values[2], 0)


def test_tails_keep_their_digits():
    assert float(nn.sigmoid(-700.0)) == pytest.approx(math.exp(-700), rel=1e-14, abs=0)
    assert float(nn.gelu(-20.0)) == pytest.approx(-10 * math.erfc(200**0.5), rel=1e-12, abs=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_huge_and_masked_logits(dtype):
    logits = np.array([[1e4, -1e4, -INF], [-1e4, -1e4, -INF]], dtype)
    labels, close = np.array([[0, 1, 0], [1, 0, 0]], dtype), np.finfo(dtype).eps
    assert_close(nn.softmax(logits), [[1, 0, 0], [0.5, 0.5, 0]], 0)
    assert_close(nn.log_softmax(logits), [[0, -2e4, -INF], [-np.log(2), -np.log(2), -INF]], close)
    assert_close(nn.softmax_cross_entropy(logits, labels), [2e4, np.log(2)], close)
    assert_close(nn.sparse_softmax_cross_entropy(logits, [1, 0]), [2e4, np.log(2)], close)
    assert_close(nn.sparse_softmax_cross_entropy(logits, [2, 2]), [INF, INF])


def test_long_sums_in_narrow_floats():
    assert_close(nn.log_softmax(np.zeros(70000, np.float16))[0], -np.log(70000), 1e-3)
    x = normal(200000, 2).astype(np.float32)
    assert_close(nn.softmax(x, axis=0).resolve().sum(0, float), [1, 1], 3e-7)
    images = np.full((1, 64, 64, 1), 60000, np.float16)
    assert nn.avg_pool(images, 64).item() == 60000


def test_losses_keep_the_dtype_of_the_logits():
    for labels in (np.eye(5)[LABELS], np.eye(5, dtype=bool)[LABELS]):
        loss = nn.softmax_cross_entropy(X.astype(np.float32), labels)
        assert loss.dtype == np.float32
        assert_close(loss, nn.sparse_softmax_cross_entropy(X, LABELS.astype(np.uint8)), 1e-6)


def test_integers():
    x = np.array([[-2, 0, 3]])
    assert nn.relu(x.astype(np.int8)).resolve().dtype == np.int8
    assert_close(nn.softmax(x), softmax(x))
    assert_close(nn.layer_norm(x), standardized(x))
    images = np.arange(-16, 0).reshape(1, 4, 4, 1)
    assert nn.max_pool(images, 3, 2, "SAME").ravel().tolist() == [-6, -5, -2, -1]
    assert nn.avg_pool(images, 4).item() == -8.5
    assert nn.conv2d([[[[2**60 + 1]]]], [[[[3]]]]).item() == 3 * (2**60 + 1)


@pytest.mark.parametrize("label", [-1, 5, np.uint64(2**63)])
def test_a_label_out_of_range_fails(label):
    loss = nn.sparse_softmax_cross_entropy(X[:1], [label])
    with pytest.raises(ValueError, match=rf"(?s)label {label} is out of range for 5 .*test_nn.py"):
        loss.resolve()


def test_one_hot():
    rows = nn.one_hot([1, -1, 3, 0], 3)
    assert rows.dtype == np.float32
    assert rows.tolist() == [[0, 1, 0], [0, 0, 0], [0, 0, 0], [1, 0, 0]]
    columns = nn.one_hot([[1, 2]], 2, 7, -1, axis=1)
    assert (columns.dtype, columns.tolist()) == (np.int64, [[[-1, -1], [7, -1]]])
    assert nn.one_hot(1, 2, dtype=bool).tolist() == [False, True]
    assert nn.one_hot(np.int8(-1), 300).sum().item() == 0
    assert nn.one_hot([0], 2, off_value=-INF).tolist() == [[1, -INF]]
    assert nn.one_hot([0], 2, 0.5, 0).dtype == np.float32
    assert nn.one_hot([0], 2, 0.1, dtype=float).tolist() == [[0.1, 0]]
    assert nn.one_hot([0], 0).resolve().shape == (1, 0)


@pytest.mark.parametrize(
    ("dtype", "scale", "shift"),
    [(np.float16, 1e4, 0), (np.float32, 1, 1e6), (np.float32, 1e30, 0), (np.float64, 1e200, 0)],
)
def test_layer_norm_of_large_values(dtype, scale, shift):
    x = (X * scale + shift).astype(dtype)
    expected = standardized(x.astype(float) / scale, epsilon=1e-5 / scale / scale)
    assert_close(nn.layer_norm(x), expected, 4 * np.finfo(dtype).eps)
    assert_close(nn.layer_norm(np.full(7, scale / 3, dtype)), np.zeros(7), 0)


def test_layer_norm_of_tiny_values_without_epsilon():
    assert_close(nn.layer_norm(np.float32([1e-30, -1e-30]), epsilon=0), [1, -1], 1e-6)


def test_a_dense_layer_with_unknown_ranks(ctx):
    layer = tt.function(lambda x, b: nn.softmax(nn.layer_norm(nn.bias_add(x, b), b)))
    ctx.register_function(layer.trace(*[tt.TensorSpec(None, float)] * 2), "layer")
    assert_close(ctx.execute("layer", X, X[0])[0], softmax(standardized(X + X[0]) * X[0]))


def test_divide_no_nan():
    result = nn.divide_no_nan([1, 0, INF, NAN, 6, NAN], [0, -0.0, 0, 0, 3, 1])
    assert_close(result, [0, 0, 0, 0, 2, NAN])
    halves = nn.divide_no_nan(1, np.array([0, 2], np.float16))
    assert (halves.dtype, halves.tolist()) == (np.float16, [0, 0.5])
    assert nn.divide_no_nan(np.float32(1), 1e-60).item() == 0
    assert nn.divide_no_nan([2j, 1], [1j, 0]).tolist() == [2, 0]


@pytest.mark.parametrize(
    ("values", "found"),
    [([1, NAN], "1 NaN"), ([INF, -INF], "2 Inf"), ([NAN, INF], "1 NaN and 1 Inf")],
)
def test_check_numerics_says_what_it_found(values, found):
    checked = nn.check_numerics(values, "layer 3")
    with pytest.raises(tt.Error, match=f"layer 3: found {found} in"):
        checked.resolve()


# ---- Convolution and pooling


def random_geometries(count):
    rng = np.random.default_rng(1)
    for index in range(count):
        window, strides, dilations = rng.integers(1, (5, 4, 3), (2, 3)).T.tolist()
        pads = [tuple(rng.integers(0, n, 2).tolist()) for n in window]
        padding = ("SAME", "VALID", pads)[index % 3]
        least = 1 if padding == "SAME" else (np.array(window) - 1) * dilations + 1
        size = (least + rng.integers(0, 5, 2)).tolist()
        yield rng, size, window, strides, padding, dilations


def run_kernel(op, *arrays, padding, channels_first, **attrs):
    """In this process, so that a test can shrink the blocks."""
    if not isinstance(padding, str):
        padding, attrs["pads"] = "EXPLICIT", (*padding[0], *padding[1])
    attrs.update(padding=padding, data_format="NCHW" if channels_first else "NHWC")
    if channels_first:
        is_filter = [i == 1 and "conv" in op.name for i in range(len(arrays))]
        arrays = [x if keep else nchw(x).copy() for x, keep in zip(arrays, is_filter, strict=True)]
    result = kernels.KERNELS[op](*arrays, **dict(op.bind(attrs)))
    assert not any(np.shares_memory(result, x) for x in arrays)
    return nhwc(result) if channels_first and "filter" not in op.name else result


@pytest.mark.parametrize("tile", [1, 150, 1 << 19])
def test_convolution_kernels_in_every_geometry(monkeypatch, tile):
    monkeypatch.setattr(convolution, "TILE", tile)
    for rng, size, window, strides, padding, dilations in random_geometries(40):
        (groups, outputs), inputs = rng.integers(1, 3, 2), rng.choice([1, 1, 2, 8])
        if isinstance(padding, list):
            padding = [(3 * before, after) for before, after in padding]
        x, w = normal(3, *size, groups * inputs), normal(*window, inputs, groups * outputs)
        expected = conv2d(x, w, strides, padding, dilations)
        g = normal(*expected.shape, seed=1)
        attrs = {"strides": strides, "padding": padding, "dilations": dilations}
        attrs["channels_first"] = rng.random() < 0.5
        assert_close(run_kernel(ops.neural.conv2d, x, w, **attrs), expected)
        # A gradient of a linear map is its transpose, and x and w are arbitrary.
        dx = run_kernel(ops.neural.conv2d_input_gradient, x * NAN, w, g, **attrs)
        dw = run_kernel(ops.neural.conv2d_filter_gradient, x, w * NAN, g, **attrs)
        assert_close([np.vdot(dx, x), np.vdot(dw, w)], [np.vdot(g, expected)] * 2, 1e-11)


@pytest.mark.parametrize("block", [1, 1 << 17])
def test_pooling_kernels_in_every_geometry(monkeypatch, block):
    monkeypatch.setattr(pooling, "BLOCK", block)
    for rng, size, *geometry, _ in random_geometries(40):
        attrs = dict(zip(("window", "strides", "padding"), geometry, strict=True))
        attrs["channels_first"] = rng.random() < 0.5
        ties = rng.choice([-INF, 0, 1, NAN], (2, *size, 2), p=[0.5, 0.25, 0.2, 0.05])
        x, means = normal(*ties.shape), pool(np.mean, normal(*ties.shape), *geometry)
        g = normal(*means.shape, seed=1)
        routed = max_pool_gradient(ties, g, *geometry)
        assert_close(run_kernel(ops.neural.max_pool, ties, **attrs), pool(np.max, ties, *geometry))
        assert_close(run_kernel(ops.neural.max_pool_gradient, ties, g, **attrs), routed)
        selected = run_kernel(ops.neural.max_pool_select, ties, x, **attrs)
        assert_close(np.vdot(selected, g), np.vdot(routed, x))
        assert_close(run_kernel(ops.neural.avg_pool, x, **attrs), means)
        shared = run_kernel(ops.neural.avg_pool_gradient, x, g, **attrs)
        assert_close(np.vdot(shared, x), np.vdot(g, means))


@pytest.mark.parametrize("shape", [(1, 250, 250, 4), (156, 20, 20, 4), (1, 1, 62500, 4)])
def test_convolution_scratch_is_bounded(shape):
    x, w = np.ones(shape, np.float32), np.ones((7, 7, 4, 4), np.float32)
    tracemalloc.start()
    try:
        y = kernels.KERNELS[ops.neural.conv2d](x, w, padding="SAME")
        kernels.KERNELS[ops.neural.conv2d_filter_gradient](x, w, y, padding="SAME")
        kernels.KERNELS[ops.neural.conv2d_input_gradient](x, w, y, padding="SAME")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < y.nbytes + (12 << 20)  # all the patches at once would take 47 MiB


def test_huge_windows_and_padding_cost_nothing():
    huge, x = 2**31 - 1, IMAGES[:1, :, :, :1]
    assert_close(nn.max_pool(x, huge, 1, "SAME"), np.full(x.shape, x.max()))
    assert_close(
        nn.avg_pool(x, huge, huge, huge - 1)[0, :, 0, 0], [x[0, 0, 0, 0], x[0, 1:, 0].mean()]
    )
    assert nn.max_pool(tt.zeros((0, huge, 1, 1)), (huge, 1)).resolve().shape == (0, 1, 1, 1)
    expected = np.pad(x[:, :1, :1], [(0, 0), (1, 1), (1, 1), (0, 0)])
    assert_close(nn.conv2d(x, np.ones((1, 1, 1, 1)), huge, huge), expected)


def test_empty_images():
    assert nn.conv2d(np.ones((2, 0, 3, 2)), normal(3, 3, 2, 1), 1, "SAME").resolve().shape == (
        2,
        0,
        3,
        1,
    )
    assert nn.conv2d(IMAGES, np.ones((1, 1, 2, 0))).resolve().shape == (4, 5, 6, 0)
    assert nn.conv2d(np.ones((1, 0, 0, 1)), np.ones((2, 2, 1, 1)), padding=1).item() == 0
    assert nn.max_pool(np.ones((2, 0, 3, 2)), 2, padding="SAME").resolve().shape == (2, 0, 2, 2)
    assert nn.softmax(np.ones((2, 0))).resolve().shape == (2, 0)


def test_the_ways_to_write_strides_and_padding():
    w = normal(3, 3, 2, 1)
    expected = conv2d(IMAGES, w, (2, 2), [(1, 1), (1, 1)])
    paddings = [1, (1, 1), np.ones((2, 2), int), [[0, 0], [1, 1], [1, 1], [0, 0]]]
    for strides, padding in zip([2, [2], (2, 2), [1, 2, 2, 1]], paddings, strict=True):
        assert_close(nn.conv2d(IMAGES, w, strides, padding), expected)
    result = nn.conv2d(nchw(IMAGES), w, [1, 1, 2, 2], [0, 0, 1, 1], data_format="NCHW")
    assert_close(result, nchw(expected))


# ---- Gradients


def gradients(call, *arrays, seed=None):
    """Of the result's sum, for each float input."""
    inputs = [tt.asarray(x) for x in arrays]
    with tt.GradientTape() as tape:
        tape.watch(inputs)
        result = call(*inputs)
    return tape.gradient(result, [x for x in inputs if x.dtype.kind == "f"], seed)


def curved(call):
    """So that the incoming gradient depends on the inputs too, as in a network."""
    return lambda *inputs: call(*inputs) ** 2


def test_every_op_is_run_and_its_gradient_checked(issued, monkeypatch):
    differentiated, step_back = set(), backward._step_back
    monkeypatch.setattr(
        backward,
        "_step_back",
        lambda entry, *rest: differentiated.add(entry.op.name) or step_back(entry, *rest),
    )
    for name, (call, _, *arrays) in SAMPLES.items():
        order = 3 if name == "max_pool" else 2  # its second gradient is an op of its own
        try:
            tt.check_gradients(curved(call), *arrays, order=order)
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from None
    catalogue = {name for name in ops.CATALOGUE if name.startswith("nn_")}
    assert catalogue - issued.keys() == set()
    assert catalogue - differentiated == {"nn_one_hot"}  # it takes only integers


@each_sample
def test_gradients_keep_narrow_dtypes(name):
    call, _, *arrays = SAMPLES[name]
    for dtype in (np.float16, np.float32):
        narrow = cast(arrays, dtype)
        expected = gradients(curved(call), *cast(narrow, float))
        for actual, wide in zip(gradients(curved(call), *narrow), expected, strict=True):
            assert actual.dtype == dtype
            assert_close(actual, wide, 8 * np.finfo(dtype).eps * (1 + float(abs(wide).max())))


@each_sample
def test_gradients_for_any_batch_size_in_one_function(ctx, name):
    call, _, *arrays = SAMPLES[name]
    traced = tt.function(lambda *xs: gradients(curved(call), *xs))
    ctx.register_function(traced.trace(*open_specs(arrays)), "slopes")
    for rows in (3, 0):
        batch = [x[:rows] if is_batched(x) else x for x in arrays]
        expected = gradients(curved(call), *batch)
        for actual, eager in zip(ctx.execute("slopes", *batch), expected, strict=True):
            assert_close(actual, eager)
            assert rows or not eager.any()


@each_sample
def test_nothing_waits_for_the_server(shared_ctx, name):
    call, _, *arrays = SAMPLES[name]
    inputs = [tt.asarray(x) for x in arrays]
    kept = tt.asarray([True, False, True, True])
    before = shared_ctx.stats().round_trips
    gradients(call, *inputs)
    call(*(x[kept] if is_batched(x) else x for x in inputs))
    assert shared_ctx.stats().round_trips == before


@pytest.mark.parametrize("name", LIMITS)
@pytest.mark.parametrize("dtype", FLOATS)
def test_slopes_reach_their_limits(name, dtype):
    function, _, slopes = LIMITS[name]
    x = EXTREMES.astype(dtype)
    assert_close(gradients(function, x)[0], slopes, np.finfo(dtype).eps)
    [curvature] = gradients(lambda x: gradients(function, x)[0] + 0 * nn.sigmoid(x), x)
    assert_close(curvature[[0, 1, 3, 4]], np.zeros(4), 0)


def test_the_slope_of_sigmoid_keeps_its_digits():
    assert float(tt.grad(nn.sigmoid)(50.0)) == pytest.approx(math.exp(-50), rel=1e-14, abs=0)


@pytest.mark.parametrize("dtype", FLOATS)
def test_gradients_of_huge_and_masked_logits(dtype):
    logits = np.array([[1e4, -1e4, -INF], [-1e4, -1e4, -INF]], dtype)
    labels = np.array([[0, 1, 0], [1, 0, 0]], dtype)
    losses = [
        lambda x: nn.softmax_cross_entropy(x, labels),
        lambda x: nn.sparse_softmax_cross_entropy(x, [1, 0]),
        lambda x: -nn.log_softmax(x)[[0, 1], [1, 0]],
    ]
    for loss in losses:
        assert_close(gradients(loss, logits)[0], [[1, -1, 0], [-0.5, 0.5, 0]], 0)
        [second] = gradients(lambda x, loss=loss: gradients(loss, x)[0][:, 0], logits)
        assert_close(second, [[0, 0, 0], [0.25, -0.25, 0]], 0)
    [of_teacher] = gradients(lambda x: nn.softmax_cross_entropy(logits, nn.softmax(x)), logits)
    assert_close(of_teacher, np.zeros((2, 3)), 0)


def test_long_sums_in_float16_gradients():
    zeros = np.zeros((70000, 2), np.float16)
    assert_close(abs(gradients(lambda x: nn.log_softmax(x, 0), zeros)[0]).max(), 0, 1e-3)


def test_a_gradient_alone_still_checks_the_labels():
    slope = tt.grad(lambda x: nn.sparse_softmax_cross_entropy(x, -1))(X[0])
    with pytest.raises(ValueError, match="label -1 is out of range"):
        slope.resolve()


def test_check_numerics_checks_the_gradient():
    value, slope = tt.value_and_grad(lambda x: tt.sqrt(nn.check_numerics(x, "before sqrt")))(0.0)
    assert float(value) == 0
    with pytest.raises(tt.Error, match=r"before sqrt \(its gradient\): found 1 Inf"):
        slope.resolve()


def test_an_infinite_gradient_reaches_only_what_was_chosen():
    x, seed = np.array([0.0, 3, 3, -1]).reshape(1, 2, 2, 1), np.float64(INF)
    assert gradients(lambda x: nn.max_pool(x, 2), x, seed=seed)[0].ravel().tolist() == [
        0,
        INF,
        0,
        0,
    ]
    assert gradients(nn.relu, x, seed=seed)[0].ravel().tolist() == [0, INF, INF, 0]


def test_gradients_of_complex_and_scalar_quotients():
    tt.check_gradients(nn.divide_no_nan, X + 1j, X[0] - 2j, order=2)
    tt.check_gradients(lambda x: nn.divide_no_nan(2, x) + nn.divide_no_nan(x, 3.0), 1 + abs(X))


# ---- The values in TensorFlow's own tests

M = np.array([[1, 2], [3, 4]], np.float32)


def test_tensorflows_relu_bias_add_and_div_no_nan():
    x = np.array([[1, 2, 3], [-5, -4, -3], [2, 10, -1]], np.float32)
    assert gradients(nn.relu, x)[0].tolist() == [[1, 1, 1], [0, 0, 0], [1, 1, 0]]
    assert gradients(nn.relu, np.float32(0))[0].item() == 0
    of_x, of_bias = gradients(nn.bias_add, M, np.float32([2, 3]))
    assert (of_x.tolist(), of_bias.tolist()) == ([[1, 1], [1, 1]], [2, 2])
    for divisor, expected in ((2, [0.5, -0.5]), (0, [0, 0])):
        slopes = gradients(nn.divide_no_nan, np.float32(2), np.float32(divisor))
        assert [g.item() for g in slopes] == expected


def test_tensorflows_sparse_softmax_loss():
    logits, labels = np.float32([[1, 2, 3], [-5, -4, -3], [2, 0, -1]]), np.int32([1, 0, 1])
    loss = nn.sparse_softmax_cross_entropy
    assert_close(loss(logits, labels), [1.407606, 2.407606, 2.169846], 1e-6)
    expected = [
        [0.090031, -0.755272, 0.665241],
        [-0.909969, 0.244728, 0.665241],
        [0.843795, -0.885805, 0.042010],
    ]
    assert_close(gradients(loss, logits, labels)[0], expected, 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, tt.function], ids=["eager", "traced"])
def test_tensorflows_two_layer_model(wrap):
    def model(w1, w2):
        with tt.GradientTape() as tape:
            tape.watch([w1, w2])
            scores = nn.relu(M @ w1) @ w2
            loss = nn.sparse_softmax_cross_entropy(scores, [1, 1])
        return scores, loss, *tape.gradient(loss, [w1, w2])

    weights = [[-1, 10], [0.5, 1]], [[0.1, 0.2], [0.3, -0.5]]
    scores, loss, of_w1, of_w2 = wrap(model)(*(tt.asarray(w, np.float32) for w in weights))
    assert_close(scores, [[3.6, -6], [10.2, -17]], 1e-5)
    assert_close(loss, [9.6, 27.2], 1e-5)
    assert_close(of_w1, [[0, 3.2], [0, 4.8]], 1e-3)
    assert_close(of_w2, [[0, 0], [46, -46]], 1e-3)


# ---- Refusals

W = normal(3, 3, 2, 4)
REFUSALS = [
    (lambda: nn.relu([1j]), TypeError, "real floats, not complex128"),
    (lambda: nn.sigmoid([True]), TypeError, "not bool"),
    (lambda: nn.softmax(X, 2), np.exceptions.AxisError, "axis 2"),
    (lambda: nn.log_softmax(1.0), np.exceptions.AxisError, "dimension 0"),
    (lambda: nn.softmax_cross_entropy(X, X[0]), ValueError, r"labels must have shape \(4, 5\)"),
    (lambda: nn.softmax_cross_entropy(X, X * 1j), TypeError, "labels must be real"),
    (lambda: nn.sparse_softmax_cross_entropy(X, X[:, 0]), TypeError, "labels must be integers"),
    (lambda: nn.sparse_softmax_cross_entropy(X, [0]), ValueError, r"must have shape \(4,\)"),
    (lambda: nn.one_hot([0.0], 2), TypeError, "indices must be integers"),
    (lambda: nn.one_hot([0], -1), ValueError, "depth"),
    (lambda: nn.one_hot([0], 2, axis=2), np.exceptions.AxisError, "axis 2"),
    (lambda: nn.one_hot([0], 2, [1, 2]), ValueError, "scalars"),
    (lambda: nn.bias_add(X, [1.0]), ValueError, r"bias must have shape \(5,\)"),
    (lambda: nn.bias_add(X, X), ValueError, "vector"),
    (lambda: nn.bias_add(X, X[0], "CHWN"), ValueError, "data_format"),
    (lambda: nn.layer_norm(X, X[:, 0]), ValueError, r"scale must have shape \(5,\)"),
    (lambda: nn.layer_norm(X, epsilon=-1), ValueError, "epsilon"),
    (lambda: nn.layer_norm(X, axis=(1, -1)), ValueError, "repeated"),
    (lambda: nn.conv2d(X, W), ValueError, "4 dimensions"),
    (lambda: nn.conv2d(IMAGES, W[0]), ValueError, "filters must have shape"),
    (lambda: nn.conv2d(IMAGES, W[:0]), ValueError, "filters must have shape"),
    (lambda: nn.conv2d(IMAGES[..., :1], W), ValueError, "have 1 channels"),
    (lambda: nn.conv2d(IMAGES, W[:, :, :1, :3]), ValueError, "2 groups"),
    (lambda: nn.conv2d(IMAGES, W, dilations=3), ValueError, "spans 7 rows"),
    (lambda: nn.conv2d(IMAGES, W, strides=0), ValueError, "strides"),
    (lambda: nn.conv2d(IMAGES, W, strides=1.5), TypeError, "strides"),
    (lambda: nn.conv2d(IMAGES, W, strides=[2, 1, 1, 1]), ValueError, "batch"),
    (lambda: nn.conv2d(IMAGES, W, padding="full"), ValueError, "'VALID', 'SAME'"),
    (lambda: nn.conv2d(IMAGES, W, padding=-1), ValueError, "padding"),
    (lambda: nn.conv2d(IMAGES, W, padding=None), TypeError, "padding"),
    (lambda: nn.conv2d(IMAGES, W, padding=[(1, 2, 3)]), ValueError, "pairs"),
    (lambda: nn.max_pool(IMAGES, (1, 2, 3)), ValueError, "window"),
    (lambda: nn.max_pool(IMAGES, 2, padding=2), ValueError, "smaller than the window"),
    (lambda: nn.avg_pool(IMAGES, 6), ValueError, "spans 6 rows"),
    (lambda: nn.avg_pool(IMAGES[:, :0], 2, padding=1), ValueError, "only padding"),
    (lambda: nn.divide_no_nan(X, X.T), ValueError, "broadcast"),
    (lambda: nn.check_numerics(X, 3), TypeError, "message"),
]


@pytest.mark.parametrize(("call", "kind", "text"), REFUSALS, ids=[row[2] for row in REFUSALS])
def test_bad_arguments_are_refused_at_once(call, kind, text):
    with pytest.raises(kind, match=text) as caught:
        call()
    assert isinstance(caught.value, tt.Error)


def test_rules_check_what_the_functions_never_send(ctx):
    pooling = {"window": (2, 2), "strides": (2, 2)}
    for name, inputs, attrs, text in [
        ("nn_conv2d", (IMAGES, W), {"strides": (1,)}, "2 integers"),
        ("nn_conv2d", (IMAGES, W), {"padding": "EXPLICIT"}, "give pads"),
        ("nn_conv2d", (IMAGES, W), {"pads": (1, 1, 1, 1)}, "give pads"),
        ("nn_conv2d", (IMAGES, W), {"data_format": "HWCN"}, "data_format"),
        ("nn_conv2d_input_gradient", (IMAGES, W, IMAGES), {}, "gradient must have shape"),
        ("nn_conv2d_filter_gradient", (IMAGES, W, IMAGES), {}, "gradient must have shape"),
        ("nn_max_pool_gradient", (IMAGES, IMAGES), pooling, "gradient must have shape"),
        ("nn_avg_pool_gradient", (IMAGES, IMAGES), pooling, "gradient must have shape"),
        ("nn_max_pool_select", (IMAGES, X), pooling, "values must have shape"),
    ]:
        with pytest.raises(tt.Error, match=text):
            ctx.execute(name, *inputs, **attrs)
