"""Valid uses of every op, taken from the table of samples, and extreme versions of them."""

import contextlib
import math
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

import teletensor as tt
from support import DTYPES, EXHAUSTIVE, on_the_server
from support.malformed import values
from support.op_samples import ROWS
from support.sample_inputs import evaluate, inputs_of
from teletensor._core import dispatch
from teletensor._core.operands import spec_of
from teletensor_protocol import attributes, ops, specs
from teletensor_protocol.attributes import FunctionName
from teletensor_protocol.layout import Ints
from teletensor_protocol.packs import arguments, results


class Use(NamedTuple):
    op: str
    inputs: list[Any]  # arrays and Python scalars
    attrs: dict[str, Any]
    output_count: int = 1


def _distances(function, inputs, shape):
    places = map(arguments.Input, range(len(inputs)))
    attrs = {
        "name": f"scipy.spatial.distance.{function}",
        "arguments": arguments.write([*inputs, "cosine"], {}, lambda _: next(places)),
        "results": results.write([specs.dense(shape, np.dtype(float))]),
    }
    return Use("pack_op", inputs, attrs)


def _uses_without_rows():
    """`double` and `stop` are the functions of malformed_requests.py."""
    x, truth, labels = np.ones((2, 3)), np.array(True), np.array([0, 2])
    images, filters, slid = np.ones((1, 4, 4, 2)), np.ones((2, 2, 2, 2)), np.ones((1, 4, 4, 2))
    double, stop = FunctionName("double"), FunctionName("stop")
    sliding = {"strides": (1, 1), "padding": "SAME", "data_format": "NHWC"}
    pooling = {**sliding, "window": (2, 2)}
    padded = {"padding": "EXPLICIT", "pads": (1, 0, 0, 1)}
    gradient = {"results": 1, "gives": (0,), "unexplained": (), "backward": double}
    yield from (
        Use(op.name, [x] * len(op.inputs), {}) for op in ops.CATALOGUE.values() if op.formula
    )
    for name in ("relu", "check_numerics", "softmax"):
        yield Use(f"nn_{name}", [x], {})
    for name in ("nn_log_softmax", "identity", "identity_n", "stop_gradient", "all_reduce"):
        yield Use(name, [x], {})
    for name in ("nn_divide_no_nan", "nn_softmax_cross_entropy", "reshape_like", "sum_like"):
        yield Use(name, [x, x], {})
    for name in ("or_else", "replace", "full_like"):
        yield Use(name, [x, x], {})
    for name in ("nn_sparse_softmax_cross_entropy", "nn_sparse_softmax_residual"):
        yield Use(name, [x, labels], {})
    for more in ({}, padded):
        yield Use("nn_conv2d", [images, filters], sliding | more)
        for name in ("nn_conv2d_input_gradient", "nn_conv2d_filter_gradient"):
            yield Use(name, [images, filters, slid], sliding | more)
        for name in ("nn_max_pool", "nn_avg_pool"):
            yield Use(name, [images], pooling | more)
        for name in ("nn_max_pool_gradient", "nn_max_pool_select", "nn_avg_pool_gradient"):
            yield Use(name, [images, slid], pooling | more)
    yield Use("nn_one_hot", [labels], {"depth": 3, "dtype": x.dtype})
    yield Use("nn_standardize", [x], {"axis": (1,), "epsilon": 0.1}, 2)
    yield Use("scipy_special", [x], {"function": "erf"})
    yield Use("scipy_special", [2.0, x], {"function": "xlogy", "loop": ("float64",) * 3})
    yield Use("scipy_special", [x], {"function": "fresnel"}, 2)
    yield _distances("cdist", [x, x], (2, 2))
    yield _distances("pdist", [x], (1,))
    yield Use("isnat", [x.astype("M8[s]")], {})
    yield Use("assert", [truth, x], {"message": "no"}, 0)
    window = {"order": (1, 0), "shape": (3,), "strides": (-2,)}
    yield Use("strided_update", [x, 5, x[0]], window)
    yield Use("scatter", [x, 5, 1.0, labels], window | {"index": ("@",)})
    yield Use("constant", [], {"value": x})
    yield Use("custom_gradient", [x, x], gradient)
    yield Use("call", [x], {"function": double})
    yield Use("if_else", [truth, x], {"then": double, "otherwise": double})
    yield Use("while_loop", [truth, x], {"body": stop}, 2)


def collect(ctx, r):
    """The uses of each op, by name. The rows are run on `ctx`, which is the default context."""
    uses = {}
    original = dispatch.dispatch

    def stand_in(x):
        if isinstance(x, int | float | complex):
            return x
        spec = spec_of(x)
        shape = [3 if n is None else n for n in spec.shape or ()]
        return values.array(r, shape, spec.dtype or float, is_tame=True)

    def recording(target, op, attrs, inputs):
        operands = list(inputs)
        outputs = original(target, op, attrs, inputs)
        if not op.takes_function:
            use = Use(op.name, list(map(stand_in, operands)), dict(attrs), len(outputs))
            key = repr((attrs, [np.shape(x) for x in use.inputs]))
            uses.setdefault(op.name, {})[key] = use
        return outputs

    with mock.patch.object(dispatch, "dispatch", recording), on_the_server():
        for name in sorted(ROWS.keys() & ops.CATALOGUE.keys()):
            for dtype in map(np.dtype, ("f8", "u1", "c16")):
                for row in ROWS[name]:
                    if name in uses and not (EXHAUSTIVE and dtype.kind == "f"):
                        break
                    with contextlib.suppress(TypeError, ValueError, ArithmeticError, IndexError):
                        evaluate(row, tt, inputs_of(row, tt, dtype))  # some rows are mistakes
    found = {name: list(by_key.values()) for name, by_key in uses.items()}
    for use in _uses_without_rows():
        found.setdefault(use.op, []).append(use)
    return found


_CHOICES = {
    "combine": " ".join(sorted(ops.strided.COMBINERS)) + " pow bitwise_left_shift" * 9,
    "distribution": " ".join(ops.random.ELEMENTWISE) + " dirichlet multinomial multivariate_normal",
    "estimator": "auto fd doane scott stone rice sturges sqrt",
    "mode": "wrap wrap clip raise full same valid r raw complete edge linear_ramp maximum mean "
    "median reflect symmetric empty",
    "method": "inverted_cdf closest_observation weibull midpoint nearest svd cholesky inv",
    "function": "erf xlogy fresnel gammainc seterr _sf_error_test_function __class__",
    "kind": "stable heapsort table sort",
    "optimize": "greedy optimal",
    "subscripts": "... i ii->i ...,... i,j ...i,...i->... ij,jk->ik ,->",
    "padding": "SAME VALID EXPLICIT",
    "other": "real imag F C K right little unsafe ortho fro nuc U odd unscaled NCHW",
}
_TERMS = ["@", "@", ":", "...", "None", "0", "-1", "::-1", "::0", "9" * 30, f"::{2**63}", " 1", ""]


def _attribute(r, op, name, old):
    """Mostly of the kind that the attribute takes, so that it gets past the first check."""
    kind, kinds = op._converters[name], attributes.CONVERTERS
    if r.random() < 0.15:
        return values.any_value(r)
    if kind is kinds[Ints]:
        if not isinstance(old, tuple | list) or not old or r.random() < 0.3:
            return r.choice([values.integers(r), list(r.choice(values.SHAPES + values.GIANTS))])
        changed = r.randrange(len(old))
        return [values.integer(r) if i == changed else n for i, n in enumerate(old)]
    if kind is kinds[attributes.Strings]:
        pools = {"mode": ["wrap", "clip"], "loop": ["float32", "float64", "int8", "object"]}
        pool = {**pools, ops.NAMED_INPUTS: op.optional_inputs}.get(name, _TERMS)
        return r.choices(pool, k=r.choice([0, 1, 1, 2, 3, 3, 70]))
    if kind is kinds[str]:
        return r.choice(_CHOICES.get(name, _CHOICES["other"]).split())
    if kind is kinds[bool]:
        return old is not True
    if kind is kinds[int]:
        return values.integer(r)
    return r.choice(DTYPES) if name == "dtype" else values.scalar(r)


def _with_outlier(r, old):
    new = old.copy()
    if new.size:
        new.reshape(-1)[r.choice([0, r.randrange(new.size)])] = values.array(r, (), old.dtype)
    return new


def _operand(r, old):
    if not isinstance(old, np.ndarray):
        return r.choice([values.scalar(r), values.integer(r), values.any_array(r)])
    shape = list(old.shape)
    if shape:
        shape[r.randrange(len(shape))] = r.choice([0, 0, 1, 2])
    if math.prod(shape) > 1000:
        shape = old.shape
    return r.choice(
        [
            lambda: values.array(r, old.shape, old.dtype),
            lambda: _with_outlier(r, old),
            lambda: _with_outlier(r, old),
            lambda: values.array(r, old.shape, r.choice(DTYPES), is_tame=r.random() < 0.5),
            lambda: values.array(r, shape, old.dtype, is_tame=True),
            lambda: values.any_array(r),
            lambda: values.scalar(r),
            lambda: old.T,
        ]
    )()


def extreme(r, use):
    """The use with a few changes. It may still be valid."""
    op, inputs, attrs = ops.CATALOGUE[use.op], list(use.inputs), dict(use.attrs)
    for _ in range(r.choice([1, 1, 1, 2, 2, 3])):
        how = r.random()
        if how < 0.45 and op._converters:
            name = r.choice(sorted(op._converters))
            attrs[name] = _attribute(r, op, name, attrs.get(name))
        elif how < 0.55 and op.optional_inputs and ops.NAMED_INPUTS not in attrs:
            attrs[ops.NAMED_INPUTS] = [r.choice(op.optional_inputs)]
            inputs.append(_operand(r, r.choice(inputs)))
        elif how < 0.8 and inputs:
            at = r.randrange(len(inputs))
            inputs[at] = _operand(r, inputs[at])
        elif how < 0.95 or not op.takes_list:  # all alike, so that they still fit each other
            like = r.choice([values.any_array(r)] * 3 + [values.scalar(r)])
            inputs = [like if isinstance(x, np.ndarray) else x for x in inputs]
        elif len(inputs) < 9:
            inputs += inputs[-1:] * r.choice([1, 12, 31, 64, 300])
    return use._replace(inputs=inputs, attrs=attrs)


def invalid(r, use):
    """The use with a change that no op allows."""
    op = ops.CATALOGUE[use.op]
    spoilt = [
        use._replace(op=use.op + r.choice(["\0", " ", ".__call__"])),
        use._replace(attrs={**use.attrs, r.choice(["out", "__class__", "", "like"]): 1}),
        use._replace(attrs={**use.attrs, r.choice([*op._converters, "x"]): values.bad_literal(r)}),
    ]
    if op.inputs:
        spoilt.append(use._replace(inputs=use.inputs[: len(op.inputs) - 1]))
    if not op.takes_list:
        spoilt.append(use._replace(inputs=[*use.inputs, np.ones(1)]))
    return r.choice(spoilt)


def outside_window(r):
    """A read or a write that reaches outside its base, perhaps by wrapping round 64 bits."""
    far = r.choice([6, 7, 2**31, 2**32, 2**61, 2**61 + 1, 2**63 - 1, 2**64, 2**64 + 1])
    offset, shape, strides = r.choice(
        [
            (far, [1], [1]),
            (-far, [1], [0]),
            (-1, [], []),
            (5, [2], [1]),
            (0, [2], [-1]),
            (0, [2], [far]),
            (5, [2], [-far]),
            (0, [far + 1], [1]),
            (0, [2, 2], [far, -far]),
            (0, [5], [2**62]),
            (0, [2] * 4, [2**62] * 4),
            (0, [-1], [1]),
            (0, [2, 3], [3]),
        ]
    )
    window = {"order": r.choice([[0, 1], [1, 0]]), "shape": shape, "strides": strides}
    base = values.array(r, (2, 3), r.choice(DTYPES), is_tame=True)
    return r.choice(
        [
            Use("strided_view", [base, offset], window),
            Use("strided_update", [base, offset, True], window),
            Use("strided_update", [base, offset, True], window | {"combine": "maximum"}),
            Use("scatter", [base, offset, True, True], window | {"index": ["@"]}),
        ]
    )
