"""Every row of the table against NumPy: dtype, shape, memory order and value, or the error."""

import contextlib
import functools
import itertools
import re
import warnings
from numbers import Number

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, EXHAUSTIVE, compare, compare_each, flatten
from support.op_samples import ROWS
from support.sample_inputs import LAYOUTS, UNTRACEABLE, check_all, evaluate, inputs_of
from teletensor._array.table import FUNCTIONS
from teletensor._array.ufuncs import UFUNCS
from teletensor_protocol import ops

pytestmark = pytest.mark.usefixtures("shared_ctx")

TESTED_ELSEWHERE = {
    *("assert", "call", "constant"),  # in test_operation.py and test_functions.py
    *("pack_op", "scipy_special"),  # in packs/ and scipy_pack/
    "all_reduce",  # in test_parallel.py
    *("custom_gradient", "reshape_like", "stop_gradient", "sum_like"),  # in test_tape.py
    *("if_else", "replace", "while_loop"),  # in test_control_flow.py and test_variables.py
    *(name for name in ops.CATALOGUE if name.startswith("nn_")),  # in test_nn.py
}


@pytest.mark.parametrize("name", ROWS)
def test_row_matches_numpy(name):
    def case(expression, dtype, layouts):
        note = f"{dtype}, layouts {[LAYOUTS.index(layout) for layout in layouts]}"
        return note, lambda xp: evaluate(expression, xp, inputs_of(expression, xp, dtype, layouts))

    def check(expression):
        pairs = itertools.cycle(zip(LAYOUTS, [*LAYOUTS[2:], *LAYOUTS[:2]], strict=True))
        cases = list(zip(DTYPES if name != "random_sample" else DTYPES[:1], pairs, strict=False))
        # The short run gives each row a third of the dtypes, and an op's rows take turns.
        turn = ROWS[name].index(expression) + len(name)
        chosen = cases if EXHAUSTIVE else (cases[turn % 3 :: 3] or cases)
        compare_each(dict(case(expression, dtype, layouts) for dtype, layouts in chosen))

    check_all(name, check)


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.large
def test_row_matches_numpy_when_shapes_depend_on_data(name):
    def compute(xp, expression):
        arrays = inputs_of(expression, xp, np.dtype(float))
        masked = {key: x[xp.ones(len(x), bool)] for key, x in arrays.items()}
        return evaluate(expression, xp, masked)

    check_all(name, lambda e: compare(lambda xp: compute(xp, e), check_order=False))


@pytest.mark.parametrize("name", ROWS)
@pytest.mark.large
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


def test_every_op_and_function_has_a_row(issued, monkeypatch):
    functions_called = set()

    def call(function, implementation, /, *args, **kwargs):
        functions_called.add(function)
        return implementation(*args, **kwargs)

    for function, implementation in FUNCTIONS.items():
        monkeypatch.setitem(FUNCTIONS, function, functools.partial(call, function, implementation))
    for name, expressions in ROWS.items():
        issued.clear()
        for dtype, expression in itertools.product(("f8", "c16", "u1"), expressions):
            if dtype != "f8" and (name in issued or name not in ops.CATALOGUE):
                break
            with contextlib.suppress(tt.Error), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                evaluate(expression, tt, inputs_of(expression, tt, np.dtype(dtype)))
        assert name in issued or name not in ops.CATALOGUE, name
    assert set(ops.CATALOGUE) - set(ROWS) == TESTED_ELSEWHERE
    assert [f.__name__ for f in set(FUNCTIONS) - functions_called] == []
    assert len(FUNCTIONS) + len(UFUNCS) >= 300
