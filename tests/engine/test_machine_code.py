"""Compiled loops give NumPy's bits, on a server that compiles every loop at once."""

import itertools
import random

import numpy as np
import pytest

import teletensor as tt
from support import BACKEND, EXHAUSTIVE, Server, here, within
from support.fusion import LAYOUTS, assert_same_bits, check, in_one_batch, sample
from teletensor_server.backends.on_numpy.compiler.forms import EXPRESSIONS

pytest.importorskip("llvmlite")
pytestmark = pytest.mark.skipif(BACKEND != "numpy", reason="only NumPy's ops are compiled")

MIB = 1 << 20
DTYPES = list(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8".split()))  # noqa: SIM905


@pytest.fixture(scope="module")
def server():
    flags = "--fusion-compile always --fusion-block-size 192 --fusion-threads 3"
    with Server(*flags.split(), *within("8MiB")) as running:
        yield running


@pytest.fixture(autouse=True)
def ctx(server):
    with tt.connect(server.url, new=True) as context:
        yield context


def edges(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        some = [0, 0.1, 0.5, 1, 1.5, 2.5, 3, 2**24 + 1, info.max, info.smallest_subnormal, np.inf]
        return np.array([*some, *np.negative(some), np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    info = np.iinfo(dtype)
    some = [0, 1, 2, 7, -1, -3, 100, 2**24 + 1, 2**53 + 1, info.min, info.max - 1, info.max]
    return np.array([x for x in some if info.min <= x <= info.max], dtype)


def all_pairs(first, second):
    """Of an odd length, so that some fall outside the last whole vector."""
    pairs = np.meshgrid(edges(first), edges(second))
    return [np.resize(x, 1001) for x in pairs]


def function_of(op):
    others = {
        "astype": lambda x, y: x.astype(y.dtype),
        "clip": lambda x, y: np.clip(x, y, 100),
        "where": lambda x, y: np.where(x, y, x),
    }
    return others.get(op.name) or (lambda *operands: op.ufunc(*operands[: op.ufunc.nin]))


@pytest.mark.parametrize("op", EXPRESSIONS, ids=lambda op: op.name)
@pytest.mark.large
def test_every_form_on_the_edges_of_its_dtypes(op):
    function, pairs = function_of(op), list(itertools.product(DTYPES, repeat=2))
    if not EXHAUSTIVE:
        usual = np.dtype("f8" if any("f" in kinds for kinds in EXPRESSIONS[op]) else "i4")
        pairs = [(usual, usual), *random.Random(op.name).sample(pairs, 2)]
    for first, second in pairs:
        if first.kind == "f" or not op.identity_on.startswith("biu"):  # NumPy 2.0 gives floats
            check(lambda x, y: [function(x, y)], *all_pairs(first, second))


NUMBERS = [True, 0, -1, 3, 200, 2**24 + 1, 2**53 + 2**29 + 1, -(2**63), 2**64 - 1, 0.1, -0.0, 1e300]


@pytest.mark.parametrize("dtype", DTYPES if EXHAUSTIVE else ["i1", "u8", "f4"], ids=str)
def test_python_numbers_are_converted_as_numpy_does(dtype):
    x, _ = all_pairs(np.dtype(dtype), np.dtype("?"))
    formulas = [np.add, np.less, np.divide, np.maximum, lambda x, n: np.where(x, x, n)]
    for number, formula in itertools.product(NUMBERS, formulas):
        try:
            check(lambda x: [formula(x, number)], x)  # noqa: B023
        except OverflowError:
            with pytest.raises(OverflowError), np.errstate(all="ignore"):
                formula(x, number)
            with pytest.raises(OverflowError):
                formula(tt.asarray(x), number).resolve()


def test_a_product_is_rounded_before_it_is_added():
    check(lambda x, y: [x * y + x, x * y - x * y], sample("f8"), sample("f8", seed=1))


def test_every_layout_with_numpys_kernels_and_sums_in_between():
    def compute(x, y):
        results = []
        for layout in LAYOUTS:
            a, b = layout(x, y)
            results += [(a - b) * a, (np.exp(a * b + 1) * 2 - a).sum()]
        return results

    check(compute, sample("f4"), sample("f4", seed=1))


STATEMENTS = """
    x[1:-1, 1:-1] = 0.2 * (y[1:-1, 1:-1] + y[1:-1, :-2] + y[1:-1, 2:] + y[2:, 1:-1])
    x[1:-1, 1:-1] = 0.25 * (x[:-2, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:] + x[2:, 1:-1])
    x[1:] += x[:-1]
    x[:-1] -= 0.5 * x[1:]
    x[::-1] = x + 1
    x += x.T * 2
    x.T[...] = x * y
    x[:20] = x[20:40] * x[:20]
    x[:, ::2] = x[:, 1::2] - 1
    x[:] = np.minimum(x, np.add.outer(x[:, 3], x[3]))
    x *= x[2, 5, ...]
    x[1:, 2:] = 7
    x[None, :] = y[0] * y
    x += y; x *= 3; x -= y * y
    old = x + 0; x[1:] *= 2; y[...] = old
    t = x * y; t += 1; t /= y; t[1:] = x[:-1]; x[...] = t
    x[y > 0] = 1; x[1:] += np.sin(x[:-1]) * 2
    np.negative(x[::-1], out=x)
"""


@pytest.mark.parametrize("as_function", [False, True])
@pytest.mark.parametrize("statement", [x.strip() for x in STATEMENTS.strip().splitlines()])
def test_stores_and_overlap(statement, as_function):
    code = compile(statement, "statement", "exec")

    def compute(x, y):
        x, y = x.copy("K"), y.copy("K")
        before = x + 0 if as_function else x.sum()
        for _ in range(2):
            exec(code, {"np": np, "x": x, "y": y})
        return [x, y, before]

    for dtype, order in [("f8", "C"), ("f4", "F")][: 1 + EXHAUSTIVE]:
        x, y = sample(dtype, (46, 46)).copy(order), sample("f8", (46, 46), seed=1)
        check(compute, x, y, as_function=as_function)


def test_a_store_leaves_alone_an_old_value_that_has_a_name(ctx):
    expected = sample("f8")
    ctx["old"] = x = tt.asarray(expected)
    x[1:] += x[:-1] * 2
    assert_same_bits(ctx["old"].resolve(), expected)
    expected[1:] += expected[:-1] * 2
    assert_same_bits(x.resolve(), expected)


def test_a_statement_needs_no_temporary():
    a, b = tt.ones((600, 600)), tt.zeros((600, 600))  # a third would not fit

    def step():
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        b[:, 1:] += a[:, :-1] * 2

    in_one_batch(step)
    assert float(b.sum()) == 598 * 600 + 2 * 600 * 599


def test_an_update_whose_formula_fails_destroys_nothing():
    expected = sample("i8")
    x = tt.asarray(expected) + 0

    def step():
        x[1:] += (x[1:] + 1) ** (x[:-1] * 1) * 2 + 1

    in_one_batch(step)
    with pytest.raises(ValueError, match=f"pow.*negative.*{here(-3)}"):
        x.resolve()
    assert_same_bits(x.recover().resolve(), expected)


def test_an_update_that_has_no_room_for_its_overlap_destroys_nothing():
    x = tt.ones(5 * MIB // 8)

    def step():
        x[1:] += x[:-1] * 2

    in_one_batch(step)
    with pytest.raises(MemoryError):
        x.resolve()
    assert float(x.recover().sum()) == x.size


def test_errstate_still_stops_an_update():
    x = tt.ones(2000)
    with pytest.raises(FloatingPointError), np.errstate(divide="raise"):
        x[1:] /= x[1:] * 0
    assert float(x.sum()) == 2000
