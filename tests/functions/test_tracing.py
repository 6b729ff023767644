"""`tt.function`."""

import collections
import copy
import dataclasses
import gc
import inspect
import weakref

import numpy as np
import pytest

import teletensor as tt
from support import assert_equal_arrays, assert_matches, eventually, here
from support.traces import python_runs

pytestmark = pytest.mark.usefixtures("shared_ctx")

M = np.float32([[1, 2], [3, 4]])


def test_tracing_happens_once_per_signature(monkeypatch):
    runs = python_runs(monkeypatch)

    @tt.function
    def scale(x, by=2):
        return x * by

    x = tt.asarray(M)
    for _ in range(2):
        assert_matches(scale(x), M * 2)
        assert_matches(scale(x.T), M.T * 2)
        assert_matches(scale(M[0]), M[0] * 2)
        assert_matches(scale(x.astype(int), by=1), M.astype(int))
        assert_matches(scale(x.astype(int), by=1.0), M.astype(float))
    assert runs == ["traced"] * 5


def test_results_keep_their_structure():
    Pair = collections.namedtuple("Pair", "low high")
    x = tt.asarray(M)
    pair = tt.function(lambda x: Pair(x.min(), x.max()))(x)
    assert (float(pair.low), float(pair.high)) == (1, 4)
    assert [type(tt.function(f)(x)) for f in (lambda x: [x], lambda x: None)] == [list, type(None)]
    assert_matches(tt.function(lambda: tt.arange(3) + np.arange(3))(), [0, 2, 4])
    with pytest.raises(NotImplementedError, match="cannot return a set"):
        tt.function(lambda x: {1})(x)


def test_captures_are_passed_by_reference(ctx):
    weights, large = tt.asarray(M), np.ones(300_000)
    inner = tt.function(lambda x: x @ weights.T)
    outer = tt.function(lambda x: inner(x) + tt.sum(large).astype("f4"))
    assert_matches(outer(M), M @ M.T + 300_000)
    before = ctx.stats()
    weights += 1
    assert_matches(outer(M), M @ (M + 1).T + 300_000)
    assert ctx.stats().bytes_sent - before.bytes_sent < 1000
    ctx.register_function(inner.trace(M), "inner")
    assert_matches(*ctx.execute("inner", M), M @ (M + 1).T)


def centre(x, y):
    flat = x.ravel()
    flat -= flat.mean()
    return flat


def write_through_transpose(x, y):
    x.T.reshape(-1)[0] = 99
    return x


def shift(x, y):
    x[0] += y[-1]
    return x + y


def halve_total(x, y):
    total = alias = x.sum()
    total /= 2
    return total, alias


@pytest.mark.parametrize(
    "body",
    [
        *(centre, write_through_transpose, shift, halve_total),
        lambda x, y: (x, y[::-1], x[0, 0]),
        lambda x, y: x.reshape(-1),
        lambda x, y: (z := x + 1, z.T[:1], z),
    ],
)
@pytest.mark.parametrize(
    "pick", [lambda a: a[1:], lambda a: a.T, lambda a: a[:, :2], lambda a: a[::-1]]
)
@pytest.mark.parametrize("is_shared", [False, True])
def test_views_and_updates_are_what_the_python_would_give(body, pick, is_shared):
    def program(xp, run):
        base = xp.arange(12.0).reshape(3, 4)
        results = run(pick(base), pick(base) if is_shared else pick(base).copy())
        results = list(results) if isinstance(results, tuple) else [results]
        for x in results:
            x += 100
        return [base, *results]

    for handle, array in zip(program(tt, tt.function(body)), program(np, body), strict=True):
        assert_matches(handle, array)


@pytest.mark.parametrize("signature", [None, [tt.TensorSpec((None, None), "f4")]])
@pytest.mark.parametrize("pick", [np.transpose, lambda a: a.T[::2], lambda a: a[:, ::-1]])
def test_an_argument_keeps_its_memory_order(pick, signature):
    def body(x):
        y = np.zeros_like(x)
        return (y + x).sum(), (y + x).sum(axis=1), y if signature else x.ravel("K") + 0

    array = np.random.default_rng(0).random((40, 300), "f4")
    f, strides = tt.function(body, input_signature=signature), tt.function(lambda x: x.strides)
    for x in (array, pick(array), pick(tt.asarray(array))):
        local = x if isinstance(x, np.ndarray) else pick(array)
        for found, wanted in zip(tt.resolve(*f(x)), body(local), strict=True):
            np.testing.assert_array_equal(found, wanted)
    assert tuple(map(int, strides(x))) == local.strides


def test_a_scalar_argument_stays_immutable():
    @tt.function
    def halve(s):
        s /= 2
        return s

    total = tt.arange(3).sum()
    assert (float(halve(total)), float(halve(np.int64(5))), int(total)) == (1.5, 2.5, 3)


def test_updates_that_cannot_reach_the_caller_are_refused():
    x = tt.zeros(2)
    with pytest.raises(NotImplementedError, match="local array"):
        tt.function(lambda a: a.fill(0))(np.ones(2))
    with pytest.raises(NotImplementedError, match=r"array_repr .* a function cannot use it"):
        tt.function(np.array_repr)(x)


def test_a_trace_that_raises_leaves_ops_eager():
    with pytest.raises(TypeError, match="traced"):
        tt.function(lambda x: x if x.sum() > 0 else -x)(M)
    assert_matches(tt.ones(1), [1.0])


def is_registered(ctx, name):
    try:
        return bool(ctx._attachment.request(get_function={"name": name}))
    except LookupError:
        return False


def test_dropping_a_function_removes_it_from_the_server(ctx):
    f = tt.function(lambda x: x + 1)
    assert_matches(f(M), M + 1)
    [name] = [cached.trace.function.name for cached in f._traces.values()]
    assert is_registered(ctx, name)
    del f
    assert eventually(lambda: not is_registered(ctx, name))


def test_nests_go_in_and_come_out(monkeypatch):
    Pair = collections.namedtuple("Pair", "a b")
    runs = python_runs(monkeypatch)

    @tt.function
    def f(tree, *, more):
        total = tree["p"].a + tree["l"][1][0] * tree["p"].b + more["k"]
        return collections.OrderedDict(z=[total, (None, "text")], a=Pair(total * 2, {}))

    for k in (1, 2):
        result = f({"p": Pair(tt.asarray(M), 3), "l": ["s", (M,)]}, more={"k": np.float32(k)})
        assert (type(result), list(result)) == (collections.OrderedDict, ["z", "a"])
        assert (result["z"][1], result["a"].b) == ((None, "text"), {})
        assert_matches(result["z"][0], 4 * M + k)
        assert_matches(result["a"].a, 8 * M + 2 * k)
    assert runs == ["traced"]


def test_static_arguments_of_any_kind():
    @dataclasses.dataclass
    class Settings:
        scale: float

    f = tt.function(
        lambda x, rows, chosen, op, settings: op(x[rows]) * len(chosen) * settings.scale
    )
    settings = Settings(2.0)
    assert_matches(f(M, slice(1), {1}, np.negative, settings), -M[:1] * 2)
    settings.scale = 3.0
    assert_matches(f(M, slice(1), {1}, np.negative, settings), -M[:1] * 3)
    assert_matches(f(M, slice(1, 2), {1, 2}, np.square, settings), M[1:] ** 2 * 6)


class Layer:
    def __init__(self, w):
        self.w, self.scale = tt.Variable(w), 1.0

    @tt.function
    def __call__(self, x):
        return x @ self.w * self.scale


def test_a_method_is_traced_for_each_object_and_goes_with_it(ctx, live, monkeypatch):
    runs = python_runs(monkeypatch)
    first, second = Layer(M), Layer(2 * M)
    for _ in range(2):
        assert_matches(first(M), M @ M)
        assert_matches(second(M), 2 * M @ M)
    assert runs == ["traced"] * 2
    first.scale, second.w = 3.0, tt.Variable(M.T)
    assert_matches(first(M), 3 * M @ M)
    assert_matches(second(M), M @ M.T)
    ctx.register_function(first.__call__.trace(M), "layer")
    assert_matches(*ctx.execute("layer", M), 3 * M @ M)
    ctx.remove_function("layer")
    gone = weakref.ref(first)
    del first, second
    assert (gone(), live()) == (None, (0, 0))


def test_one_trace_serves_unknown_dimensions(monkeypatch):
    runs = python_runs(monkeypatch)

    def body(x, scale):
        y = x - x.mean(axis=0)
        y[0] = 7
        y[1:, 0] += x[:-1, 1]
        y.T[1, ::2] *= scale
        y[y > 8] = 0
        return y

    f = tt.function(input_signature=[tt.TensorSpec((None, 2), float), tt.TensorSpec((), float)])(
        body
    )
    results = [f(np.arange(2.0 * n).reshape(n, 2), 3) for n in (1, 4, 9)]
    assert runs == ["traced"]
    for n, result in zip((1, 4, 9), results, strict=True):
        assert_matches(result, body(np.arange(2.0 * n).reshape(n, 2), 3))
    with pytest.raises(ValueError, match=r"input 0 must be float64 of shape \(None, 2\)"):
        f(np.ones((2, 3)), 1)
    with pytest.raises(TypeError, match="input 0 must be float64"):
        f(M, 1)


def test_a_captured_handle_is_never_downloaded_and_can_be_updated(ctx):
    table, count = tt.arange(100_000.0).reshape(-1, 4), tt.zeros(2)
    row = count[:1]

    @tt.function
    def f(i):
        count[0] += 1
        return table[i].reshape(2, 2) * row + sum(x for x in table[0]), table[i]

    before = ctx.stats()
    results = [f(np.int64(i)) for i in (1, 2)]
    assert ctx.stats().round_trips == before.round_trips
    assert_matches(results[1][0], np.arange(8.0, 12).reshape(2, 2) * 2 + 6)
    assert_matches(results[0][1], np.arange(4.0, 8))
    assert_matches(row, [2.0])


def test_a_captured_local_array_is_uploaded_once(ctx):
    local = np.arange(10_000.0)
    f, g = tt.function(lambda x: x * local + local), tt.function(lambda x: x - local)
    before = ctx.stats().bytes_sent
    results = [f(np.float64(2)), f(np.ones(1)), g(np.ones(1)), f(np.float64(3))]
    assert ctx.stats().bytes_sent - before < 1.2 * local.nbytes
    assert_matches(results[-1], 4 * local)


def test_each_call_draws_fresh_numbers(failing):
    rng, expected = tt.random.default_rng(5), np.random.default_rng(5)
    f = tt.function(lambda x: x + rng.normal(size=2))
    for _ in range(2):
        assert_matches(f(np.zeros(2)), expected.normal(size=2))
        assert_matches(rng.random(), expected.random())
    with pytest.raises(ValueError, match="negative"):
        f(failing(2)).resolve()
    assert_matches(rng.random(), expected.random())
    unseeded = tt.function(lambda: tt.random.default_rng().random(3))
    assert len({tuple(unseeded().tolist()) for _ in range(3)}) == 3
    seeded = tt.function(lambda: tt.random.default_rng(1).random(3))
    for _ in range(2):
        assert_matches(seeded(), np.random.default_rng(1).random(3))


def test_the_cache_is_bounded_and_frees_what_it_drops(live):
    f = tt.function(lambda x, n: x + np.full(1000, float(n)))
    for n in range(100):
        assert float(f(np.float64(1), n)[0]) == n + 1
    assert live()[0] == 64
    del f
    assert live() == (0, 0)


def test_functions_call_functions():
    @tt.function
    def power(x, n):
        return x if n == 1 else x * power(x, n - 1)

    assert_matches(tt.function(lambda x: {"y": power(x, 3) + power(x, 2)})(M)["y"], M**3 + M**2)


def test_a_traced_value_says_where_it_was_made():
    leaked = []

    def branches(x):
        total = x.sum()
        leaked.extend([total, here(-1), x])
        return x if total else -x

    for use in (
        lambda: tt.function(branches)(M),
        lambda: leaked[0] + 1,
        lambda: tt.ones(1) + leaked[0],
        lambda: leaked[0].resolve(),
        lambda: leaked[0][None],
        lambda: tt.function(lambda x: x + leaked[0])(M),
        lambda: tt.function(lambda x: x)(leaked[0]) + 1,
    ):
        with pytest.raises(tt.Error, match=r"tt\.cond") as caught:
            use()
        assert f"made at {leaked[1]} " in str(caught.value)
    with pytest.raises(TypeError, match=f":{inspect.getsourcelines(branches)[1]} "):
        np.asarray(leaked[2])


@pytest.mark.parametrize("size", [2, 200_000])
def test_a_failure_names_the_op_and_its_line(ctx, size):
    line = here(4)

    def inner(x):
        y = x + 1
        return (y**-x) * 2

    def looping(x):
        branch = lambda x: tt.cond(x[0] > 0, inner, lambda x: x, x)  # noqa: E731
        return tt.while_loop(lambda x: x[0] < 9, branch, x)

    x = tt.ones(size, int)
    ctx.register_function(tt.function(looping).trace(x), "named")
    outer = tt.function(lambda x: tt.function(inner)(x) + 1)
    for run in (outer, tt.function(looping), looping, lambda x: ctx.execute("named", x)[0]):
        result = run(x) + 1
        gc.collect()
        with pytest.raises(ValueError, match="pow: Integers to negative") as caught:
            result.resolve()
        assert f"issued at {line}," in str(caught.value)


@pytest.mark.large
def test_a_long_function():
    def body(x):
        for i in range(3000):
            x = (x.T + i) % 7 if i % 500 else x[::-1] * x[0]
        return x, x.T[0]

    for handle, array in zip(tt.function(body)(M), body(M), strict=True):
        assert_matches(handle, array)


def test_random_functions_agree_with_numpy():
    """The server reuses temporaries, and must not touch one that a view or a result still shows."""
    moves = [
        *(lambda a, b: a + b, lambda a, b: a * 0.5, lambda a, b: np.tanh(a), lambda a, b: a.T),
        *(lambda a, b: a - b.T, lambda a, b: a[::-1], lambda a, b: np.maximum(a, b)),
        *(lambda a, b: np.where(a > b, a, 1.0), lambda a, b: a - b.max(0), lambda a, b: -a),
    ]
    for seed in range(60):
        plan = np.random.default_rng(seed).integers(0, 1000, (24, 3)).tolist()

        def body(x, plan=plan):
            made = [x]
            for move, a, b in plan:
                recent = made[-3:]
                made.append(moves[move % len(moves)](recent[a % len(recent)], made[b % len(made)]))
            return made[-1], made[plan[0][0] % len(made)]

        x = tt.asarray(M)
        for handle, array in zip((*tt.function(body)(x), x), (*body(M), M), strict=True):
            np.testing.assert_allclose(handle.resolve(), array, rtol=1e-5, atol=1e-6)


def test_a_shared_context_keeps_no_trace_of_a_client_that_left(server):
    f = tt.function(lambda x: x + 1)
    with tt.connect(server.url, name="left", new=True) as staying:
        with tt.connect(server.url, name="left", new=True):
            assert_matches(f(M), M + 1)
            [name] = [cached.trace.function.name for cached in f._traces.values()]
            assert is_registered(staying, name)
        assert eventually(lambda: not is_registered(staying, name))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i2", "c8"])
def test_python_floats_stay_weak_in_a_function(ctx, dtype):
    def program(x):
        ufuncs = np.add, np.divide, np.power, np.float_power, np.maximum, np.less, np.equal
        return [f(*pair) for f in ufuncs for c in (0.1, 2.0, 1e6) for pair in ((x, c), (c, x))]

    local = np.array([0.1, 1, 7]).astype(dtype)
    with np.errstate(all="ignore"):
        expected = program(local)
    for found, wanted in zip(tt.resolve(*tt.function(program)(local)), expected, strict=True):
        assert_equal_arrays(found, wanted)


@pytest.mark.parametrize(
    "expression",
    [
        "np.split(a, 3, axis=1) + np.array_split(a, 2, -1)",
        "np.hsplit(a, 3) + np.vsplit(a, [1, 3])",
        "[a.diagonal(k) for k in range(-5, 5)] + [np.diag(a @ a.T), np.trace(a @ a.T)]",
        "[np.diagonal(a[..., None] * a[:, None], 1, 2, 0)]",
        "[a / np.size(a), a * np.size(a, 0), a * np.size(a, -1)]",
    ],
)
def test_splits_diagonals_and_sizes_of_open_shapes(ctx, expression):
    def program(a):
        return eval(expression, {"np": np, "a": a})

    f = tt.function(program, input_signature=[tt.TensorSpec((None, 3), tt.float64)])
    for rows in (0, 2, 5):
        a = np.arange(3.0 * rows).reshape(rows, 3)
        for found, wanted in zip(tt.resolve(*f(a)), program(a), strict=True):
            np.testing.assert_array_equal(found, wanted, strict=True)


def test_an_input_signature_drops_no_fraction(ctx):
    f = tt.function(lambda a: a, input_signature=[tt.TensorSpec(None, tt.int32)])
    assert f([1, 2]).dtype == f([]).dtype == np.int32
    with pytest.raises(TypeError, match="float64"):
        f([1.5])


def test_a_deep_copy_of_a_model_has_its_own_traces(ctx):
    class Model:
        def __init__(self):
            self.w, self.step = tt.Variable(0), tt.function(self.add)

        def add(self):
            self.w.assign_add(1)

    first = Model()
    first.step()
    second = copy.deepcopy(first)
    second.step()
    assert (int(first.w), int(second.w)) == (1, 2)


def test_recursion_in_a_branch_is_explained(ctx):
    @tt.function
    def factorial(n):
        return tt.cond(n > 1, lambda: n * factorial(n - 1), lambda: n)

    with pytest.raises(ValueError, match=r"cannot call itself.*while_loop"):
        factorial(tt.asarray(3))
