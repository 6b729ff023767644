"""Every row of the table against NumPy: dtype, shape, memory order and value, or the error."""

import contextlib
import itertools
import re
import warnings
from numbers import Number

import numpy as np
import pytest

import teletensor as tt
from op_samples import ROWS, VERSION_DEPENDENT
from support import DTYPES, EXHAUSTIVE, SAME_NUMPY, compare, flatten, ill_conditioned
from teletensor import _numpy
from teletensor._core import dispatch
from teletensor_protocol import ops

pytestmark = pytest.mark.usefixtures("ctx")

TESTED_ELSEWHERE = {
    *("assert", "call", "constant"),  # in test_operation.py and test_functions.py
    "all_reduce",  # in test_parallel.py
    *("custom_gradient", "reshape_like", "stop_gradient", "sum_like"),  # in test_tape.py
    *("if_else", "replace", "while_loop"),  # in test_control_flow.py and test_variables.py
    *(name for name in ops.CATALOGUE if name.startswith("nn_")),  # in test_nn.py
}
# Each makes an array of shape (2, 5, 7) from one of shape (7, 7, 7).
LAYOUTS = [
    lambda a: a[:2, :5].copy(),
    lambda a: a[:, :5, :2].copy().T,
    lambda a: a[:5, :, :2].transpose(2, 0, 1),
    lambda a: a[::-4, 2:, ::-1],
    lambda a: np.broadcast_to(a[:, :1, :2].T, (2, 5, 7)),
]


def sources(dtype):
    rng = np.random.default_rng(0)

    def numbers(*shape, special=()):
        real, imag = rng.uniform(1, 5, (2, *shape))
        if special and dtype.kind in "fc":
            real.flat[rng.choice(real.size, 4 * len(special))] = special
        with np.errstate(all="ignore"):
            return (real + 1j * imag if dtype.kind == "c" else real).astype(dtype)

    special = [0, -0.0, np.nan, np.inf, -np.inf, -1, -2.5, 0.5]
    m = numbers(2, 5, 5) * (rng.random((2, 5, 5)) < 0.5) + (20 * np.eye(5)).astype(dtype)
    return {
        "a": numbers(7, 7, 7, special=special),
        "b": numbers(7, 7, 7, special=special),
        "c": numbers(7, 7, 7),
        "k": rng.random((2, 5, 7)) < 0.6,
        "m": m,
        "s": m + m.mT.conj(),
        "u": numbers(7),
        "v": numbers(7),
        "t": np.cumsum(rng.uniform(0.2, 1, 7)),
        "i": np.array([3, 0, 4, 4, 1, 2, 0]),
    }


SOURCES = {dtype: sources(dtype) for dtype in DTYPES}


def put_in(x, key, value):
    x[key] = value
    return x


def inputs_of(expression, xp, dtype, layouts=LAYOUTS[:2]):
    names = set(re.findall(r"\w+", expression)) & SOURCES[dtype].keys()
    arrays = {name: xp.asarray(SOURCES[dtype][name].copy()) for name in sorted(names)}
    for name, layout in zip("abc", (*layouts, layouts[0]), strict=True):
        if name in arrays:
            arrays[name] = layout(arrays[name])
    return arrays


def evaluate(expression, xp, arrays):
    def execute(*args, **attrs):
        return xp is tt and args[1].device.target.context.execute(*args, **attrs)

    tools = {"np": np, "xp": xp, "put_in": put_in, "execute": execute}
    if "g." in expression:
        tools["g"] = xp.random.default_rng(7)
    return eval(expression, {**tools, **arrays})


def check_all(name, check):
    failures = []
    for expression in ROWS[name]:
        if expression in VERSION_DEPENDENT and not SAME_NUMPY:
            continue
        try:
            with ill_conditioned(100 if name in ("eigh", "qr", "svd") else 1):
                check(expression)
        except (Exception, pytest.fail.Exception) as error:
            failures.append(f"{expression}: {type(error).__name__}: {str(error)[:400]}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize("name", ROWS)
def test_row_matches_numpy(name):
    def check(expression):
        pairs = itertools.cycle(zip(LAYOUTS, [*LAYOUTS[2:], *LAYOUTS[:2]], strict=True))
        cases = list(zip(DTYPES if name != "random_sample" else DTYPES[:1], pairs, strict=False))
        # The short run gives each row a third of the dtypes, and an op's rows take turns.
        turn = ROWS[name].index(expression) + len(name)
        for dtype, layouts in cases if EXHAUSTIVE else (cases[turn % 3 :: 3] or cases):
            compare(
                lambda xp, dtype=dtype, layouts=layouts: evaluate(
                    expression, xp, inputs_of(expression, xp, dtype, layouts)
                ),
                note=f"{dtype}, layouts {[LAYOUTS.index(layout) for layout in layouts]}",
            )

    check_all(name, check)


@pytest.mark.parametrize("name", ROWS)
def test_row_matches_numpy_when_shapes_depend_on_data(name):
    def compute(xp, expression):
        arrays = inputs_of(expression, xp, np.dtype(float))
        masked = {key: x[xp.ones(len(x), bool)] for key, x in arrays.items()}
        return evaluate(expression, xp, masked)

    check_all(name, lambda e: compare(lambda xp: compute(xp, e), check_order=False))


# These read values or shapes that depend on data, or give something other than arrays.
UNTRACEABLE = r"execute|allclose|array_equ|trim_zeros|tolist|str\(|dsplit|einsum_path| is u|share"


@pytest.mark.parametrize("name", ROWS)
def test_row_matches_numpy_in_a_function(name):
    def compute(xp, expression):
        arrays = inputs_of(expression, xp, np.dtype(float))

        def body(**arrays):
            results = flatten(evaluate(expression, xp, arrays))
            return [
                x
                for x in results
                if isinstance(x, tt.TensorHandle | np.ndarray | np.generic | Number)
            ]

        return body(**arrays) if xp is np else tt.function(body)(**arrays)

    def check(expression):
        if not re.search(UNTRACEABLE, expression):
            # Views of an argument are taken in row-major order, and a sum's rounding follows that.
            exact = "None] @" not in expression
            compare(lambda xp: compute(xp, expression), check_order=False, exact=exact)

    check_all(name, check)


def test_every_op_and_function_has_a_row(monkeypatch):
    ops_run, functions_called = set(), set()
    original, call_function = dispatch.dispatch, _numpy.call_function
    monkeypatch.setattr(dispatch, "repeat", lambda *_: None)
    monkeypatch.setattr(
        dispatch, "dispatch", lambda t, op, *rest: ops_run.add(op.name) or original(t, op, *rest)
    )
    monkeypatch.setattr(
        _numpy,
        "call_function",
        lambda f, *a, **k: functions_called.add(f) or call_function(f, *a, **k),
    )
    for name, expressions in ROWS.items():
        ops_run.clear()
        for expression, dtype in itertools.product(expressions, ("f8", "c16", "u1")):
            with contextlib.suppress(tt.Error), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                evaluate(expression, tt, inputs_of(expression, tt, np.dtype(dtype)))
        assert name in ops_run or name not in ops.CATALOGUE, name
    assert set(ops.CATALOGUE) - set(ROWS) == TESTED_ELSEWHERE
    assert [f.__name__ for f in set(_numpy.FUNCTIONS) - functions_called] == []
    assert len(_numpy.FUNCTIONS) + len(_numpy.UFUNCS) >= 300
