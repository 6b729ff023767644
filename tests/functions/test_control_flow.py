"""`tt.cond` and `tt.while_loop`, and gradients through them."""

import numpy as np
import pytest

import teletensor as tt
from support import Server, assert_matches, eventually, within

pytestmark = pytest.mark.usefixtures("shared_ctx")

X = np.array([0.3, -0.7, 1.1])


def test_cond_runs_one_branch_and_never_waits(ctx, wrap):
    hits = tt.Variable([0, 0])

    def invert(m):
        hits[0] += 1
        return {"y": np.linalg.inv(m), "note": None, "det": np.linalg.det(m)}

    def keep(m):
        hits.assign_add([0, 10])
        return {"det": 0, "note": None, "y": m}

    f = wrap(lambda m: tt.cond(np.linalg.det(m) != 0, invert, keep, m))
    before = ctx.stats().round_trips
    good, singular = f(tt.eye(2, dtype="f4") * 2), f(tt.ones((2, 2), "f4"))
    assert ctx.stats().round_trips == before
    assert_matches(good["y"], np.eye(2, dtype="f4") / 2)
    assert_matches(singular["y"], np.ones((2, 2), "f4"))
    assert_matches(singular["det"], np.float32(0))
    assert_matches(hits, [1, 10])
    ctx.sync()


def test_a_local_condition_just_calls_its_branch():
    assert tt.cond(np.False_, lambda x: 1 / 0, lambda x: x + "!", "yes") == "yes!"


def test_cond_in_a_python_loop_registers_its_branches_once(ctx):
    x, sent = tt.asarray(27), []
    for _ in range(2):
        for _ in range(20):
            x = tt.cond(x % 2 == 0, lambda x: x // 2, lambda x: 3 * x + 1, x)
        sent.append(ctx.stats().bytes_sent)
    assert (int(x), sent[1] - sent[0] < 20 * 40) == (445, True)


def test_branches_that_disagree_are_refused(wrap):
    for other, error, message in [
        (lambda x: x[1:], ValueError, r"shape \(3,\) and float64 of shape \(2,\)"),
        (lambda x: x.astype("f4"), TypeError, "float64 .* and float32"),
        (lambda x: (x, x), TypeError, "different structures"),
        (lambda x: None, TypeError, "different structures"),
    ]:
        with pytest.raises(error, match=message):
            wrap(lambda x, other=other: tt.cond(x[0] > 0, lambda x: x, other, x))(tt.asarray(X))
    with pytest.raises(ValueError, match=r"one value, not an array of shape \(3,\)"):
        wrap(lambda x: tt.cond(x > 0, lambda: x, lambda: x))(tt.asarray(X))
    with pytest.raises(TypeError, match="takes functions"):
        tt.cond(tt.asarray(True), tt.ones(1), tt.ones(1))


def collatz(n):
    def body(n, record):
        n = tt.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1)
        return n, {"steps": record["steps"] + 1, "peak": np.maximum(record["peak"], n)}

    return tt.while_loop(lambda n, _: n != 1, body, [n, {"peak": n, "steps": 0}])


def test_a_loop_runs_on_the_server(ctx, wrap):
    f, before = wrap(collatz), ctx.stats()
    records = [f(tt.asarray(n))[1] for n in (27, 1, 77031)]
    assert ctx.stats().round_trips == before.round_trips
    found = [(int(record["steps"]), int(record["peak"])) for record in records]
    assert found == [(111, 9232), (0, 1), (350, 21933016)]


def test_forms_of_loop_variables(wrap):
    def loops(x):
        return (
            tt.while_loop(lambda x: x.sum() < 50, lambda x: x * 2, x),
            tt.while_loop(lambda x: x.sum() < 50, lambda x: x * 2, (x,))[0],
            tt.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * 2), (0, x))[1],
            tt.while_loop(lambda x: True, lambda x: x * 2, x, maximum_iterations=4),
            tt.while_loop(lambda t: t < 16, lambda t: t + 0.5, 0) * x,
        )

    for result in wrap(loops)(tt.ones(4)):
        assert_matches(result, np.full(4, 16.0))


def test_updates_and_draws_in_a_loop(wrap):
    rng, expected = tt.random.default_rng(3), np.random.default_rng(3)
    tests, rows = tt.Variable(0), tt.zeros((4, 2))

    def body(i, out):
        out[i] = rng.random(2)
        rows[i][1] = out[i, 0]
        i += 1
        return i, out

    f = wrap(lambda out: tt.while_loop(lambda i, _: tests.assign_add(1) <= 4, body, (0, out))[1])
    start = tt.zeros((4, 2))
    numbers = expected.random((4, 2))
    assert_matches(f(start), numbers)
    assert_matches(rows[:, 1], numbers[:, 0])
    assert_matches(rng.random(), expected.random())
    assert (int(tests), float(start.sum())) == (5, 0)


def test_a_shape_that_depends_on_data_may_change(wrap):
    f = wrap(lambda x: tt.while_loop(lambda x: x.min() < 3, lambda x: x[x > x.min()], x))
    assert_matches(f(tt.arange(6)), [3, 4, 5])


def test_a_body_that_changes_its_values_is_refused(wrap):
    for body, error, message in [
        (lambda i, x: (i, x[1:]), ValueError, r"value 1 from float64 of shape \(3,\) into"),
        (lambda i, x: (i, x > 0), TypeError, "into bool"),
        (lambda i, x: (i, x, x), ValueError, "expected a tuple of 2, not a tuple of 3"),
        (lambda i, x: (i, None), ValueError, "changes the structure"),
        (lambda i, x: (i, x if i else -x), TypeError, "tt.cond"),
    ]:
        with pytest.raises(error, match=message):
            wrap(lambda x, body=body: tt.while_loop(lambda i, x: i < 2, body, (0, x)))(
                tt.asarray(X)
            )


def test_closing_a_context_ends_its_endless_loop():
    with (
        Server(*within("12MiB")) as server,
        tt.connect(server.url) as watcher,
    ):

        def has_room():
            return tt.ones(10**6, device=watcher.devices()[0]).status()

        with tt.connect(server.url, new=True):
            held = tt.ones(10**6)
            assert held.status()
            tt.while_loop(lambda x: True, lambda x: x, held)
            assert not has_room()
        assert eventually(has_room)


def test_a_builder_records_control_flow(ctx):
    builder = tt.FunctionBuilder("steps")
    ctx.register_function(builder.finalize(collatz(builder.add_parameter((), int))[1]["steps"]))
    assert int(*ctx.execute("steps", np.int64(6))) == 8


def branching(x, w):
    inner = lambda: tt.cond(w[0] > 0, lambda: np.sin(x) * w, lambda: x)  # noqa: E731
    return tt.cond(x.sum() > 0, inner, lambda: x**3)


def recurrent(x, w):
    def body(i, h, out, unused):
        h = tt.cond(i % 2 == 0, lambda: np.tanh(h * w + x[i]), lambda: h[::-1] * w)
        out[i] = h.sum()
        return i + 1, h, out, unused * 2

    return tt.while_loop(lambda i, *_: i < 3, body, (0, x, tt.zeros(3), w))[2]


def nested(x, w):
    def body(i, a, b):
        _, a = tt.while_loop(lambda j, _: j < i, lambda j, a: (j + 1, np.sin(a) * w), (0, a))
        return i + 1, b, a

    return tt.while_loop(lambda i, *_: i < 3, body, (0, tt.ones(3), x))[1]


def converging(x, w):
    return tt.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y * np.tanh(w) / 2, x)


@pytest.mark.parametrize("function", [branching, recurrent, nested, converging])
@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.large
def test_gradients(function, traced):
    for x, w in [(X, X + 1), (-X / 100, X - 1)]:
        tt.check_gradients(function, x, w, order=2 if x is X else 1, traced=traced)


def test_the_branch_not_taken_leaks_no_nan(wrap):
    f = wrap(tt.grad(lambda x: tt.cond(x > 0, lambda: np.sqrt(x), lambda: -x)))
    assert [float(f(np.float64(x))) for x in (4, 0, -1)] == [0.25, -1, -1]


def test_a_loops_gradient_never_waits_and_skips_what_is_unconnected(ctx):
    x, w, unused = tt.asarray(2.0), tt.Variable(3.0), tt.asarray(X)
    before = ctx.stats().round_trips
    with tt.GradientTape() as tape:
        tape.watch([x, unused])
        body = lambda i, y, z: (i + 1, y * w, z + np.sort(tt.roots(z + 9).real)[0])  # noqa: E731
        _, y, _ = tt.while_loop(lambda i, *_: i < 4, body, (0, x, unused))
    gradients = tape.gradient(y, [x, w, unused])
    assert ctx.stats().round_trips == before
    assert (float(gradients[0]), float(gradients[1]), gradients[2]) == (81, 216, None)


def test_a_loops_gradient_with_an_unknown_batch(ctx):
    loss = tt.grad(lambda x: converging(x, np.ones(1)).sum())
    ctx.register_function(tt.function(loss).trace(tt.TensorSpec((None,), float)), "g")
    np.testing.assert_allclose(*ctx.execute("g", X), np.full(3, (np.tanh(1) / 2) ** 3))
