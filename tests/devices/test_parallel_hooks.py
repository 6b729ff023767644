"""Custom devices: naming, routing and hooks."""

import weakref

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches, raises

M = np.array([[1, 2], [3, 4]], np.float32)
NAME = "/job:localhost/replica:0/task:0/device:CUSTOM:0"


@pytest.fixture(scope="module")
def server(three_devices):
    return three_devices


class Logging:
    def __init__(self, below="cpu:1"):
        self.below, self.log = below, []

    def copy_on(self, x):
        self.log.append("on")
        return x.to_device(self.below)

    def copy_off(self, x, device):
        self.log.append("off")
        return x.to_device(device)

    def execute(self, op, inputs):
        self.log.append(op.name)
        return op.run(inputs, self.below)

    def delete(self):
        self.log.append("delete")


class Box:
    def __init__(self, array):
        self.array = array


class Boxing:
    """Its payloads are no handles, and its hooks wait for the server."""

    def copy_on(self, x):
        self.last = Box(x.resolve())
        return self.last

    def copy_off(self, box, device):
        return tt.asarray(box.array, device=device)

    def execute(self, op, inputs):
        arrays = [x.array if isinstance(x, Box) else x for x in inputs]
        return [Box(y.resolve()) for y in op.run(arrays)]


@pytest.fixture
def hooks():
    return Logging()


@pytest.fixture
def custom(ctx, hooks):
    return ctx.register_device(NAME, hooks)


def test_the_hooks_see_copies_ops_and_the_end(ctx, hooks, custom):
    x = tt.asarray(M).to_device(NAME)
    y = x @ x
    assert (y.device, y.device_id, y.shape, hooks.log) == (custom, 0, (2, 2), ["on", "matmul"])
    assert_matches(y, M @ M)
    ctx.close()
    ctx.close()
    assert hooks.log == ["on", "matmul", "off", "delete"]
    with pytest.raises(RuntimeError, match="closed"):
        x + 1


def test_what_execute_is_told(ctx, hooks, custom):
    seen = []
    hooks.execute = lambda op, inputs: seen.append((op, inputs)) or op.run(inputs)
    x = tt.asarray(M, device=custom)
    x.sum(axis=0) * 2
    (op, [payload]), (_, [_, number]) = seen
    assert (op.name, op.attrs["axis"], op.outputs) == ("sum", (0,), [tt.TensorSpec(2, "f4")])
    assert (payload.device, number) == ("cpu:1", 2)


def test_names(ctx, custom):
    for partial in ("/device:CUSTOM:1", "custom:1", "/job:a/replica:0/task:*/device:CUSTOM:1"):
        with raises("INVALID_ARGUMENT", "a full name"):
            ctx.register_device(partial, Logging())
    for taken in (NAME, "/job:localhost/replica:0/task:0/device:CPU:0"):
        with raises("ALREADY_EXISTS"):
            ctx.register_device(taken, Logging())
    with pytest.raises(TypeError, match="lacks copy_on, copy_off, execute"):
        ctx.register_device(NAME.replace("CUSTOM", "OTHER"), object())
    assert custom == NAME
    assert {tt.ones(1, device=name).device for name in ("custom:0", "/device:CUSTOM")} == {custom}
    assert custom not in ctx.devices()
    with raises("NOT_FOUND", f"this client has {NAME}"):
        tt.ones(1, device="custom:1")


def test_routing(ctx, hooks, custom):
    other = ctx.register_device(NAME.replace("CUSTOM:0", "CUSTOM:1"), Logging())
    plain, x, y = (tt.asarray(M, device=name) for name in ("cpu:0", custom, other))
    assert (plain + x).device == custom
    with raises("INVALID_ARGUMENT", "two custom devices"):
        x + y
    for name in (other, "cpu:0"):
        with tt.device(name):
            total = x + y
        assert total.device == name
        assert_matches(total, 2 * M)
    v = tt.Variable(M, device=custom)
    with tt.device("cpu:0"):  # a variable decides first
        v.assign_add(plain)
        tt.function(lambda z: v.assign_add(z))(plain)
    assert hooks.log[-2:] == ["call", "replace"]
    assert v.device == custom
    assert_matches(v, 3 * M)


def test_the_operation_builder(ctx, hooks, custom):
    op = ctx.create_operation("MatMul")
    op.add_input(M)
    op.add_input(tt.asarray(M))
    assert op.can_run_on(NAME)
    op.set_device_name("/device:CUSTOM:0")
    [y] = op.execute()
    assert (y.device, op.device_name, "matmul" in hooks.log) == (custom, NAME, True)
    assert_matches(y, M @ M)


@pytest.mark.parametrize("make", [Logging, Boxing])
def test_it_behaves_as_any_device(ctx, make):
    device = ctx.register_device(NAME, make())
    x, w, plain = tt.asarray(M, device=device), tt.Variable(M), tt.Variable(M)
    row = x[0]
    x += 1
    assert_matches(row, M[0] + 1)
    assert x[x > 2].shape == (3,)
    assert x.summarize_value() == str(M + 1)
    with tt.GradientTape() as tape:
        loss = tt.function(lambda y: (y * w).sum())(x).to_device("cpu:0")
    gradient = tape.gradient(loss, w)
    assert gradient.device == "cpu:0"
    assert_matches(gradient, M + 1)
    tt.function(lambda y: plain.assign_add(y))(x)
    assert plain.device == "cpu:0"
    assert_matches(plain, 2 * M + 1)
    ctx["x"] = x
    assert_matches(ctx["x"], M + 1)


def test_a_payload_goes_with_its_last_handle(ctx):
    hooks = Boxing()
    x = tt.asarray(M, device=ctx.register_device(NAME, hooks))
    payload, view = weakref.ref(hooks.__dict__.pop("last")), x.T
    del x
    assert payload() is not None
    del view
    assert payload() is None


def test_a_failed_update_recovers(custom, failing):
    x = tt.asarray([1, 2, 3], device=custom)
    x += failing()
    assert not x.status()
    assert_matches(x.recover(), [1, 2, 3])


def test_hooks_that_go_wrong(hooks, custom):
    x = tt.asarray(M, device=custom)
    hooks.execute = lambda op, inputs: []
    with raises("INTERNAL", "must return a list of 1 for add, not 0"):
        x + 1
    hooks.execute = lambda op, inputs: 1 / 0
    with pytest.raises(ZeroDivisionError):
        x + 1
    hooks.copy_off = lambda payload, device: M
    with raises("INTERNAL", "copy_off must return a handle"):
        x.resolve()
    hooks.copy_off = lambda payload, device: payload[0]
    with raises("INTERNAL", r"returned float32 of shape \(2,\) for"):
        x.resolve()


def test_custom_and_parallel_devices_stack(ctx, hooks, custom):
    parallel = tt.ParallelDevice(["cpu:0", custom])
    total = tt.all_reduce(parallel.pack([M, 2 * M]) + 1)
    assert [x.device for x in parallel.unpack(total)] == ["cpu:0", custom]
    assert_matches(parallel.unpack(total)[1], 3 * M + 2)
    assert hooks.log.count("add") == 1
    name = NAME.replace("CUSTOM", "BOTH")
    assert ctx.register_device(name, parallel) is parallel
    with tt.device(name):
        assert tt.ones(1).device is parallel
