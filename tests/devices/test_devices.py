"""A server's devices: where arrays are, where ops run, and what moves between them."""

import asyncio
import gc
import threading

import numpy as np
import pytest

import teletensor as tt
from support import Relay, assert_matches, raises
from teletensor._core.device_target import PlacementPriority
from teletensor_protocol import MAX_OP_NUMBER
from teletensor_protocol.v1 import service_pb2 as pb

M = np.array([[1, 2], [3, 4]], np.float32)


@pytest.fixture(scope="module")
def server(three_devices):
    return three_devices


def on(device, x, expected=None):
    """That both the client and the server have x on that device."""
    value = x._cell.value
    summary = value.owner.request(summarize=pb.SummarizeRequest(id=value.id)).summary
    assert (x.device, summary.device) == (device, device)
    if expected is not None:
        assert_matches(x, expected)


def test_the_devices_are_listed(ctx):
    info = tt.__array_namespace_info__()
    assert ctx.devices() == list(info.devices()) == ["cpu:0", "cpu:1", "cpu:2"]
    assert info.default_device() == ctx.devices()[0]
    with tt.device("cpu:2"):
        assert info.default_device() == ctx.devices()[2]
        assert tt.ones(1).device_id == 2


CREATORS = {
    "asarray": lambda **d: tt.asarray(M, **d),
    "large asarray": lambda **d: tt.asarray(np.ones(1 << 18), **d),
    "asarray of a number": lambda **d: tt.asarray(2.0, **d),
    "asarray with a cast": lambda **d: tt.asarray(tt.ones(2), tt.int8, **d),
    "astype": lambda **d: tt.astype(tt.ones(2), tt.int8, **d),
    "from_dlpack": lambda **d: tt.from_dlpack(M, **d),
    "zeros": lambda **d: tt.zeros(2, **d),
    "full": lambda **d: tt.full(2, tt.asarray(3), **d),
    "ones_like": lambda **d: tt.ones_like(tt.zeros(2), **d),
    "np.zeros_like": lambda **d: np.zeros_like(tt.ones((2, 3)), order="F", **d),
    "arange": lambda **d: tt.arange(3, **d),
    "linspace": lambda **d: tt.linspace(0, 1, 3, **d),
    "eye": lambda **d: tt.eye(2, **d),
    "tri": lambda **d: tt.tri(2, **d),
    "fftfreq": lambda **d: tt.fft.fftfreq(4, **d),
    "Variable": lambda **d: tt.Variable(M, **d),
    "normal": lambda **d: tt.random.default_rng(0, **d).normal(size=2),
}


@pytest.mark.parametrize("make", CREATORS.values(), ids=CREATORS)
def test_new_arrays_go_to_the_device_given_or_else_in_scope(ctx, make):
    expected = make().resolve()
    on("cpu:1", make(device="cpu:1"), expected)
    with tt.device("cpu:2"):
        scoped, given = make(), make(device="cpu:1")
    on("cpu:2", scoped, expected)
    on("cpu:1", given, expected)


@pytest.mark.parametrize(
    "name", ["CPU:1", "/cpu:1", "/device:CPU:1", "/job:localhost/replica:0/task:0/device:CPU:1"]
)
def test_tensorflows_spellings(ctx, name):
    with tt.device(name):
        on("cpu:1", tt.ones(1))
    on("cpu:1", tt.ones(1).to_device(name))


def test_a_partial_name_leaves_an_array_where_it_fits(ctx):
    x = tt.ones(2, device="cpu:2")
    assert x.to_device("cpu") is x
    with tt.device("/job:localhost"):
        on("cpu:2", x + 1)


def test_bad_names(ctx):
    x = tt.ones(2)
    with raises("INVALID_ARGUMENT", "malformed device name"), tt.device("cpu:"):
        pass
    with pytest.raises(TypeError, match="a device name is a string"):
        x.to_device(1)
    with raises("NOT_FOUND", "the server has cpu:0, cpu:1, cpu:2"), tt.device("gpu:0"):
        x + 1
    with pytest.raises(ValueError, match="without a copy"):
        tt.asarray(x, device="cpu:1", copy=False)


def test_scopes_nest_and_end_on_an_error(ctx):
    x = tt.ones(2, device="cpu:1")
    with tt.device("cpu:2"):
        with pytest.raises(ZeroDivisionError), tt.device("cpu:0"):
            on("cpu:0", x + 1)
            raise ZeroDivisionError
        with tt.device(None):
            on("cpu:1", x + 1)
        on("cpu:2", x + 1)
    on("cpu:1", x + 1)


def test_a_scope_belongs_to_its_thread_or_task(ctx):
    made, both_inside = {}, threading.Barrier(2)

    def work(name):
        with tt.device(name):
            both_inside.wait(30)
            made[name] = tt.ones(1).device

    async def task(name):
        with tt.device(name):
            await asyncio.sleep(0)
            return tt.ones(1).device

    async def tasks():
        return await asyncio.gather(task("cpu:1"), task("cpu:2"))

    thread = threading.Thread(target=work, args=["cpu:1"])
    thread.start()
    work("cpu:2")
    thread.join()
    assert made == {"cpu:1": "cpu:1", "cpu:2": "cpu:2"}
    assert asyncio.run(tasks()) == ["cpu:1", "cpu:2"]


def test_an_op_follows_its_first_array(ctx):
    a, b = tt.asarray(M, device="cpu:1"), tt.asarray(M, device="cpu:2")
    on("cpu:1", a @ b, M @ M)
    on("cpu:2", b.T - a[0], M.T - M[0])
    on("cpu:2", M * b, M * M)
    on("cpu:2", np.stack([b, a]), np.stack([M, M]))
    on("cpu:1", a[tt.asarray([1, 0])], M[[1, 0]])


def test_an_op_goes_to_the_cluster(ctx):
    ctx.devices()[2]._target.priority = PlacementPriority.CLUSTER  # what its name would give it
    small, large = tt.asarray(M), tt.asarray(M, device="cpu:2")
    on("cpu:2", small @ large, M @ M)
    on("cpu:2", tt.function(lambda x: x @ large)(small), M @ M)
    with tt.device("cpu:1"):
        on("cpu:1", small @ large)


def test_copies_stay_on_the_server_and_do_not_wait(ctx):
    x = tt.arange(1 << 20)
    before = ctx.stats()
    total = (x.to_device("cpu:1").to_device("cpu:2") + x).sum()
    after = ctx.stats()
    assert after.round_trips == before.round_trips
    assert after.bytes_sent - before.bytes_sent < 1000
    assert after.bytes_received - before.bytes_received < 1000
    assert int(total) == (1 << 20) * ((1 << 20) - 1)


@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x.T, lambda x: x[::-1, 1::2], lambda x: np.broadcast_to(x[0], (2, 4))],
)
def test_a_copy_is_an_array_of_its_own(ctx, live, view):
    array = np.arange(12.0).reshape(3, 4)
    x = tt.asarray(array)
    copy = view(x).to_device("cpu:1")
    copy[0] += 1
    expected = np.array(view(array))
    expected[0] += 1
    on("cpu:1", copy, expected)
    assert_matches(copy[:, 1:].ravel(), expected[:, 1:].ravel())
    assert_matches(x, array)
    del x
    assert live() == (1, expected.nbytes)


def test_an_update_stays_on_its_device_and_shows_through_views(ctx):
    x, other, expected = tt.asarray(M, device="cpu:1"), tt.asarray(M), M.copy()
    row = x[0]
    with tt.device("cpu:2"):
        for a, b in ((x, other), (expected, M)):
            a += b
            a[0, 1] = b[1, 1]
            a[[1], 0] = 7
            np.multiply(a, b, out=a)
    on("cpu:1", x, expected)
    assert_matches(row, expected[0])


def test_variables_and_what_functions_update_stay_too(ctx):
    v, x = tt.Variable(M, device="cpu:1"), tt.asarray(M, device="cpu:2")

    @tt.function
    def step(y, z):
        v.assign_add(y)
        z *= 2
        return v + z

    with tt.device("cpu:0"):
        v.assign(tt.asarray(2 * M))
        on("cpu:1", v.read_value(), 2 * M)
    on("cpu:0", step(tt.asarray(M), x), 5 * M)
    on("cpu:1", v, 3 * M)
    on("cpu:2", x, 2 * M)


def test_functions_branches_and_loops_run_where_they_are_called(ctx):
    x = tt.asarray(M, device="cpu:1")
    double = tt.function(lambda y: y + tt.asarray(y, device=y.device))
    on("cpu:1", double(x), 2 * M)
    on("cpu:0", double(M), 2 * M)
    on("cpu:1", tt.function(lambda: x + 1)(), M + 1)
    with tt.device("cpu:2"):
        on("cpu:2", double(x), 2 * M)
    on("cpu:1", tt.cond(x.sum() > 0, lambda: x * 3, lambda: x), 3 * M)
    on("cpu:1", tt.while_loop(lambda y: y.sum() < 50, lambda y: y * 2, (x,))[0], 8 * M)


def in_a_block(y):
    with tt.device("cpu:2"):
        return y + y


@pytest.mark.parametrize(
    "double",
    [
        in_a_block,
        lambda y: (y + y).to_device("cpu:2"),
        lambda y: tt.full(y.shape, 2, "f4", device="cpu:2") * y,
    ],
)
def test_a_function_that_chooses_a_device_gets_it(ctx, double):
    x, log = tt.asarray(M, device="cpu:1"), []
    f = tt.function(double)
    for y in (x, x, M, x.to_device("cpu:2")):
        on("cpu:2", f(y), 2 * M)
    on("cpu:2", tt.function(lambda: double(x))(), 2 * M)
    with tt.device("cpu:2"):
        on("cpu:2", tt.cond(x.sum() > 0, double, lambda y: y, x), 2 * M)
    for refused in (
        lambda: tt.cond(x.sum() > 0, double, lambda y: y, x),
        lambda: tt.while_loop(lambda y: y.sum() < 0, double, (x,)),
        lambda: f.trace(x),
        lambda: tt.function(lambda y: log.append(1) or double(y))(x),
    ):
        with pytest.raises(NotImplementedError, match="chooses the device 'cpu:2'"):
            refused()


def test_a_function_that_names_the_default_device_does_not_follow_its_captures(ctx):
    x = tt.asarray(M, device="cpu:1")
    on("cpu:0", tt.function(lambda: (x + x).to_device("cpu:0"))(), 2 * M)
    with pytest.raises(LookupError, match="no device matches 'cpu:9'"):
        tt.function(lambda: tt.ones(1, device="cpu:9"))()


def test_a_gradient_comes_back_to_its_sources_device(ctx):
    w, x = tt.Variable(M, device="cpu:1"), tt.asarray(M)
    with tt.device("cpu:2"), tt.GradientTape() as tape:
        tape.watch(x)
        loss = (w.to_device("cpu:0") * x).sum() + x[0].sum() + w[[1]].sum()
        dw, dx = tape.gradient(loss, [w, x])
        dy = tt.grad(lambda y: (y * y).sum())(x)
    on("cpu:1", dw, M + np.float32([[0], [1]]))
    on("cpu:0", dx, M + np.float32([[1], [0]]))
    on("cpu:0", dy, 2 * M)
    tt.check_gradients(lambda a: np.sin(a.to_device("cpu:1")) * a, x, order=2)


def test_a_generator_draws_the_same_numbers_anywhere(ctx):
    remote, local = tt.random.default_rng(3), np.random.default_rng(3)
    with tt.device("cpu:1"):
        on("cpu:1", remote.random(3), local.random(3))
    on("cpu:0", remote.random(3), local.random(3))
    on("cpu:2", remote.normal(tt.zeros(2, device="cpu:2")), local.normal(np.zeros(2)))


def test_names_come_back_on_their_device(server):
    with tt.connect(server.url, name="placed", new=True) as first:
        first["x"], first["v"] = tt.asarray(M, device="cpu:1"), tt.Variable(M, device="cpu:2")
        first["v"].assign_add(first["x"])
        on("cpu:2", first["v"].read_value(), 2 * M)
    with tt.connect(server.url, name="placed", new=True) as second:
        on("cpu:1", second["x"], M)
        on("cpu:2", second["v"] + 0, 2 * M)


def test_files(ctx):
    tt.save("data/m.npz", {"a": tt.asarray(M, device="cpu:2"), "b": M})
    on("cpu:1", tt.load("data/m.npz", "a", device="cpu:1"), M)
    with tt.device("cpu:2"):
        on("cpu:2", tt.load("data/m.npz")["b"], M)


def test_the_operation_builder(ctx):
    x = tt.asarray(M, device="cpu:1")
    for name in ("matmul", "MatMul"):
        op = ctx.create_operation(name)
        assert [op.can_run_on(d) for d in ("cpu:2", x.device, "cpu:3")] == [True, True, False]
        op.add_input(x)
        op.add_input(M)
        on("cpu:1", op.execute()[0], M @ M)
        assert op.device_name == "cpu:1"
        op.set_device_name("/device:CPU:2")
        with tt.device("cpu:0"):
            on("cpu:2", op.execute()[0], M @ M)
        assert op.device_name == "/job:localhost/replica:0/task:0/device:CPU:2"
    v = tt.Variable(M, device="cpu:1")
    with tt.device("cpu:2"):
        ctx.execute("AssignAddVariableOp", v, M)
    on("cpu:1", v, 2 * M)


def test_a_failure_crosses_devices_and_an_update_recovers(ctx, failing):
    x = tt.asarray([1, 2, 3], device="cpu:1")
    x += failing().to_device("cpu:2")
    with pytest.raises(ValueError, match=r"negative integer powers.*conftest.py"):
        x.resolve()
    on("cpu:1", x.recover(), [1, 2, 3])


def test_devices_share_the_table_of_numbered_ops(ctx):
    kept = tt.ones(2, device="cpu:1")
    for n in range(MAX_OP_NUMBER + 10):
        last = tt.zeros((0, n), device=f"cpu:{n % 3}")
        kept = kept + 1 if n % 1000 == 0 else kept
    on(f"cpu:{n % 3}", last)
    on("cpu:1", kept, [6.0, 6.0])


def test_work_goes_on_after_a_reconnection(server):
    with Relay(server.port) as relay, tt.connect(relay.address, token=server.token, new=True):
        x = tt.zeros(2, device="cpu:1")
        for _ in range(3):
            x += tt.ones(2, device="cpu:2")
            x.resolve()
            relay.cut()
        on("cpu:1", x, [3.0, 3.0])


def test_a_handle_on_any_device_keeps_its_context(ctx, server):
    x = tt.ones(2, device=tt.connect(server.url, new=True).devices()[1])
    with tt.connect(server.url, new=True):
        gc.collect()
        with tt.device("cpu:2"):
            assert_matches(x + 1, [2.0, 2.0])
        with pytest.raises(ValueError, match="different contexts"):
            x.to_device(ctx.devices()[1])
