"""A new elementwise op is one declaration, and a new dtype one row."""

import sys

import numpy as np
import pytest
import scipy.special

import teletensor as tt
from support import BACKEND, Server, assert_equal_arrays, within
from teletensor_protocol import chunks, dtypes, literals, ops, specs, tensors
from teletensor_protocol.v1 import data_pb2
from teletensor_protocol.v1 import service_pb2 as pb
from teletensor_server.backends.on_numpy import kernels

MIB = 1 << 20
DECLARATIONS = """
from teletensor_protocol.ops import formula

@formula("log_odds", copies=3)
def log_odds(xp, x, shift, *, scale: float = 1.0):
    return (xp.log_ndtr(x + shift) - xp.log_ndtr(-x)) * scale

@formula("ellipe", copies=1)
def ellipe(xp, x):
    return xp.ellipe(x)
"""


def log_odds(x, shift):
    return scipy.special.log_ndtr(x + shift) - scipy.special.log_ndtr(-x)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    program = tmp_path_factory.mktemp("declaring") / "serve"
    main = "from teletensor_server import cli\ncli.main()\n"
    program.write_text(f"#!{sys.executable}\n{DECLARATIONS}\n{main}")
    program.chmod(0o700)
    with Server(*within("32MiB"), "--fusion-threads", "2", command=program) as running:
        exec(DECLARATIONS, {})
        yield running
    del ops.CATALOGUE["log_odds"], ops.CATALOGUE["ellipe"]


@pytest.mark.parametrize(("dtype", "result"), [("i1", "f2"), ("f4", "f4"), ("i8", "f8")])
def test_a_formula_runs_on_the_back_end(ctx, server, dtype, result):
    x = np.arange(-3, 3).reshape(2, 3).astype(dtype)
    [y] = ctx.execute("log_odds", tt.asarray(x), 1, scale=0.5)
    expected = log_odds(x.astype(np.promote_types(result, "f4")), 1) * 0.5
    assert_equal_arrays(y.resolve(), expected.astype(result), exact=False)
    assert "log_odds" not in server.ask("GetStatus", pb.Empty()).numpy_fallbacks
    with pytest.raises(TypeError, match="takes integers or real floats, not complex128"):
        ctx.execute("log_odds", tt.asarray(1j), 1)


def test_a_function_that_a_library_lacks_is_left_to_numpy(ctx, server):
    x = np.linspace(0, 1, 5)
    [y] = ctx.execute("ellipe", tt.asarray(x))
    assert_equal_arrays(y.resolve(), scipy.special.ellipe(x), exact=False)
    fallbacks = server.ask("GetStatus", pb.Empty()).numpy_fallbacks
    assert ("ellipe" in fallbacks) == (BACKEND != "numpy")


@pytest.mark.skipif(BACKEND != "numpy", reason="it is NumPy's memory that is estimated")
def test_a_formula_fuses_and_has_a_scratch_estimate(ctx):
    local = np.linspace(-3, 3, 9 * MIB // 8)
    x = tt.asarray(local)

    # Beside x there is room for its result, but not for three copies. Backwards, it is not fused.
    with pytest.raises(MemoryError, match=f"cannot allocate {3 * x.nbytes:,} bytes"):
        ctx.execute("log_odds", x[::-1], 0.5)[0].resolve()

    fused = tt.function(lambda x: ctx.execute("log_odds", x * 2, 0.5)[0] + 1)
    np.testing.assert_allclose(fused(x)[::1001], log_odds(local[::1001] * 2, 0.5) + 1, 1e-14)


@pytest.fixture
def register():
    tables = dtypes.ROWS, dtypes.NAMES, dtypes.KINDS, dtypes.LITTLE_ENDIAN, dtypes._CANONICAL
    before = [dict(table) for table in tables]
    yield dtypes.register
    for table, rows in zip(tables, before, strict=True):
        for key in table.keys() - rows.keys():
            del table[key]


def through_the_codec(array):
    """As one message, as an attribute, and in chunks."""
    dtype, message = dtypes.canonical(array.dtype), data_pb2.Tensor()
    tensors.write(message, array, dtype)
    assembly = chunks.Assembly(tensors.decode_header(tensors.encode_header(array, dtype)))
    for chunk in map(chunks.serialize, chunks.pieces(array, dtype)):
        assembly.write(assembly.received, chunks.parse(chunk))
    return [
        tensors.decode(data_pb2.Tensor.FromString(message.SerializeToString())),
        literals.decode(literals.encode(array)),
        assembly.array(),
    ]


def run(op, *arrays, **attrs):
    """The kernel's result, which has to be what the rule says."""
    bound = op.bind(attrs)
    [spec] = op.infer([specs.spec_of(x, dtypes.canonical(x.dtype)) for x in arrays], bound)
    result = kernels.bind(op, bound)(*arrays)
    assert (spec.shape, spec.dtype) == (result.shape, result.dtype)
    assert tensors.decode_spec(tensors.encode_spec(spec))[:2] == spec[:2]
    return result


def test_dates_pass_the_codec_and_the_rules():
    days = np.array([["2024-02-28", "2024-03-01"], ["NaT", "1969-12-31"]], "M8[D]")
    dates, durations = dtypes.canonical("M8[D]"), dtypes.canonical("m8[D]")

    for array in (days, days.T, days.astype(">M8[D]")):
        for decoded in through_the_codec(array):
            assert decoded.dtype == dates
            np.testing.assert_array_equal(decoded, array)
    assert dtypes.canonical("datetime64[D]") is dtypes.named("datetime64[D]") is dates

    gaps = run(ops.elementwise.subtract, days[0], days[0, :1])
    assert (gaps.dtype, gaps.astype(int).tolist()) == (durations, [0, 2])
    assert run(ops.elementwise.less, days[0, :1], days[0]).tolist() == [False, True]
    assert run(ops.statistical.max, days[0]) == days[0, 1]
    assert run(ops.manipulation.concat, days, days).shape == (4, 2)
    with pytest.raises(TypeError, match="add"):
        run(ops.elementwise.add, days, days)
    with pytest.raises(TypeError, match=r"matmul: takes .* numbers, not datetime64\[D\]"):
        run(ops.linear_algebra.matmul, days, days)


def test_a_row_for_bfloat16_passes_the_codec_and_the_rules(register):
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    with pytest.raises(ValueError, match="needs one of the kinds"):
        register("bfloat16", bfloat16)
    dtype = register("bfloat16", bfloat16, kind="f", working=np.dtype("f4"))
    x = np.array([0.5, -3, 2**100], dtype)
    for decoded in through_the_codec(x):
        assert (decoded.dtype, decoded.tolist()) == (dtype, x.tolist())
    assert run(ops.elementwise.add, x, x).tolist() == [1, -6, 2**101]
    assert ops.neural.erf.infer([specs.spec_of(x, dtype)], ())[0].dtype == dtype
    assert kernels.bind(ops.neural.erf, ())(x).dtype == np.float32
    with pytest.raises(TypeError, match="is not supported"):
        dtypes.canonical(np.dtype("V2"))
    with pytest.raises(ValueError, match="registered already"):
        register("brain16", bfloat16, kind="f")
