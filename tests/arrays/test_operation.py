"""The operation builder and device names."""

import numpy as np
import pytest

import teletensor as tt
from support import assert_matches, raises

M = np.float32([[1, 2], [3, 4]])


def test_matmul(ctx):
    op = ctx.create_operation("matmul")
    op.add_input(tt.asarray(M))
    op.add_input(M)
    [product] = op.execute()
    assert op.name == "matmul"
    assert_matches(product, np.float32([[7, 10], [15, 22]]))


def test_attributes_of_each_kind(ctx):
    wide = np.float32([[1, 2, 3], [4, 5, 6]])
    cases = [
        (("matmul", wide, M), {"transpose_a": True}, np.float32([[13, 18], [17, 24], [21, 30]])),
        (("min", M), {"axis": [1]}, np.float32([1, 3])),
        (("argmax", M), {"axis": 0}, [1, 1]),
        (("var", M), {"correction": 1.0}, M.var(ddof=1)),
        (("zeros",), {"shape": (1, 2), "dtype": np.int8}, np.int8([[0, 0]])),
        (("constant",), {"value": M.T}, M.T),
        (("getitem", M), {"index": ["-1", "::-1"]}, np.float32([4, 3])),
    ]
    for arguments, attrs, expected in cases:
        assert_matches(*ctx.execute(*arguments, **attrs), expected)


def test_setters_copy_and_the_first_value_stays(ctx):
    value = np.ones(2)
    op = ctx.create_operation("constant")
    op.set_attr("value", value)
    value[:] = 2
    op.set_attr("value", value)
    assert_matches(*op.execute(), np.ones(2))
    op.reset()
    op.set_attr("value", value)
    assert_matches(*op.execute(), value)


def test_list_inputs_and_many_outputs(ctx):
    m = tt.asarray(M)
    op = ctx.create_operation("concat")
    op.add_input_list([m, m])
    op.add_input(m)
    op.set_attr("axis", 1)
    assert_matches(*op.execute(), np.hstack([M] * 3))
    first, second = ctx.execute("identity_n", [m, tt.asarray(True)])
    assert_matches(first, M)
    assert_matches(second, True)
    assert [row.tolist() for row in ctx.execute("unstack", m)] == M.tolist()


def test_no_outputs(ctx):
    assert ctx.execute("assert", True, [tt.asarray(M), tt.asarray(1)]) == []
    ctx.sync()
    ctx.execute("assert", tt.asarray(M) > 1, [tt.asarray([7])], message="too small")
    with pytest.raises(AssertionError, match=r"too small \[7\] .*test_operation.py"):
        ctx.sync()


def test_reset_becomes_another_op(ctx):
    op = ctx.create_operation("add")
    op.add_input(M)
    with raises("NOT_FOUND", "nope"):
        op.reset("nope")
    op.reset("negative", "/cpu:0")
    op.add_input(M)
    assert (op.name, op.device_name) == ("negative", "/device:CPU:0")
    assert_matches(*op.execute(), -M)


def test_misuse_is_refused_at_the_call(ctx):
    m = tt.asarray(M)
    with raises("NOT_FOUND", "no op or registered function is named '__import__'"):
        ctx.create_operation("__import__")
    for wrong, message in [
        (lambda: ctx.execute("add", m), "takes 2 inputs, not 1"),
        (lambda: ctx.execute("add", m, m, m), "takes only 2"),
        (lambda: ctx.execute("add", [m, m]), "not a list input"),
        (lambda: ctx.create_operation("add").add_input([m, m]), "not a list"),
        (lambda: ctx.execute("sum", m, axes=0), "no attribute 'axes'"),
        (lambda: ctx.execute("sum", m, axis="0"), "attribute axis"),
        (lambda: ctx.execute("zeros"), "shape is not set"),
        (lambda: ctx.execute("matmul", m, tt.ones((3, 2))), r"\(2, 2\) and \(3, 2\)"),
    ]:
        with raises("INVALID_ARGUMENT", message):
            wrong()
    ctx.sync()


@pytest.mark.parametrize(
    ("given", "canonical"),
    [
        ("", ""),
        ("/", ""),
        ("cpu:0", "cpu:0"),
        ("/device:GPU", "/device:GPU:*"),
        ("/cpu:0", "/device:CPU:0"),
        ("/task:1/job:a/GPU:2/replica:*", "/job:a/task:1/device:GPU:2"),
        ("/job:a/job:b", "/job:b"),
    ],
)
def test_device_names_read_back_canonically(ctx, given, canonical):
    op = ctx.create_operation("add")
    op.set_device_name("/job:replaced")
    op.set_device_name(given)
    assert op.device_name == canonical


@pytest.mark.parametrize("name", ["/job:1a", "/device:CPU:x", "/task:-1", "//", "cpu:", "/x:0"])
def test_malformed_device_names(ctx, name):
    with raises("INVALID_ARGUMENT", "malformed device name"):
        ctx.create_operation("add").set_device_name(name)


def test_placement(ctx):
    op = ctx.create_operation("negative")
    op.add_input(M)
    assert [op.can_run_on(d) for d in ("cpu", "CPU", "cpu:0", "/device:CPU:0")] == [True] * 4
    assert [op.can_run_on(d) for d in ("gpu", "cpu:1", "/job:worker")] == [False] * 3
    op.set_device_name("gpu:0")
    with raises("NOT_FOUND", "the server has cpu:0"):
        op.execute()
    op.set_device_name("/device:CPU")
    assert op.execute()[0].device == "cpu:0"
    assert op.device_name == "/job:localhost/replica:0/task:0/device:CPU:0"


def test_optional_inputs_follow_the_others(ctx):
    [mean, *_] = ctx.execute("average", [1.0, 5.0], [3, 1], named_inputs=["weights"])
    assert mean.item() == 2
    with pytest.raises(ValueError, match="takes 1 inputs, not 2"):
        ctx.execute("average", [1.0, 5.0], [3, 1])
