"""The inputs of op_samples.py in any shape, and samples whose temporaries outgrow their results."""

import re

import numpy as np

import teletensor as tt
from support.op_samples import each
from teletensor_protocol import ops

LAYOUTS = {
    "dense": lambda x: x.copy(),
    "transposed": lambda x: x.copy("F"),
    "strided": lambda x: tt.stack([x, x], axis=-1)[::-1, ..., 0][::-1],
    "broadcast": lambda x: tt.broadcast_to(x[:1].copy(), x.shape) if x.ndim > 1 else x.copy(),
}


def arrays_for(shape, dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)
    batch, rows, length = shape

    def numbers(*shape):
        if dtype.kind in "iu":
            return rng.integers(1, np.iinfo(dtype).max // 4, shape, dtype)
        real, imag = rng.uniform(1, 5, (2, *shape))
        return (
            real > 2
            if dtype.kind == "b"
            else (real + 1j * imag).astype(dtype)
            if dtype.kind == "c"
            else real.astype(dtype)
        )

    a, m = numbers(*shape), numbers(batch, rows, rows)
    if dtype.kind in "fc":
        a[rng.random(shape) < 0.1] = np.nan
        m += (10 * rows * np.eye(rows)).astype(dtype)
    return {
        "a": a,
        "b": numbers(*shape),
        "c": numbers(*shape),
        "k": rng.random(shape) < 0.6,
        "m": m,
        "s": m + m.mT.conj(),
        "u": numbers(length),
        "v": numbers(length),
        "t": np.linspace(0.5, 5, length),
        "i": rng.integers(0, max(min(rows, 5), 1), length),
    }


def _put_in(x, key, value):
    x[key] = value
    return x


def _execute(name, *inputs, **attrs):
    return inputs[0].device._target.context.execute(name, *inputs, **attrs)


def evaluate(expression, sources, layout):
    """`f` is c flattened, `j` its positions shuffled, and `x` a batch of images."""
    names = set(re.findall(r"\w+", expression))
    c = sources["c"]
    derived = {
        "f": lambda: c.reshape(-1),
        "j": lambda: tt.arange(c.size) * 7919 % c.size,
        "x": lambda: c.reshape(*c.shape[:2], -1, 4 if c.shape[2] % 4 == 0 else 1),
    }
    arrays = {name: sources[name] for name in names & sources.keys()}
    arrays |= {name: derived[name]() for name in names & derived.keys()}
    tools = {"np": np, "xp": tt, "nn": tt.nn, "put_in": _put_in, "execute": _execute}
    tools |= {"g": tt.random.default_rng(7)} if "g" in names else {}
    tools["back"] = lambda function, x: tt.grad(lambda x: function(x).sum())(x)
    return eval(expression, tools | {name: LAYOUTS[layout](x) for name, x in arrays.items()})


ESTIMATORS = ("auto", "fd", "scott", "doane", "sqrt", "rice")
ORDERS = ("1", "-2", "'fro'", "np.inf", "'nuc'")
MORE_ROWS = [
    # Casts
    *each("np.$(c, c.astype('i1'))", "add", "isclose", "vecdot", "dot", "searchsorted"),
    *each("np.$(m.astype('i1'), c)", "matmul", "linalg.solve"),
    *each("np.$(m[0].astype('f4'), c[0])", "dot", "matmul"),
    "np.dot(c[0], c[0, 0]), np.inner(m[0], m[1]), m[0] @ c[0], np.where(c, c, 1j)",
    "np.linalg.multi_dot([m[0], m[1], m[0], m[1], c[0]])",
    *each("np.einsum('$', m, m, c, optimize='greedy')", "bij,bjk,bkl->bil", "bij,bji,bkl->lk"),
    *each("np.einsum('$', m, c, optimize=True)", "bij,bjk->kib", "bii,bjk->k", "bij,bjk->"),
    "np.einsum('ij,jk', m[0], c[0], optimize=True), np.cross(c[..., :3], b[..., :3])",
    *each("np.linalg.norm(c, $, (1, 2))", *ORDERS),
    *each("np.linalg.cond(m, $)", *ORDERS),
    "np.linalg.svd(s, hermitian=True), np.linalg.pinv(s, hermitian=True), np.linalg.qr(c, 'raw')",
    "np.linalg.matrix_power(m, 7), np.linalg.matrix_power(m, -6), np.linalg.matrix_rank(f)",
    "np.linalg.lstsq(c[0].T, b[0].T), np.linalg.lstsq(c[0], b[0, :, :600]), np.linalg.pinv(c.mT)",
    # Attributes
    *each("np.fft.fft(u[:4], $)", "1 << 19", "400_009", "3**11", "701 * 709"),
    *each("np.fft.$(f)", "fft", "rfft", "irfft", "hfft"),
    *each("np.fft.$(c, (1, 40_000), (1, 0))[:1]", "fftn", "rfftn", "irfftn"),
    *each("np.fft.$(c[0, :2, :3], (1, 400_000), (0, 1))", "fftn", "rfftn", "irfftn"),
    "np.fft.irfftn(c[0, :2, :3], (200_000, 1), (0, 1)), np.fft.fft(c, 2)",
    "np.histogram(u, 500_000), np.histogram(f, 500_000, weights=f, density=True)",
    *each("np.histogram(f, '$')", *ESTIMATORS),
    *each("np.histogram(c, '$', (0, 3000))", *ESTIMATORS),
    "np.histogram(np.append(u, 30_000), 'fd'), np.histogram(f, np.arange(400_000))",
    "np.histogramdd(np.resize(u, (9, 12)), 1), np.histogram2d(f, f, 700, weights=f, density=True)",
    "np.bincount(i, minlength=10**6), np.bincount(j), np.bincount(j.astype('i4'), f)",
    "np.digitize(c, t[::-1]), np.digitize(u, np.sort(f)), np.searchsorted(np.sort(f), u[:9])",
    *each("np.pad(u[:3], 400_000, '$')", "edge", "wrap", "symmetric", "linear_ramp", "median"),
    *each("np.pad(c, 1, '$')", "median", "mean", "linear_ramp"),
    "np.pad(u[:3], 400_000, 'reflect', reflect_type='odd'), np.pad(c, 1, 'empty')",
    "np.tile(u[:3], (300_000, 0)), np.tile(c, (2, 2, 1))",
    "np.repeat(f, j % 3), np.repeat(c, [2], 1)",
    "np.vander(f, 3), np.polyfit(f, f, 3), np.polyfit(t[:400], u[:400], 390, cov='unscaled')",
    "np.linspace(u[0], 5, 10**6), np.linspace(c, 5, 2), np.geomspace(u[0], 5, 10**6)",
    "np.linspace(u[0], 5, 10**6, dtype=int), np.geomspace(c, 5, 2), np.tril(u[:1500])",
    "np.quantile(u, j / j.size), np.nanquantile(u, j / j.size), np.quantile(f, 0.5)",
    "np.quantile(f, 0.5, method='inverted_cdf', weights=j), np.nanmedian(a, 1), np.median(c, 2)",
    "np.nanquantile(f, 0.5, method='inverted_cdf', weights=j), np.average(c, 0, b)",
    "np.interp(u, np.sort(f), f), np.interp(f, f, f, period=3), np.gradient(f, j), np.unwrap(f)",
    "np.convolve(f, u[:3]), np.correlate(u[:3], f, 'full'), np.polymul(f, u[:2])",
    "np.polyval(u[:3], c), np.polyval(c[:2], 2), np.trapezoid(c, b), np.trapezoid(f, j)",
    "np.add.reduceat(f, j[:2]), np.add.reduceat(f, np.sort(j)), np.unpackbits(k.view('u1'))",
    # Sorting and sets
    *each("np.$(f), np.$(c, 0), np.$(c, 1)", "sort", "argsort"),
    *each("np.$(f, stable=True)", "sort", "argsort"),
    "np.partition(f, 9), np.argpartition(f, 9), np.lexsort((f, j)), np.lexsort((c, b), 0)",
    *each("np.unique(f, $)", "", "True", "False, True", "False, False, True", "True, True, True"),
    "np.unique(j), np.unique(j % 9), np.unique(c.reshape(-1, 2), True, True, True, 0)",
    "np.unique(c.reshape(-1, 2), axis=0), np.unique(c[0, :, :9000], axis=0)",
    *each("np.$(c, b), np.$(j, j + 9), np.$(f, u[:3])", "isin", "intersect1d", "setdiff1d"),
    *each("np.$(j, j + 9, True), np.$(f, j), np.$(j, j * 99)", "isin", "setxor1d", "setdiff1d"),
    "np.isin(i, i * 10**7, kind='table'), np.intersect1d(c, b, return_indices=True)",
    # Indexing
    *each("f[$]", "j", "j.astype('i4')", "f > 4.99", "f > 0", "j[:900, None] * 0 + j[:900]"),
    *each("put_in(f, $, f)", "j", "j.astype('i4')", "f == f"),
    *each("put_in(c, $, 1)", "k", "(k[..., 0], 0)", "(..., k[0, 0])"),
    "put_in(f, j, j.astype('i1')), put_in(c, ..., k), put_in(f, np.s_[1:], f[:-1])",
    *each("np.$.at(f, j.astype('i4'), j.astype('i1'))", "add", "power", "maximum"),
    "np.add.at(c, k, 1), np.add.at(f, j, f), np.add.at(c, (0, 0, i[:, None][:700] * i[:700]), 1)",
    *each("np.$(c, b, out=c)", "add", "power", "multiply"),
    "np.matmul(m, s, out=m), np.floor(c, out=c), np.add(c[:, 1:, ::2], 1, out=c[:, 1:, ::2])",
    "np.take(c, j), np.take(c, 0, 1), np.take_along_axis(f, j.astype('i4'), 0)",
    "np.delete(f, j[:9])",
    "np.choose(k, [c, b]), np.choose(j % 2, [f, 1j]), np.insert(f, j, f), np.insert(f, [1, 2], 0)",
    "np.unravel_index(j, c.shape), np.ravel_multi_index((j, j), (j.size, j.size))",
    "np.nonzero(f), np.argwhere(f), np.argwhere(c), np.delete(f, f > 4), np.delete(c, [0, 1], 2)",
    *each("execute('$', c, b.T[::-1].T)", "reshape_like", "sum_like"),
    # Random draws
    *each("g.$(c)", "exponential", "poisson", "integers", "chisquare"),
    *each("g.$(c, b + 5)", "normal", "uniform", "integers", "beta", "wald", "vonmises"),
    *each("g.$(j % 9 + 1, f / 9)", "binomial", "negative_binomial"),
    "g.hypergeometric(j + 9, j + 9, j % 9), g.triangular(-c, b, b + 9), g.random(10**6, 'f4')",
    "g.integers(j % 9 + 1, dtype='u1'), g.dirichlet(f), g.multinomial(j % 9, [0.5, 0.5])",
    "g.multivariate_normal(s[0, 0], s[0], 900), g.multinomial(9, c / c.sum(-1, keepdims=True))",
    *each("g.choice($)", "10**6, 30_000, False", "10**8, 400_000, False", "10**6, 10**6"),
    *each("g.choice(f.size, $, p=j / j.sum())", "9", "f.size", "f.size // 2, False"),
    "g.permuted(c), g.permuted(c, axis=0), g.permutation(f)",
    # Neural networks
    *each("nn.$(c)", "relu", "check_numerics", "layer_norm"),
    *(
        f"execute({op.name!r}{', c' * len(op.inputs)})"
        for op in ops.CATALOGUE.values()
        if op.formula
    ),
    *each("nn.$(c), nn.$(c, 0)", "softmax", "log_softmax"),
    "nn.gelu(c, True), nn.divide_no_nan(c, b), nn.divide_no_nan(c, k), nn.one_hot(j, 2)",
    "nn.softmax_cross_entropy(c, b), execute('nn_standardize', c, axis=[0], epsilon=0.0)",
    "back(lambda c: nn.sparse_softmax_cross_entropy(c, k[..., 0] * 1), c)",
    *each(
        "[(nn.conv2d(x, w, $), back(lambda x: nn.conv2d(x, w, $), x), "
        "back(lambda w: nn.conv2d(x, w, $), w)) for w in "
        "(xp.ones((3, 3, x.shape[3], 8), x.dtype), xp.ones((2, 5, 1, x.shape[3]), x.dtype))]",
        "1, 'SAME'",
        "40, 'SAME'",
        "1, 'SAME', dilations=50",
    ),
    *each(
        "nn.$(x, 2), nn.$(x, 3, 1, 'SAME'), back(lambda x: nn.$(x, 3, 1, 'SAME'), x)",
        "max_pool",
        "avg_pool",
    ),
    "execute('nn_max_pool_select', x, x, window=[2, 2], strides=[1, 1])",
]
