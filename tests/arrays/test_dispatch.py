"""The way from `np.f(handle)` to an op: it takes NumPy's parameters, and is short."""

import inspect
import pydoc
import sys

import numpy as np
import pytest

import teletensor as tt
from teletensor._array.table import FUNCTIONS
from teletensor._core.attributes import bind
from teletensor_protocol import ops

pytestmark = pytest.mark.usefixtures("shared_ctx")


def test_functions_have_numpys_parameters():
    def calls(function):
        """With all of them: each by position if it can be, and each by name if it can be."""
        parameters = inspect.signature(function).parameters.values()
        named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
        named = [x for x in named if x.name not in ("like", "descending")]
        for kinds in (["POSITIONAL_ONLY"], ["POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD"]):
            positional = [x.name for x in named if x.kind.name in kinds]
            yield positional, {x.name: x.name for x in named if x.name not in positional}

    failures = []
    for function, implementation in FUNCTIONS.items():
        try:
            examples = list(calls(function))
        except ValueError:  # those written in C have no signature before NumPy 2.4
            continue
        for args, kwargs in examples:
            try:
                inspect.signature(implementation).bind(*args, **kwargs)
            except TypeError as error:
                failures.append(f"{function.__module__}.{function.__name__}: {error}")
    assert not failures, "\n".join(failures)


@pytest.mark.parametrize(
    ("call", "most"),
    [
        ("np.sqrt(x)", 1),
        ("np.maximum(x, 0)", 1),
        ("np.float64(2) * x", 1),
        ("np.dot(x, x)", 2),
        ("np.where(x, x, 0)", 2),
        ("np.sum(x)", 3),
        ("x.mean()", 3),
        ("np.max(x, axis=1, keepdims=True)", 4),
    ],
)
def test_few_frames_lead_to_the_op(call, most):
    names = {"np": np, "x": tt.ones((2, 2))}
    code, files = compile(call, "<call>", "eval"), []
    eval(code, names)
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_code))
    try:
        eval(code, names)
    finally:
        sys.setprofile(None)
    ours = [x.co_name for x in files if "_array" in x.co_filename.replace("\\", "/").split("/")]
    assert 0 < len(ours) <= most, ours


def test_attributes_that_are_equal_but_of_other_types_are_checked_again():
    total = ops.statistical.sum
    for good, bad in [(1, True), (1, 1.0), ((1,), (True,)), ((1,), (1.0,))]:
        assert bind(total, {"axis": good}) == (("axis", (1,)),)
        with pytest.raises(TypeError, match="expected an integer"):
            bind(total, {"axis": bad})
    zeros = [bind(ops.statistical.var, {"correction": zero})[0][1] for zero in (0.0, -0.0)]
    assert np.signbit(zeros).tolist() == [False, True]


def test_a_destination_can_be_named_last():
    x, local = tt.zeros(2), np.zeros(2)
    np.copyto(src=tt.ones(2), dst=x)
    np.copyto(src=x + 1, dst=local)
    assert (x.tolist(), local.tolist()) == ([1, 1], [2, 2])


@pytest.mark.parametrize(
    "shape",
    [6, -1, -2, (2, -1), (-1, -1), (4, -1), (0, -1), (7,), (True, 6), (6.0,), (1,) * 64 + (6,)],
)
def test_reshape_takes_the_shapes_that_numpy_takes(shape):
    def outcome(x):
        try:
            return np.reshape(x, shape).shape
        except (TypeError, ValueError) as error:
            return isinstance(error, TypeError)

    assert outcome(tt.ones((3, 2))) == outcome(np.ones((3, 2)))


def test_help_shows_short_signatures():
    assert list(inspect.signature(tt.ones(1).mean).parameters)[:3] == ["axis", "dtype", "out"]
    assert len(pydoc.plain(pydoc.render_doc(tt.mean))) < 400
