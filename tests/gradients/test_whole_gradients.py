"""A gradient counts every path from its source, and no other, or else is refused."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches
from support.traces import python_runs

pytestmark = pytest.mark.usefixtures("shared_ctx")

W = np.array([1.0, 2.0])


def gradient_of(loss, source):
    with tt.GradientTape() as tape:
        y = loss()
    return tape.gradient(y, source)


@pytest.mark.parametrize("outer", [lambda f: f, tt.function], ids=["plain", "function"])
def test_grad_counts_only_the_argument(wrap, outer):
    v = tt.Variable(W)
    product = wrap(lambda a, b: (a * b**2).sum())
    assert_matches(outer(tt.grad(product))(v, v), W**2)
    assert_matches(outer(tt.grad(lambda a: product(a, v[::-1])))(v), W[::-1] ** 2)
    assert_matches(outer(tt.grad(lambda a, b: b.sum()))(v, v), 0 * W)
    first, second = outer(tt.grad(lambda pair: product(*pair)))([v, v])
    assert_matches(first, W**2)
    assert_matches(second, 2 * W**2)
    nested = tt.grad(lambda a: tt.grad(lambda b: product(a, b))(v).sum())
    assert_matches(outer(nested)(v), 2 * W)
    assert_matches(outer(tt.grad(lambda a: tt.grad(product, 1)(a, a).sum()))(v), 4 * W)
    assert_matches(outer(lambda: gradient_of(lambda: tt.grad(product)(v, v), v))(), 2 * W)
    with pytest.raises(tt.Error, match="not through the argument"):
        outer(tt.grad(lambda _: product(v, v)))(v)


def test_a_differentiated_variable_can_be_updated_and_is_traced_once(monkeypatch):
    v, runs = tt.Variable(W), python_runs(monkeypatch)

    @tt.function
    def loss(p):
        y = (p * p).sum()
        p.assign_add(np.ones(2))
        return y

    assert [tt.grad(loss)(v).tolist() for _ in range(3)] == [[2, 4], [4, 6], [6, 8]]
    assert (v.tolist(), runs) == ([4, 5], ["traced"])


def test_a_view_from_before_the_tape_trains_with_its_variable(wrap):
    w = tt.Variable(W[None])
    head, first = w.T, w[0, :1]

    @wrap
    def step(passed):
        w.assign_sub(0.125 * gradient_of(lambda: (w @ head + w @ passed + first).sum(), w))

    expected = W[None]
    for _ in range(3):
        step(w.T)
        expected = expected - 0.125 * (4 * expected + [1, 0])
    assert_matches(w, expected)
    assert_matches(wrap(lambda x: gradient_of(lambda: (x * x).sum(), x))(head), 2 * expected.T)


@pytest.mark.parametrize(
    "line",
    [
        "local += w",
        "local[0] = w[0]",
        "local[:] = w",
        "local[[0, 1]] += w",
        "np.exp(w, out=local)",
        "np.cumsum(w, out=local)",
        "np.add.at(local, [0, 1], w)",
        "np.copyto(local, w)",
        "local.fill(w[0])",
    ],
)
def test_a_local_array_takes_no_watched_value(line):
    def loss(w, hide):
        exec(line, {"np": np, "local": np.zeros(2), "w": hide(w)})
        return w.sum()

    with pytest.raises(tt.Error, match="no gradient passes"):
        tt.grad(loss)(W, lambda w: w * 2)
    assert tt.grad(loss)(W, tt.stop_gradient).tolist() == [1, 1]


@pytest.mark.parametrize("trainable", [True, False])
@pytest.mark.parametrize("where", ["eager", "whole", "write", "loop"])
def test_a_variable_does_not_swallow_a_gradient(where, trainable):
    w, total = tt.Variable(W), tt.Variable(np.zeros(2), trainable=trainable)

    def gradient(write, use):
        def in_a_loop():
            tt.while_loop(lambda n: n < 1, lambda n: (write(), n + 1)[1], 0)

        run = {"write": tt.function(write), "loop": in_a_loop}.get(where, write)

        def loss():
            run()
            return (w + use * total if use else w).sum()

        return gradient_of(tt.function(loss) if where == "whole" else loss, w).tolist()

    for write in (lambda: total.assign_add(w**2), lambda: total[1:].__setitem__(0, w[0])):
        with pytest.raises(tt.Error, match="assignment to a variable"):
            gradient(write, 1)
        assert gradient(write, 0) == [1, 1]
    assert gradient(lambda: total.assign(tt.stop_gradient(w)), 1) == [1, 1]
    assert gradient(lambda: (total.assign(total * 2), w * 2), 1) == [1, 1]


def test_a_custom_gradient_does_not_answer_for_its_closure(wrap):
    def loss(x):
        return tt.custom_gradient(lambda z: (z * x, lambda g: g * x))(x).sum()

    with pytest.raises(tt.Error, match="positional arguments"):
        tt.grad(wrap(loss))(W)


def test_a_function_updates_a_variable_by_its_argument_and_by_itself():
    v = tt.Variable(W)

    @tt.function
    def loss(p):
        p.assign_add(W)
        v.assign_add(W)
        return (p * v).sum()

    assert_matches(tt.grad(loss)(v), 3 * W)
    assert_matches(v, 3 * W)


def test_a_name_does_not_swallow_a_gradient(shared_ctx):
    def loss(w, uses_name):
        shared_ctx["kept"] = w**2
        kept = shared_ctx["kept"]
        return (w + kept if uses_name else w).sum()

    assert tt.grad(loss)(W, False).tolist() == [1, 1]
    with pytest.raises(tt.Error, match="through the name 'kept'"):
        tt.grad(loss)(W, True)


def test_a_named_array_that_is_updated_has_a_handles_gradient(shared_ctx):
    shared_ctx["x"] = W
    x = shared_ctx["x"]
    with tt.GradientTape() as tape:
        tape.watch(x)
        x *= x
        x[0] = 0
        y = (x * x).sum()
    x += 100
    assert tape.gradient(y, x).tolist() == [0, 32]
    assert shared_ctx["x"].tolist() == [100, 104]


def test_a_pool_cannot_make_a_constant_of_what_it_is_handed():
    @tt.custom_gradient
    def doubled(x):
        return pool.submit(np.asarray, x * 2).result(), lambda g: g * 2

    v = tt.Variable(W)
    with ThreadPoolExecutor(1) as pool:
        with pytest.raises(tt.Error, match="no gradient passes"):
            tt.grad(lambda w: w.sum() + pool.submit(lambda: float(w[0])).result())(W)
        with tt.GradientTape(), pytest.raises(tt.Error, match="no gradient passes"):
            pool.submit(np.asarray, v * 2).result()
        assert tt.grad(lambda w: doubled(w).sum())(W).tolist() == [2, 2]


def test_a_tape_sees_the_work_of_a_pool():
    def loss(w):
        return w.sum() + sum(pool.map(lambda k: (w * k).sum(), [2, 3]))

    v = tt.Variable(W)
    with ThreadPoolExecutor(2) as pool:
        assert tt.grad(loss)(W).tolist() == gradient_of(lambda: loss(v), v).tolist() == [6, 6]
        with tt.GradientTape():
            assert pool.submit(lambda: float(v.sum())).result() == 3
