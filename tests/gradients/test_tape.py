"""The tape, `grad`, custom gradients and the checker."""

import grpc
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import teletensor as tt
from support import assert_matches
from teletensor._gradients import registry
from teletensor._tracing.python import user_rules

pytestmark = pytest.mark.usefixtures("shared_ctx")

M = np.float32([[1, 2], [3, 4]])
X = np.random.default_rng(0).uniform(0.5, 2, (3, 4))


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        *((tt.add, (1, 1)), (tt.subtract, (1, -1)), (tt.multiply, (2, 2))),
        *((tt.nn.divide_no_nan, (0.5, -0.5)), (tt.exp, (7.389056,)), (tt.sqrt, (0.353553,))),
        *((tt.negative, (-1,)), (tt.log1p, (0.333333,))),
    ],
)
def test_gradients_at_two(wrap, function, expected):
    count = len(expected)
    found = wrap(tt.grad(function, range(count)))(*[np.float32(2)] * count)
    assert {g.dtype for g in found} == {np.dtype("f4")}
    np.testing.assert_allclose(tt.resolve(*found), expected, rtol=1e-5)


def test_watching_and_unconnected_sources(wrap):
    def gradients(a, b, unwatched, unused, whole):
        with tt.GradientTape() as tape:
            tape.watch([a, {"b": b}, unused, whole, a])
            product = a @ b
            y = product * 1 + unwatched + whole + np.floor(unused) + tt.stop_gradient(unused)
        return tape.gradient(
            y, {"ab": (a, b), "none": [unwatched, unused, whole], "y": [y, product]}
        )

    b = np.float32([[0.5, -1], [1, 1]])
    found = wrap(gradients)(*map(tt.asarray, (M, b, M, M, M.astype("i1"))))
    assert_matches(found["ab"][0], np.float32([[-0.5, 2], [-0.5, 2]]))
    assert_matches(found["ab"][1], np.float32([[4, 4], [6, 6]]))
    assert found["none"] == [None] * 3
    for g in found["y"]:
        assert_matches(g, np.ones_like(M))


def test_an_unused_output_has_no_gradient(ctx):
    a, b = tt.ones(()), tt.ones(())
    with tt.GradientTape() as tape:
        tape.watch([a, b])
        y = ctx.execute("identity_n", [a, b])[1]
    none, one = tape.gradient(y, [a, b])
    assert (none, float(one)) == (None, 1)


def test_seeds_and_persistence(live):
    x = tt.asarray(M)
    with tt.GradientTape(persistent=True) as kept, tt.GradientTape() as once:
        kept.watch(x)
        once.watch(x)
        y, z = x * x, x.sum()
        with kept.stop_recording():
            hidden = x * 3
    assert_matches(kept.gradient(y, x, M.T), 2 * M * M.T)
    assert_matches(kept.gradient([y, z], x, output_gradients=[None, 5]), 2 * M + 5)
    assert_matches(kept.gradient(y.T[0], x), 2 * M * np.float32([1, 0]))
    assert kept.gradient(hidden, x) is None
    with pytest.raises(ValueError, match="output_gradients: could not broadcast"):
        once.gradient(y, x, np.ones(3))
    with pytest.raises(TypeError, match="must be a handle or a variable, not a ndarray"):
        once.gradient(y, M)
    assert_matches(once.gradient(hidden, x), np.full_like(M, 3))
    with pytest.raises(RuntimeError, match="persistent=True"):
        once.gradient(y, x)
    del kept, y, z, hidden
    assert live()[0] == 1


def test_gradients_are_arrays_of_their_own():
    a, b, seed = tt.zeros(2), tt.zeros(2), tt.ones(2)
    with tt.GradientTape() as tape:
        tape.watch([a, b])
        y = a + b
    first, second = tape.gradient(y, [a, b], seed)
    first += 1
    assert [x.tolist() for x in (first, second, seed)] == [[2, 2], [1, 1], [1, 1]]


def test_nested_tapes(wrap):
    def derivatives(x):
        with tt.GradientTape() as outer:
            outer.watch(x)
            with tt.GradientTape() as inner:
                inner.watch(x)
                y = x**3
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x), tt.grad(tt.grad(tt.grad(lambda x: x**4)))(x)

    assert list(map(float, wrap(derivatives)(tt.asarray(3.0)))) == [27, 18, 72]
    # The inner gradient must not count the outer x as its own argument.
    assert float(tt.grad(lambda x: x * tt.grad(lambda y: x + y)(x))(2.0)) == 1


def test_a_view_as_a_source(ctx):
    data = tt.arange(4e6).reshape(-1, 4)
    batch, other, mask = data[2:4], data[9], tt.asarray(X) > 1
    spread, kept = tt.broadcast_to(tt.ones(2), (3, 2)), tt.asarray(X)[mask][1:]
    with tt.GradientTape() as tape:
        tape.watch([batch, spread, kept])
        y = (batch**2).sum() + batch.T[0].sum() + (spread * 5).sum() + kept.sum()
    sources = [batch, other, spread, kept]
    before = ctx.stats().live_bytes
    gradients = tape.gradient(y, sources)
    assert ctx.stats().live_bytes < before + 1000
    assert_matches(gradients[0], 2 * np.arange(8.0, 16).reshape(2, 4) + [1, 0, 0, 0])
    assert gradients[1] is None
    assert_matches(gradients[2], np.full((3, 2), 5.0))
    assert_matches(gradients[3], np.ones((X > 1).sum() - 1))


def test_an_array_that_is_updated_has_the_gradient_of_what_was_watched():
    x = tt.asarray(M)
    with tt.GradientTape() as tape:
        tape.watch(x)
        x *= 2
        x[0] = 0
        y = (x * x).sum()
    x += 100
    assert_matches(tape.gradient(y, x), 8 * M * np.float32([[0], [1]]))


def updates(x):
    y = x * x
    row = y[0]
    y[0] = y[1] * x[2]
    y[:, 1] *= x[:, 0]
    y[[0, 0, 2]] = x * 2
    y[x.real > 1] -= 1
    y.T[::2] /= x[0, 0]
    y *= y
    y[1:] @= x.T @ x
    y **= 2
    return y / 1000, row / 1000


def at(x):
    y = x + 1
    np.add.at(y, [1, 1], x[:2])
    np.subtract.at(y, slice(2), x[0])
    np.multiply.at(y, ([0, 0, 1], 2), x[:, 0])
    np.divide.at(y, [2, 2], x[1:])
    np.negative.at(y, [0, 1, 1])
    if x.dtype.kind == "f":
        np.maximum.at(y, ([0, 0, 2], 1), x[:, 1] * 2)
    return y


def parts(x):
    z = x * (1 + 2j)
    z.real[0] = z.imag[1] ** 2
    z.imag *= x.real
    return z


def masked(x):
    y = x[x.real > 1] * x[0, 0]
    y[::2] = x[1, 1]
    y[1:] += y[:-1] ** 2
    return np.concatenate([y[::-1], x[0], y[None].T[:, 0]]) ** 2


@pytest.mark.parametrize(
    "function",
    [
        *(updates, at, parts, masked),
        lambda x: x.T[::-1, None] * np.broadcast_to(x[:, 0], (2, 3)) + x.reshape(2, 6)[1, ::2],
        lambda x: sliding_window_view(x * x, (2, 2)) * np.diagonal(x)[:2],
        lambda x: x[[0, 0, 2], 1:] * x[x[:, 0].real.argmax()][1:] + sum(row[0] for row in [*x]),
        lambda x: np.stack([x, x * x], -1) * np.concatenate([x, x], 1).reshape(3, 4, 2, order="F"),
    ],
)
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.large
def test_views_and_updates(function, traced):
    tt.check_gradients(function, X, order=2, traced=traced)
    tt.check_gradients(function, np.asfortranarray(X + 1j * X[::-1]), traced=traced)


def test_a_loop_over_rows_makes_one_array(issued):
    g = tt.grad(lambda x: sum((x[i] ** 2).sum() for i in range(50)))(np.ones((50, 3)))
    assert_matches(g, np.full((50, 3), 2.0))
    assert issued["zeros"] == 1


def test_filling_an_array_keeps_no_old_copies(live):
    x = tt.ones(1000)
    with tt.GradientTape() as tape:
        tape.watch(x)
        out = tt.zeros((50, 1000))
        for i in range(50):
            out[i] = x
    assert live()[1] < 2 * out.nbytes
    assert_matches(tape.gradient(out, x), np.full(1000, 50.0))


def test_variables_are_watched_and_count_every_read(wrap):
    v, frozen, ignored = tt.Variable(3.0), tt.Variable(1.0, trainable=False), tt.Variable(1.0)
    earlier = v.read_value()

    def loss():
        first = v * v * frozen * earlier
        v.assign(v * 2)
        v[...] += 1
        return first + v * v

    with tt.GradientTape() as tape, tt.GradientTape(watch_accessed_variables=False) as blind:
        y = wrap(loss)()
    g, *nothing = tape.gradient(y, [v, frozen, ignored])
    assert (float(g), nothing, blind.gradient(y, v)) == (18 + 14, [None, None], None)


def test_grad_over_nests(wrap):
    def loss(params, x, scale=1):
        return (params["w"] @ x * params["b"][0]).sum() * scale, {"x": x}

    f = wrap(tt.value_and_grad(loss, argnums=(0, -1), has_aux=True))
    (y, aux), (of_params, of_x) = f({"w": M, "b": [2.0, tt.ones(3), None]}, M, scale=2)
    assert (float(y), float(of_params["b"][0]), of_params["b"][2]) == (216, 108, None)
    assert_matches(of_params["w"], 4 * np.ones_like(M) @ M.T)
    assert_matches(of_params["b"][1], np.zeros(3))
    assert_matches(of_x, 4 * M.T @ np.ones_like(M))
    assert_matches(aux["x"], M)
    x = tt.asarray(3.0)
    assert list(map(float, wrap(tt.grad(lambda a, b: a * b**2, (0, 1)))(x, x))) == [9, 18]


def test_grad_refuses_what_has_no_meaning():
    for function, argument, message in [
        (tt.sin, 3, "float or complex argument, not int64"),
        (tt.sin, M, r"one number, not shape \(2, 2\)"),
        (lambda x: (x, x), 1.0, "has_aux=True"),
        (tt.sin, "text", "with respect to a str"),
    ]:
        with pytest.raises(TypeError, match=message):
            tt.grad(function)(argument)
    with pytest.raises(ValueError, match="argnums is 1"):
        tt.grad(tt.sin, 1)(1.0)


def test_gradients_and_functions_nest_either_way(ctx):
    f, rng = tt.function(lambda x: np.sin(x) * x), tt.random.default_rng(0)
    second = 2 * np.cos(2) - 2 * np.sin(2)
    ctx.register_function(f.trace(tt.TensorSpec(None, None)), "f")
    for inner in (f, lambda x: ctx.execute("f", x)[0]):
        for outer in (tt.grad, lambda g: tt.function(tt.grad(g))):
            for middle in (tt.grad, lambda g: tt.function(tt.grad(g))):
                assert float(outer(middle(inner))(np.float64(2))) == pytest.approx(second)
    noisy = tt.function(lambda x: x * rng.normal())
    y, g = tt.value_and_grad(noisy)(1.0)
    assert float(y) == float(g)


def test_no_gradient_is_computed_for_an_input_that_needs_none(ctx, issued):
    a, b = tt.asarray(M), tt.asarray(M)
    with tt.GradientTape() as tape:
        tape.watch([a, b])
        y = a @ np.exp(b) + tt.roots(b[0]).real.sum()
    issued.clear()
    tape.gradient(y, a)
    assert (issued["matmul"], issued["multiply"]) == (1, 0)


def test_nor_is_one_computed_through_a_call(ctx):
    a, b = tt.asarray(M), tt.asarray(M)
    through_a_call = tt.function(lambda a, b: (a @ b).sum() + tt.roots(b[0]).real.sum())
    assert_matches(tt.grad(through_a_call)(a, b), np.ones_like(M) @ M.T)


@pytest.fixture
def fresh_registry():
    before = dict(registry.RULES)
    yield
    for name in registry.RULES.keys() - before.keys():
        del registry.RULES[name], user_rules[name]


@pytest.mark.usefixtures("fresh_registry")
def test_the_registry(ctx, wrap):
    f = wrap(lambda x: tt.intersect1d(x, x[:1]).sum())
    with pytest.raises(
        LookupError, match=r"intersect1d has no gradient rule.*tt\.register_gradient"
    ):
        tt.grad(f)(X[0])
    tt.register_gradient("intersect1d", lambda g, y, a, b: (None, lambda: g))
    assert_matches(tt.grad(f)(X[0]), [1.0, 0, 0, 0])
    for name in ("intersect1d", "exp", "floor"):
        with pytest.raises(ValueError, match="already has a gradient rule") as caught:
            tt.register_gradient(name, lambda g, y, x: g)
        assert caught.value.code is grpc.StatusCode.ALREADY_EXISTS

    ctx.register_function(tt.function(np.round).trace(np.float64(0)), "rounding")
    tt.register_gradient("rounding")(lambda g, y, x: g * 7)
    assert float(tt.grad(wrap(lambda x: ctx.execute("rounding", x)[0]))(0.4)) == 7


@tt.custom_gradient
def softplus(x):
    e = np.exp(x)
    return np.log1p(e), lambda g: g * (1 - 1 / (1 + e))


@pytest.mark.parametrize("outer", [lambda f: f, tt.function], ids=["eager", "traced"])
def test_custom_gradients(wrap, outer):
    passing = tt.custom_gradient(lambda x: (np.exp(x), lambda g: g))
    assert float(outer(tt.grad(wrap(passing)))(np.float64(1))) == 1
    assert float(outer(tt.grad(wrap(softplus)))(np.float64(1000))) == 1
    assert float(outer(tt.grad(tt.grad(wrap(softplus))))(np.float64(0))) == 0.25

    @tt.custom_gradient
    def pair(tree, scale, b):
        return (tree["a"] * scale, b * 1), lambda g, h: ({"a": g * 10 + h}, None, None)

    f = outer(tt.grad(wrap(lambda a, b: pair({"a": a}, 2, b)[0].sum()), (0, 1)))
    assert [g.tolist() for g in f(M[0], M[1])] == [[10, 10], [0, 0]]


def test_a_custom_gradient_cannot_drop_a_gradient_silently(wrap):
    def loss(x, w):
        return tt.custom_gradient(lambda x: (x * w, lambda g: g * w))(x)

    assert float(tt.grad(wrap(loss))(2.0, tt.asarray(3.0))) == 3
    with pytest.raises(NotImplementedError, match="not one of its positional arguments"):
        tt.grad(wrap(loss), 1)(tt.asarray(2.0), 3.0)
    for grad_fn, message in [(lambda g: (g, g), "2 gradients for 1"), (lambda g: X, r"\(3, 4\)")]:
        wrong = tt.custom_gradient(lambda x, grad_fn=grad_fn: (x.sum(), grad_fn))
        with pytest.raises(ValueError, match=message):
            tt.grad(wrap(wrong))(M)


@pytest.mark.parametrize("traced", [False, True])
def test_the_checker(traced):
    tt.check_gradients(lambda p, n: p[0] * p[1]["k"] ** n, [2.0, {"k": M}], 2, traced=traced)
    tt.check_gradients(lambda x: np.log(x) + 1e6, np.array([1e-3, 5, np.inf]), traced=traced)
    for wrong in (lambda g: g * 1.001, lambda g: g * (np.arange(4) > 0), lambda g: g * np.nan):
        f = tt.custom_gradient(lambda x, wrong=wrong: (x * 1, wrong))
        with pytest.raises(AssertionError, match="order 1 is wrong for float argument 1"):
            tt.check_gradients(lambda a, x, f=f: a + f(x), 1.0, X, traced=traced)
    frozen = tt.custom_gradient(lambda x: (x * x, lambda g: 2 * g * tt.stop_gradient(x)))
    with pytest.raises(AssertionError, match="order 2"):
        tt.check_gradients(frozen, X, order=2, traced=traced)


@pytest.mark.filterwarnings("error")
def test_a_custom_gradient_may_compute_locally():
    exp = tt.custom_gradient(lambda x: (np.exp(np.asarray(x)), lambda g: g * np.exp(x)))
    assert tt.grad(exp)(0.0) == 1


def test_iterating_over_a_watched_vector():
    def product(pair):
        a, b = pair
        return a * b + sum(pair) + max(pair)

    for pair in (np.array([2.0, 3.0]), tt.Variable([2.0, 3.0])):
        assert tt.grad(product)(pair).tolist() == [4, 4]


@pytest.mark.parametrize("traced", [False, True])
def test_indices_whose_dtype_depends_on_data(traced):
    def spectrum(m):
        w = np.linalg.eigvals(m)
        return np.sort(w.real)[0], np.median(abs(w)), w[np.argsort(w)], w[w.real > 0]

    tt.check_gradients(spectrum, np.array([[1.0, 2], [3, 4]]), traced=traced)


def test_a_rule_for_a_tensorflow_op_is_refused():
    with pytest.raises(ValueError, match="one of TensorFlow's ops"):
        tt.register_gradient("Relu", lambda g, y, x: g)


def test_a_new_rule_reaches_functions_that_were_traced_before(ctx):
    ctx.register_function(tt.function(lambda x: 2 * x).trace(np.ones(())), "late rule")
    f = tt.function(tt.grad(lambda x: ctx.execute("late rule", x)[0]))
    assert f(np.ones(())) == 2
    tt.register_gradient("late rule", lambda g, y, x: 5 * g)
    assert f(np.ones(())) == 5
