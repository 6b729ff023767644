"""Fused runs give NumPy's answers to the last bit, and fail as their ops would."""

import functools
import gc
import random

import numpy as np
import pytest

import teletensor as tt
from support import (
    DTYPES,
    EXHAUSTIVE,
    SAME_NUMPY,
    Server,
    here,
    interrupted_after,
    within,
)
from support.fusion import LAYOUTS, assert_same_bits, check, in_one_batch, sample
from support.random_programs import run_random_program
from teletensor._handles.apply import apply
from teletensor_protocol import ops
from teletensor_protocol.ops.special import ufuncs

pytestmark = pytest.mark.large

MIB = 1 << 20
NO_CODE = "--fusion-compile", "never"


@pytest.fixture(scope="module")
def small_blocks():
    with Server("--fusion-block-size", "192", "--fusion-threads", "3", *NO_CODE) as running:
        yield running


@pytest.fixture(scope="module")
def compiling():
    flags = "--fusion-block-size 192 --fusion-threads 3 --fusion-compile always"
    with Server(*flags.split()) as running:
        yield running


@pytest.fixture
def fused(small_blocks):
    with tt.connect(small_blocks.url, new=True) as context:
        yield context


@pytest.fixture(scope="module")
def tight_server():
    with Server(*within("64MiB"), "--fusion-threads", "2") as running:
        yield running


@pytest.fixture
def tight(tight_server):
    with tt.connect(tight_server.url, new=True) as context:
        yield context


UFUNCS = [ufunc for ufunc in ops.elementwise.BY_UFUNC if ufunc.nout == 1]


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_every_ufunc(ufunc, fused):
    def compute(x, y):
        results = []
        for layout in LAYOUTS:
            a, b = layout(x, y)
            results.append(ufunc(*(a, b)[: ufunc.nin]).astype(wide))  # it reads the inputs
            results.append(ufunc(*(np.maximum(a, a), b)[: ufunc.nin]))  # and a block
        return results

    rng = random.Random(ufunc.__name__)
    for dtype in DTYPES if EXHAUSTIVE else [np.dtype("f4"), np.dtype("f8"), rng.choice(DTYPES)]:
        is_rounding = ufunc in (np.ceil, np.floor, np.trunc)
        if dtype.kind in "biu" and (ufunc is np.power or is_rounding or not SAME_NUMPY):
            continue
        # Another NumPy rounds otherwise, and the tolerance for that follows the result's dtype.
        wide = np.result_type(dtype, np.float64) if SAME_NUMPY else dtype
        check(compute, sample(dtype), sample(dtype, seed=1))


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("shape", [(1,), (1, 1), (192 * 12 + 1,)], ids=str)
def test_a_complex_product_of_one_element_is_not_rounded_as_in_place(fused, shape, as_function):
    def compute(x, y):
        z = x + 1
        return [np.square(np.multiply(z, y)) + 1]

    for seed in range(8):
        check(compute, sample("c8", shape, seed), sample("c8", shape), as_function=as_function)


def other_elementwise(x, y):
    z = x * y
    return [
        np.where(z > 1, z, 0.5),
        np.clip(z + 1, -1, y),
        np.round(z * 2, 1),
        (z * 3).astype(np.int16) // 2,
        np.isclose(z - 1, y, atol=0.5),
        np.nan_to_num(np.log(z)),
        np.sinc(-z),
        np.i0(z / 9) + 1,
        (z + 2j * x).real * (z + 1j).imag,
        (x.astype(np.int32) + 1) ** 3,
        np.abs(z) ** y[:, :, :1].round(),
    ]


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_other_elementwise_ops(dtype, as_function, fused):
    check(other_elementwise, sample(dtype), sample(dtype, seed=1), as_function=as_function)


@pytest.mark.parametrize("as_function", [False, True])
def test_scipys_ufuncs(as_function, fused):
    erf, xlogy, jv, sici = map(ufuncs().get, ("erf", "xlogy", "jv", "sici"))

    def compute(x, y):
        pairs = [layout(x, y) for layout in LAYOUTS]
        return [*(xlogy(erf(a + 1), abs(b)) * 2 for a, b in pairs), jv(2, x * y) + sici(-x)[0]]

    check(compute, sample("f8"), sample("f8", seed=1), as_function=as_function)


ACTIVATIONS = {
    "relu": tt.nn.relu,
    **{
        op.name: functools.partial(apply, op)
        for op in ops.CATALOGUE.values()
        if op.formula and len(op.inputs) == 1
    },
    "approximate_gelu": lambda x: tt.nn.gelu(x, approximate=True),
    "divide_no_nan": lambda x: tt.nn.divide_no_nan(1, x),
}


def test_activations_equal_the_unfused_ones(fused):
    def compute(x):
        def activated():
            views = (x, x.T, x[::-1, :, ::2], x[:, :, 1:], np.broadcast_to(x[:1], x.shape))
            return [y for f in ACTIVATIONS.values() for v in views for y in (f(v * 2) + 1, f(v))]

        return tt.resolve(*in_one_batch(activated))

    arrays = [sample(dtype) for dtype in ("i1", "i8", "f2", "f4", "f8")]
    results = [compute(tt.asarray(x)) for x in arrays]
    with Server("--no-fusion") as plain, tt.connect(plain.url, new=True):
        for x, actual in zip(arrays, results, strict=True):
            for one, other in zip(actual, compute(tt.asarray(x)), strict=True):
                assert one.tobytes() == other.tobytes()


REDUCTIONS = "all any argmax argmin count_nonzero max mean median min prod std sum var".split()  # noqa: SIM905
AXES = [None, 0, 1, 2, (0, 1), (1, 2), (0, 2)]


@pytest.mark.parametrize("name", [*REDUCTIONS, "norm"])
def test_closing_reductions(name, fused):
    reduce = np.linalg.norm if name == "norm" else getattr(np, name)
    axes = AXES[:4] if name in ("argmax", "argmin", "norm") else AXES

    def compute(x, y):
        results = []
        for axis in axes:
            results.append(reduce(x * y, axis=axis))
            results.append(reduce(x.T * y.T, axis=axis, keepdims=True))
            results.append(reduce(x[:, :, 1:] * y[0, :, :1], axis=axis))
            results.append(reduce(x, axis=axis))
        return results

    rng = random.Random(name)
    for dtype in DTYPES if EXHAUSTIVE else ["?", "f4", "f8", rng.choice(DTYPES)]:
        check(compute, sample(dtype), sample(dtype, seed=1))


@pytest.mark.parametrize("as_function", [False, True])
def test_several_results_and_reductions_of_one_run(as_function, fused):
    def compute(x, y):
        d = x - y.mean()
        e = d * d
        spread = np.sqrt(e.sum() / x.size)
        return [e.max(axis=2), (e * d).sum(), e.sum(axis=0), d / spread, (d > 0).mean(), e + 1]

    check(compute, sample("f8"), sample("f4", seed=1), as_function=as_function)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c8"])
def test_a_sum_at_full_size_is_numpys_every_time(dtype, ctx):
    x, y = sample(dtype, (1001, 1203)), sample(dtype, (1203,), seed=1)
    for _ in range(3):
        check(lambda x, y: [(x + y).sum(), (x * 2).mean(), x.sum(), (x - y).sum(0)], x, y)


def test_a_function_follows_the_layout_of_each_call(fused):
    compute = tt.function(lambda x: (x * 1.1).sum(axis=0))
    for array in (sample("f4"), np.asfortranarray(sample("f4"))):
        assert_same_bits(compute(tt.asarray(array)).resolve(), (array * 1.1).sum(axis=0))


def random_formula(rng):
    """Steps on a list of arrays, which keep, drop, view and update them."""

    def step(xs, i=rng.random(), j=rng.random(), kind=rng.randrange(12), drop=rng.random()):  # noqa: B008
        a, b = xs[int(i * len(xs))], xs[int(j * len(xs))]
        if kind == 0:
            a += b
        elif kind == 1:
            a[1:] = b[:-1] * 0.5 + 1
        else:
            make = [
                *(lambda: a + b, lambda: np.tanh(a * b), lambda: a[::-1], lambda: a - b.mean()),
                *(lambda: np.where(a > b, a, -b), lambda: a - b.max(axis=1, keepdims=True)),
                *(lambda: a * np.ones(67, np.float32), lambda: np.sin(a) + b.sum(axis=0) / 35),
                *(lambda: (a > 0).astype(b.dtype), lambda: np.sort(a, axis=0) / 2),
            ]
            xs.append(make[kind - 2]())
        if len(xs) > 1 and drop < 0.75:
            del xs[int(drop / 0.75 * len(xs))]

    return step


@pytest.fixture(params=["small_blocks", "compiling"])
def either(request):
    with tt.connect(request.getfixturevalue(request.param).url, new=True) as context:
        yield context


@pytest.mark.parametrize("seed", range(100 if EXHAUSTIVE else 12))
def test_random_formulas(seed, either):
    rng = random.Random(seed)
    steps = [random_formula(rng) for _ in range(40)]

    def compute(*inputs):
        xs = [x.copy("K") for x in inputs]
        for step in steps:
            step(xs)
        return xs

    inputs = sample("f8", (35, 67)), sample("f4", (35, 67), 1), sample("f8", (67, 35), 2).T
    check(compute, *inputs, as_function=seed % 2)
    gc.collect()
    assert either.stats().live_bytes < 4096  # a function may have captured the ones


@pytest.fixture(scope="module", params=["never", "always"])
def tiny_blocks(request):
    flags = "--fusion-block-size 1 --fusion-threads 2 --fusion-compile"
    with Server(*flags.split(), request.param) as running:
        yield running


@pytest.mark.parametrize("seed", range(120 if EXHAUSTIVE else 15))
def test_random_programs_of_views_and_updates(seed, tiny_blocks):
    with tt.connect(tiny_blocks.url, new=True) as ctx:
        run_random_program(seed)
        gc.collect()
        assert (ctx.stats().live_tensors, ctx.stats().live_bytes) == (0, 0)


def formula(a, b, c):
    d = (a * b + c * 0.5) / (np.sqrt(a * a + b * b) + 1.0)
    return np.sum((d - a) * (d + b) + d) / 2


@pytest.mark.parametrize("run", [formula, tt.function(formula)], ids=["eager", "function"])
def test_dropped_intermediates_are_never_allocated(run, tight):
    arrays = [sample("f8", 19 * MIB // 8, seed) for seed in range(3)]
    handles = [tt.asarray(x) for x in arrays]
    assert_same_bits(in_one_batch(lambda: run(*handles)).resolve(), formula(*arrays))


def test_results_of_scipys_ufuncs_are_never_allocated_either(tight):
    def compute(x):
        return np.sum(ufuncs()["erf"](x / 2) * x)

    local = sample("f8", 40 * MIB // 8)
    x = tt.asarray(local)
    assert_same_bits(in_one_batch(lambda: compute(x)).resolve(), compute(local))


@pytest.mark.parametrize("activation", ACTIVATIONS.values(), ids=ACTIVATIONS)
def test_activations_are_never_allocated_either(activation, tight):
    x = tt.ones(5 * MIB)
    mean = in_one_batch(lambda: activation(x * 2).mean())
    assert float(mean) == pytest.approx(float(activation(tt.asarray(2.0))))


@pytest.mark.parametrize("as_function", [False, True])
def test_a_formula_on_windows_is_never_allocated(as_function, tight):
    def roughness(a):
        return np.abs(a[2:] + a[:-2] - 2 * a[1:-1]).sum()

    array = sample("f8", 5 * MIB)
    x, run = tt.asarray(array), tt.function(roughness) if as_function else roughness
    assert_same_bits(in_one_batch(lambda: run(x)).resolve(), roughness(array))


def test_a_result_takes_the_buffer_of_an_input_that_is_dropped(tight):
    xs = [tt.ones(5 * MIB)]
    tight.sync()
    for _ in range(3):
        in_one_batch(lambda: xs.append((lambda x: x * x + x)(xs.pop())))
    assert float(xs[0].min()) == float(xs[0].max()) == 42


def test_an_input_that_a_view_or_a_name_can_see_is_left_alone(fused):
    x, y = tt.asarray(sample("f8")), tt.asarray(sample("f8"))
    fused["x"], view = x, y[1]
    total = x * 2 + y * 3
    del x, y
    assert_same_bits(total.resolve(), sample("f8") * 2 + sample("f8") * 3)
    assert_same_bits(fused["x"].resolve(), sample("f8"))
    assert_same_bits(view.resolve(), sample("f8")[1])


def test_a_result_that_does_not_fit_names_its_op_and_line(tight):
    x = tt.ones(5 * MIB)
    y, line = np.sqrt(x * 2 + 1), here()
    with pytest.raises(MemoryError, match=f"multiply.*{line}"):
        y.resolve()
    total = in_one_batch(lambda: (x + 1).sum())
    assert float(total) == 10 * MIB


def test_a_failure_in_a_run_stays_with_its_dependents(fused):
    x = tt.asarray(sample("i8"))
    power, line = (x + 1) ** (x * 1), here()
    bad, good = (power * 2).sum(), (x * 2 + 1).sum()
    x += power
    assert good == (sample("i8") * 2 + 1).sum()
    for failed in (bad, x):
        with pytest.raises(ValueError, match=f"pow.*negative.*{line}"):
            failed.resolve()
    assert_same_bits(x.recover().resolve(), sample("i8"))


def test_a_failure_in_a_function_names_its_line(fused):
    def compute(x):
        return ((x + 1) ** (x * 1) * 2).sum()

    with pytest.raises(ValueError, match=f"pow.*negative.*{here(-2)}"):
        tt.function(compute)(tt.asarray(sample("i8"))).resolve()


def test_a_dropped_result_is_not_computed(ctx):
    tall = tt.broadcast_to(tt.ones(1, dtype=tt.int64), (4000, 10**7))  # its product takes years
    in_one_batch(lambda: np.sum(tall @ tall.T + 1) is None)
    ctx.sync()
    assert ctx.stats().live_tensors == 1


@pytest.mark.parametrize(
    ("compute", "error"),
    [
        (lambda x: (x * 2) ** (x - 2), ValueError),
        (lambda x: (x + 1)[x * 10**9], IndexError),
        (lambda x: x[:, None] * tt.ones(100), MemoryError),
    ],
)
def test_a_dropped_result_that_could_fail_is(compute, error, tight):
    x = tt.ones(MIB // 2, dtype=tt.int64)
    in_one_batch(lambda: compute(x) is None)
    with pytest.raises(error):
        tight.sync()


@pytest.mark.parametrize("axis", [None, 0])
def test_ctrl_c_stops_a_loop(axis, ctx):
    row = tt.ones(10**5)
    total = in_one_batch(lambda: np.sin(np.cos(row[:, None] * row)).sum(axis=axis))
    with interrupted_after(0.3):
        total.resolve()
    with pytest.raises(tt.Error, match="cancelled"):
        total.resolve()
    assert float(row.sum()) == 10**5


def test_the_flag_turns_it_off():
    with Server("--no-fusion", *within("64MiB")) as plain, tt.connect(plain.url):
        x = tt.ones(5 * MIB)
        with pytest.raises(MemoryError):
            in_one_batch(lambda: (x + 1).sum()).resolve()
