"""Small requests that could crash NumPy, never end, or take memory that nobody had reserved."""

import gc
import threading
import tracemalloc

import numpy as np
import pytest

import teletensor as tt
from support import SAME_NUMPY, assert_matches, compare
from support.malformed.requests import function, nested, node, spec
from support.malformed.values import literal
from teletensor_protocol import devices, dtypes, errors, functions, indexing, literals, ops, specs
from teletensor_protocol.ops import _mirror
from teletensor_server.storage.files import location

INFINITE = np.array([[np.inf, 1, 2], [3, 5, 4], [8, 6, 7]])
POINTS = np.arange(1.0, 8)


def infer(name, *shapes, dtype=float, **attrs):
    op = ops.CATALOGUE[name]
    return op.infer([specs.dense(shape, np.dtype(dtype)) for shape in shapes], op.bind(attrs))


def run(ctx, name, *inputs, **attrs):
    return tt.resolve(*ctx.execute(name, *inputs, **attrs))


@pytest.mark.parametrize("text", ["M8[s/0]", b"m8[ns/0]", "(99999,99999)f8"])
def test_text_that_is_no_plain_dtype_never_reaches_numpy(text):
    with pytest.raises(errors.UnsupportedDTypeError):
        ops.elementwise.astype.bind({"dtype": text})
    assert [dtypes.canonical(x) for x in ("<f4", "?", b"int8")] == [np.float32, bool, np.int8]


def test_lengths_that_wrap_round_are_refused(ctx):
    """By the server's reservation, and by the kernels too, which also run without one."""
    bins, counts = np.array([3, 2**63 - 1]), np.array([2**62] * 4 + [1])
    with pytest.raises(MemoryError):
        np.bincount(tt.asarray(bins)).resolve()
    with pytest.raises(MemoryError):
        np.repeat(tt.ones(5), tt.asarray(counts)).resolve()
    with pytest.raises(OverflowError):
        ops.CATALOGUE["bincount"].reference(bins)
    with pytest.raises(OverflowError):
        ops.CATALOGUE["repeat"].reference(np.ones(5), axis=0, counts=counts)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: np.linalg.svd(x)[1],
        np.linalg.pinv,
        lambda x: np.linalg.lstsq(x, np.ones(3))[0],
        lambda x: tt.random.default_rng(0).multivariate_normal(np.ones(3), x),
        lambda x: np.polyfit(tt.asarray([1e200, *POINTS[1:]]), POINTS, 2),
    ],
)
def test_decomposing_an_infinity_fails_and_does_not_loop(ctx, compute):
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        compute(tt.asarray(INFINITE)).resolve()


def test_far_indices_wrap_round_at_once(ctx):
    far = np.array([2**63 - 1, -(2**63), 5])
    assert_matches(np.take(tt.asarray(POINTS), far, mode="wrap"), POINTS[far % 7])
    assert_matches(np.take(tt.asarray(POINTS), 2**62, mode="wrap"), POINTS[2**62 % 7])
    assert_matches(np.choose(tt.asarray(far), [10, 11, 12], mode="wrap"), 10 + far % 3)


def test_huge_integers_are_not_computed_with(ctx):
    with pytest.raises(OverflowError):
        run(ctx, "reduce", 2**64, 2**63, combine="pow", named_inputs=["initial"])
    with pytest.raises(OverflowError):
        infer("matrix_power", (2, 2), n=2**100_000)
    with pytest.raises(OverflowError):
        infer("round", (2,), decimals=2**31 - 1)
    assert literals.decode_scalar(literal(-(2**100_000))).bit_length() < 3000
    assert_matches(tt.arange(2) < 2**100_000, [True, True])


@pytest.mark.parametrize(
    ("name", "shapes", "attrs"),
    [
        ("dot", [(2,) * 16] * 2, {}),
        ("multi_dot", [(2,) * 16] * 2, {}),
        ("take", [(2,) * 16] * 2, {"axis": 0, "dtype": int}),
        ("vecdot", [(2, 1) * 15 + (2,), (1, 2) * 15 + (2,)], {}),
        ("lexsort", [(2,) * 22] * 500, {}),
        ("roll", [(0, *(2,) * 30)], {"shift": 1, "axis": range(31)}),
        ("pad", [(1,) * 20], {"widths": (1,) * 40}),
        ("fftn", [(1,) * 30], {"s": (2,) * 30, "axes": range(30)}),
        ("unravel_index", [(2,) * 22], {"shape": (1,) * 64, "dtype": int}),
        ("multi_dot", [(2, 2)] * 5000, {}),
        ("einsum", [()] * 5000, {"subscripts": "," * 4999, "optimize": "greedy"}),
    ],
)
def test_a_rule_refuses_what_it_cannot_afford(name, shapes, attrs):
    with pytest.raises(errors.LimitError):
        infer(name, *shapes, **attrs)


def test_rules_still_take_arrays_of_many_dimensions():
    shape = (10, 20, 30, 40, 50, 60)
    assert infer("sort", shape)[0].shape == shape
    assert infer("vecdot", shape, shape)[0].shape == shape[:-1]
    assert infer("dot", (10, 20, 30, 40), (50, 60, 40, 70))[0].shape == (10, 20, 30, 50, 60, 70)
    assert infer("fftn", (1,) * 30, axes=range(30))[0].shape == (1,) * 30


def test_the_best_order_for_a_long_einsum_is_not_searched_for(ctx):
    letters, m = "abcdefghijklmnop", np.array([[1, 1], [0, 1]])
    subscripts = ",".join(letters[i : i + 2] for i in range(15))
    product = np.einsum(subscripts, *[tt.asarray(m)] * 15, optimize="optimal")
    assert_matches(product, np.linalg.matrix_power(m, 15))


def test_a_slow_rule_does_not_hold_up_another_thread():
    is_inside, may_leave = threading.Event(), threading.Event()

    def slow():
        is_inside.set()
        waits.append(may_leave.wait(10))
        return 0

    waits, thread = [], threading.Thread(target=_mirror.mirror, args=[slow])
    thread.start()
    is_inside.wait()
    _mirror.mirror(np.sort, specs.dense((3,), dtypes.INT64))
    may_leave.set()
    thread.join()
    assert waits == [True]


def test_arrays_that_take_time_but_no_memory_are_bounded(ctx):
    assert tt.zeros((0, 2**32)).shape == (0, 2**32)
    with pytest.raises(ValueError, match="too big"):
        tt.zeros((2**40, 0, 0))
    with pytest.raises(ValueError, match="overlaps itself"):
        run(ctx, "strided_update", tt.ones(1), 0, 1.0, order=[0], shape=[2**50], strides=[0])


@pytest.mark.parametrize(
    ("error", "name", "inputs", "attrs"),
    [
        (np.exceptions.AxisError, "argsort", [np.ones((5, 7))], {"axis": -(2**31)}),
        (ValueError, "rfftn", [np.ones((5, 7))], {"axes": (0, 0, 1), "s": (4, 6, 3)}),
        (ValueError, "polydiv", [np.ones((2, 2)), np.ones(3)], {}),
        (ValueError, "einsum", [np.ones(2)] * 3, {"subscripts": "i,i,i", "optimize": "best"}),
        (TypeError, "sum", [np.ones(2)], {"keepdims": np.dtype(int)}),
        (TypeError, "take_along_axis", [1.0, 1.0], {"axis": 0}),
        (TypeError, "strided_view", [3, 0], {"order": (), "shape": (1,), "strides": (1,)}),
        (TypeError, "constant", [], {"value": ["x" * 99, "y"]}),
    ],
)
def test_odd_arguments_are_mistakes_and_not_internal_errors(ctx, error, name, inputs, attrs):
    with pytest.raises(error):
        run(ctx, name, *inputs, **attrs)


@pytest.mark.parametrize("options", [{"axes": (1, 1)}, {"axes": (0, 0, 1), "s": (4, 6, 3)}])
def test_an_inverse_real_transform_can_repeat_an_axis(ctx, options):
    compare(lambda xp: np.fft.irfftn(xp.ones((5, 7)), **options), exact=False, check_order=False)


def test_caches_keep_nothing_large():
    tracemalloc.start()
    try:
        for n in range(8):
            infer("assert", (), message="x" * 2**20 + str(n))
            infer("unstack", (2**16 - n,))
            with pytest.raises(IndexError):
                indexing.from_text([" " * 2**20 + str(n)])
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 1 << 20
    finally:
        tracemalloc.stop()


def test_a_message_does_not_spell_out_a_large_value():
    assert errors.quote([np.zeros((2,) * 22, bool)]).startswith("[an array of shape (2, 2,")
    assert errors.quote(2**100_000) == "an integer of 100,001 bits"
    assert errors.quote(("a", [1, None])) == "('a', [1, None])"
    with pytest.raises(ValueError, match="too long"):
        devices.parse("/task:0" * 10_000)


def test_signatures_that_double_with_each_call_are_refused():
    assert functions.Function(nested(6, is_doubling=True), None).depth == 7
    with pytest.raises(errors.LimitError, match="too many different shapes"):
        functions.Function(nested(40, is_doubling=True), None)


def test_outputs_and_helpers_are_bounded_by_the_definition(monkeypatch):
    monkeypatch.setattr(functions, "_BASE_OUTPUTS", 1000)
    monkeypatch.setattr(functions, "_BASE_HELPER_BYTES", 1000)
    many = [node(f"y{i}", "unstack", "x") for i in range(20)]
    with pytest.raises(errors.LimitError, match="too many outputs"):
        functions.Function(function("f", *many, x=spec((500,))), None)
    with pytest.raises(errors.LimitError, match="nest so deep"):
        functions.Function(nested(30), None)


def test_a_path_has_a_bounded_depth():
    with pytest.raises(OSError, match="folders deep"):
        location.split("out/" + "a/" * 1000, "", is_confined=True)


def test_kernels_make_no_python_objects_of_huge_integers(ctx):
    x = tt.asarray([2, 3])
    with pytest.raises(OverflowError):
        run(ctx, "scatter", x, 0, 2**64, [0], index=["@"], combine="pow")
    with pytest.raises(OverflowError):
        run(ctx, "polydiv", 2**64, 2**64)


@pytest.mark.skipif(not SAME_NUMPY, reason="versions of NumPy differ on it")
def test_sinc_of_a_huge_integer_is_numpys_or_an_overflow(ctx):
    try:
        expected = np.sinc(2**64)
    except AttributeError:  # newer versions trip over the Python object that they made
        with pytest.raises(OverflowError):
            run(ctx, "sinc", 2**64)
    else:
        assert run(ctx, "sinc", 2**64) == expected


def test_complaints_from_lapack_do_not_fill_the_servers_output(ctx):
    x = tt.asarray(INFINITE)
    for _ in range(1500):
        norm = np.linalg.norm(x, 2)
    assert np.isnan(norm.resolve())


def test_a_bare_integer_is_no_model_for_full_like(ctx):
    with pytest.raises(TypeError, match="must be a tensor"):
        ctx.execute("full_like", 2**70, 2**70)
