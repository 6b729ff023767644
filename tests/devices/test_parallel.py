"""Parallel devices, with the test values of TensorFlow's."""

import copy
import gc
import runpy

import numpy as np
import pytest

import teletensor as tt
from support import ROOT, Relay, Server, assert_matches, here, raises

M = np.array([[1, 2], [3, 4]], np.float32)
F = np.float32
REDUCTIONS = {
    "sum": np.sum,
    "product": np.prod,
    "minimum": np.min,
    "maximum": np.max,
    "mean": np.mean,
}


@pytest.fixture(scope="module")
def server(three_devices):
    return three_devices


@pytest.fixture(scope="module")
def far_server():
    with Server() as running:
        yield running


@pytest.fixture
def two(ctx):
    return tt.ParallelDevice(["cpu:0", "cpu:1"])


@pytest.fixture(params=["one server", "two servers"])
def pair(request, ctx):
    if request.param == "one server":
        yield tt.ParallelDevice(["cpu:1", "cpu:2"])
        return
    with tt.connect(request.getfixturevalue("far_server").url, new=True) as far:
        yield tt.ParallelDevice([ctx.devices()[1], far.devices()[0]])


def holds(x, *expected):
    parts = x.device.unpack(x)
    assert [part.device for part in parts] == list(x.device.components)
    for part, array in zip(parts, expected, strict=True):
        assert_matches(part, array)


def close(x, *expected):
    for part, array in zip(x.device.unpack(x), expected, strict=True):
        np.testing.assert_allclose(part.resolve(), array, rtol=1e-6, atol=1e-9)


def test_ops_follow_their_packed_inputs(ctx, pair):
    x, plain = pair.pack([M, tt.asarray(2 * M)]), tt.asarray(M, device=ctx.devices()[2])
    assert (x.shape, x.dtype, x.device) == ((2, 2), F, pair)
    holds(x @ x.T + 1, M @ M.T + 1, 4 * M @ M.T + 1)
    holds(plain[0] - x * M, M[0] - M * M, M[0] - 2 * M * M)
    holds(np.concatenate([plain, x]), np.concatenate([M, M]), np.concatenate([M, 2 * M]))
    holds(plain[pair.pack([1, 0])], M[1], M[0])
    holds(np.select([plain > 2], [plain], x), M, F([[2, 4], [3, 4]]))
    holds(np.insert(plain[0], 1, x[0, 0]), F([1, 1, 2]), F([1, 2, 2]))
    holds(ctx.execute("MatMul", x, M)[0], M @ M, 2 * M @ M)
    holds(tt.arange(2, device=pair), [0, 1], [0, 1])
    holds(next(iter(x[0])), F(1), F(2))
    with tt.device(pair):
        holds(plain + 1, M + 1, M + 1)


def test_updates_show_through_views_and_not_through_what_was_packed(pair):
    source = tt.asarray(M, device=pair.components[0])
    x = pair.pack([source, source])
    row, [first, _] = x[0], pair.unpack(x)
    x += pair.pack([F(1), F(2)])
    x[0, 1] = 0
    first *= 5
    holds(row, F([2, 0]), F([3, 0]))
    assert_matches(source, M)
    assert_matches(first, 5 * M)


def test_a_device_can_repeat(ctx):
    twice, source = tt.ParallelDevice(["cpu:1", "cpu:1"]), np.arange(100_000.0)
    x = tt.asarray(source, device=twice)  # both components start as one array on the server
    x *= twice.pack([2.0, 3.0])
    holds(x, 2 * source, 3 * source)
    holds(tt.function(tt.all_reduce)(x), 5 * source, 5 * source)


def test_a_variable(pair):
    v = tt.Variable(F(0), device=pair)
    v.assign(pair.pack([F(20), F(20)]))
    v.assign_add(pair.pack([F(3), F(-2)]))
    holds(v, F(23), F(18))
    tt.function(lambda: v.assign_sub(1))()
    holds(v, F(22), F(17))


def test_a_copy_of_a_model_stays_on_its_device(pair):
    device, v = copy.deepcopy((pair, tt.Variable(pair.pack([1, 2]))))
    assert device is v.device is pair
    assert tt.resolve(*device.unpack(v), *device.unpack(v + 2)) == (1, 2, 3, 4)


def test_nesting(ctx, two):
    outer = tt.ParallelDevice([two, "cpu:2"])
    x = outer.pack([two.pack([F(1), F(2)]), F(3)])
    inner, last = outer.unpack(x * tt.asarray(F(3)))
    holds(inner, F(3), F(6))
    assert_matches(last, F(9))
    inside = '{"CPU:0": 1.0, "CPU:1": 2.0}'
    assert x.summarize_value() == f'{{"{two.upper()}": {inside}, "CPU:2": 3.0}}'
    holds(outer.unpack(tt.all_reduce(x, "mean"))[0], F(2), F(2))
    assert_matches(tt.grad(lambda w: outer.unpack(x * w)[1])(tt.asarray(F(5))), F(3))


def test_summary_text(ctx, two, far_server):
    x = two.pack([1, 2])
    assert x.summarize_value() == str(x) == '{"CPU:0": 1, "CPU:1": 2}'
    assert x.debug_string().startswith('TensorHandle({"CPU:0": 1, "CPU:1": 2}, shape=()')
    assert f'device="{two}"' in repr(x)
    with tt.connect(far_server.url, new=True):
        assert tt.ParallelDevice([ctx.devices()[0], "cpu:0"]).pack([1, 2]).summarize_value() == (
            '{"/job:localhost/replica:0/task:0/device:CPU:0": 1, '
            '"/job:localhost/replica:0/task:1/device:CPU:0": 2}'
        )


def test_bad_packing(ctx, two):
    one = tt.ParallelDevice(["cpu:1"])
    x = one.pack([1.0])
    with raises("INVALID_ARGUMENT", "has 1 components, and was given 2"):
        one.pack([1.0, 2.0])
    with raises("INVALID_ARGUMENT", "already on"):
        one.pack([x])
    for other in (tt.ones(1), two.pack([1, 2]), 1.0):
        with raises("INVALID_ARGUMENT", f"unpack takes an array on {one}"):
            one.unpack(other)
    with raises("INTERNAL", "one dtype, not float32 and int64"):
        two.pack([F(1), 1])
    with raises("INVALID_ARGUMENT", "two custom devices"):
        x + two.pack([1, 2])
    with raises("UNIMPLEMENTED", "a function cannot unpack"):
        tt.function(one.unpack)(x)
    for wrong in (tt.ones(2), {0: 1.0, 1: 2.0}):
        with pytest.raises(TypeError, match="a list with an array for each"):
            two.pack(wrong)


@pytest.mark.parametrize(
    ("components", "error", "message"),
    [
        ([], ValueError, "at least one"),
        ("cpu:0", TypeError, "a list of devices"),
        ([0], TypeError, "a device name is a string"),
        (["cpu:0", "gpu:0"], LookupError, "no device matches 'gpu:0'"),
    ],
)
def test_bad_components(ctx, components, error, message):
    with pytest.raises(error, match=message):
        tt.ParallelDevice(components)


def test_copying_off_needs_a_single_component(ctx, two):
    assert_matches(tt.ParallelDevice(["cpu:1"]).pack([M]).to_device("cpu:2"), M)
    x, plain = two.pack([M, M]), tt.asarray(M)
    for read in (x.resolve, lambda: x.to_device("cpu:0"), lambda: plain.__iadd__(x)):
        with raises("UNIMPLEMENTED", "unpack"):
            read()
    with raises("UNIMPLEMENTED", "exists only in this client"):
        ctx["v"] = tt.Variable(x)
    assert_matches(plain, M)


def test_components_of_unequal_shape(two):
    a, b, w = np.arange(6.0).reshape(3, 2), np.ones((1, 2)), np.array([1.0, 2.0])
    x = two.pack([a, b])
    assert x.shape == (None, 2)
    holds(x.T @ x, a.T @ a, b.T @ b)
    holds(x[x > 0], a[a > 0], b[b > 0])
    loss = lambda v: ((x @ v) ** 2).mean()  # noqa: E731
    for differentiated in (tt.grad(loss), tt.function(tt.grad(loss))):
        found = differentiated(tt.asarray(w, device=two))
        close(found, 2 * a.T @ a @ w / 3, 2 * b.T @ b @ w)
    with pytest.raises(ValueError, match=r"one shape, not \(3, 2\) and \(1, 2\)"):
        tt.all_reduce(x)
    with raises("UNIMPLEMENTED", r"ranks \[1, 2\]"):
        two.pack([a, w]).shape  # noqa: B018


def test_each_component_takes_its_own_branch_and_turns(pair):
    x = pair.pack([1.0, 20.0])
    holds(tt.cond(x > 5, lambda: x - 1, lambda: -x), -1.0, 19.0)
    holds(tt.while_loop(lambda y: y < 30, lambda y: y * 2, (x,))[0], 32.0, 40.0)


def test_a_registered_function_runs_in_other_contexts_too(ctx, pair):
    ctx.register_function(tt.function(lambda y: y + y).trace(M), "double")
    holds(ctx.execute("double", pair.pack([M, -M]))[0], 2 * M, -2 * M)


def test_random_numbers(pair):
    shared, local = tt.random.default_rng(1), np.random.default_rng(1)
    with tt.device(pair):
        holds(shared.random(2), *[local.random(2)] * 2)
    assert_matches(shared.random(2), local.random(2))
    own, children = tt.random.default_rng(1, device=pair), np.random.default_rng(1).spawn(2)
    for draw in (lambda: own.random(2), tt.function(lambda: own.random(2))):
        holds(draw(), *(child.random(2) for child in children))


def test_gradients_pass_through_pack_unpack_and_broadcast(ctx, pair):
    a, b, w = (tt.Variable(k * M, device=ctx.devices()[0]) for k in (1, 2, 3))
    with tt.GradientTape() as outer:
        with tt.GradientTape() as tape:
            first, second = pair.unpack(pair.pack([a, b]) * w * w)
        da, db, dw = tape.gradient([first, second], [a, b, w])
    assert {da.device, db.device, dw.device} == {w.device}
    assert_matches(db, 9 * M * M)
    assert_matches(dw, 2 * 3 * M * 3 * M)
    assert_matches(outer.gradient(dw, w), 2 * 3 * M)


def test_tensorflows_collectives(pair):
    holds(tt.all_reduce(pair.pack([F(1), F(2)])), F(3), F(3))
    product = tt.function(lambda x: tt.all_reduce(x, "product"))
    holds(product(pair.pack([F(7), F(9)])), F(63), F(63))


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(pair, name):
    for parts in (F([[1, -2, np.nan], [3, -4, 0]]), np.array([[1, 5], [2, 3]]), np.eye(2) > 0):
        expected = REDUCTIONS[name](parts, axis=0)
        holds(tt.all_reduce(pair.pack(parts), name), expected, expected)


def test_a_mean_of_float16_does_not_overflow(two):
    large = np.float16([6e4])
    holds(tt.all_reduce(two.pack([large, large]), "mean"), large, large)


def test_all_reduce_takes_nests_and_ordinary_arrays(two):
    found = tt.all_reduce({"a": two.pack([1, 2]), "b": [None, tt.asarray(M)]}, "max")
    holds(found["a"], 2, 2)
    assert found["b"][0] is None
    assert_matches(found["b"][1], M)
    assert_matches(tt.function(lambda x: tt.all_reduce(x, "mean"))(M), M)
    with pytest.raises(ValueError, match=r"the reduction is one of .* not 'median'"):
        tt.all_reduce(found["a"], "median")


@pytest.mark.parametrize(("name", "traced"), list(zip(REDUCTIONS, [1, 0, 0, 1, 0], strict=True)))
def test_the_gradient_of_all_reduce(ctx, name, traced):
    three = tt.ParallelDevice(ctx.devices())
    reduce = lambda x: np.sin(tt.all_reduce(x * 2, name)) * x  # noqa: E731
    reduce = tt.function(reduce) if traced else reduce
    points = np.array([[0.3, 0.0, 0.0], [0.7, 0.4, 0.0], [-0.2, 0.9, 0.5]])
    points += 0 if name == "product" else np.arange(3)[:, None] / 10  # a tie has no slope
    tt.check_gradients(lambda *xs: three.unpack(reduce(three.pack(xs))), *points, order=2)


def test_all_reduce_among_other_work_in_a_function(ctx, pair):
    v = tt.Variable(M, device=pair)
    inner = tt.function(lambda y: tt.all_reduce(y, "maximum")).trace(M)
    ctx.register_function(inner, "inner")

    @tt.function
    def step(x):
        total, least = tt.all_reduce(x * v), tt.all_reduce(x, "minimum")
        v.assign_add(tt.all_reduce(total - x))
        return x, total, total, least + x, ctx.execute("inner", x)[0]

    x, total, again, mixed, most = step(pair.pack([M, 2 * M]))
    holds(x, M, 2 * M)
    holds(total + again, *[6 * M * M] * 2)
    holds(mixed, 2 * M, 3 * M)
    holds(most, 2 * M, 2 * M)
    holds(v, *[M + 6 * M * M - 3 * M] * 2)


def test_all_reduce_in_branches_and_loops(pair):
    @tt.function
    def grow(x):
        def body(y):
            return tt.cond(tt.all_reduce(y) < 6, lambda: y + tt.all_reduce(y), lambda: y * 2)

        return tt.while_loop(lambda y: tt.all_reduce(y) < 30, body, (x,))[0]

    x = pair.pack([1.0, 2.0])
    with tt.GradientTape() as tape:
        tape.watch(x)
        y = grow(x)
    holds(y, 16.0, 20.0)
    holds(tape.gradient(y, x, pair.pack([1.0, 0.0])), 8.0, 4.0)
    with pytest.raises(ValueError, match=r"disagree.*\[False, True\]"):
        tt.cond(x > 1, lambda: tt.all_reduce(x), lambda: x)


def test_an_assertion_that_fails_in_one_component(ctx, pair):
    line = here(4)

    @tt.function
    def checked(condition, x):
        ctx.execute("assert", condition, message="not so")
        return tt.all_reduce(x)

    x = pair.pack([F(1), F(2)])
    with raises("INVALID_ARGUMENT", f"not so.*{line}"):
        pair.unpack(checked(pair.pack([True, False]), x))[0].resolve()
    holds(checked(pair.pack([True, True]), x), F(3), F(3))


def test_a_failure_stays_with_its_component_and_an_update_recovers(two):
    x = two.pack([[2], [2]])
    x **= two.pack([[2], [-1]])
    assert_matches(two.unpack(x)[0], [4])
    assert "negative integer powers" in x.status().message
    holds(x.recover(), [4], [2])


def test_a_server_that_goes_away_is_an_error(ctx, far_server):
    relay = Relay(far_server.port)
    with relay, tt.connect(relay.address, token=far_server.token, new=True) as far:
        x = tt.ParallelDevice([ctx.devices()[0], "cpu:0"]).pack([1, 2])
        far.sync()
        far.patience = 0.1
        relay.is_down = True
        relay.cut()
        with raises("UNAVAILABLE"):
            tt.all_reduce(x)


def test_on_one_server_nothing_waits_or_passes_through_the_client(ctx, two):
    x, w = tt.ones((256, 256), device=two), tt.Variable(tt.ones((256, 256)))
    step = tt.function(lambda y: tt.all_reduce(tt.grad(lambda z: (z @ w).sum())(y)))
    before = ctx.stats()
    y = two.pack(two.unpack(step(x))[::-1]) + tt.all_reduce(x)
    after = ctx.stats()
    assert after.round_trips == before.round_trips
    assert after.bytes_sent - before.bytes_sent < 20_000
    holds(y, *[np.full((256, 256), 514.0)] * 2)


def test_dropping_an_array_frees_its_components(two, live):
    x = two.pack([M, M]) * 2
    assert live() == (2, 2 * M.nbytes)
    gc.disable()  # no cycle may hold them
    try:
        del x
        assert two.components[0]._target.context.stats().live_tensors == 0
    finally:
        gc.enable()


def test_the_examples(server, monkeypatch, capsys):
    monkeypatch.setenv("TELETENSOR_ADDRESS", server.url)
    for name in ("train_parallel", "logging_device"):
        runpy.run_path(str(ROOT / f"examples/{name}.py"), run_name="__main__")
    printed = capsys.readouterr().out
    assert "round trips while training: 0\nloss on cpu:0 and cpu:1: 0.0" in printed
    assert "execute   matmul -> float64[2, 2]" in printed
    assert printed.endswith("[[ 7. 11.]\n [ 9. 13.]]\ndelete\n")
