"""`out=`, `dtype=` and their kin, drawn at random for every function that takes them."""

import inspect
import random

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, EXHAUSTIVE, SAME_NUMPY, compare, compare_each, on_the_server
from teletensor._array.table import CREATORS, FUNCTIONS
from teletensor._array.ufuncs import UFUNCS

pytestmark = pytest.mark.usefixtures("shared_ctx")

DRAWS = 300 if EXHAUSTIVE else 5
SHAPE = (3, 4, 4)
CASTINGS = ["no", "equiv", "safe", "same_kind", "unsafe"]
REDUCING = """sum prod nansum nanprod mean nanmean var std nanvar nanstd min max amin amax nanmin
nanmax all any argmin argmax nanargmin nanargmax median nanmedian ptp cumsum cumprod nancumsum
nancumprod"""
# Each function's call, which the drawn keywords complete. x and y are arrays, and i holds indices.
CALLS = {
    **dict.fromkeys(REDUCING.split(), "x"),
    **dict.fromkeys(["quantile", "nanquantile", "percentile", "nanpercentile"], "x, 0.3"),
    **dict.fromkeys(["cumulative_sum", "cumulative_prod"], "x[0, 0]"),
    **dict.fromkeys(["fix", "isposinf", "isneginf", "trace", "linalg.trace"], "x"),
    **dict.fromkeys(["round", "around"], "x, 1"),
    **dict.fromkeys(["concatenate", "stack", "vstack", "hstack"], "[x, y]"),
    **dict.fromkeys(["cov", "corrcoef"], "x[0]"),
    **dict.fromkeys(["linspace", "logspace", "geomspace"], "x[0, 0], y[0, 0], 3"),
    **dict.fromkeys(["zeros_like", "ones_like"], "x"),
    **{f"fft.{name}": "x" for name in tt.fft.__all__ if not name.endswith(("freq", "shift"))},
    "full_like": "x, y[0, 0]",
    "clip": "x, y, 90",
    "take": "x, i",
    "choose": "i, [x, y, x]",
    "compress": "i[:3] > 0, x",
    "dot": "x[0], y[0]",
    "outer": "x[0], y[0, 0]",
    "einsum": "'bij,bjk->ik', x, y",
    "linalg.multi_dot": "[x[0], y[0], x[1]]",
}
# They make an array from nothing, or `dtype` is all that they are about.
WITHOUT_OPERANDS = {*(f.__name__ for f in CREATORS), "astype", "empty_like"}
UFUNC_KEYWORDS = {
    "": ("out", "dtype", "where", "casting", "order"),
    ".outer": ("out", "dtype", "casting"),
    ".reduce": ("out", "dtype", "axis", "keepdims", "initial", "where"),
    ".accumulate": ("out", "dtype", "axis"),
    ".reduceat": ("out", "dtype", "axis"),
}
DRAWN = ("out", "dtype", "axis", "keepdims", "initial", "where", "casting", "include_initial")


def find(name):
    module, _, name = name.rpartition(".")
    return getattr(getattr(np, module, np), name, None)


def keywords_of(function):
    """NumPy's functions written in C have no signature before 2.4, but ours have."""
    try:
        return inspect.signature(function).parameters
    except ValueError:
        return inspect.signature(FUNCTIONS[function]).parameters


def numbers(rng, dtype, shape=SHAPE):
    """Positive, and large enough for a narrow sum or product to overflow or round."""
    real, imag = np.random.default_rng(rng.getrandbits(32)).uniform(1, 120, (2, *shape))
    values = real > 50 if dtype.kind == "b" else real + 1j * imag if dtype.kind == "c" else real
    return np.asarray(values).astype(dtype, order=rng.choice("CF"))


def draw(rng, call, names):
    """A note, and the call as a function of the namespace."""
    dtype = rng.choice(DTYPES)
    arrays = {"x": numbers(rng, dtype), "y": numbers(rng, rng.choice([dtype, *DTYPES[::3]]))}
    arrays["i"] = np.array([2, 0, 1, 2])
    choices = {
        "dtype": DTYPES,
        "axis": [0, -1],
        "keepdims": [True],
        "include_initial": [True],
        "initial": [2, 2.5, np.float32(3)],
        "casting": CASTINGS,
        "order": "CF",
    }
    options = {k: rng.choice(v) for k, v in choices.items() if k in names and rng.random() < 0.35}

    has_out = "out" in names and rng.random() < 0.8
    # Without `out`, a ufunc leaves old bytes where the mask is false.
    if "where" in names and rng.random() < 0.3 and (has_out or "axis" in names):
        options["where"] = numbers(rng, DTYPES[0], SHAPE[-1:])

    def run(xp, **more):
        inputs = {name: xp.asarray(x.copy("K")) for name, x in arrays.items()}
        return eval(f"np.{call}, **options)", {"np": np, "options": options | more, **inputs})

    try:
        with on_the_server():
            plain = run(np)
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return f"{call}), {dtype}, {options}", run
    plain = plain if isinstance(plain, tuple) else (plain,)
    outs = [numbers(rng, rng.choice([x.dtype, *DTYPES[8:], *DTYPES]), x.shape) for x in plain]
    outs = outs if has_out else []
    is_local = rng.random() < 0.2

    def compute(xp):
        given = [x.copy("K") if is_local else xp.asarray(x.copy("K")) for x in outs]
        if not given:
            return run(xp)
        result = run(xp, out=given[0] if len(given) == 1 else tuple(given))
        assert len(given) > 1 or result is given[0]
        return [xp.asarray(x) for x in given]

    described = [(x.dtype.name, x.strides) for x in outs]
    note = f"{call}), {dtype} and {arrays['y'].dtype}, {options}, out={described}"
    return note, compute


def check(call, names, draws):
    rng = random.Random(call)
    compare_each(dict(draw(rng, call, names) for _ in range(draws)), check_order=False)


def test_every_function_with_out_or_dtype_has_a_call():
    taking = {f for f in FUNCTIONS if {"out", "dtype"} & set(keywords_of(f))}
    missing = {f.__name__ for f in taking - set(map(find, CALLS))}
    assert missing - WITHOUT_OPERANDS == set()


@pytest.mark.parametrize("name", [name for name in CALLS if find(name)])
def test_a_functions_keywords(name):
    names = set(DRAWN) & set(keywords_of(find(name)))
    if name == "clip":
        names = {*UFUNC_KEYWORDS[""]}
    elif name in ("fft.hfft", "fft.ifft2", "fft.irfft2"):
        names.remove("out")  # NumPy takes no notice of it
    elif name == "einsum":
        names = {"out", "dtype", "casting"}
    check(f"{name}({CALLS[name]}", names, DRAWS)


@pytest.mark.parametrize("method", UFUNC_KEYWORDS)
def test_a_ufuncs_keywords(method):
    for ufunc in UFUNCS:
        if method and (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
            continue
        inputs = {"": "x, y" if ufunc.nin == 2 else "x", ".outer": "x[0], y[0, 0]"}
        inputs[".reduceat"] = "x, i"
        names = ("out", "dtype", "casting") if ufunc.signature else UFUNC_KEYWORDS[method]
        check(f"{ufunc.__name__}{method}({inputs.get(method, 'x')}", names, DRAWS // 5)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("np.sum(tt.full((1000, 2), 100, 'f2'), 0, out=out)", 100_000),
        ("tt.sum(tt.full((1000, 2), 100, 'f2'), axis=0, out=out)", 100_000),
        ("np.add.reduce(tt.full((3, 2), 2**62), 0, out=out)", 3 * 2**62),
        ("tt.full((2, 2), 2**40).prod(0, out=out)", 2**80),
        ("np.cumsum(tt.asarray([2**24, 1], 'f4'), out=out)", 2**24 + 1),
        ("np.einsum('ij->j', tt.full((3, 2), 100, 'i1'), out=out)", 300),
        ("np.trace(tt.full((2, 2, 2), 60_000, 'f2'), out=out)", 120_000),
    ],
)
@pytest.mark.parametrize("xp", [np, tt])
def test_a_wider_out_is_what_the_total_is_made_in(call, expected, xp):
    out = xp.zeros(2)
    assert eval(call) is out
    assert float(out[-1]) == expected


@pytest.mark.parametrize(
    "write",
    [
        "local.__iadd__(w)",
        "np.multiply(w, 2, out=local)",
        "np.cumsum(w, out=local)",
        "np.take(w, [1, 0], out=local)",
        "np.add.at(local, [0, 0], w)",
        "np.copyto(local, w)",
        "np.put(local, [0, 1], w)",
    ],
)
def test_a_watched_value_is_not_written_into_a_local_array(write):
    w, constant, local = tt.asarray([1.0, 2.0]), tt.asarray([1.0, 2.0]), np.zeros(2)
    with tt.GradientTape() as tape:
        tape.watch(w)
        with pytest.raises(tt.Error, match="no gradient"):
            eval(write)
        assert not local.any()
        eval(write, {"np": np, "local": local, "w": constant})
    assert local.any()


@pytest.mark.parametrize("call", ["x.astype('>f8')", "x.view('>f8')"])
def test_another_byte_order_is_refused(call):
    with pytest.raises(TypeError, match="byteswap"):
        eval(call, {"x": tt.ones(2)})


@pytest.mark.parametrize("imaginary", [0j, 1j])
def test_real_if_close_gives_a_view(imaginary):
    def compute(xp):
        z = xp.asarray([1, 2 + imaginary])
        np.real_if_close(z)[0] = 7
        return z

    compare(compute)


def test_a_named_array_is_not_resized_away_from_its_name(ctx):
    ctx["x"] = tt.ones(2)
    with pytest.raises(ValueError, match=r"np\.resize"):
        ctx["x"].resize(3)


def test_a_scalar_is_no_out():
    x = tt.zeros(2)
    with pytest.raises(TypeError, match=r"x\[i, \.\.\.\]"):
        np.sum(tt.ones(3), out=x[0])
    np.sum(tt.ones(3), out=x[0, ...])
    assert x.tolist() == [3, 0]


def test_elements_outside_where_neither_fail_nor_spoil_the_gradient():
    x = tt.asarray([2.0, 0.0])

    def inverses(x):
        return np.divide(1, x, out=np.zeros_like(x), where=x != 0)

    with np.errstate(all="raise"):
        assert inverses(x).tolist() == [0.5, 0]
    assert tt.grad(lambda x: inverses(x).sum())(x).tolist() == [-0.25, 0]


@pytest.mark.skipif(not SAME_NUMPY, reason="it is about the last bit")
def test_a_matrix_times_its_own_transpose_in_place():
    def compute(xp):
        x = xp.asarray(np.random.default_rng(0).random((70, 70)))
        x @= x.T
        return x

    compare(compute)
