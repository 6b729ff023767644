"""The samples that check every op and every NumPy function, as expressions.

Each is evaluated on NumPy's arrays and on handles. A row is named after an op that it runs; a
function that is composed of other ops has a row under its own name.

    a, b   shape (2, 5, 7), in many layouts; floats include NaN, infinities and -0.0
    c      the same shape, all finite and positive
    m      shape (2, 5, 5), far from singular      s   like m, but positive definite
    u, v   shape (7,), finite                      t   7 increasing numbers
    i      shape (7,), integers below 5            k   bools, shape (2, 5, 7)
    xp     numpy or teletensor                     g   a generator of that library
"""

import numpy as np

from teletensor_protocol import ops


def each(template, *choices):
    return [template.replace("$", choice) for choice in choices]


AXES = ("None", "0", "-1", "(0, 2)", "()", "1, keepdims=True", "None, keepdims=True", "3")
ONE_AXIS = ("None", "0", "-1", "1, keepdims=True")
ROWS = {}


def rows(names, *templates):
    for name in names.split():
        ROWS.setdefault(name, []).extend(t.replace("@f", name) for t in templates)


# ---- Elementwise
for ufunc, op in ops.elementwise.BY_UFUNC.items():
    if op.name in ("ceil", "floor", "trunc"):  # NumPy 2.0 gave floats for integers
        rows(op.name, "np.@f(a) if a.dtype.kind in 'fc' or np.__version__ >= '2.1' else 0")
    elif ufunc.nin == 1:
        rows(op.name, "np.@f(a)", "xp.@f(u)")
    else:
        rows(op.name, "np.@f(a, b)", "xp.@f(c[:, :1], u)")
rows("where", "np.where(a, b, a)", "xp.where(a[0], 1, b)", "np.where(a, b[0], 2.5)", "np.where(k)")
rows("clip", "np.clip(a, b, 3)", "a.clip(1.5)", "xp.clip(a, None, b)", "a.clip(1, 2, a.copy())")
rows("isclose", "np.isclose(a, b, 0.5, 0.25, True)", "np.isclose(c, c + 1, atol=u).copy()")
rows("round", *each("np.round(a, $).copy()", "0", "1", "-1"), "np.around(u, 1)", "u.round()")
rows("real imag", "np.@f(a).copy()", "a.@f[1:, ::2].copy()", "a[0, 0, 0].@f")
rows("astype", *each("a.astype($)", "bool", "np.complex64", "a.dtype", "'c16', 'F'"))
rows("astype", "a.astype('f4', casting='safe')", "np.astype(a, np.complex128)")
rows("reinterpret", "a.copy().view('u1')", "c.astype('c16', 'C').view('f8')[..., 1::2].copy()")
rows("reinterpret", "m.mT.view('u1').copy()")
rows("byteswap", "c.byteswap().byteswap()", "u.byteswap(True).view('u1')")
rows("fix", "np.@f(c / 1).copy()")
rows("sinc i0 angle iscomplex isreal isposinf isneginf", "np.@f(c).copy()", "np.@f(u[0])")
rows("nan_to_num", "np.@f(a)", "np.@f(a, nan=1, posinf=2.5)", "(np.@f(u, False), u)")
rows("real_if_close", "np.@f(c).copy()", "np.@f(u.real + 0j).copy()")
rows("complex_if", *each("np.emath.$(u.real.astype(float) - 2)", "sqrt", "log", "log2", "log10"))
rows("complex_if", *each("np.emath.$(u.real / 9.0)", "arccos", "arcsin", "arctanh", "sqrt"))
rows(
    "on_scalars", "(u[0] * 1j) * (v[1] * (2 + 1j)), abs(u[2] * (1 + 3j)), (1.1 + 3j) * (u[3] + 1j)"
)
rows("isclose", "xp.isclose(u, v, t, np.float32(0.1))", "np.isclose(0.5, u, np.float64(0.7))")
rows("nan_to_num", "(lambda x: (np.@f(x[0, ...], False), x))(u + np.nan)")
rows("real_if_close", "np.@f(u.real).fill(1), u")
rows("allclose", "np.@f(a, a)", "np.@f(a, a, equal_nan=True)", "np.@f(c, u)")
rows("array_equal array_equiv", "np.@f(a, a)", "np.@f(c, c)", "np.@f(u, u[None])", "np.@f(u, m)")
rows("array_equal", "np.@f(a, a, equal_nan=True)")

# ---- Ufuncs' keywords and methods
rows("add", "np.add(a, b, dtype='c16')", "np.add(u, 1, dtype='f4', casting='unsafe')")
rows("add", "np.add(u, v, out=u), u", "np.add(u, 1.5, out=v)", "np.add(u, v, casting='no')")
rows("add", "np.add(u, 2, out=c.copy(), where=k)", "np.add(u, v, out=np.zeros(7, 'c16')).tolist()")
rows("add", "np.add.outer(u, m)", "np.add(a, b, order='F')", "np.add(u, v, out=u[:3])")
rows("add", "np.add([1] * 7, u)", "np.arange(7) + u", "np.float32(2) + u", "u + (1,)")
rows("sqrt", "np.sqrt(u, out=u)", "np.sqrt(u, where=i > 1, out=np.zeros_like(u, 'c16'))")
rows(
    "pow",
    "np.power(i, i - 2, out=i + 9, where=i > 1)",
    "np.power(u, 2, out=v, where=[1, 0] * 3 + [1])",
)
rows("divmod", "np.divmod(u, v, out=(u.copy(), None))")
rows("reduce", *each("np.add.reduce(a, $)", *AXES), "np.maximum.reduce(a)", "np.hypot.reduce(c)")
rows("reduce", "np.minimum.reduce(c, 1, initial=2, where=k)", "np.subtract.reduce(c, None)")
rows("reduce", "np.logical_or.reduce([k, ~k][0], dtype=bool)", "np.add.reduce(c, (0, 1), out=u)")
rows("accumulate", "np.maximum.@f(a)", "np.add.@f(c, -1, 'c16')", "np.logaddexp.@f(u)")
rows("accumulate", "np.add.@f(c, None)")
rows("reduceat", "np.add.@f(c, [0, 3, 1], 1)", "np.maximum.@f(u, i)")
rows("scatter", "np.add.at(u, i, v), u", "np.maximum.at(u, [0, 0, 1], 3), u")
rows("scatter", "np.negative.at(u, i), u", "np.multiply.at(m, (0, i, i), v), m")
rows("scatter", "np.add.at(u, slice(2), 1), u", "np.add.at(u, u > 2, 1), u")

# ---- Reductions
for name in "sum prod mean var std min max all any".split():  # noqa: SIM905
    rows(name, *each("np.@f(a, $)", *AXES), "a.@f(1)", "xp.@f(a, axis=1)", "a[:, :0].@f(1)")
rows(
    "nansum nanprod nanmean nanvar nanstd nanmin nanmax count_nonzero ptp",
    *each("np.@f(a, $)", *AXES),
)
rows("sum prod nansum nanprod min max", "np.@f(c, 1, initial=2, where=k)", "np.@f(c, where=k)")
rows("mean var std all any nanmean", "np.@f(c, 2, where=k)", "np.@f(c, (0, 1), out=u) is u")
rows("sum mean var nanstd", "np.@f(c, 0, 'c16')", "np.@f(t[0], 0)")
rows("var std nanvar", "np.@f(c, 1, ddof=1)", "np.@f(c, 1, mean=c.mean(1, keepdims=True))")
rows("min", "np.amin(c), np.amax(c)")
rows("argmin argmax nanargmin nanargmax", *each("np.@f(a, $)", *ONE_AXIS), "np.@f(u[:0])")
rows("cumsum cumprod nancumsum nancumprod", "np.@f(a)", "np.@f(a, 1)", "np.@f(a, -1, 'c16')")
rows("median nanmedian", *each("np.@f(a, $)", *AXES[:4], *AXES[5:]))
for name in ("quantile", "nanquantile", "percentile", "nanpercentile"):
    rows(name, "np.@f(a, 0.3)", "np.@f(c, [0.1, 0.9], 1, keepdims=True)", "np.@f(t, 101)")
    rows(name, "np.@f(c, t / 9, (0, 2), method='lower')")
    rows(name, "np.@f(u, 0.5, method='inverted_cdf', weights=t)")
rows(
    "average", "np.@f(c)", "np.@f(c, 2, t)", "np.@f(c, 1, c, True, keepdims=True)", "np.@f(c, 1, t)"
)
rows(
    "cov corrcoef",
    "np.@f(c[0])",
    "np.@f(u, v)",
    "np.@f(c[0], rowvar=False)",
    "np.@f(u)",
    "np.@f(c)",
)
rows("cov", "np.@f(c[0], c[1], False, True)", "np.@f(c[0], ddof=3, fweights=i + 1, aweights=t)")
rows("histogram", "np.@f(c)", "np.@f(c, 4, (1, 3))", "np.@f(c, t, weights=c)", "np.@f(u, 0)")
rows("histogram", "np.@f(c, [0, 1, 9], density=True)", "np.@f(c, 'sturges')", "np.@f(u, [2, 1])")
rows("histogram", "np.@f(c, 9, (u.min(), u.max() + 1.5))", "np.histogram_bin_edges(c, 5)")
rows("histogramdd", "np.@f(c[0].T[:, :3], 4)", "np.@f([u, v], [t, 3], weights=t, density=True)")
rows("histogramdd", *each("np.histogram2d(u, v, $)", "5", "t", "(3, 6), [[0, 3], [1.5, 5]]"))
rows("bincount", "np.@f(i)", "np.@f(i, u, 9)", "np.@f(u)")
rows("digitize", "np.@f(c, t)", "np.@f(u, [1, 2], right=True)")

rows("with_out", "np.sum(c, 1, out=np.zeros_like(c[:, 0], 'c16'), where=k, initial=u[0])")
rows(
    "with_out",
    "np.cumprod(c, 2, out=np.zeros_like(c, 'c16'))",
    "np.std(u, out=np.zeros_like(i[0]))",
)
rows("with_out", "np.einsum('ij,j', c[0], u, out=np.zeros_like(c[0, :, 0], 'c16'))")
rows("with_out", "np.fft.fft(u, out=np.zeros_like(u, 'c16'))")
rows("with_out", "np.add.reduceat(u, i, out=np.zeros_like(u, 'c16'))")

# ---- Sorting, searching and sets
rows(
    "sort argsort",
    *each("np.@f(a, $, stable=True)", "-1", "0", "None", "4"),
    "xp.@f(c, stable=True)",
)
rows("sort", "u.sort(), u", "np.sort_complex(u)", "np.@f(u, kind='best')")
rows("argsort", "u.argsort(kind='stable')")
rows("partition", "np.@f(c, 3)[..., 3].copy()", "np.@f(u, 7)", "u.partition([1, 5]), u[5]")
rows("argpartition", "u[np.@f(u, -2)[-2]]", "np.take(c, np.@f(c, 9, None)[9])")
rows("lexsort", "np.@f((u, i))", "np.@f(c[0])")
rows("searchsorted", "np.@f(t, c)", "t.@f(2, 'right')", "np.@f(u, v, sorter=np.argsort(u))")
rows("nonzero", "np.@f(a)", "k.@f()", "np.flatnonzero(k)")
rows("argwhere", "np.@f(k).copy()", "np.@f(u[0])")
rows(
    "unique", "np.@f(c)", "np.@f(i, True, True, True)", "np.@f(k[0], axis=1, return_counts=True)[1]"
)
rows("unique", *each("np.unique_$(i)", "all", "counts", "inverse"), "np.sort(np.unique_values(i))")
rows("isin", "np.@f(c, u)", "np.@f(i, [1, 2], invert=True)", "np.@f(3, i)")
rows("intersect1d setdiff1d setxor1d union1d", "np.@f(u, v[:3])", "np.@f(i, [1, 2, 9])")
rows("intersect1d", "np.@f(i, u, return_indices=True)")

# ---- Indexing
rows("strided_view", "a[1:, ::-2, None, 1]")
rows("strided_update", "put_in(c.copy('K'), np.s_[1, ::2], b[0, :3])", "u.fill(2), u")
rows("as_element", *each("put_in(i.astype('i1'), 0, $)", "u[0]", "u[0] * np.nan"))
rows(
    "gather", *each("a[$]", "k", "[1, 0]", ":, i", "1, i", "..., i", "[0], :, i", ":, i, i", "2, i")
)
rows("gather", *each("a[$]", ":, k[0]", "i % 2, None, i[:, None]", "i[0] % 2, i[1], i[2]", "True"))
rows("scatter", *each("put_in(c.copy('K'), np.s_[$], 1)", "k", ":, i", "[1], 2", "[2]"))
rows(
    "scatter",
    "put_in(u, [3, 0], v[:2])",
    "put_in(c.copy(), k, b[k])",
    "put_in(u, i > 1, [1, 2] * 9)",
)
rows("take", "np.@f(a, i)", "a.@f([[1], [4]], 1)", "np.@f(u, i + 5, mode='wrap')", "np.@f(u, [7])")
rows("take", "np.compress(i > 1, a, 2)", "u.compress([True, False, True])", "np.extract(k, a)")
rows("take_along_axis", "np.@f(a, np.argsort(c, 1), 1)", "np.@f(a, i, None)", "np.@f(a, i, 0)")
rows("choose", "np.@f(i % 3, [u, v, 0])", "i.@f(c[0], mode='clip')")
rows("select", "np.@f([k, c > 2], [a, 1.5], u).copy()", "np.@f([i > 2], [u])")
rows("piecewise", "np.@f(u, [i < 1, i > 2], [lambda x: x + x, 1, 0])")
rows("piecewise", "np.@f(u, [True, False] * 3 + [True], [3, 4])", "np.@f(c, k, [1, 2])")
rows("unravel_index", "[x.copy() for x in np.@f(i, (2, 3))]", "np.@f(c.argmax(), c.shape)")
rows("ravel_multi_index", "np.@f((i, i), (5, 6))", "np.@f([i, i], (2, 6), 'clip', 'F')")
rows("ix_", "c[0][np.@f(i, i > 1)]")
rows("diag_indices_from tril_indices_from triu_indices_from", "[x.copy() for x in np.@f(m[0])]")
rows("put", "np.@f(u, [0, -1, 2], [1, 0]), u", "m.T.@f(i + 60, v, 'wrap'), m", "np.@f(u, 9, 1)")
rows(
    "put",
    "np.@f(u, i > 1, v), u",
    "(lambda x: (x.put(i.astype('i1'), 1, 'wrap'), x))(np.tile(u, 30))",
)
rows("putmask place", "np.@f(u, i > 1, [1, 0]), u", "np.@f(m, m > 2, v), m")
rows("copyto", "np.@f(m, 1), m", "np.@f(u, v, where=i > 1), u", "np.@f(u, t), u")
rows("put_along_axis", "np.@f(m, m.argmax(1, keepdims=True), 0, 1), m", "np.@f(u, i, 1, None), u")
rows(
    "fill_diagonal",
    "np.@f(m[0], 0), m",
    "np.@f(m[1].T[:4], v), m",
    "np.@f(m[0, :, :2], 0, True), m",
)
rows(
    "apply_along_axis",
    "np.@f(np.max, 1, c[:, :, :2]).copy()",
    "np.@f(np.diag, 0, c[:, :2, 0]).copy()",
)
rows("apply_along_axis", "np.@f(lambda lane: lane.fill(1) or 2, 1, m).copy(), m")
rows("apply_over_axes", "np.@f(np.sum, c, [0, 2])")

# ---- Shapes
rows("copy", "a.copy()", "a.copy('F')", "np.copy(a)", "a[1, 2, 3]", "a.flatten('F')", "a.copy('A')")
rows("ravel", *each("np.ravel(a, '$')", "C", "F", "A", "K"), "a.flat[3:9]", "a.flat[i]")
rows("concat", *each("np.concatenate([a, b], $)", "0", "-1", "None"), "np.append(u, 1)")
rows("concat", "np.concatenate([u, 1], None)", "np.concatenate([2.5, a], None)")
rows("concat", "np.concatenate([u, [1]], dtype='c16')", "np.concatenate(a)", "np.append(a, b, 1)")
rows("vstack hstack dstack column_stack", "np.@f([u, v])", "np.@f((a, b))", "np.@f([u[0], 1])")
rows("stack", *each("np.stack([a, b], $)", "0", "2", "-1"), "np.stack([u, v], dtype='f4')")
rows("block", "np.@f([[m[0], c[0]], [u[:5], v]]).copy()", "np.@f([u, 1])", "np.@f([[u], v])")
rows("insert", "np.@f(u, 2, 1)", "np.@f(c, [1, 1, 4], 0, 1).copy()", "np.@f(c[0], 1, u, 0).copy()")
rows("insert", "np.@f(u, i, v)", "np.@f(u, [1], v)", "np.@f(u, 9, 0)")
rows(
    "delete", "np.@f(c, 1, 1).copy()", "np.@f(u, [0, -7, 2])", "np.@f(u, np.s_[::2])", "np.@f(u, i)"
)
rows("delete", "np.@f(u, u > 2)", "np.@f(u, u.argmax())", "np.@f(u, 7)")
rows(
    "repeat",
    "np.@f(a, 2)",
    "a.@f([1, 2], 0)",
    "np.@f(a, i, -1)",
    "np.@f(u, -1)",
    "np.@f(u, [1, 2])",
)
rows("tile", "np.@f(u, 9)", "np.@f(a, (2, 1, 1, 3))", "np.@f(a, 1)", "np.resize(a, (9, 11))")
rows("roll", "np.@f(a, 9)", "np.@f(a, (1, -2), (1, 2))")
rows("tril triu", "np.@f(a)", "np.@f(c[0], -1)", "np.@f(u)")
rows("pad", *each("np.@f(c, 2, '$')", "edge", "reflect", "wrap", "maximum", "linear_ramp", "other"))
rows("pad", "np.@f(a, [(0, 1), (2, 0), (9, 1)], constant_values=1)", "np.@f(u, -1)")
rows("pad", "np.@f(u, (1, 2), constant_values=(1, 0))", "np.@f(c, 1, 'mean', stat_length=2)")
rows("diag diagflat", "np.@f(u)", "np.@f(u, -2)", "np.@f(c[0], 1)")
rows("packbits", "np.@f(k)", "np.@f(a, 1, 'little')")
rows("unpackbits", "np.@f(u)", "np.@f(c, 1, -3)")
rows("diagonal", "np.@f(a)", "a.@f(1, 2, 1)", "np.linalg.@f(a, offset=-1)", "np.@f(u)")
rows("rot90", "np.@f(a)", "np.@f(a, 3, (2, 0))", "np.rollaxis(a, 2)", "np.fliplr(a), np.flipud(a)")
rows("sliding_window_view", "np.lib.stride_tricks.@f(a, (2, 3), (1, 2)).copy()")
rows("split", "np.@f(a, 2)", "np.@f(a, [1, 9], 2)", "np.@f(u, 2)", "np.array_split(u, 3)")
rows("split", "np.hsplit(a, 5), np.vsplit(a, 1), np.dsplit(a, np.sort(i))")
rows("atleast_1d atleast_2d atleast_3d", "np.@f(u[0], u, c[0], c)")
rows("transpose", "np.@f(a), np.swapaxes(a, 0, 2), np.moveaxis(a, 0, -1), np.matrix_transpose(a)")
rows("squeeze", "np.@f(a[:1]), np.expand_dims(a, (0, 2)), np.flip(a, 1), np.reshape(a, (-1, 2))")
rows("broadcast_arrays", "[x.copy() for x in (*np.@f(u, c), np.broadcast_to(u, (3, 7)))]")
rows("trim_zeros", "np.@f(np.pad(i + 1, 2))", "np.@f(np.pad(u, 1), 'b')", "np.@f(i * 0)")
rows(
    "shape",
    "np.shape(a), np.ndim(a), np.size(a), np.size(a, 1), np.iscomplexobj(a), np.isrealobj(a)",
)
rows("shares_memory", "np.@f(u, u[1:]), np.may_share_memory(u[::2], u[1::2]), np.@f(u, v)")
rows("result_type", "str((np.@f(a, 1.0), np.can_cast(a, 'f4'), np.min_scalar_type(u)))")
rows("common_type", "str(np.@f(a))")

# ---- Creation
rows(
    "zeros", "xp.zeros((2, 3), a.dtype)", "xp.zeros(())", "np.zeros_like(a)", "np.zeros(3, like=a)"
)
rows("zeros", "np.empty_like(a).shape", "np.empty((2, 3), order='F', like=a).strides")
rows("ones", "xp.ones((2, 3), a.dtype)", "xp.ones(())", "np.ones((2, 3), order='F', like=a)")
rows(
    "full",
    "xp.full(3, 2.5)",
    "np.full((2, 7), u, like=a)",
    "np.ones_like(a)",
    "np.full_like(a, 2.5)",
)
rows("full", "np.zeros_like(a, shape=(4, 3, 2))", "np.ones_like(a, 'f4', 'F')")
rows("full_like", "np.ones_like(a[k])", "np.zeros_like(a[k], bool)", "np.@f(a[k], 2.5)")
rows("arange", *each("xp.arange($)", "5", "1, 2, 0.1", "9, 2, -3", "3, 1", "2, dtype=a.dtype"))
rows("arange", "np.arange(3, like=a)", "np.fromfunction(lambda y, x: y - x, (2, 3), like=a)")
rows("arange", "xp.@f(np.float32(0.3), 9, np.float32(0.7))", "xp.@f(np.uint64(3))")
rows("linspace", *each("xp.linspace($)", "0, 1, 7", "1, 2j, 3, False", "np.float32(1), 2"))
rows(
    "linspace",
    "np.@f(u, 9, 4, axis=1)",
    "np.@f(t[0], t[1], 9, retstep=True)",
    "np.logspace(t[0], 2, 5)",
)
rows("geomspace", "np.@f(t, 9, 5).copy()", "np.@f(t[0], t[3])")
rows(
    "eye",
    "xp.eye(3)",
    "np.eye(2, 4, 1, a.dtype, like=a)",
    "np.identity(2, like=a)",
    "np.tri(3, like=a)",
)
rows("meshgrid", "np.@f(u, v[:3])", "np.@f(u, i, [1, 2], indexing='ij', sparse=True)")
rows(
    "array asarray asanyarray",
    "np.@f([u, v], like=u)",
    "np.@f([[1, 2]] * 2, 'f4', order='F', like=u)",
)
rows("ascontiguousarray asfortranarray", "np.@f(a, like=a)")

# ---- Products and linear algebra
rows("matmul", "a @ b.mT", "a[0] @ u", "u @ b.mT", "u @ v", "a[:, :, None] @ b[..., None]", "a @ b")
rows("matmul", "np.linalg.matmul(m, np.linalg.matrix_transpose(m))", "np.matmul(m, m, out=m), m")
for row, name in (("dot", "dot"), ("inner_product", "inner")):
    rows(row, *each(f"np.{name}($)", "u, v", "c, u", "c, c.mT", "c, c", "u, 2"))
rows("vdot outer kron", "np.@f(u, v)", "np.@f(c[0], c[1]).copy()")
rows("vecdot", "np.@f(c, u)", "np.linalg.@f(c, c, axis=1)", "np.linalg.outer(u, v)")
rows("cross", "np.@f(c[..., :3], u[:3])", "np.linalg.@f(c[:, :3], c[:, 2:], axis=1)", "np.@f(u, v)")
rows("multi_dot", "np.linalg.@f([m[0], c[0], u])")
rows("tensordot", "np.@f(m, c[0], 1)", "np.linalg.@f(c, c, axes=([0, 2], [0, 2]))", "np.@f(c, c)")
rows("trace", "np.@f(a)", "a.@f(1, 1, 2, 'c16')", "np.linalg.@f(m)")
rows(
    "einsum",
    *each("np.@f('$', m, c)", "bij,bjk->bik", "...ij,...jk", "bii,bjk->k", "ij,jk", "abc,abc"),
)
rows(
    "einsum",
    "np.@f('bii->bi', m)",
    "np.@f('kji', c)",
    "np.@f(u, [0], v, [1], [1, 0])",
    "np.@f('i->', u)",
)
rows("einsum", "np.@f('ij,jk,k', m[0], c[0], u, optimize=True)", "np.einsum_path('i,i', u, v)[1]")
rows("einsum", "np.@f('ij,jk,k', m[0], c[0], u, optimize=['einsum_path', (0, 1), (0, 1)])")
rows("cholesky", "np.linalg.@f(s)", "np.linalg.@f(s, upper=True)", "np.linalg.@f(c)")
rows("qr", *each("np.linalg.@f(c$)", "", ".mT", ".mT, 'complete'", ", 'r'"))
rows(
    "svd", *each("np.linalg.@f(c$)", "", ", False", ", compute_uv=False"), "np.linalg.svdvals(c.mT)"
)
# What holds in any basis: the values, the product of the factors, and that those are unitary.
rows(
    "svd",
    *each(
        "[(f := np.linalg.@f(c$)).S, (f.U * f.S[:, None]) @ f.Vh[:, :5],"
        " f.U.mT.conj() @ f.U, f.Vh @ f.Vh.mT.conj()]",
        "",
        ", False",
    ),
)
rows(
    "eig",
    "[x.copy() for x in np.linalg.@f(s)]",
    "np.linalg.@f(c[0, :, :5] - m[0].T * 0).eigenvalues.copy()",
)
rows("eigvals eigh eigvalsh det slogdet inv", "np.linalg.@f(s)", "np.linalg.@f(u)")
# Each vector's product with itself, which no choice of its sign or phase changes.
rows("eigh", "[(e := np.linalg.@f(s))[0], e[1][:, :, None] * e[1][:, None].conj()]")
rows("condition_number", *each("np.linalg.cond($).real", "s", "m, 1", "u"))
rows("eigvals", "np.linalg.@f(np.roll(m[0], 1, 0))")
rows("inv", "np.linalg.@f(m * 0)", "np.linalg.tensorinv(m[0, :4, :4].reshape(4, 2, 2), 1)")
rows("pinv", "np.linalg.@f(c)", "np.linalg.@f(c[0], 0.3)", "np.linalg.@f(c / 1, rtol=None)")
rows("solve", "np.linalg.@f(m, c)", "np.linalg.@f(m, u[:5])", "np.linalg.@f(m, u)")
rows("solve", "np.linalg.tensorsolve(m[0, :4, :4].reshape(4, 2, 2), u[:4])")
rows("lstsq", "np.linalg.@f(c[0].T, u)", "np.linalg.@f(c[0], m[0], 0.1)", "np.linalg.@f(c[0], u)")
rows("matrix_power", *each("np.linalg.@f(m, $).copy()", "0", "1", "3", "-1", "0.5"))
rows("matrix_power", "np.linalg.@f(m, 1).fill(1), m")
rows("matrix_rank", "np.linalg.@f(c)", "np.linalg.@f(c[0], 2.0)")
rows("norm", *each("np.linalg.@f(c, $)", "None", "1, 1", "np.inf, 0, True", "'nuc', (1, 2)", "2"))
rows("norm", "np.linalg.matrix_norm(c, ord=1)", "np.linalg.@f(u, 0)")
rows("vector_norm", "np.linalg.@f(c)", "np.linalg.@f(c, axis=(0, 2), ord=3, keepdims=True)")

# ---- Signals and polynomials
rows(
    "fft ifft rfft irfft hfft ihfft",
    *each("np.fft.@f(c$)", "", ", 12, 1, 'ortho'", ", 0", ", axis=3"),
)
rows("fftn ifftn rfftn irfftn", "np.fft.@f(c)", "np.fft.@f(c, (9, -1), (1, 0), 'forward')")
rows("fft2 ifft2 rfft2 irfft2 fftshift ifftshift", "np.fft.@f(c)", "np.fft.@f(c, axes=(0, 2))")
rows("fftfreq rfftfreq", "xp.fft.@f(7, 0.1)", "xp.fft.@f(8)")
rows(
    "diff", "np.@f(a)", "np.@f(c, 2, 1)", "np.@f(u, prepend=0, append=v)", "np.ediff1d(c, u, v[0])"
)
rows("gradient", "np.@f(c)", "np.@f(c, 0.5, t, axis=(1, 2), edge_order=2)", "np.@f(u[:1])")
rows("trapezoid", "np.@f(c)", "np.@f(c, t)", "np.@f(c, dx=0.5, axis=0)", "np.@f(c, t, axis=1)")
rows(
    "interp",
    "np.@f(c, t, u)",
    "np.@f(2.5, t, u, 0, t[0])",
    "np.@f(u, t, t, period=3)",
    "np.@f(u, t, [1])",
)
rows("unwrap", "np.@f(c * 3)", "np.@f(c, axis=1, period=2)")
rows(
    "convolve correlate", *each("np.@f(u, $)", "v", "[1, 2], 'same'", "c[0].ravel(), 'valid'", "[]")
)
rows("polyval", "np.@f(u, c)", "np.@f([1, 2], u)", "np.@f(u, 2)")
rows(
    "polyfit",
    *each("np.@f(t, $)", "u, 2", "c[0].T, 1, full=True", "u, 4, w=t, cov=True", "u[1:], 1"),
)
# NumPy hands `roots` a list of handles in some versions, and one handle in others.
rows("roots", "xp.@f([t[0], u[1], 2]).copy()", "np.@f(t).tolist()")
rows("poly_from_roots", "np.poly(s[0]).copy()", "np.poly(t).tolist()")
rows("polyadd polysub polymul polydiv", "np.@f(u, t[:3])")
rows("polyder polyint", "np.@f(u)", "np.@f(u, 2)")
rows("polyadd", "np.@f(u, m[0])")
rows("vander", "np.@f(u)", "np.@f(u, 9, True)")

# ---- Random draws
for name, count in ops.random.ELEMENTWISE.items():
    parameters = {"binomial": "9, 0.3", "negative_binomial": "9, 0.3", "hypergeometric": "9, 8, 7"}
    given = parameters.get(name, ", ".join(["0.5", "2", "3"][:count])).replace(
        "0.5", "2" if name == "zipf" else "0.5"
    )
    rows("random_sample", f"g.{name}({given}{', ' * bool(given)}size=(2, 3)), g.{name}({given})")
rows("random_sample", "g.normal(t, [[1], [2]])", "g.integers(i + 1, size=(2, 7), dtype='u1')")
rows(
    "random_sample",
    "g.random(3, 'f4'), g.random(out=t), g.integers(2**64, dtype='u8')",
    "g.normal(0, -1)",
)
rows(
    "random_sample",
    "g.dirichlet(t, 2)",
    "g.multinomial([9, 8], t / t.sum())",
    "g.normal(t, size=3)",
)
rows(
    "random_sample", "g.multivariate_normal(t[:2], [[2, 1], [1, 2]], 3)", "g.spawn(2)[1].random(2)"
)
rows(
    "random_choice",
    "g.choice(9)",
    "g.choice(u, (2, 2), False)",
    "g.choice(c, 3, p=t / t.sum(), axis=2).copy()",
)
rows("random_choice", "g.choice([1, 2], 3, False)", "g.choice(3, p=[1, 1, 1])", "g.choice(u)")
rows("random_permuted", "g.permuted(c, axis=1)", "g.permutation(9)", "g.permutation(c, 1).copy()")
rows("random_permuted", "g.shuffle(m, 1), m", "g.permutation(u)")
rows("or_else", "g.random(), g.random()")

# ---- Ops that only `ctx.execute` reaches. Their results are arrays of their own.
rows("permute_dims", "execute('@f', a, axes=(1, -1, 0)) or [a.transpose(1, 2, 0).copy('K')]")
rows("reshape", "execute('@f', a, shape=(-1, 7)) or [a.copy().reshape(10, 7)]")
rows("broadcast_to", "execute('@f', u, shape=(2, 7)) or [np.broadcast_to(u, (2, 7)).copy('K')]")
rows(
    "getitem",
    "execute('@f', a, index=['1', '...', 'None', '::-2']) or [a[1, ..., None, ::-2].copy('K')]",
)
rows("unstack", "execute('@f', a, axis=1) or [a[:, n].copy('K') for n in range(5)]")
rows(
    "strided_view",
    "execute('@f', u.copy(), 5, order=[0], shape=[3], strides=[-2]) or [u[5::-2].copy()]",
)
rows("identity identity_n", "execute('@f', a) or [a.copy('K')]")

SINCE = {
    "2.1": {
        "cumulative_sum": ["np.cumulative_sum(a, axis=1, include_initial=True)"],
        "cumulative_prod": ["np.cumulative_prod(u, include_initial=True)", "np.unstack(a, axis=1)"],
    },
    "2.2": {"matvec": ["np.matvec(c, u)"], "vecmat": ["np.vecmat(u, c.mT)"]},
}
for version, added in SINCE.items():
    if np.__version__ >= version:
        ROWS.update(added)
# NumPy's own answer to these depends on its version, or on the LAPACK that it was built with.
VERSION_DEPENDENT = {"np.histogram(c, 'sturges')", "a @ b.mT", "np.fft.rfftn(c)"}
VERSION_DEPENDENT |= {"np.linalg.eigh(s)", "np.linalg.svd(c)", "np.linalg.svd(c, False)"}
if np.__version__ < "2.4":
    ROWS["in1d"] = ["np.in1d(c, u)", "np.trapz(u)"]

# ---- More rows for gradients alone: other domains, and inputs that are constants above.
# There every float is finite and between 1 and 5, and no two are equal.
GRADIENT_ROWS = {}


def gradient_rows(names, *templates):
    for name in names.split():
        GRADIENT_ROWS.setdefault(name, []).extend(t.replace("@f", name) for t in templates)


gradient_rows("acos asin atanh", "np.@f((u - 3) / 9)")
gradient_rows("abs fabs asinh atan cbrt expm1 modf frexp sign", "np.@f(u - 3)")
gradient_rows("acosh", "np.@f(-u)")
gradient_rows("atan2 copysign divmod fmod hypot remainder", "np.@f(u - 3, v - 3)", "np.@f(-7.5, u)")
gradient_rows("pow", "(-u) ** 3", "2 ** u", "u ** i", "i ** u", "u ** -1.5", "u ** 1j")
gradient_rows("logaddexp logaddexp2 maximum fmin", "np.@f(u, 2)", "np.@f(i, u)")
gradient_rows("ldexp", "np.@f(u, i - 2)")
gradient_rows("heaviside", "np.@f(i - 2, u)")
gradient_rows("sinc", "np.@f((u - 3) / 20)")
gradient_rows("i0", "np.@f(u - 3)", "np.log(np.@f(u**3))")
gradient_rows("clip", "np.@f(c, u, v)", "np.@f(2.5, u, 4)")
gradient_rows("where", "np.@f(k, u, c)")
gradient_rows("complex_if", "np.emath.sqrt(u.real - 3)")
gradient_rows("real_if_close", "execute('@f', u.real + 0j) or [u.real]")
gradient_rows("reinterpret", "u[:6].real.copy().view('c16')")
gradient_rows(
    "nan_to_num",
    "np.@f(u + [0, np.nan, np.inf, 0, -np.inf, np.nan, 0], nan=t[0], posinf=t[1], neginf=t[2])",
)
gradient_rows("full_like", "np.@f(c[k], u[0])")
gradient_rows("linspace geomspace", "np.@f(u, c[0], 4, False, axis=-1)", "np.@f(u, v, 1)")

HOLES = "np.where(k | (i == 4), c, np.nan)"
gradient_rows("nansum nanprod nanmean nanvar nanstd nanmin nanmax", f"np.@f({HOLES}, 2)")
gradient_rows("nanmedian nancumsum nancumprod", f"np.@f({HOLES}, 2)", f"np.@f({HOLES})")
gradient_rows("nanquantile", *each(f"np.@f({HOLES}, t / 9, 2, method='$')", "hazen", "nearest"))
gradient_rows("sum prod min max", "np.@f(c, (2, 0), initial=u[0], where=k)")
gradient_rows("prod cumprod", "np.@f(u * (i != 1))", "np.@f(u[0])")
gradient_rows("var std", "np.@f(c, 0, mean=b[:1], ddof=0.5)", "np.@f(c, (0, 2), where=k, ddof=1)")
gradient_rows("average", "np.@f(c, (2, 0), b[:, 0].T, True)", "np.@f(c, 1, returned=True)")
gradient_rows("cov", "np.@f(c[0], aweights=t)")
gradient_rows("median", "np.@f(c, (2, 0))", "np.@f(u[0])")
gradient_rows("percentile", "np.@f(c, t[:6].reshape(2, 3) * 15, (0, 2), keepdims=True)")
gradient_rows(
    "quantile",
    *each(
        "np.@f(c, t / 5.5, 1, method='$')",
        *("weibull", "interpolated_inverted_cdf", "median_unbiased", "normal_unbiased"),
        *("averaged_inverted_cdf", "closest_observation", "midpoint"),
    ),
    "np.@f(c, [0.2, 0.7], 2, method='inverted_cdf', weights=t)",
)
gradient_rows("histogram", "np.@f(c, 4, weights=b, density=True)", "np.@f(c, 3, t[2::4], True)")
gradient_rows("histogramdd", "np.@f([u, v], (2, 3), t[[[0, 6], [1, 5]]], True, t)")

gradient_rows("reduce", *each("np.$.@f(c, 1)", "multiply", "fmax", "divide", "remainder"))
gradient_rows(
    "reduce",
    *each("np.$.@f(c, (0, 2), initial=u[0], where=k)", "logaddexp", "logaddexp2", "hypot"),
    "np.subtract.@f(c, -1, initial=u[0], keepdims=True)",
)
gradient_rows("accumulate", *each("np.$.@f(c, 1)", "multiply", "subtract", "fmin", "floor_divide"))
gradient_rows(
    "reduceat",
    *each("np.$.@f(c, i, -1)", "multiply", "fmin", "subtract", "divide", "logaddexp", "hypot"),
)

gradient_rows("partition", "np.@f(u, range(7))")
gradient_rows("unique", "np.@f(c[0], axis=0)", "np.@f(u[i], return_counts=True)")
gradient_rows("setdiff1d setxor1d", "np.@f(u[i], np.append(v, u[4]))", "np.@f(u, u[2::3], True)")
gradient_rows("take", "np.@f(c, i * 3 - 4, -1, mode='clip')", "np.@f(u, i > 2)", "np.@f(u[0], 0)")
gradient_rows("take_along_axis", "np.@f(c[:1], i[:, None] * k[:, :1, :1], -2)")
gradient_rows("insert", "np.@f(c, [4, 1], u, 1)", "np.@f(c, 2, u[:2], 1)")
gradient_rows("tile", "np.@f(c, 2)", "np.@f(u[0], (2, 3))")
gradient_rows(
    "pad",
    *each("np.@f(c[0], [(11, 0), (3, 17)], '$', reflect_type='odd')", "reflect", "symmetric"),
    "np.@f(c[:1, 0], 9, 'symmetric')",
    "np.@f(c[0], (1, 2), constant_values=m[0, :2, :2])",
    "np.@f(c[0], [(3, 0), (1, 2)], 'linear_ramp', end_values=u[:2])",
    *each("np.@f(c[0], (1, 2), '$', stat_length=[(2, 9), (3, 4)])", "minimum", "median"),
)

gradient_rows("polyfit", "np.@f(t - 2, u, 3, w=t, cov=True)")
# A vector's sign or phase can jump with the least step, but its magnitudes do not.
gradient_rows("eig eigh", "[(e := np.linalg.@f(s))[0], abs(e[1])]")
gradient_rows("svd", *each("[abs(x) for x in np.linalg.@f($, False)]", "c", "c.mT"))

gradient_rows(
    "random_sample",
    *each("g.$(u, t, (2, 7))", "normal", "gumbel", "laplace", "logistic", "lognormal"),
    *each("g.$(u)", "exponential", "rayleigh", "weibull", "power", "pareto"),
    "g.uniform(u, v + 5)",
    "g.triangular(-u, t, 9, (3, 7))",
    "g.gamma(2.5, u)",
    "g.vonmises(u / 9, 50)",
    "g.multivariate_normal(u[:5], s[0] + s[0].T, (2, 3), method='cholesky')",
)
gradient_rows("random_permuted", "g.permuted(c)", "g.permuted(c.T)", "g.permuted(c[:, ::-2].mT)")
gradient_rows("reshape_like", "execute('@f', c, b.T) or [c.reshape(7, 5, 2)]")
gradient_rows("sum_like", "execute('@f', c, u) or [c.sum((0, 1))]")
