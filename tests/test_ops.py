"""One table of samples checks every op: dtype, shape, memory order and value against NumPy."""

import itertools
import operator
import warnings

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, SAME_NUMPY, assert_matches, axis_order, builtin_type
from teletensor_protocol import ops

pytestmark = pytest.mark.usefixtures("ctx")

# Each makes an array of shape (2, 3, 4) from one of shape (4, 4, 4), on either side.
LAYOUTS = [
    lambda xp, a: a[:2, :3].copy(),
    lambda xp, a: a[:, :3, :2].copy().T,
    lambda xp, a: xp.permute_dims(a[:3, :, :2], (2, 0, 1)),
    lambda xp, a: a[::-2, 1:, ::-1],
    lambda xp, a: xp.broadcast_to(a[:, :1, :2].T, (2, 3, 4)),
]


def unary(name):
    if name in ("ceil", "floor", "trunc"):  # NumPy 2.0 gave floats for integers
        return lambda xp, a, b: (
            a.copy("K") if xp is np and a.dtype.kind in "biu" and np.__version__ < "2.1"
            else getattr(xp, name)(a)
        )  # fmt: skip
    return lambda xp, a, b: getattr(xp, name)(a)


def binary(name):
    return lambda xp, a, b: (getattr(xp, name)(a, b), getattr(xp, name)(a[:, :1], b[0]))


def reduction(name, axes=(None, 0, -1, (0, 2), ())):
    return lambda xp, a, b: [
        getattr(xp, name)(a, axis=axis, keepdims=keep) for axis in axes for keep in (False, True)
    ]


def execute(name, oracle, **attrs):
    """For ops that only `ctx.execute` reaches. Their results are arrays of their own."""

    def sample(xp, a, b):
        if xp is tt:
            return a.device.target.context.execute(name, a, **attrs)
        return [x.copy("K") for x in oracle(a)]

    return sample


def updated(xp, a, b):
    c = a.copy("K")
    c[1, ::2] = b[0, 1:]
    c[0] *= b[1]
    return c


SAMPLES = {
    **{
        op.name: (unary if ufunc.nin == 1 else binary)(op.name)
        for ufunc, op in ops.elementwise.BY_UFUNC.items()
    },
    **{name: reduction(name) for name in ("sum", "prod", "mean", "var", "std")},
    **{name: reduction(name) for name in ("min", "max", "all", "any")},
    **{name: reduction(name, (None, 0, -1)) for name in ("argmin", "argmax")},
    "cumsum": lambda xp, a, b: (a.cumsum(), a.cumsum(1), a.cumsum(-1, np.complex128)),
    "where": lambda xp, a, b: (xp.where(a, b, a), xp.where(a[0], 1, b), xp.where(a, b[0], 2.5)),
    "clip": lambda xp, a, b: (xp.clip(a, b, 3), xp.clip(a, 1.5, None), xp.clip(a, None, b)),
    "isclose": lambda xp, a, b: xp.isclose(a, b, rtol=0.5, atol=0.25, equal_nan=True),
    "round": lambda xp, a, b: (xp.round(a), xp.round(a, 1), xp.round(a, -1)),
    "real": lambda xp, a, b: a.real.copy("K"),
    "imag": lambda xp, a, b: a.imag.copy(),
    "astype": lambda xp, a, b: (a.astype(bool), a.astype(np.complex64), a.astype(a.dtype)),
    "matmul": lambda xp, a, b: (a @ b.mT, a[0] @ b[0, 0], a[0, 0] @ b.mT, a[0, 0] @ b[0, 0],
                                a[:, :, None] @ b[:, :, :, None]),
    "copy": lambda xp, a, b: (a.copy(), a.copy("F"), a.copy("K"), a[1, 2, 3]),
    "concat": lambda xp, a, b: [xp.concat([a, b], axis=axis) for axis in (0, -1, None)],
    "stack": lambda xp, a, b: [xp.stack([a, b], axis=axis) for axis in (0, 2, -1)],
    "strided_view": lambda xp, a, b: a[1:, ::-2, None, 1],
    "strided_update": updated,
    "permute_dims": execute("permute_dims", lambda a: [a.transpose(1, 2, 0)], axes=(1, -1, 0)),
    "reshape": execute("reshape", lambda a: [a.copy().reshape(6, 4)], shape=(-1, 4)),
    "broadcast_to": execute(
        "broadcast_to", lambda a: [np.broadcast_to(a, (2, 2, 3, 4))], shape=(2, 2, 3, 4)
    ),
    "getitem": execute(
        "getitem", lambda a: [a[1, ..., None, ::-2]], index=["1", "...", "None", "::-2"]
    ),
    "unstack": execute("unstack", lambda a: list(np.moveaxis(a, 1, 0)), axis=1),
    "identity": execute("identity", lambda a: [a]),
    "identity_n": execute("identity_n", lambda a: [a]),
    "zeros": lambda xp, a, b: (xp.zeros((2, 3), a.dtype), xp.zeros(()), xp.zeros_like(a)),
    "ones": lambda xp, a, b: (xp.ones((2, 3), a.dtype), xp.ones(())),
    "full": lambda xp, a, b: (xp.full(3, 2.5), xp.full((2, 4), a[0, 0]), xp.ones_like(a),
                              xp.full_like(a, 2.5), xp.ones((2, 0), a.dtype)),
    "arange": lambda xp, a, b: (xp.arange(5), xp.arange(1, 2, 0.1), xp.arange(9, 2, -3),
                                xp.arange(3, 1), xp.arange(2, dtype=a.dtype)),
    "linspace": lambda xp, a, b: (xp.linspace(0, 1, 7), xp.linspace(1, 2j, 3, endpoint=False),
                                  xp.linspace(0, 9, 4, dtype=a.dtype),
                                  xp.linspace(np.float32(1), 2)),
    "eye": lambda xp, a, b: (xp.eye(3), xp.eye(2, 4, k=1, dtype=a.dtype)),
}  # fmt: skip
TESTED_ELSEWHERE = {"assert", "call", "constant"}  # in test_operation.py and test_functions.py


def sample_array(rng, dtype):
    values = rng.uniform(0.1, 5, (2, 4, 4, 4))
    if dtype.kind in "fc":
        values[0].flat[rng.choice(64, 8)] = [0, -0.0, np.nan, np.inf, -np.inf, -1, -2.5, 0.5]
    return (values[0] + 1j * values[1] if dtype.kind == "c" else values[0]).astype(dtype)


def flatten(results):
    if isinstance(results, tuple | list):
        return [x for result in results for x in flatten(result)]
    return [results]


def compare(compute, *, check_order=True):
    """`compute(xp)` gives the same on both sides: results, or the type of the error."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = flatten(compute(np))
    except (TypeError, ValueError, OverflowError, IndexError, ZeroDivisionError) as error:
        with pytest.raises(builtin_type(error)) as caught, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tt.resolve(*flatten(compute(tt)))
        assert isinstance(caught.value, tt.Error)
        return
    for handle, array in zip(flatten(compute(tt)), expected, strict=True):
        assert_matches(handle, array)
        if check_order:
            predicted = axis_order(handle.shape, handle._spec.strides)
            assert predicted == axis_order(array.shape, array.strides)


def test_every_op_has_a_sample():
    assert set(SAMPLES) | TESTED_ELSEWHERE == set(ops.CATALOGUE)


@pytest.mark.parametrize("name", SAMPLES)
def test_op_matches_numpy(name):
    rng = np.random.default_rng(0)
    pairs = itertools.cycle(itertools.product(LAYOUTS, LAYOUTS[::-1]))
    for dtype in DTYPES:
        for first, second in itertools.islice(pairs, 2):
            a, b = sample_array(rng, dtype), sample_array(rng, dtype)
            compare(
                lambda xp, a=a, b=b, first=first, second=second: SAMPLES[name](
                    xp, first(xp, xp.asarray(a)), second(xp, xp.asarray(b))
                ),
                # The rule follows today's NumPy, whose rounding no longer forces row-major order.
                check_order=name != "round" or np.__version__ >= "2.4",
            )


@pytest.mark.parametrize(
    "name", [name for name, f in SAMPLES.items() if not f.__qualname__.startswith("execute")]
)
def test_op_in_a_function_matches_numpy(name):
    a, b = (sample_array(np.random.default_rng(seed), np.dtype("i4"))[:2, :3] for seed in (0, 1))
    sample = SAMPLES[name]
    traced = tt.function(lambda a, b: flatten(sample(tt, a, b)))
    compare(lambda xp: sample(np, a, b) if xp is np else traced(a, b), check_order=False)


OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor"]
OPERATORS += ["lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"]
SCALARS = [True, 0, 2, -1, 300, 2**53 + 1, 2**63, -(2**63) - 1, 10**30, 0.5, -0.0, 1e300, 1 - 2j]
SCALARS += [np.float64(3), np.float32(0.5), np.int8(2), np.uint64(2**63), np.array(2), [1.5]]


def extremes(dtype):
    if dtype.kind in "iu":
        return np.array([np.iinfo(dtype).max, np.iinfo(dtype).min, 0, 1, 7], dtype)
    return np.array([-np.inf, np.nan, -0.0, 1, 7.5]).astype(dtype)


@pytest.mark.parametrize("name", OPERATORS)
def test_operators_on_every_pair_of_dtypes(name):
    apply = getattr(operator, name)
    for a, b in itertools.product(map(extremes, DTYPES), repeat=2):
        compare(lambda xp, a=a, b=b: apply(xp.asarray(a)[:, None], xp.asarray(b[2:])))


@pytest.mark.skipif(np.__version__ < "2.3" or not SAME_NUMPY, reason="`**` and scalars changed")
@pytest.mark.parametrize("name", OPERATORS)
def test_operators_with_every_kind_of_scalar(name):
    apply = getattr(operator, name)
    in_place = getattr(operator, f"i{name.strip('_')}", apply)
    for a, scalar in itertools.product(map(extremes, DTYPES), SCALARS):
        compare(lambda xp, a=a, s=scalar: apply(xp.asarray(a), s))
        compare(lambda xp, a=a, s=scalar: apply(s, xp.asarray(a)))
        if a.dtype == bool and type(scalar) is int and abs(scalar) >= 2**63:
            continue  # wrong in two ways, of which NumPy happens to report the other
        compare(lambda xp, a=a, s=scalar: in_place(xp.asarray(a.copy()), s))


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
        (NotImplementedError, lambda x: x[[0, 1]]),
        (NotImplementedError, lambda x: x[x > 0]),
        (NotImplementedError, lambda x: x[True]),
        (NotImplementedError, lambda x: x + np.ma.masked_equal([1, 2, 3], 2)),
        (ValueError, lambda x: x.fill([1, 2, 3])),
    ],
)
def test_mistakes_raise_on_the_line_without_a_round_trip(ctx, error, wrong):
    x = tt.ones((2, 3), tt.uint8)
    before = ctx.stats().round_trips
    with pytest.raises(error) as caught:
        wrong(x)
    assert isinstance(caught.value, tt.Error)
    assert ctx.stats().round_trips == before
    assert_matches(x, np.ones((2, 3), np.uint8))


def test_numpys_leniencies():
    a = np.array([[1.0, np.nan]])
    for compute in (
        lambda x: (x == None, x != None, x == "a"),  # noqa: E711
        lambda x: (x[0, 0].sum(0), x[0, 0].argmax(-1), round(x[0, 0] / 3, 2)),
    ):
        compare(lambda xp, compute=compute: compute(xp.asarray(a)))
    assert round(tt.asarray(2.5)) == 2


def test_floating_point_warnings_do_not_travel():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert np.isinf((tt.ones(2, tt.float16) * 10**10 / 0).resolve()).all()
        assert np.isnan(tt.zeros(0).mean().resolve())


def test_more_signatures_than_the_table_of_numbered_ops_holds():
    x = tt.arange(5000)
    sums = [x[:n].sum() for n in range(2500)]
    assert [int(s) for s in tt.resolve(*sums)] == [n * (n - 1) // 2 for n in range(2500)]
