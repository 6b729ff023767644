"""Operators on every pair of dtypes and kinds of scalar, and mistakes that raise at once."""

import operator
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, SAME_NUMPY, assert_matches, compare, compare_each

pytestmark = pytest.mark.usefixtures("shared_ctx")

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor"]
OPERATORS += ["lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"]
SCALARS = [True, 0, 2, -1, 300, 2**53 + 1, 2**63, -(2**63) - 1, 10**30, 0.5, -0.0, 1e300, 1 - 2j]
SCALARS += [np.float64(3), np.float32(0.5), np.int8(2), np.uint64(2**63), np.array(2), [1.5]]


def extremes(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 0, 1, 7], dtype)
    return np.array([-np.inf, np.nan, -0.0, 1, 7.5]).astype(dtype)


@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.large
def test_operators_on_every_pair_of_dtypes(name):
    apply = getattr(operator, name)

    def case(a, b):
        return lambda xp: apply(xp.asarray(a)[:, None], xp.asarray(b[2:]))

    for a in map(extremes, DTYPES):
        compare_each({f"{a.dtype}, {b.dtype}": case(a, b) for b in map(extremes, DTYPES)})


@pytest.mark.skipif(np.__version__ < "2.3" or not SAME_NUMPY, reason="`**` and scalars changed")
@pytest.mark.parametrize("name", OPERATORS)
@pytest.mark.large
def test_operators_with_every_kind_of_scalar(name):
    apply = getattr(operator, name)
    in_place = getattr(operator, f"i{name.strip('_')}", apply)

    def cases(a, scalar):
        note = f"{a.dtype}, {scalar!r}"
        yield f"{note} on the right", lambda xp: apply(xp.asarray(a), scalar)
        yield f"{note} on the left", lambda xp: apply(scalar, xp.asarray(a))
        if a.dtype == bool and type(scalar) is int and abs(scalar) >= 2**63:
            return  # wrong in two ways, of which NumPy happens to report the other
        yield f"{note} in place", lambda xp: in_place(xp.asarray(a.copy()), scalar)

    for a in map(extremes, DTYPES):
        compare_each(dict(case for scalar in SCALARS for case in cases(a, scalar)))


@pytest.mark.parametrize(
    ("error", "wrong"),
    [
        (ValueError, lambda x: x + tt.ones(5)),
        (ValueError, lambda x: x @ x),
        (ValueError, lambda x: x @ 2),
        (ValueError, lambda x: x.reshape(4, -1)),
        (ValueError, lambda x: x[:0].max()),
        (ValueError, lambda x: x.sum(axis=(0, 0))),
        (ValueError, lambda x: x.transpose(0)),
        (ValueError, lambda x: x.squeeze(0)),
        (ValueError, lambda x: tt.concat([x, x.T])),
        (ValueError, lambda x: tt.concat([])),
        (ValueError, lambda x: tt.stack([x, x[0]])),
        (ValueError, lambda x: tt.zeros((2, -1))),
        (ValueError, lambda x: tt.zeros((2**40, 2**40))),
        (ValueError, lambda x: tt.zeros((1,) * 65)),
        (ValueError, lambda x: x[::0]),
        (ValueError, lambda x: x.__iadd__(tt.ones((4, 2, 3), tt.uint8))),
        (ValueError, lambda x: x.__setitem__(0, [1, 2])),
        (ValueError, lambda x: x.__setitem__((0, 0), float("nan"))),
        (ValueError, lambda x: bool(x)),
        (np.exceptions.AxisError, lambda x: x.sum(axis=2)),
        (TypeError, lambda x: x.sum(axis=1.0)),
        (TypeError, lambda x: x.astype(float) & 1),
        (TypeError, lambda x: x.__iadd__(0.5)),
        (TypeError, lambda x: x.astype("U3")),
        (TypeError, lambda x: x[0.5:]),
        (TypeError, lambda x: float(x)),
        (TypeError, lambda x: len(x[0, 0])),
        (OverflowError, lambda x: x + 300),
        (OverflowError, lambda x: (x + 1, x + 255, x + -1)),
        (OverflowError, lambda x: x.__setitem__(0, 300)),
        (OverflowError, lambda x: tt.asarray([300], dtype=tt.uint8)),
        (IndexError, lambda x: x[2]),
        (IndexError, lambda x: x[0, -4]),
        (IndexError, lambda x: x[0, 0, 0]),
        (IndexError, lambda x: x[..., ...]),
        (IndexError, lambda x: x[0.5]),
        (ZeroDivisionError, lambda x: tt.arange(0, 3, 0)),
        (IndexError, lambda x: x[[0, 2]]),
        (IndexError, lambda x: x[x[0] > 0]),
        (IndexError, lambda x: x[[0, 1], [0, 1, 2]]),
        (IndexError, lambda x: x[x * 0.5]),
        (IndexError, lambda x: x.__setitem__((0, [3]), 1)),
        (ValueError, lambda x: x.__setitem__(np.array([True, True]), np.ones((3, 3)))),
        (OverflowError, lambda x: x.__setitem__(x > 0, 300)),
        (TypeError, lambda x: x.__setitem__(x > 0, x)),
        (np.linalg.LinAlgError, lambda x: np.linalg.inv(x)),
        (np.exceptions.AxisError, lambda x: np.median(x[x > 0], 1)),
        (ValueError, lambda x: np.percentile(x, 101)),
        (ValueError, lambda x: np.einsum("ij,ij", x, x.T)),
        (ValueError, lambda x: np.pad(x, 1, "best")),
        (ValueError, lambda x: np.fft.fft(x, norm="none")),
        (ValueError, lambda x: tt.random.default_rng(0).normal(0, -1, 3)),
        (TypeError, lambda x: x.sum(axes=0)),
        (NotImplementedError, lambda x: x + np.ma.masked_equal([1, 2, 3], 2)),
        (ValueError, lambda x: x.fill([1, 2, 3])),
        (ValueError, lambda x: x.__delitem__(0)),
        (NotImplementedError, lambda x: np.ones((2, 3)).view(np.matrix) * x),
    ],
)
def test_mistakes_raise_on_the_line_without_a_round_trip(shared_ctx, error, wrong):
    x = tt.ones((2, 3), tt.uint8)
    before = shared_ctx.stats().round_trips
    with pytest.raises(error) as caught:
        wrong(x)
    assert isinstance(caught.value, tt.Error)
    assert shared_ctx.stats().round_trips == before
    assert_matches(x, np.ones((2, 3), np.uint8))


def test_numpys_leniencies():
    a = np.array([[1.0, np.nan]])
    for compute in (
        lambda x: (x == None, x != None, x == "a"),  # noqa: E711
        lambda x: (x[0, 0].sum(0), x[0, 0].argmax(-1), round(x[0, 0] / 3, 2)),
    ):
        compare(lambda xp, compute=compute: compute(xp.asarray(a)))
    assert round(tt.asarray(2.5)) == 2


@pytest.mark.parametrize(
    "call",
    [
        "xp.fmax(1.0, np.float32([0, 2]))",
        "xp.power(2, np.uint8([1, 3]))",
        "xp.fmax(1, 2.0)",
        "xp.linspace(0, [2, 3], 5, retstep=True)",
        "xp.linspace(xp.asarray(np.float32([0, 1])), (2, 3), 5, retstep=True)",
        "xp.tensordot(np.eye(2), np.ones((2, 3)), np.array([[0], [0]]))",
        "xp.sort([[4, 1], [2, 3]], axis=None)",
        "xp.argsort([[4, 1], [2, 3]], axis=None)",
    ],
)
def test_local_arguments_give_numpys_answer(call):
    compare(lambda xp: eval(call, {"np": np, "xp": xp}), exact=False)


def test_a_ufunc_with_no_inputs_says_how_many_it_takes():
    with pytest.raises(TypeError, match="takes from 1 to 2 positional arguments"):
        tt.cbrt()


def test_the_least_type_of_a_list_is_numpys():
    assert tt.min_scalar_type([1, 2]) == np.min_scalar_type([1, 2])


def test_floating_point_warnings_do_not_travel():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isinf((tt.ones(2, tt.float16) * 10**10 / 0).resolve()).all()
        assert np.isnan(tt.zeros(0).mean().resolve())


def test_more_signatures_than_the_table_of_numbered_ops_holds(ctx):
    x = tt.arange(5000)
    sums = [x[:n].sum() for n in range(2500)]
    assert [int(s) for s in tt.resolve(*sums)] == [n * (n - 1) // 2 for n in range(2500)]


@pytest.mark.parametrize(
    ("name", "inputs", "standard"),
    [
        ("floor_divide", (np.float32([np.inf, 1, 7]), [2, -np.inf, 2]), [np.inf, -0.0, 3]),
        ("floor_divide", (np.float32([np.inf, -7]), 2), np.float32([np.inf, -4])),
        ("expm1", (np.array([complex(np.inf, 0), 1e-20 + 0j]),), [complex(np.inf, 0), 1e-20]),
        ("tanh", (np.array([complex(np.inf, 2)]),), [1 + 0j]),
    ],
)
def test_tt_follows_the_standard_where_numpy_does_not(name, inputs, standard):
    result = getattr(tt, name)(*inputs)
    assert_matches(result, standard)
    assert not np.signbit(result.resolve().imag).any()
    compare(lambda xp: getattr(np, name)(xp.asarray(inputs[0]), *inputs[1:]))


def test_a_scalar_repeats_a_list_and_an_array_multiplies_it():
    x = tt.arange(3)
    assert ([7] * x.sum(), x.max() * (7,)) == ([7, 7, 7], (7, 7))
    assert_matches([7] * x, [0, 7, 14])
    with pytest.raises(TypeError):
        [7] * x.mean()
