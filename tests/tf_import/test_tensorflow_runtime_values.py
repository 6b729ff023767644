"""The values that TensorFlow's eager runtime is tested with, under its names for the ops."""

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches, raises
from support.tf_functions import assert_close, function, node

M = np.float32([[1, 2], [3, 4]])
SQUARED = np.float32([[7, 10], [15, 22]])
UP = np.arange(1, 10, dtype=np.float32).reshape(3, 3)
DOWN = 10 - UP
LOGITS = np.float32([[1, 2, 3], [-5, -4, -3], [2, 0, -1]])
LOSS = "SparseSoftmaxCrossEntropyWithLogits"


@pytest.fixture(scope="module")
def ctx(shared_ctx):
    return shared_ctx


def rows(*row):
    return np.tile(row, (3, 1))


@pytest.mark.parametrize(
    ("op", "output", "x", "expected"),
    [
        ("MatMul", "product", M, SQUARED),
        ("AddV2", "z", M, np.float32([[2, 4], [6, 8]])),
        ("Add", "z", np.float32(2), np.float32(4)),
    ],
)
def test_alone_and_in_functions(ctx, wrap, op, output, x, expected):
    text = function({"a": "FLOAT"}, {f"n:{output}:0": "FLOAT"}, node("n", op, "a", "a"))
    assert_close(wrap(lambda a: ctx.execute(op, a, a))(x), [expected])
    imported = tt.from_tensorflow(text)
    assert_close(wrap(lambda a: imported(a))(x), [expected])


@pytest.mark.parametrize("other", [np.ones((3, 2), np.float32), M.astype(np.float64)])
def test_a_bad_product_leaves_the_context_working(ctx, other):
    m = tt.asarray(M)
    with raises("INVALID_ARGUMENT"):
        ctx.execute("MatMul", m, other)
    assert_matches(*ctx.execute("MatMul", m, m), SQUARED)
    ctx.sync()


@pytest.mark.parametrize(
    ("op", "inputs", "inferred", "others"),
    [
        ("Min", [M, np.int32(1)], {"T": "float32", "Tidx": "int32"}, {"Tidx": "int64"}),
        ("Concat", [0, [M, M]], {"N": 2, "T": "float32"}, {"N": 3}),
        (
            "Assert",
            [True, [np.True_, M, np.int32(1)]],
            {"T": ["bool", "float32", "int32"]},
            {"T": ["bool", "float32", "int64"]},
        ),
    ],
)
def test_inferred_attributes(ctx, op, inputs, inferred, others):
    assert_close(ctx.execute(op, *inputs), tt.resolve(*ctx.execute(op, *inputs, **inferred)))
    with raises("INVALID_ARGUMENT"):
        ctx.execute(op, *inputs, **others)


def test_identity_n_has_as_many_outputs_as_inputs(ctx):
    op = ctx.create_operation("IdentityN")
    op.add_input_list([M, M])
    assert_close(op.execute(), [M, M])


def test_sums_of_variables(ctx, wrap):
    variables = [tt.Variable(np.float32(n)) for n in (1, 2, 3)]

    def sums():
        reads = [ctx.execute("ReadVariableOp", v, dtype=tt.float32)[0] for v in variables]
        return ctx.execute("AddN", reads) + ctx.execute("AddV2", reads[1], reads[1])

    assert_close(wrap(sums)(), [np.float32(6), np.float32(4)])


@pytest.mark.parametrize(
    ("op", "inputs", "attrs", "expected"),
    [
        ("MatMul", [M, [[0.5, -1], [1, 1]]], {}, [[[-0.5, 2]] * 2, [[4, 4], [6, 6]]]),
        ("MatMul", [UP, DOWN], {}, [rows(24, 15, 6), rows(12, 15, 18).T]),
        ("MatMul", [UP, DOWN], {"transpose_b": True}, [rows(18, 15, 12), rows(12, 15, 18)]),
        ("MatMul", [UP, DOWN], {"transpose_a": True}, [rows(24, 15, 6).T, rows(6, 15, 24).T]),
        (
            "MatMul",
            [UP, DOWN],
            {"transpose_a": True, "transpose_b": True},
            [rows(18, 15, 12).T, rows(6, 15, 24)],
        ),
        ("Add", [2, 2], {}, [1, 1]),
        ("Sub", [2, 2], {}, [1, -1]),
        ("Mul", [2, 2], {}, [2, 2]),
        ("Mul", [2, 7], {}, [7, 2]),
        ("DivNoNan", [2, 2], {}, [0.5, -0.5]),
        ("DivNoNan", [2, 0], {}, [0, 0]),
        ("Exp", [2], {}, [7.389056]),
        ("Sqrt", [2], {}, [0.353553]),
        ("Neg", [2], {}, [-1]),
        ("Log1p", [2], {}, [0.333333]),
        ("Relu", [[[1, 2, 3], [-5, -4, -3], [2, 10, -1]]], {}, [[[1, 1, 1], [0, 0, 0], [1, 1, 0]]]),
        ("Relu", [0], {}, [0]),
        ("BiasAdd", [M, [2, 3]], {"data_format": "NHWC"}, [np.ones((2, 2)), [2, 2]]),
    ],
)
def test_gradients(ctx, wrap, op, inputs, attrs, expected):
    gradients = tt.grad(lambda *xs: ctx.execute(op, *xs, **attrs)[0].sum(), range(len(inputs)))
    found = wrap(gradients)(*map(np.float32, inputs))
    assert_close(tt.resolve(*found), list(map(np.float32, expected)))


def test_the_sparse_softmax_loss(ctx, wrap):
    def losses(logits):
        return ctx.execute(LOSS, logits, [1, 0, 1])[0]

    np.testing.assert_allclose(wrap(losses)(LOGITS), [1.407606, 2.407606, 2.169846], atol=1e-5)
    np.testing.assert_allclose(
        wrap(tt.grad(lambda x: losses(x).sum()))(LOGITS),
        [
            [0.090031, -0.755272, 0.665241],
            [-0.909969, 0.244728, 0.665241],
            [0.843795, -0.885805, 0.042010],
        ],
        atol=1e-5,
    )


def test_a_network_of_two_layers(ctx, wrap):
    def step(*weights):
        with tt.GradientTape() as tape:
            tape.watch(weights)
            [hidden] = ctx.execute("Relu", *ctx.execute("MatMul", M, weights[0]))
            [scores] = ctx.execute("MatMul", hidden, weights[1])
            losses, _ = ctx.execute(LOSS, scores, [1, 1])
        return scores, losses, *tape.gradient(losses, weights)

    weights = [tt.asarray(w, tt.float32) for w in ([[-1, 10], [0.5, 1]], [[0.1, 0.2], [0.3, -0.5]])]
    expected = [[3.6, -6], [10.2, -17]], [9.6, 27.2], [[0, 3.2], [0, 4.8]], [[0, 0], [46, -46]]
    for found, values in zip(wrap(step)(*weights), expected, strict=True):
        np.testing.assert_allclose(found, values, atol=1e-3)


def test_an_unused_output_of_identity_n_has_no_gradient(ctx):
    inputs = [tt.ones((), tt.float32) for _ in range(2)]
    with tt.GradientTape() as tape:
        tape.watch(inputs)
        _, second = ctx.execute("IdentityN", inputs)
    none, one = tape.gradient(second, inputs)
    assert (none, one.item()) == (None, 1)


def test_custom_gradients(ctx, wrap):
    def gradient(op, backward, x):
        f = tt.custom_gradient(lambda y: (ctx.execute(op, y)[0], backward))
        return wrap(tt.grad(f))(np.float32(x))

    assert gradient("Exp", lambda g: g, 1).item() == 1
    with raises("INVALID_ARGUMENT"):
        gradient("Neg", None, 2)


def test_the_checker(ctx):
    tt.check_gradients(lambda x, y: ctx.execute("Mul", x, y)[0], np.float32(2), np.float32(7))
