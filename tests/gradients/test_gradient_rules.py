"""Every gradient rule against central differences, on the rows of the table of samples."""

import functools
import itertools
import re

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, flatten, on_the_server
from support.op_samples import GRADIENT_ROWS, ROWS
from support.sample_inputs import LAYOUTS, UNTRACEABLE, evaluate
from teletensor._core import dispatch
from teletensor._gradients import registry
from teletensor_protocol import ops

ALWAYS_IN_EVERY_WAY = {"concat", "cross", "gather", "matmul", "mean", "polymul", "pow", "sort"}
TABLE = {name: ROWS.get(name, []) + GRADIENT_ROWS.get(name, []) for name in ROWS | GRADIENT_ROWS}
TESTED_ELSEWHERE = {
    *("all_reduce", "pack_op", "scipy_special"),
    *("call", "custom_gradient", "if_else", "or_else", "replace", "stop_gradient", "while_loop"),
    *(name for name in ops.CATALOGUE if name.startswith("nn_")),
}
REAL, COMPLEX = np.dtype(float), np.dtype(complex)
# Rows that differences say nothing about.
UNCHECKABLE = [
    r"'f4'|complex64",  # single precision rounds the step away
    r"byteswap|intersect1d|roots|dirichlet",  # these have no rule
    r"ravel\(a, '[AK]'",  # the step changes the memory order
    r"polyfit\(t, u, 4",  # so ill-conditioned that rounding hides the step
    r"corrcoef\(u\)",  # it is 1, so both sides are only rounding
    r"^np.linalg.(eigh\(s|svd\(c|svd\(c, False)\)",  # the vectors' signs and phases are arbitrary
]
UNCHECKABLE_IN = {
    REAL: r"in np.linalg.eig\(",  # LAPACK fixes a complex eigenvector's phase, but not a sign
    COMPLEX: r"histogram|period=",  # NumPy drops imaginary parts on the way
}


@functools.cache
def sources(dtype):
    rng = np.random.default_rng(0)

    def numbers(*shape):
        real, imag = rng.uniform(1, 5, (2, *shape))
        return real + 1j * imag if dtype.kind == "c" else real

    m = numbers(2, 5, 5) + 20 * np.eye(5)
    return {
        "a": LAYOUTS[1](numbers(7, 7, 7)),
        "b": numbers(2, 5, 7),
        "c": numbers(2, 5, 7),
        "k": rng.random((2, 5, 7)) < 0.6,
        "m": m,
        "s": m + m.mT.conj(),
        "u": numbers(7),
        "v": numbers(7),
        "t": np.cumsum(rng.uniform(0.2, 1, 7)),
        "i": np.array([3, 0, 4, 4, 1, 2, 0]),
    }


def is_inexact(x):
    is_array = isinstance(x, tt.TensorHandle | np.ndarray | np.generic)
    return is_array and (x.dtype is None or x.dtype.kind in "fc")


class Row:
    """An expression as a function of its inputs, which gives its float results."""

    def __init__(self, expression, dtype):
        self.expression, self.dtype = expression, dtype
        arrays = sources(dtype)
        self.names = sorted(set(re.findall(r"\w+", expression)) & arrays.keys())
        self.arrays = [arrays[name] for name in self.names]
        self.is_traceable = not re.search(UNTRACEABLE, expression)

    def __call__(self, *arrays, xp=tt):
        inputs = dict(zip(self.names, arrays, strict=True))
        return list(filter(is_inexact, flatten(evaluate(self.expression, xp, inputs))))

    def in_numpy(self, arrays):
        """No results, if NumPy refuses."""
        try:
            return self(*(x.copy("K") for x in arrays), xp=np)
        except (TypeError, ValueError, IndexError, ZeroDivisionError):
            return []

    def is_checkable(self):
        if re.search("|".join([*UNCHECKABLE, UNCHECKABLE_IN[self.dtype]]), self.expression):
            return False
        if not any(x.dtype == self.dtype for x in self.arrays):
            return False
        results = self.in_numpy(self.arrays)
        return bool(results) and all(np.isfinite(y).all() for y in results)

    def check(self, **options):
        """Integers go as handles too: a local array's method would download its arguments."""
        arguments = [x if is_inexact(x) else tt.asarray(x) for x in self.arrays]
        tt.check_gradients(self, *arguments, **options)

    def record(self, *handles):
        """A tape, and functions of the results that need none of their shapes."""
        with tt.GradientTape() as tape:
            tape.watch(handles)
            return tape, [tt.cos(y) for y in self(*(x.copy("K") for x in handles))]

    def gradients(self, *handles):
        tape, targets = self.record(*handles)
        return [g for g in tape.gradient(targets, handles) if g is not None]


def eagerly(row):
    row.check()


def at_second_order(row):
    row.check(order=2)


def through_a_function(row):
    row.check(traced=row.is_traceable)


def with_open_lengths(row):
    """The gradient is defined without the inputs' leading dimensions, if the row can be."""
    if not row.is_traceable:
        return
    specs = [tt.TensorSpec((None, *x.shape[1:]), x.dtype) for x in row.arrays]
    try:
        definition = tt.function(row.gradients).trace(*specs)
    except tt.Error as refusal:
        with pytest.raises(type(refusal), match=re.escape(str(refusal))):
            tt.function(row).trace(*specs)
        return
    handles = [tt.asarray(x.copy()) for x in row.arrays]
    context = handles[0].device._target.context
    context.register_function(definition, "open")
    try:
        assert_all_close(context.execute("open", *handles), row.gradients(*handles))
    finally:
        context.remove_function("open")


def behind_masks(row):
    """The inputs' leading dimensions depend on data."""
    handles = [tt.asarray(x.copy()) for x in row.arrays]
    hidden = [x[tt.ones(len(x), bool)] for x in handles]
    assert_all_close(row.gradients(*hidden), row.gradients(*handles))


def in_single_precision(row):
    """The backward pass makes no array of doubles, unless the forward one did."""
    single = {REAL: np.float32, COMPLEX: np.complex64}
    arrays = [x.astype(single.get(x.dtype, x.dtype)) for x in row.arrays]
    if not row.in_numpy(arrays):
        return
    handles = [tt.asarray(x) for x in arrays]
    doubles, original = [], dispatch.dispatch

    def noting(target, op, *rest):
        outputs = original(target, op, *rest)
        doubles.extend(op.name for y in outputs if str(y.spec.dtype) in ("float64", "complex128"))
        return outputs

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatch, "dispatch", noting)
        tape, targets = row.record(*handles)
        # A quantile's rank needs doubles, as it does in NumPy.
        is_exempt = doubles or re.search("quantile|percentile|median", row.expression)
        found = tape.gradient(targets, handles)
    assert is_exempt or not doubles, doubles
    assert_shaped_like(found, handles)


def on_empty_arrays(row):
    arrays = [x[..., :0] if x.shape[-1] == 7 else x[:0] for x in row.arrays]
    if row.in_numpy(arrays):
        handles = [tt.asarray(x) for x in arrays]
        tape, targets = row.record(*handles)
        assert_shaped_like(tape.gradient(targets, handles), handles)


def assert_shaped_like(gradients, handles):
    pairs = [(g, x) for g, x in zip(gradients, handles, strict=True) if g is not None]
    for g, (_, x) in zip(tt.resolve(*(g for g, _ in pairs)), pairs, strict=True):
        assert (g.shape, g.dtype) == (x.shape, x.dtype)


def assert_all_close(found, expected):
    arrays = tt.resolve(*found, *expected)
    for x, y in zip(arrays[: len(found)], arrays[len(found) :], strict=True):
        np.testing.assert_allclose(x, y, rtol=1e-7, atol=1e-10, strict=True)


WAYS = [at_second_order, through_a_function, with_open_lengths]
WAYS += [behind_masks, in_single_precision, on_empty_arrays]


def plan(name):
    """Pairs of a row and a way to check it."""
    if EXHAUSTIVE:
        rows = checkable(TABLE[name], REAL) + checkable(TABLE[name], COMPLEX)
        return itertools.product(rows, WAYS)
    shared = checkable(ROWS.get(name, []), REAL)
    if not registry.RULES.get(name):
        return [(row, eagerly) for row in shared[:1]]
    # Every other row of the shared table, to save time.
    rows = shared[::-2] + checkable(GRADIENT_ROWS.get(name, []), REAL)
    rows += checkable(TABLE[name], COMPLEX)[:1]  # it shows a misplaced conjugate
    others = WAYS if name in ALWAYS_IN_EVERY_WAY else []
    return [(row, eagerly) for row in rows] + [(rows[-1], way) for way in others]


def checkable(expressions, dtype):
    return [row for expression in expressions if (row := Row(expression, dtype)).is_checkable()]


@pytest.fixture(scope="module")
def reached(shared_ctx):
    """The names of the rules that have run."""
    names = set()

    def noting(name, rule, use):
        names.add(name)
        return rule(use)

    with pytest.MonkeyPatch.context() as patch:
        for name, rule in registry.RULES.items():
            if rule is not None:
                patch.setitem(registry.RULES, name, functools.partial(noting, name, rule))
        yield names


def test_every_op_has_a_rule_or_is_declared_to_have_none():
    declared = registry.RULES.keys() & ops.CATALOGUE.keys()
    assert declared & registry.WITHOUT_RULE == set()
    assert ops.CATALOGUE.keys() - declared - registry.WITHOUT_RULE == set()


def test_every_rule_has_a_row():
    with_rule = {name for name in ops.CATALOGUE if registry.RULES.get(name)}
    assert with_rule - TABLE.keys() - TESTED_ELSEWHERE == set()


@pytest.mark.parametrize("name", [name for name in TABLE if name not in TESTED_ELSEWHERE])
@pytest.mark.large
def test_rows_have_the_right_gradient(name, reached):
    failures = []
    reached.clear()
    with on_the_server():
        for row, check in plan(name):
            try:
                check(row)
            except Exception as error:
                failures.append(f"{row.expression}, {row.dtype}, {check.__name__}: {error!r:.300}")
    assert not failures, "\n".join(failures)
    assert name in reached or not registry.RULES.get(name), "no row reached its rule"
