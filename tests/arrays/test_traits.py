"""What an op's declaration says of it is true."""

import itertools

import numpy as np
import pytest

from support import DTYPES, EXHAUSTIVE
from teletensor_protocol import ops, specs
from teletensor_protocol.errors import Error
from teletensor_server.backends.on_numpy import kernels

OPS = list(ops.CATALOGUE.values())
NUMBERS = [0, -0.0, 1, -1, 7, -2.5, 0.1, 200, 1e30, np.inf, np.nan]
PYTHON_SCALARS = [True, 0, 3, -1, 300, 2**63, 2**70, 0.1, -0.0, 1e300, np.nan]


def scalars_of(dtype):
    values = np.array(NUMBERS).astype(dtype)
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    return [*values, *([dtype.type(limits.min), dtype.type(limits.max)] if limits else [])]


def spec_of(x):
    return specs.SCALAR_SPECS.get(type(x)) or specs.computed((), x.dtype)


def outcome(function, operands):
    try:
        result = function(*operands)
    except (OverflowError, TypeError) as error:
        return isinstance(error, OverflowError)
    return result.dtype, result != result or result.tobytes()


@pytest.mark.parametrize("op", [op for op in OPS if op.operator], ids=lambda op: op.name)
@np.errstate(all="ignore")
def test_scalar_forms_have_the_ufuncs_bits(op):
    values = [x for dtype in DTYPES for x in scalars_of(dtype)] + PYTHON_SCALARS
    cases = list(itertools.product(values, repeat=len(op.inputs)))
    checked = 0
    for operands in cases if EXHAUSTIVE or len(op.inputs) == 1 else cases[::37]:
        if form := op.scalar_form([spec_of(x) for x in operands]):
            assert outcome(form, operands) == outcome(op.ufunc, operands), operands
            checked += 1
    assert checked > 100


def test_complex_scalars_arrays_and_bare_numbers_have_no_scalar_form():
    vector = specs.dense((2,), np.dtype(float))
    for x in (spec_of(np.complex128(1)), vector, spec_of(1.5)):
        assert ops.elementwise.multiply.scalar_form([x, x]) is None


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@np.errstate(all="ignore")
def test_an_elementwise_op_gives_the_same_on_parts_and_into_an_input(dtype):
    x = np.arange(12).astype(dtype).reshape(3, 4)
    for op in (op for op in OPS if op.is_elementwise):
        required = {"dtype": dtype, "function": "xlogy"}
        attrs = op.bind({key: required[key] for key in op.keywords & required.keys()})
        inputs = [x, x[0], x[::-1].copy()][: len(op.inputs) or 2]
        try:
            [result] = op.infer([specs.spec_of(y, y.dtype) for y in inputs], attrs)
        except (Error, ValueError):  # it does not take the dtype, or has two results
            continue
        whole = np.asarray(kernels.bind(op, attrs)(*inputs), result.dtype)
        row = [y[1].copy() if y.ndim == 2 else y for y in inputs]
        out = row[0] if result.dtype == dtype else np.empty(4, result.dtype)
        kernels.bind_into(op, attrs)(*row, out=out)
        np.testing.assert_array_equal(out, whole[1], op.name)


def test_every_op_that_computes_has_a_kernel():
    for op in set(OPS) - {ops.packs.pack_op}:  # its kernels are the packs'
        assert op.effect in (ops.Effect.FORWARD, ops.Effect.CALL) or callable(kernels.find(op))
        assert not op.optional_inputs or op.reference


def test_a_kind_that_an_op_does_not_accept_is_named():
    with pytest.raises(TypeError, match="nn_relu: takes integers or real floats, not bool"):
        ops.neural.relu.infer([specs.dense((2,), np.dtype(bool))], ())
