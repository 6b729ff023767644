"""Gradients that TensorFlow has been told to take in another way, as it exports them."""

import numpy as np
import pytest

import teletensor as tt
from support.tf_functions import func, function, library, node

pytestmark = pytest.mark.usefixtures("shared_ctx")

X = np.float32(3)
ONE, TWO = "list { type: DT_FLOAT }", "list { type: DT_FLOAT type: DT_FLOAT }"
REGISTERED = 'registered_gradients { gradient_func: "g" registered_op_type: "CustomGradient-1" }'


def square(name="f", **attrs):
    return function(
        {"x": "FLOAT"}, {"s:y:0": "FLOAT"}, node("s", "Square", "x", **attrs), name=name
    )


def custom(name="f"):
    """A square under `tf.custom_gradient`."""
    kind = 's: "CustomGradient-1"'
    mark = node("n", "IdentityN", "s:y:0", "x", T=TWO, _gradient_op_type=kind)
    nodes = node("s", "Square", "x"), mark
    return function({"x": "FLOAT"}, {"n:output:0": "FLOAT"}, *nodes, name=name)


def negating(*inputs):
    nodes = [node("n", "Neg", "dy")]
    return function(dict.fromkeys(inputs, "FLOAT"), {"n:y:0": "FLOAT"}, *nodes, name="g")


def caller(**attrs):
    call = node("c", "PartitionedCall", "x", Tin=ONE, Tout=ONE, f=func("inner"), **attrs)
    return function({"x": "FLOAT"}, {"c:output:0": "FLOAT"}, call)


def entry(name):
    return f'gradient {{ function_name: "{name}" gradient_func: "g" }}'


def gradient(text, wrap, **options):
    f = tt.from_tensorflow(text, **options)
    assert wrap(f)(X)[0].item() == 9
    return wrap(tt.grad(lambda x: f(x)[0] + x))(X).item() - 1


APPLIED = {
    "registered": (library(custom(), negating("dy", "dx")) + REGISTERED, -1),
    "nested": (library(caller(), custom("inner"), negating("dy", "dx")) + REGISTERED, -1),
    "entry": (library(square(), negating("x", "dy")) + entry("f"), -1),
    "callee": (library(caller(), square("inner"), negating("x", "dy")) + entry("inner"), -1),
    "straight through": (square(_gradient_op_type='s: "Identity"'), 1),
    "stopped": (square(_gradient_op_type='s: "StopGradient"'), 0),
    "a call's own": (
        library(caller(_gradient_op_type='s: "PartitionedCall-7"'), square("inner")),
        6,
    ),
}
REFUSED = {
    "custom": (custom(), "'CustomGradient-1', which is not in the file"),
    "nested": (library(caller(), custom("inner")), "'n' of 'inner'"),
    "override": (square(_gradient_op_type='s: "Clipped"'), "'Clipped'"),
    "captures": (library(custom(), negating("dy", "dx", "kept")) + REGISTERED, "captures"),
    "left out": (library(square()) + entry("f"), "no function 'g'"),
}


@pytest.mark.parametrize("name", APPLIED)
def test_a_gradient_that_the_file_holds_is_applied(wrap, name):
    text, expected = APPLIED[name]
    assert gradient(text, wrap) == expected


@pytest.mark.parametrize("name", REFUSED)
def test_any_other_is_refused(wrap, name):
    text, reason = REFUSED[name]
    with pytest.raises(tt.Error, match=f"{reason}.*tt.custom_gradient"):
        gradient(text, wrap)
    assert gradient(text, wrap, ignore_custom_gradients=True) == 6


def test_a_refusal_waits_until_the_gradient_is_needed(wrap):
    f = tt.from_tensorflow(custom())
    assert wrap(tt.grad(lambda w, x: w * f(x)[0]))(X, X).item() == 9
    reversed_ = tt.custom_gradient(lambda x: (f(x)[0], lambda g: -g))
    assert wrap(tt.grad(reversed_))(X).item() == -1


def test_an_op_by_name_takes_no_override(shared_ctx):
    with pytest.raises(tt.Error, match="custom_gradient"):
        shared_ctx.execute("Round", X, _gradient_op_type="Identity")


def test_prevent_gradient_lets_the_value_through():
    f = tt.from_tensorflow(
        function({"x": "FLOAT"}, {"p:output:0": "FLOAT"}, node("p", "PreventGradient", "x"))
    )
    assert f(X)[0].item() == 3
