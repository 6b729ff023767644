"""Every quick size rule gives what the op's full rule gives, or nothing."""

import random

import numpy as np
import pytest

from support.modes import EXHAUSTIVE
from teletensor_protocol import dtypes, layout, ops, specs
from teletensor_protocol.errors import Error
from teletensor_protocol.specs import Spec

QUICK = [op for op in ops.CATALOGUE.values() if op.sizing]
DTYPES = [np.dtype(name) for name in ("bool", "uint8", "int64", "float32", "complex128", "m8[s]")]
AXES = (None, None, 0, -1, 1, -2)
CHOICES = {
    "axis": (*AXES, (), (0, 2), (1, 0)),
    "keepdims": (None, True),
    "dtype": (None, "complex128"),
    "decimals": (None, -1, 1),
    "transpose_a": (None, None, True),
    "transpose_b": (None, None, True),
    "combine": (None, "add", "multiply", "maximum", "negative", "matmul"),
    "function": ("xlogy", "jv"),
    "index": (("@",), ("@",), ("@", "@"), (":", "@")),
}


def operand(rng, rank, dtype, form, lengths):
    shape = tuple(rng.choices(lengths, k=rank))
    order = tuple(rng.sample(range(rank), rank)) if rng.random() < 0.3 else None
    strides = layout.dense_strides(tuple(n + rng.choice((0, 0, 2)) for n in shape), order)
    factors = rng.choices((1, -1, 2, 0), (8, 1, 1, 1), k=rank)
    return Spec(shape, dtype, tuple(s * f for s, f in zip(strides, factors, strict=True)), form)


def operands(rng, signature):
    lengths = [rng.randrange(2, 9)] * 6 + [rng.choice((0, 1, 1, 5, 2**13))] * 2
    return [operand(rng, *kind, lengths) for kind in signature]


def random_kind(rng, dtype):
    rank = rng.choice((0, 1, 1, 2, 2, 3, 4))
    if not rank and rng.random() < 0.3:
        return 0, rng.choice(list(specs.SCALAR_SPECS.values())).dtype, specs.PYTHON_SCALAR
    return rank, dtype, specs.ARRAY if rank or rng.random() < 0.5 else specs.NUMPY_SCALAR


def random_signature(rng, op):
    given = {name: rng.choice(values) for name, values in CHOICES.items() if name in op.keywords}
    count = len(op.inputs) + op.takes_list * len(given.get("index", "12"))
    signature = [random_kind(rng, rng.choice(DTYPES)) for _ in range(count)]
    if op.name == "gather":
        signature[1:] = [random_kind(rng, dtypes.INT64) for _ in range(given["index"].count("@"))]
    elif op.name == "strided_update":
        signature[1] = 0, dtypes.INT64, specs.PYTHON_SCALAR
    elif op.name == "on_scalars":
        signature = [(0, dtypes.COMPLEX128, specs.NUMPY_SCALAR)] * 2
    elif op.name == "copy" and rng.random() < 0.5:
        given["order"] = rng.sample(range(signature[0][0]), signature[0][0])
    return signature, op.bind(given)


def inferred(op, inputs, attrs):
    try:
        return op.infer(inputs, attrs)
    except Error:
        return None


def check(op, rng):
    """How many of one signature's answers were given quickly."""
    try:
        signature, attrs = random_signature(rng, op)
    except Error:
        return 0
    example = operands(rng, signature)
    results = inferred(op, example, attrs)
    sizer = results and op.sizer(example, attrs)
    if not sizer:
        return 0
    assert len(results) == 1
    answered = 0
    for _ in range(5):
        inputs = operands(rng, signature)
        if (quick := sizer(*inputs)) is not None:
            assert type(quick) is Spec
            assert [quick] == inferred(op, inputs, attrs), (op, inputs, attrs)
            answered += 1
    return answered


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_sizers_agree_with_the_rules():
    rng = random.Random(0)
    for op in QUICK:
        if op.ufunc and op.ufunc.nout > 1:
            continue
        wanted = (3 if op.ufunc and op.name != "add" else 40) * (50 if EXHAUSTIVE else 1)
        answered = 0
        for _ in range(wanted * 100):
            if (answered := answered + check(op, rng)) >= wanted:
                break
        assert answered >= wanted, op


def floats(*shape, dtype=dtypes.FLOAT64):
    return specs.dense(shape, dtype)


@pytest.mark.parametrize(
    ("name", "attrs", "fitting", "unfitting"),
    [
        ("add", {}, [(7,), (7,)], [(7,), (6,)]),
        ("multiply", {}, [(7, 1), (5,)], [(7, 2), (5,)]),
        ("dot", {}, [(7,), (7,)], [(7,), (1,)]),
        ("matmul", {}, [(2, 3, 4), (4, 5)], [(2, 3, 4), (5, 5)]),
        ("max", {"axis": 0}, [(7, 5)], [(0, 5)]),
        ("argmin", {}, [(7,)], [(0,)]),
    ],
)
def test_ordinary_cases_are_quick_and_errors_are_not(name, attrs, fitting, unfitting):
    op = ops.CATALOGUE[name]
    inputs, bound = [floats(*shape) for shape in fitting], op.bind(attrs)
    sizer = op.sizer([x._replace(device="there") for x in inputs], bound)
    assert [sizer(*(x._replace(device="there") for x in inputs))] == op.infer(inputs, bound)
    assert sizer(*(floats(*shape) for shape in unfitting)) is None


def test_a_result_too_big_to_exist_is_left_to_the_rule():
    op, attrs = ops.elementwise.astype, (("dtype", dtypes.COMPLEX128),)
    huge = Spec((2**62,), dtypes.BOOL, (0,))
    assert op.sizer([floats(3, dtype=dtypes.BOOL)], attrs)(huge) is None
    assert inferred(op, [huge], attrs) is None


def test_an_op_with_two_results_has_no_sizer():
    assert ops.elementwise.divmod.sizer([floats(3), floats(3)], ()) is None
