"""Rewrites more_exports.npz. It needs TensorFlow, which nothing else in this project does."""

# Each lambda is traced before its loop goes on, and names read best as one string.
# ruff: noqa: B023, SIM905, E501

import io
import random
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.core.framework import function_pb2

raw = tf.raw_ops
rng = np.random.default_rng(0)
archive = {}


def normal(*shape, dt="float32"):
    x = rng.normal(size=shape)
    return np.asarray(x + 1j * rng.normal(size=shape) if "complex" in dt else x).astype(dt)


def fractions(*shape):
    return np.asarray(rng.uniform(0.1, 0.9, size=shape), np.float32)


def integers(*shape, lo=-9, hi=10, dt="int32"):
    return np.asarray(rng.integers(lo, hi, size=shape)).astype(dt)


def gradient_of(f):
    def gradient(*inputs):
        floats = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(floats)
            results = [y for y in tf.nest.flatten(f(*inputs)) if y.dtype.is_floating]
            loss = tf.add_n([tf.reduce_sum(tf.cast(tf.sin(y), "float32")) for y in results])
        found = tape.gradient(loss, floats, unconnected_gradients="zero")
        return [tf.convert_to_tensor(g) for g in found]

    return gradient


def case(name, f, *inputs, dyn=False, variables=(), grad=False):
    """`dyn` leaves the dimensions unknown, and `grad` adds the case NAME__grad."""
    if grad:
        case(f"{name}__grad", gradient_of(f), *inputs, dyn=dyn)
    inputs = [np.asarray(x) for x in inputs]
    specs = [tf.TensorSpec([None] * x.ndim if dyn else x.shape, x.dtype) for x in inputs]
    concrete = tf.function(f).get_concrete_function(*specs)
    by_handle = {id(v.handle): v for v in variables}
    used = [by_handle[id(x)] for x in concrete.captured_inputs]
    parts = {"in": inputs, "var": [v.numpy() for v in used]}
    results = tf.nest.flatten(concrete(*map(tf.constant, inputs)))
    parts |= {"out": [y for y in results if y is not None], "after": [v.numpy() for v in used]}
    functions = [concrete.function_def, *concrete.graph.as_graph_def().library.function]
    data = function_pb2.FunctionDefLibrary(function=functions).SerializeToString(deterministic=True)
    arrays = {f"{stem}{i}": np.asarray(x) for stem, xs in parts.items() for i, x in enumerate(xs)}
    # A file of its own for each array would be most of the archive's size.
    packed = io.BytesIO()
    np.savez(packed, library=np.frombuffer(data, np.uint8), **arrays)
    archive[name] = np.frombuffer(packed.getvalue(), np.uint8)


UNARY = "Abs Neg Sign Square Reciprocal Inv Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh Floor Ceil Round Rint Erf Erfc Sigmoid IsNan IsInf IsFinite ZerosLike OnesLike".split()
EDGES = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -2.5, 1, -1, 0.3, 7, -30, np.inf, -np.inf, np.nan]
for dt in ("float32", "float64", "float16"):
    # TensorFlow has no Rint for float16, and its Erf for float64 gives NaN at infinity.
    case(
        f"unary_{dt}",
        lambda x: [
            getattr(raw, n)(x=x)
            for n in UNARY
            if (n, dt) not in (("Rint", "float16"), ("Erf", "float64"))
        ],
        np.array(EDGES, dt),
    )
    case(
        f"act_{dt}",
        lambda x: (
            [
                getattr(raw, n)(features=x)
                for n in "Relu Relu6 Elu Selu Softplus Softsign LeakyRelu".split()
            ]
            + [raw.LeakyRelu(features=x, alpha=1.5)]
        ),
        np.array(EDGES[:-3], dt),
        grad=True,
    )
case(
    "unary_smooth",
    lambda x: [getattr(raw, n)(x=x) for n in UNARY if n not in ("Acosh",)],
    fractions(2, 3),
    grad=True,
)
case(
    "unary_complex",
    lambda x: (
        [
            getattr(raw, n)(x=x)
            for n in "Neg Sign Square Reciprocal Sqrt Rsqrt Exp Log Log1p Tanh Sigmoid Sin ZerosLike OnesLike".split()
        ]
        + [
            tf.abs(x),
            tf.math.real(x),
            tf.math.imag(x),
            tf.math.angle(x),
            tf.math.conj(x),
            tf.complex(tf.math.imag(x), 2.0),
            tf.linalg.adjoint(x),
        ]
    ),
    normal(2, 3, dt="complex64"),
)
case(
    "grads_complex",
    lambda y, d: [
        getattr(raw, n)(y=y, dy=d)
        for n in "TanhGrad SigmoidGrad SqrtGrad RsqrtGrad ReciprocalGrad InvGrad".split()
    ],
    normal(3, dt="complex64"),
    normal(3, dt="complex64"),
)
case(
    "unary_int",
    lambda x: (
        [
            getattr(raw, n)(x=x)
            for n in "Abs Neg Sign Square Round Invert ZerosLike OnesLike".split()
        ]
        + [tf.nn.relu(x), tf.nn.relu6(x)]
    ),
    integers(9),
)
BINARY = "Add AddV2 Sub Mul RealDiv Div DivNoNan MulNoNan Pow Maximum Minimum SquaredDifference FloorDiv FloorMod Mod TruncateMod TruncateDiv Xdivy Xlogy Xlog1py Atan2 Equal NotEqual Less LessEqual Greater GreaterEqual".split()
for dt in ("float32", "float64"):
    case(
        f"binary_{dt}",
        lambda x, y: [getattr(raw, n)(x=x, y=y) for n in BINARY],
        np.array(EDGES, dt)[:, None],
        np.array(EDGES, dt),
    )
case(
    "binary_smooth",
    lambda x, y: [
        getattr(raw, n)(x=x, y=y) for n in BINARY if n not in ("Mod", "TruncateMod", "TruncateDiv")
    ],
    fractions(2, 1, 3),
    fractions(4, 1),
    grad=True,
    dyn=True,
)
case(
    "binary_const",
    lambda x: (
        [getattr(raw, n)(x=x, y=tf.constant(1.5)) for n in BINARY]
        + [getattr(raw, n)(y=x, x=tf.constant(1.5)) for n in BINARY]
    ),
    fractions(3),
)
INTEGER_BINARY = "AddV2 Sub Mul Div Maximum Minimum FloorDiv FloorMod TruncateDiv BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift Equal Less".split()
for dt in ("int32", "int64", "int8", "uint8"):
    case(
        f"binary_{dt}",
        lambda x, y: (
            [
                getattr(raw, n)(x=x, y=y)
                for n in INTEGER_BINARY
                + ["Mod", "TruncateMod", "SquaredDifference"] * (dt in ("int32", "int64"))
            ]
            + [raw.Div(x=x, y=tf.constant(3, dt)), raw.Div(y=y, x=tf.constant(7, dt)), x + 100]
        ),
        np.array([-7, -6, 0, 5, 100]).astype(dt)[:, None],
        np.array([-3, -1, 2, 3, 70]).astype(dt),
    )
case(
    "binary_complex",
    lambda x, y: [
        getattr(raw, n)(x=x, y=y)
        for n in "AddV2 Sub Mul RealDiv DivNoNan Pow SquaredDifference Equal Xdivy Xlogy".split()
    ],
    normal(3, dt="complex128"),
    normal(3, dt="complex128"),
)
case("pow_int", lambda x: x**3, integers(4))
case(
    "equal_incompatible",
    lambda x, y: [
        raw.Equal(x=x, y=y, incompatible_shape_error=False),
        raw.NotEqual(x=x, y=y, incompatible_shape_error=False),
        raw.Equal(x=x, y=x, incompatible_shape_error=False),
    ],
    normal(2),
    normal(3),
    dyn=True,
)
case(
    "logic",
    lambda x, y: [
        x & y,
        x | y,
        ~x,
        x ^ y,
        tf.reduce_all(x),
        tf.reduce_any(y, 0),
        tf.equal(x, y),
        tf.argmax(x, 1),
    ],
    normal(2, 3) > 0,
    normal(2, 3) > 0,
)
case(
    "select",
    lambda c, x, y: [
        tf.compat.v1.where(c, x, y),
        tf.where(c[:, None], x, y[0]),
        tf.compat.v1.where(x > 0, x, y),
        raw.Select(condition=c[0], x=x, y=y),
        tf.clip_by_value(x, -0.5, 0.5),
        raw.ClipByValue(t=x, clip_value_min=-0.3, clip_value_max=0.2),
    ],
    np.array([True, False]),
    normal(2, 3),
    normal(2, 3),
)
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128".split()
for dt in DTYPES:
    case(
        f"cast_{dt}",
        lambda x: [raw.Cast(x=x, DstT=tf.as_dtype(d)) for d in DTYPES],
        (
            np.array([0, 1, 2.7, 100.2, 0.4])
            + (np.array([1j, 0, 0, 2j, 0]) if "complex" in dt else 0)
        ).astype(dt),
    )
    v = np.array([[1, 0, 3], [4, 5, 6]]).astype(dt)
    case(
        f"const_{dt}",
        lambda: [
            tf.constant(v),
            tf.constant(v[0, 2]),
            tf.constant(v[0, 2].item(), dt, shape=[2, 2]),
            tf.zeros([3, 400], dt),
            tf.compat.v1.constant(v[0].tolist(), dt, shape=[5]),
            tf.zeros([0, 2], dt),
        ],
    )
case(
    "cast_truncate",
    lambda x, y, z: [
        raw.Cast(x=x, DstT=tf.float32, Truncate=True),
        raw.Cast(x=y, DstT=tf.float16, Truncate=True),
        raw.Cast(x=x, DstT=tf.float16, Truncate=True),
        raw.Cast(x=y, DstT=tf.int32, Truncate=True),
        raw.Cast(x=y, DstT=tf.float64, Truncate=True),
        raw.Cast(x=z, DstT=tf.complex64, Truncate=True),
        raw.Cast(x=x[0], DstT=tf.float32, Truncate=True),
    ],
    np.r_[normal(9, dt="float64"), np.inf, np.nan],
    normal(9) * 5,
    normal(5, dt="complex128"),
)
for dt in ("float32", "float16", "int32", "int8", "uint8", "int64", "complex64"):
    names = ["Sum", "Mean", "Prod"] + ["Max", "Min"] * (dt != "complex64")
    x = normal(2, 3, 4, dt=dt) if dt[0] in "fc" else integers(2, 3, 4, lo=-100, hi=120, dt=dt)
    case(
        f"reduce_{dt}",
        lambda x: [
            getattr(raw, n)(input=x, axis=tf.constant(a, "int64" if k else "int32"), keep_dims=k)
            for n in names
            for a, k in (([], False), (1, True), ([-1, 0], False), ([0, 1, 2], True))
        ],
        x,
    )
for dt in ("float32", "int32"):
    case(
        f"reduce_empty_{dt}",
        lambda x: [
            getattr(raw, n)(input=x, axis=a)
            for n in ["Sum", "Prod", "Max", "Min"] + ["Mean"] * (dt == "float32")
            for a in (0, 1)
        ],
        np.zeros((0, 3), dt),
    )
case("reduce_empty_intmean", lambda x: tf.reduce_mean(x, 0), np.zeros((0, 3), "int32"))
case("reduce_scalar", lambda x: [tf.reduce_sum(x), tf.reduce_max(x), tf.reduce_mean(x)], normal())
case(
    "reduce_dyn",
    lambda x: [
        tf.reduce_sum(x, 1),
        tf.reduce_mean(x, [0, -1]),
        tf.reduce_max(x, 2, keepdims=True),
        tf.reduce_min(x),
        tf.reduce_prod(x, 1),
        tf.reduce_logsumexp(x, 1),
        tf.math.reduce_std(x, 0),
        tf.norm(x),
        tf.nn.l2_loss(x),
        tf.nn.l2_normalize(x, 1),
        *tf.nn.moments(x, [0]),
    ],
    normal(2, 3, 4),
    dyn=True,
    grad=True,
)
case(
    "arg",
    lambda x: [
        tf.argmax(x),
        tf.argmax(x, -1, "int32"),
        tf.argmin(x, 1),
        tf.argmax(x, 1, "int16"),
        *tf.math.top_k(x, 2),
        tf.sort(x),
        tf.argsort(x, direction="DESCENDING"),
        *tf.math.top_k(tf.cast(x, "float32"), 3),
    ],
    integers(3, 5, lo=0, hi=3),
)
case(
    "scan",
    lambda x: [
        f(x, a, exclusive=e, reverse=r)
        for f in (tf.cumsum, tf.math.cumprod)
        for a, e, r in ((0, False, False), (-1, True, False), (1, True, True), (0, False, True))
    ],
    normal(2, 3),
    grad=True,
)
case(
    "shape",
    lambda x: [
        tf.shape(x),
        tf.shape(x, "int64"),
        tf.size(x),
        raw.Rank(input=x),
        *tf.shape_n([x, x[0]]),
        tf.reshape(x, [-1, tf.shape(x)[-1]]),
        tf.reshape(x[0, 0, 0], []),
        tf.reshape(x, [tf.reduce_prod(tf.shape(x)[:2]), -1]),
        tf.expand_dims(x, -1),
        tf.expand_dims(x, [1]),
        tf.squeeze(x[:1, :, :1]),
        tf.squeeze(x[:1, :, :1], -1),
        tf.transpose(x),
        tf.transpose(x, [1, 2, 0]),
        raw.Transpose(x=x, perm=[-1, 0, 1]),
        tf.broadcast_to(x[:, :1], [2, 2, 5, 4]),
        tf.tile(x, [1, 2, 2]),
        tf.reverse(x, [0, -1]),
        tf.roll(x, [1, -2], [0, 2]),
        tf.ensure_shape(x, [2, None, 4]),
        tf.zeros_like(x),
        tf.ones(tf.shape(x)[1:]),
        tf.fill([2, 2], x[0, 0, 0]),
        tf.broadcast_dynamic_shape(tf.shape(x), [5, 1, 1, 1]),
        raw.Snapshot(input=x),
        tf.repeat(x, 2, 1),
    ],
    normal(2, 3, 4),
    dyn=True,
)
case(
    "shape_ops",
    lambda x: [
        tf.tile(x, [1, 2, 2]),
        tf.transpose(x, [1, 2, 0]),
        tf.concat([x, x[:, :1]], -2),
        tf.stack([x, x], -1),
        *tf.unstack(x, 3, axis=1),
        *tf.split(x, 2, -1),
        *tf.split(x, [1, -1, 0], 1),
        tf.pad(x, [[0, 1], [2, 0], [1, 1]]),
        tf.pad(x, [[0, 1], [2, 0], [1, 1]], constant_values=3.0),
        tf.slice(x, [0, 1, 1], [-1, 2, 2]),
        tf.broadcast_to(x[:, :1], [2, 2, 5, 4]),
        x[::-1, None, ..., 1],
        tf.reverse(x, [1]),
        tf.roll(x, 1, 1),
    ],
    normal(2, 3, 4),
    dyn=True,
    grad=True,
)
case(
    "mirror",
    lambda x: (
        [tf.pad(x, [[1, 0], [2, 2]], m) for m in ("REFLECT", "SYMMETRIC")]
        + [raw.Concat(concat_dim=1, values=[x, x])]
    ),
    normal(2, 3),
)
case(
    "empty",
    lambda x: [
        tf.reshape(x, [-1, 3]),
        tf.reshape(x, [0, -1]),
        tf.concat([x, tf.ones([1, 3])], 0),
        tf.tile(x, [2, 2]),
        tf.matmul(x, x, transpose_a=True),
        tf.nn.softmax(x),
        tf.gather(x, tf.zeros([0], "int32")),
        tf.one_hot(tf.zeros([0], "int32"), 3),
        tf.range(0),
        x[1:],
    ],
    normal(0, 3),
    dyn=True,
)
case(
    "range",
    lambda: [
        tf.range(5),
        tf.range(10, 2, -3),
        tf.range(0, 1, 0.1),
        tf.range(1.0, -1.0, -0.3),
        tf.range(0, 1000, 3, dtype="int64"),
        tf.range(0.0, 100.0, 0.1),
        tf.range(3, 3),
        tf.linspace(0.0, 1.0, 5),
        tf.eye(3),
        tf.eye(2, 4),
        tf.range(tf.constant(0, "float64"), 1, 0.1),
    ],
)
case(
    "one_hot",
    lambda i: [
        tf.one_hot(i, 4),
        tf.one_hot(i, 3, 5, -1, axis=0),
        tf.one_hot(i, 3, True, False, axis=1),
        tf.one_hot(tf.cast(i, "uint8"), 3, dtype="float64"),
        tf.one_hot(i[0, 0], 2),
    ],
    integers(2, 3, lo=-1, hi=5, dt="int64"),
)
chooser = random.Random(0)


def strided(x):
    out = []
    while len(out) < 150:
        n = chooser.randint(0, 5)

        def v(choices):
            return np.int32(chooser.choices(choices, k=n))

        kw = {
            "begin": v(range(-5, 6)),
            "end": v(range(-5, 6)),
            "strides": v([1, 1, 1, 2, -1, -2]),
            "begin_mask": chooser.randrange(32),
            "end_mask": chooser.randrange(32),
            "ellipsis_mask": chooser.choice([0, 0, 1, 2, 4, 8, 16]),
            "new_axis_mask": chooser.randrange(32) & chooser.randrange(32),
            "shrink_axis_mask": chooser.randrange(32) & chooser.randrange(32),
        }
        try:
            raw.StridedSlice(input=x, **kw)
            out.append(kw)
        except tf.errors.InvalidArgumentError:
            continue
    return out


x = normal(3, 4, 2, 3)
slicings = strided(x)
for k in range(5):
    case(
        f"strided_{k}",
        lambda x: [raw.StridedSlice(input=x, **kw) for kw in slicings[k * 30 : k * 30 + 30]],
        x,
        grad=k == 0,
    )
case(
    "strided_traced",
    lambda x, i, j: [
        x[i],
        x[:, j],
        x[i, 1:, j],
        x[i, j, i],
        x[None, i, ::-1, None, j],
        x[..., j],
        tf.slice(x, [i, 0, i], [1, -1, 2]),
        tf.constant([1.0, 2, 3])[i],
    ],
    normal(3, 4, 4),
    np.int32(1),
    np.int32(-2),
    grad=True,
)
case(
    "strided_bounds",
    lambda x, i: [x[:i], x[i : i + 2, i], tf.slice(x, [i, 0], [-1, i])],
    normal(4, 3),
    np.int32(1),
)
case(
    "gather",
    lambda x, i: [
        tf.gather(x, i),
        tf.gather(x, i, axis=-1),
        tf.gather(x, i, axis=1, batch_dims=1),
        tf.gather(x, i, axis=2, batch_dims=1),
        tf.gather(x, i[0, 0], axis=1),
        tf.gather(x, [1, 0]),
        tf.gather(x, [[1], [0]], batch_dims=1),
        tf.gather(tf.constant([1.0, 2.0, 4.0]), i),
    ],
    normal(2, 3, 4),
    integers(2, 3, lo=0, hi=2),
    grad=True,
)
case(
    "gather_batch",
    lambda x, i: [
        raw.GatherV2(params=x, indices=i, axis=2, batch_dims=2),
        raw.GatherV2(params=x, indices=i, axis=-1, batch_dims=-1),
        raw.GatherV2(params=x, indices=i[:, 0], axis=1, batch_dims=1),
        raw.GatherV2(params=x, indices=i[..., None], axis=3, batch_dims=2),
        raw.Gather(params=x, indices=i),
        tf.gather(x, tf.cast(i, "int16")),
    ],
    normal(2, 3, 4, 2),
    integers(2, 3, lo=0, hi=2, dt="int64"),
)
case(
    "nd",
    lambda x, i, u: [
        tf.gather_nd(x, i),
        tf.gather_nd(x, i[:, :1]),
        tf.gather_nd(x, [[1, 2]]),
        tf.scatter_nd(i, u, [3, 3, 2]),
        tf.tensor_scatter_nd_add(x, i, u),
        tf.tensor_scatter_nd_sub(x, i, u),
        tf.tensor_scatter_nd_update(x, i[:2], u[:2]),
        tf.math.unsorted_segment_sum(u, i[:, 0] - 1, 3),
    ],
    normal(3, 3, 2),
    np.array([[0, 1], [2, 2], [0, 1]], "int32"),
    normal(3, 2),
    grad=True,
)
case(
    "nd_more",
    lambda x, i, u: [
        tf.tensor_scatter_nd_max(x, i, u),
        tf.tensor_scatter_nd_min(x, i, u),
        tf.dynamic_stitch([[0, 2], [1]], [u[:2], u[2:]]),
        tf.math.invert_permutation([2, 0, 1]),
        raw.TensorStridedSliceUpdate(input=x, begin=[1], end=[2], strides=[1], value=x[:1]),
    ],
    normal(3, 3, 2),
    np.array([[0, 1], [2, 2], [0, 1]], "int32"),
    normal(3, 2),
)
case(
    "masked",
    lambda x, i: [
        tf.boolean_mask(x, x[:, 0] > 0),
        tf.where(x > 0),
        tf.reduce_mean(x[x > 0]),
        *tf.unique(i),
    ],
    normal(5, 2),
    integers(8, lo=0, hi=4),
)
for dt in ("float32", "complex64", "int32", "float16"):
    make = integers if dt == "int32" else normal
    case(
        f"matmul_{dt}",
        lambda a, b, c: (
            [
                raw.MatMul(a=a, b=a, transpose_a=p, transpose_b=q)
                for p in (False, True)
                for q in (False, True)
            ]
            + [
                raw.BatchMatMulV2(x=b, y=c, adj_x=p, adj_y=q)
                for p in (False, True)
                for q in (False, True)
            ]
            + [raw.BatchMatMul(x=c, y=c), raw.BatchMatMulV2(x=a, y=c)]
        ),
        make(3, 3, dt=dt),
        make(2, 1, 3, 3, dt=dt),
        make(4, 3, 3, dt=dt),
    )
case(
    "matmul_v3",
    lambda a: tf.matmul(a, a, output_type="int32"),
    integers(2, 2, 2, lo=-100, hi=100, dt="int8"),
)
case(
    "einsum",
    lambda a, b: [
        tf.einsum("bij,jk->bik", a, b),
        tf.einsum("...ij,kj->...ik", a, b),
        tf.einsum("ii", b),
        tf.einsum("bij->j", a),
        tf.tensordot(a, b, 1),
        tf.einsum("...ii->...i", tf.stack([a, a])),
        tf.linalg.matvec(a, b[0]),
    ],
    normal(2, 3, 3),
    normal(3, 3),
    grad=True,
)
case(
    "linalg",
    lambda a, b: [
        tf.linalg.inv(a),
        tf.linalg.det(a),
        tf.linalg.solve(a, b),
        tf.linalg.solve(a, b, adjoint=True),
        tf.linalg.cholesky(tf.matmul(a, a, transpose_b=True)),
        tf.linalg.band_part(a, -1, 0),
        tf.linalg.band_part(a, 1, 1),
        tf.linalg.diag_part(a),
        tf.linalg.diag_part(a, k=1),
        tf.linalg.diag(b),
        tf.linalg.diag(b, k=-1, padding_value=2.0),
        tf.linalg.diag(b, k=1, num_rows=2, num_cols=5),
        tf.linalg.trace(a),
    ],
    normal(2, 3, 3) + 3 * np.eye(3, dtype="f4"),
    normal(2, 3, 2),
)
case(
    "bias",
    lambda x, b: [
        tf.nn.bias_add(x, b),
        tf.nn.bias_add(x, b, "NCHW"),
        tf.nn.bias_add(x[0], b, "NCHW"),
    ],
    normal(2, 3, 3, 3),
    normal(3),
    grad=True,
)
case(
    "losses",
    lambda z, p, labels: [
        tf.nn.softmax(z, 0),
        tf.nn.log_softmax(z[None]),
        tf.nn.softmax_cross_entropy_with_logits(p, z),
        tf.nn.sparse_softmax_cross_entropy_with_logits(labels, z),
        tf.nn.sigmoid_cross_entropy_with_logits(p, z),
        tf.nn.gelu(z),
        tf.nn.gelu(z, True),
        tf.nn.silu(z),
    ],
    normal(4, 3),
    fractions(4, 3),
    integers(4, lo=0, hi=3),
    grad=True,
    dyn=True,
)
case(
    "xent_raw",
    lambda z, p, labels: [
        *raw.SoftmaxCrossEntropyWithLogits(features=z, labels=p[:1]),
        *raw.SparseSoftmaxCrossEntropyWithLogits(features=z, labels=labels),
    ],
    normal(4, 3) * 100,
    fractions(4, 3),
    integers(4, lo=0, hi=3),
)
EXPLICIT = [[0, 0], [1, 2], [0, 1], [0, 0]]
case(
    "conv",
    lambda x, w: [
        tf.nn.conv2d(x, w, s, p) for s in (1, 2, [3, 2]) for p in ("SAME", "VALID", EXPLICIT)
    ],
    normal(2, 6, 5, 2),
    normal(3, 2, 2, 3),
    grad=True,
)
case(
    "conv_dilated",
    lambda x, w: (
        [
            tf.nn.conv2d(x, w, s, p, dilations=[2, 1])
            for s in (1, 2)
            for p in ("SAME", "VALID", EXPLICIT)
        ]
        + [
            tf.nn.atrous_conv2d(x, w, 2, "SAME"),
            tf.nn.conv1d(x[0], w[0], 2, "SAME"),
            tf.nn.conv2d(x, tf.tile(w[:, :, :1], [1, 1, 1, 2]), 1, "SAME"),
            tf.nn.conv2d_transpose(x, tf.transpose(w, [0, 1, 3, 2]), [2, 12, 10, 3], 2),
        ]
    ),
    normal(2, 6, 5, 2),
    normal(3, 2, 2, 3),
)
case(
    "conv_nchw",
    lambda x, w: [
        tf.nn.conv2d(x, w, [2, 1], [[0, 0], [0, 0], [1, 2], [0, 1]], "NCHW"),
        tf.nn.conv2d(x, w, 2, "SAME", "NCHW"),
    ],
    normal(2, 2, 6, 5),
    normal(3, 2, 2, 3),
)
case(
    "conv_int",
    lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"),
    integers(1, 4, 4, 2),
    integers(2, 2, 2, 2),
)
case(
    "depthwise",
    lambda x, w: [
        tf.nn.depthwise_conv2d(x, w, [1, s, s, 1], p)
        for s in (1, 2)
        for p in ("SAME", "VALID", EXPLICIT)
    ],
    normal(2, 6, 5, 2),
    normal(3, 2, 2, 3),
    grad=True,
)
case(
    "pool",
    lambda x: (
        [
            f(x, k, s, p)
            for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d)
            for k, s in ((2, 2), ([3, 2], [1, 2]), (3, 2))
            for p in ("SAME", "VALID")
        ]
        + [tf.nn.max_pool2d(x, 3, 2, EXPLICIT)]
    ),
    normal(2, 6, 5, 2),
    grad=True,
)
case(
    "pool_nchw",
    lambda x: [f(x, [3, 2], 2, "SAME", "NCHW") for f in (tf.nn.max_pool2d, tf.nn.avg_pool2d)],
    normal(2, 2, 6, 5),
)
case(
    "pool_channels",
    lambda x: [
        raw.MaxPool(input=x, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
        tf.nn.max_pool2d(tf.cast(x * 9, "int32"), 2, 1, "SAME"),
    ],
    normal(1, 3, 3, 4),
)
case(
    "batch_norm",
    lambda x, s, o, m, v: [
        y
        for t, e in ((True, 1.0), (True, 0.3), (False, 1.0))
        for y in tf.compat.v1.nn.fused_batch_norm(
            x, s, o, m, v, is_training=t, exponential_avg_factor=e
        )
    ],
    normal(2, 3, 3, 2),
    normal(2),
    normal(2),
    normal(2),
    fractions(2),
)
case(
    "batch_norm_y",
    lambda x, s, o: [
        tf.compat.v1.nn.fused_batch_norm(
            x, s, o, [0.1, 0.2], [1.0, 2.0], is_training=t, data_format=d
        )[0]
        for t in (True, False)
        for d in ("NHWC", "NCHW")
    ],
    normal(2, 2, 3, 2),
    normal(2),
    normal(2),
    grad=True,
)
case(
    "shape_args",
    lambda x, s, a, n: [
        tf.reshape(x, s),
        tf.reduce_sum(x, a),
        tf.range(n),
        tf.fill([n, 2], 1.0),
        tf.tile(x, [n, 1]),
        tf.one_hot(s, n + 1),
        tf.transpose(x, [a, 1 - a]),
    ],
    normal(2, 3),
    np.array([3, 2], "int32"),
    np.int32(1),
    np.int32(3),
)
case(
    "shape_from_data",
    lambda x: [
        tf.range(tf.argmax(x, output_type="int32") + 1),
        tf.sequence_mask(tf.cast(x * 9, "int32")),
        tf.range(0.0, x[0], 0.1),
    ],
    fractions(4),
)
case("sequence_mask", lambda n: tf.sequence_mask(n, 5), integers(3, lo=0, hi=5))
for tag, p in (("t", 1.0), ("f", -1.0)):
    case(
        f"cond_{tag}",
        lambda p, x: tf.cond(
            p > 0,
            lambda: [x * 2, tf.cond(p > 5, lambda: x, lambda: tf.sin(x))],
            lambda: [tf.exp(x), tf.ones(3)],
        ),
        np.float32(p),
        normal(3),
        grad=True,
    )
    case(
        f"cond_shapes_{tag}",
        lambda p, x: tf.reduce_sum(tf.cond(p > 0, lambda: x[:1], lambda: x)),
        np.float32(p),
        normal(3),
    )
    case(
        f"cond_flag_{tag}",
        lambda p, x: tf.cond(p, lambda: x[:1], lambda: x),
        np.bool_(p > 0),
        normal(3),
    )
for k in (-1, 0, 1, 2, 7):
    case(
        f"case_{k}",
        lambda i, x: tf.switch_case(i, [lambda: x + 1, lambda: x * 2, lambda: -x]),
        np.int32(k),
        normal(2),
    )


def loop(x, n):
    t = tf.zeros(3)
    for i in tf.range(n):
        t = t + tf.tanh(x[i]) * tf.cast(i + 1, "float32")
    return t


case("while_rows", loop, normal(4, 3), np.int32(3), grad=True)
case("while_none", loop, normal(4, 3), np.int32(0))


def nested(x):
    k = 0
    while tf.reduce_sum(x) < 50:
        for j in tf.range(3):
            x = x * 1.5 if j % 2 == 0 else x + 1
            if x[0] > 20:
                break
        k += 1
    return x, k


case("while_nested", nested, fractions(3))


def grow(x, n):
    return tf.while_loop(
        lambda i, y: i < n,
        lambda i, y: (i + 1, tf.concat([y, y[-1:] * 2], 0)),
        (0, x),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
    )


case("while_grows", grow, normal(2), np.int32(3))
case(
    "while_grows_data",
    lambda x: tf.while_loop(
        lambda y: tf.reduce_sum(y) < 20,
        lambda y: (tf.concat([y, y], 0),),
        (x,),
        shape_invariants=(tf.TensorShape([None]),),
    ),
    fractions(2),
)


def prefix(x):
    t = 0.0
    for i in tf.range(tf.shape(x)[0]):
        t += tf.reduce_max(x[: i + 1])
    return t


case("while_prefix", prefix, normal(5), dyn=True)
case(
    "while_axis_arg",
    lambda x, a: tf.while_loop(
        lambda y: tf.reduce_max(y) < 9, lambda y: (y + tf.reshape(tf.reduce_sum(y, a), [2]),), (x,)
    ),
    fractions(2, 2),
    np.int32(1),
)
case(
    "while_max_iterations",
    lambda x: tf.while_loop(lambda y: True, lambda y: (y * 2,), (x,), maximum_iterations=4),
    normal(2),
)
case(
    "map_scan",
    lambda x: [
        tf.map_fn(lambda r: r * r[0], x),
        tf.scan(lambda a, r: tf.tanh(a + r), x),
        tf.foldl(lambda a, r: a * r, x),
    ],
    normal(4, 2),
    grad=True,
)


def tensor_array(x):
    a = tf.TensorArray("float32", 0, dynamic_size=True)
    for i in tf.range(3):
        a = a.write(i, x * tf.cast(i, "float32"))
    return a.stack(), a.size(), a.read(1)


case("tensor_array", tensor_array, normal(2))


def asserted(x):
    tf.debugging.assert_positive(x, message="oops")
    tf.Assert(x[0] > 0, ["first", x])
    tf.debugging.assert_rank(x, 1)
    return tf.debugging.check_numerics(tf.math.log(x), "log")


case("asserts", asserted, fractions(3), dyn=True)
v = tf.Variable(normal(4, 3))
w = tf.Variable(normal(3))
c = tf.Variable(0)


def scatters(i, u):
    a = v.read_value()
    v.scatter_add(tf.IndexedSlices(u, i))
    b = v + 0
    v.scatter_update(tf.IndexedSlices(u[:1], i[:1]))
    v.scatter_sub(tf.IndexedSlices(u, i))
    v[1, 1:].assign(u[0, :2])
    c.assign_add(1)
    raw.ResourceApplyGradientDescent(var=w.handle, alpha=0.5, delta=u[0])
    return (
        a,
        b,
        tf.gather(v, i),
        v.gather_nd([[0, 1]]),
        raw.ResourceGather(
            resource=v.handle, indices=[[0], [1], [2], [1]], dtype=tf.float32, batch_dims=1
        ),
        raw.VariableShape(input=v.handle),
        v.is_initialized(),
        w + 0,
    )


case("variables", scatters, np.array([2, 0, 2], "int32"), normal(3, 3), variables=(v, w, c))


def updating_loop(x):
    while c < 6:
        if c % 2 == 0:
            w.assign_add(x)
        else:
            w.assign(w * 0.5)
        c.assign_add(1)
    return w + 0


case("variables_loop", updating_loop, normal(3), variables=(w, c))
case("variables_no_result", lambda x: (w.assign_sub(x), None)[1], normal(3), variables=(w,))


def embedding_step(i):
    with tf.GradientTape() as t:
        loss = tf.reduce_sum(tf.nn.embedding_lookup(v, i) ** 2)
    v.scatter_sub(t.gradient(loss, v))
    return loss


case("variables_embedding_step", embedding_step, integers(2, 2, lo=0, hi=4), variables=(v,))


def model(name, ls, x, train=False):
    keras.utils.set_random_seed(0)
    m = keras.Sequential(ls) if isinstance(ls, list) else ls
    m(x)
    vs = [a.value for a in m.variables]
    case(name, lambda x: m(x), x, variables=vs)
    if train:
        opt = keras.optimizers.Adam()
        opt.build(m.trainable_variables)

        def step(x):
            with tf.GradientTape() as t:
                loss = tf.reduce_mean(
                    keras.losses.sparse_categorical_crossentropy(
                        tf.zeros(len(x), "int32"), m(x, training=True), from_logits=True
                    )
                )
            opt.apply_gradients(
                zip(t.gradient(loss, m.trainable_variables), m.trainable_variables, strict=False)
            )
            return loss

        case(name + "_step", step, x, variables=vs + [a.value for a in opt.variables])


model(
    "keras_cnn",
    [
        layers.Conv2D(3, 3, padding="same", use_bias=False),
        layers.BatchNormalization(),
        layers.ReLU(),
        layers.MaxPooling2D(),
        layers.SeparableConv2D(2, 2),
        layers.GlobalAveragePooling2D(),
        layers.Dense(3),
    ],
    normal(4, 6, 6, 1),
    True,
)
model(
    "keras_mlp",
    [
        layers.Dense(4, "gelu"),
        layers.LayerNormalization(),
        layers.Dense(3, "swish"),
        layers.Flatten(),
        layers.Dense(3),
    ],
    normal(4, 3),
    True,
)
model(
    "keras_rnn",
    [
        layers.Embedding(5, 3),
        layers.LSTM(2, return_sequences=True),
        layers.Bidirectional(layers.GRU(2)),
        layers.Dense(2),
    ],
    integers(2, 3, lo=0, hi=5),
    True,
)


class Attention(keras.Model):
    def __init__(self):
        super().__init__()
        self.a = layers.MultiHeadAttention(2, 2, use_bias=False)

    def call(self, x):
        return self.a(x, x, use_causal_mask=True)[:, -1]


model("keras_attention", Attention(), normal(2, 3, 4), True)
model(
    "keras_misc",
    [
        layers.ZeroPadding2D(),
        layers.UpSampling2D(),
        layers.Conv2DTranspose(2, 2, 2),
        layers.AveragePooling2D(2),
        layers.Cropping2D(1),
        layers.Reshape((-1, 2)),
        layers.Conv1D(2, 2, dilation_rate=2),
        layers.Dropout(0.5),
        layers.PReLU(),
        layers.Softmax(),
    ],
    normal(1, 2, 2, 1),
)

np.savez_compressed(Path(__file__).with_name("more_exports.npz"), **archive)
