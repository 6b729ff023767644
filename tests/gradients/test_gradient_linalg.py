"""Gradients of products, `linalg`, `fft` and signals, in the cases that op_samples.py lacks."""

import itertools

import numpy as np
import pytest
from numpy import linalg as la
from numpy.testing import assert_allclose, assert_array_equal

import teletensor as tt
from teletensor._core import dispatch

pytestmark = pytest.mark.usefixtures("shared_ctx")


def adjoint(x):
    return x.conj().mT


def projectors(v):
    """One for each column, so that neither its sign nor its phase matters."""
    return v[..., :, None, :] * v.conj()[..., None, :, :]


def svd_invariants(x, k, **options):
    u, s, vh = la.svd(x, **options)
    triples = u[..., :, None, :k] * vh.mT[..., None, :, :k]
    return s, triples, u[..., k:] @ adjoint(u[..., k:]), adjoint(vh[..., k:, :]) @ vh[..., k:, :]


def positive(x):
    return x @ adjoint(x) + np.eye(3, dtype=x.dtype)


def knots(x):
    return (x.real**2 + 0.25).cumsum()


def cases(shapes, template, *choices):
    """An expression in a, b, c and d, which have these shapes."""
    return [(template.replace("$", str(choice)), shapes) for choice in choices or [""]]


INF = "np.inf", "-np.inf"
CASES = [
    *cases([(3,), (2, 3, 4), (4,)], "a @ b @ c"),
    *cases([(2, 3), (4, 1, 3, 2), (3, 2, 3), (3, 2)], "a @ b @ c @ d"),
    *cases([(2, 3, 4), (3, 4, 2), ()], "np.dot(a, b), np.dot(c, a), np.inner(a, b.mT)"),
    *cases([(2, 3, 4), (4, 5, 2)], "np.tensordot(a, b, $)", 0, 1, ([2, 0], [0, -1])),
    *cases([(3, 2), (3,)], "np.vecdot(a, b, axis=0)"),
    *cases([(3, 2), (4, 3, 1)], "np.cross(a, b, axisa=0, axisb=1, axisc=0)"),
    *cases([(3,), (3, 2), (2, 4), (4,)], "la.multi_dot([a, b, c, d]), la.multi_dot([a, b])"),
    *cases([(2, 1, 3, 2), (4, 2, 3)], "np.einsum('$', a, b)", "...ij,...jk", "...ij,k...i->j..."),
    *cases([(3, 2, 3), (3, 4)], "np.einsum('$', a, b)", "iji,ik->k", "iji,kl", "iji,kl->ik"),
    *cases([(1, 1, 3), (2, 1)], "np.einsum('iij,ij->', a, b)"),
    *cases([(2, 3), (3, 4), (4,)], "np.einsum('ij,jk,k,il', a, b, c, a, optimize=True)"),
    # With a term added to one triangle, it shows which of them is read.
    *cases([(2, 3, 3)], "la.cholesky(positive(a) + a / 9, upper=$)", False, True),
    *cases([(2, 4, 2)], "la.qr(a, '$')", "reduced", "complete", "r"),
    *cases([(2, 2, 4)], "la.qr(a$", ").Q", ", 'complete').R"),
    *cases([(2, 4, 2)], "svd_invariants($)", "a, 2", "a.mT, 2", "a, 2, full_matrices=False"),
    *cases([(3, 3)], "svd_invariants(a, 3, hermitian=$)", False, True),
    *cases([(2, 3)], "projectors(la.svd(a, False).U), projectors(la.svd(a, False).Vh.mT)"),
    *cases([(2, 3, 3)], "la.svd(a, compute_uv=False, hermitian=True), la.eigvalsh(a, 'u')"),
    *cases([(2, 3, 3)], "(e := la.eigh(a, '$'))[0], projectors(e[1])", "L", "U"),
    *cases([(2, 4, 4)], "(e := la.eig(a))[0], projectors(e[1])"),
    *cases([(3, 3)], "tt.linalg.eigvals($)", "a", "positive(a)"),
    *cases([(2, 3, 3)], "$", "la.det(a)", "la.slogdet(a)", "la.pinv(a, hermitian=True)"),
    *cases([(2, 3, 3)], "la.matrix_power(a, $)", 0, 6, -3),
    *cases([(2, 3, 3), (3,), (4, 1, 3, 2)], "la.solve(a, b), la.solve(a, c)"),
    *cases([(2, 4, 3)], "la.pinv($)", "a, 0.5", "a.mT, np.array([0.01, 0.9])"),
    *cases([(4, 2), (2, 3)], "la.pinv(a @ b, 1e-5)"),
    *cases([(5, 3), (5, 2)], "la.lstsq($)", "a, b", "a, b[:, 0], 0.6", "a.T, b[:3]"),
    *cases([(2, 3, 3)], "la.cond(a, $)", None, -2, 1, "'fro'", "'nuc'", "-np.inf"),
    *cases([(2, 3, 4)], "la.vector_norm(a, axis=(2, 0), ord=$)", 0, 0.5, 1, 2, 3, -1, *INF),
    *cases([(2, 3, 4)], "la.norm(a, $, (2, 0))", "'fro'", "'nuc'", 1, -1, 2, -2, *INF),
    *cases([(3, 2)], "la.norm(a, 2, keepdims=True), la.norm(a, 1), la.norm(a[0], 3)"),
    *(
        case
        for name, x in zip(
            ("fft", "ifft", "irfft", "hfft", "rfft", "ihfft"),
            ("a", "a", "a", "a", "a.real", "a.real"),
            strict=True,
        )
        for case in cases(
            [(4, 5)],
            f"np.fft.{name}({x}, $)",
            "3, 0, 'forward'",
            "4, norm='ortho'",
            "11, 0, 'backward'",
        )
    ),
    *cases([(3, 4, 2)], "np.fft.$, (2, 5), (1, 0))", "fftn(a", "ifftn(a", "irfftn(a"),
    *cases([(3, 4, 2)], "np.fft.$)", "rfftn(a.real, (4, 3), (2, 1)", "fftn(a, axes=(0, 0)"),
    *cases([(5, 2), (5,)], "np.gradient(a, $, axis=0)", "b[0].real", "knots(b), edge_order=2"),
    *cases([(2,)], "np.gradient(a)"),
    *cases([(4, 2), (4, 2)], "np.trapezoid(a, $, axis=0)", "b", "b[:, 0]", "dx=b[0, 0]"),
    *cases([(9,), (4,), (4,)], "np.interp(3 * a.real, knots(b) - 2, $)", "c", "c.real, a[0].real"),
    *cases([(9,), ()], "np.interp(a.real, [-0.2, 0.1], [1, 3], right=b.real)"),
    *cases([(9,), (4,), (4,), ()], "np.interp(3 * a.real, b.real, c, period=d.real)"),
    *cases([(9,), ()], "np.unwrap(3 * a.real, period=1 + b.real**2)"),
    *(
        case
        for name, mode in itertools.product(("convolve", "correlate"), ("full", "same", "valid"))
        for case in cases([(5,), (4,)], f"np.{name}($, '{mode}')", "a, b", "b, a")
    ),
    *cases([(3, 2), (4, 1)], "np.polyval(a, b), np.polyval(a[:1, 0], b)"),
    *cases([(4,)], "np.vander(a, $)", 0, 1, "3, True"),
    *cases([(5,), (3,)], "$", "np.polymul(a, b)", "np.polydiv(a, b)", "np.polydiv(b, a)"),
    *cases([(3, 3)], "tt.poly($)", "a", "a[0]"),
    *cases([(6,), (6, 2), (6,)], "np.polyfit(a, b, 2, w=c.real, $)", "full=True", "cov=True"),
]


def function_of(expression):
    code = compile(expression, "case", "eval")
    return lambda *arrays: eval(code, {**globals(), **dict(zip("abcd", arrays, strict=False))})


def samples(shapes, dtype, seed=0):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(size=(2, *shape)) for shape in shapes]
    return [np.asarray(x + 1j * y if dtype is complex else x, dtype) for x, y in parts]


def leaves(results):
    return [y for x in results for y in leaves(x)] if isinstance(results, tuple) else [results]


def inner(arrays, weights):
    first, *rest = ((x * w.conj()).sum() for x, w in zip(arrays, weights, strict=True))
    return sum(rest, first).real


def weighted_sum(function, arrays):
    """A real function of all the results. On local arrays it is NumPy that computes it."""
    weights = samples([np.shape(y) for y in leaves(function(*arrays))], complex, seed=9)
    return lambda *xs: inner(leaves(function(*xs)), weights)


def gradient_of_squares(function, *arrays):
    def loss(*xs):
        return sum((abs(y + 1) ** 2).sum() for y in leaves(function(*xs)))

    return tt.grad(loss, range(len(arrays)))(*arrays)


@pytest.mark.parametrize(("expression", "shapes"), CASES, ids=[e for e, _ in CASES])
@pytest.mark.large
def test_agrees_with_differences(expression, shapes):
    """Moving all inputs at once takes a third of the ops that `tt.check_gradients` does."""
    function = function_of(expression)

    def differences(f, arrays, steps):
        pairs = list(zip(arrays, steps, strict=True))
        ahead, behind = (f(*(x + h * step for x, step in pairs)) for h in (1e-6, -1e-6))
        return (float(ahead) - float(behind)) / 2e-6

    def slope(f, arrays, steps):
        return inner(tt.grad(f, range(len(arrays)))(*arrays), steps)

    def check(f, arrays, steps):
        wanted = differences(f, arrays, steps)
        assert_allclose(float(slope(f, arrays, steps)), wanted, rtol=1e-6, atol=1e-7)

    for dtype in (float, complex):
        arrays, first, second = (samples(shapes, dtype, seed) for seed in range(3))
        loss = weighted_sum(function, arrays)
        check(loss, arrays, first)
    check(lambda *xs: slope(loss, xs, first), arrays, second)


def with_unknown_lengths(x, axes):
    """In a trace, only the server knows how much a mask keeps."""
    for axis in axes:
        x = x[(*[slice(None)] * axis, tt.ones(x.shape[axis], bool))]
    return x


@pytest.mark.parametrize(
    ("expression", "shapes", "axes"),
    [
        ("a @ b[0], a[0] @ b, a @ b", [(2, 3, 3), (2, 3, 3)], [0]),
        ("np.einsum('iij,jk->k', a, b[0]), np.inner(a, b.mT)", [(3, 3, 2), (1, 2, 4)], [0, 1, 2]),
        ("la.cholesky(positive(a)), la.det(a), la.slogdet(a), la.inv(a)", [(2, 3, 3)], [0]),
        ("la.eigh(a), la.eigvals(a), la.eig(a), la.cond(a, 1)", [(2, 3, 3)], [0]),
        ("la.qr(a, 'complete'), svd_invariants(a, 2), la.pinv(a, 0.5)", [(2, 4, 2)], [0]),
        ("la.qr(a, 'complete'), svd_invariants(a, 2), la.pinv(a, 0.5)", [(4, 2)], [0]),
        ("la.qr(a), svd_invariants(a, 2), la.norm(a, 2), la.norm(a, 1)", [(2, 4)], [0, 1]),
        ("la.lstsq(a, b)", [(5, 2), (5,)], [0]),
        ("np.fft.rfft(a), np.fft.irfft(a, 5), np.fft.fftn(a, (3, 3), (0, 1))", [(2, 5)], [0, 1]),
        ("np.convolve(a, b, 'valid'), np.correlate(a, b, 'same')", [(2,), (5,)], [0]),
        ("np.polyval(a, b), np.polymul(a, b), np.polydiv(a, b), tt.poly(a)", [(4,), (2,)], [0]),
        ("np.interp(a, knots(a), b), np.gradient(b, knots(a))", [(4,), (4,)], [0]),
        ("np.polyfit(a, b, 1, cov=True), np.vander(a)", [(4,), (4,)], [0]),
    ],
)
@pytest.mark.large
def test_lengths_may_be_unknown(expression, shapes, axes):
    results = function_of(expression)

    @tt.function
    def traced(*arrays):
        hidden = [with_unknown_lengths(x, axes) for x in arrays]
        assert None in hidden[0].shape
        return gradient_of_squares(results, *hidden)

    arrays = samples(shapes, float)
    for got, wanted in zip(traced(*arrays), gradient_of_squares(results, *arrays), strict=True):
        assert_allclose(got.resolve(), wanted.resolve(), rtol=1e-8, atol=1e-10)


def ops_of_gradient(function, *arrays):
    """The name and the results' dtypes of each op that the backward pass runs."""
    ran = []

    class Spy:
        def observe(self, op, attrs, operands, outputs, rule=None):
            ran.append((op.name, [y.spec.dtype for y in outputs]))

        def tracks(self, x):
            return False

    arrays = [tt.asarray(x) for x in arrays]
    with tt.GradientTape() as tape:
        tape.watch(arrays)
        y = function(*arrays)
    seed = tt.ones_like(y)
    token = dispatch.active_tapes.set((Spy(),))
    try:
        tape.gradient(y, arrays, seed)
    finally:
        dispatch.active_tapes.reset(token)
    return ran


@pytest.mark.parametrize(
    ("flip_a", "flip_b", "of_a", "of_b"),
    [
        (False, False, [[24, 15, 6]], [[12], [15], [18]]),
        (False, True, [[18, 15, 12]], [[12, 15, 18]]),
        (True, False, [[24], [15], [6]], [[6], [15], [24]]),
        (True, True, [[18], [15], [12]], [[6, 15, 24]]),
    ],
)
def test_matmul_with_transposes(ctx, flip_a, flip_b, of_a, of_b):
    def product(a, b):
        return ctx.execute("matmul", a, b, transpose_a=flip_a, transpose_b=flip_b)[0]

    a = np.arange(1.0, 10).reshape(3, 3)
    found = tt.grad(lambda a, b: product(a, b).sum(), (0, 1))(a, 10 - a)
    for g, wanted in zip(found, (of_a, of_b), strict=True):
        assert_array_equal(g.resolve(), np.broadcast_to(wanted, (3, 3)))
    assert [name for name, _ in ops_of_gradient(product, a, 10 - a)] == ["matmul", "matmul"]
    for shapes in ([(2, 3), (3, 4)], [(5, 2, 3), (3, 4)], [(2, 3), (5, 3, 4)]):
        a, b = samples(shapes, complex)
        tt.check_gradients(product, a.mT if flip_a else a, b.mT if flip_b else b)


@pytest.mark.parametrize(
    "expression",
    [
        *("la.cholesky(positive(a))", "la.qr(a[:, :2], 'complete').Q", "la.svd(a[:2]).Vh"),
        *("la.eigh(a)[1]", "tt.linalg.eig(a)[1]", "tt.linalg.eigvals(a)", "la.det(a)"),
        *("la.slogdet(a)[1]", "tt.linalg.pinv(a)", "la.lstsq(a, a[0])[0]", "la.cond(a, 1)"),
        *("la.lstsq(a[:, :2], a[0])[1]", "la.norm(a, 2)", "la.norm(a, 3, 0)", "la.norm(a)"),
        *("np.fft.irfft(a)", "np.fft.rfft2(a)", "np.gradient(a, knots(a[0]), axis=0)"),
        *("np.gradient(a[0], 0.5)", "np.trapezoid(a)", "np.polyval(a[0], a)"),
        *("np.einsum('ii,ij', a, a)", "np.correlate(a[0], a[1], 'same')"),
    ],
)
def test_single_precision_is_kept_all_the_way(expression):
    ran = ops_of_gradient(function_of(expression), *samples([(3, 3)], np.float32))
    assert ran
    assert not [name for name, dtypes in ran if {np.dtype("f8"), np.dtype("c16")} & set(dtypes)]


def test_the_gradient_of_det_does_not_wait(ctx):
    x, before = tt.eye(3), ctx.stats().round_trips
    g = tt.grad(la.det)(x)
    assert ctx.stats().round_trips == before
    assert_allclose(g.resolve(), np.eye(3))


def cofactors(x):
    def signed_minor(i, j):
        return (-1) ** (i + j) * la.det(np.delete(np.delete(x, i, 0), j, 1))

    return np.array([[signed_minor(i, j) for j in range(len(x))] for i in range(len(x))])


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("n", [1, 2, 4])
def test_det_at_every_rank(n, dtype):
    a, b = samples([(n, n)] * 2, dtype)
    exact = [np.diag(np.arange(n) < rank) for rank in range(n + 1)]
    stack = np.array(exact + [a[:, :rank] @ b[:rank] for rank in range(n + 1)])
    of_det = tt.grad(lambda x: la.det(x).real.sum())
    assert_allclose(of_det(stack).resolve(), np.conj([cofactors(x) for x in stack]), atol=1e-12)
    [step] = samples([stack.shape], dtype, seed=1)
    curvature = tt.grad(lambda x: (of_det(x).conj() * step).real.sum())(stack)
    ends = zip(stack + 1e-5 * step, stack - 1e-5 * step, strict=True)
    wanted = [(cofactors(ahead) - cofactors(behind)) / 2e-5 for ahead, behind in ends]
    assert_allclose(curvature.resolve(), np.conj(wanted), atol=1e-7)


@pytest.mark.parametrize("expression", ["la.slogdet(a)[1]", "la.cond(a, 1)"])
def test_a_singular_matrix_spoils_only_its_own_gradient(expression):
    function, regular = function_of(expression), np.array([[2.0, 1], [0.5, 3]])
    of_sum = tt.grad(lambda a: function(a).sum())
    first, second = of_sum(np.array([regular, np.ones((2, 2))])).resolve()
    assert_allclose(first, of_sum(regular).resolve())
    assert np.isnan(second).all()


@pytest.mark.parametrize(
    "values",
    [
        *("la.eigvalsh(a)", "la.eigh(a)[0]", "la.eigvals(a)", "la.eig(a)[0]"),
        *("la.svdvals(a)", "la.svd(a).S"),
    ],
)
def test_repeated_values_have_a_gradient(values):
    x = np.diag([2.0, 2, 0, 0])
    [g] = gradient_of_squares(lambda a: function_of(values)(a) - 1, x)
    assert_allclose(g.resolve(), 2 * x)


def test_a_vector_has_a_gradient_though_other_values_repeat():
    x = np.diag([1.0, 1, 3])
    tt.check_gradients(lambda a: projectors(la.eigh(a)[1])[..., -1], x)
    tt.check_gradients(lambda a: projectors(la.svd(a).U)[..., 0], x)


def test_results_that_are_smooth_at_the_identity():
    tt.check_gradients(lambda a: (usv := la.svd(a)).U @ usv.Vh, np.eye(3))
    tt.check_gradients(lambda a: (tt.linalg.pinv(a), la.det(a)), np.eye(3), order=2)


@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("la.eigh(a)[1].real[1]", np.array([[2, 1j], [1 - 1j, 3]])),
        ("la.svd(a).U.imag[1]", np.array([[2, 1j], [1 - 1j, 3]])),
        ("la.svd(a).U[0, 2]", np.array([[1.0], [2], [3]])),
        ("la.eigh(a)[1][0, 1]", np.eye(2)),
        ("((e := la.eigh(a))[1] * np.exp(e[0]) @ e[1].T)[0, 1]", np.eye(2)),
    ],
)
def test_a_result_that_depends_on_lapacks_choice_has_no_gradient(expression, x):
    g = tt.grad(lambda a: function_of(expression)(a).sum())(x)
    with pytest.raises(tt.Error, match="has no gradient here"):
        g.resolve()


def test_eig_follows_the_phase_that_numpy_gives():
    tt.check_gradients(la.eig, *samples([(4, 4)], complex), order=2)


def test_eigvals_of_a_large_matrix_keep_their_order():
    [x] = samples([(200, 200)], float)
    g = tt.grad(lambda a: (tt.linalg.eigvals(a) ** 3).sum().real)(x)
    assert_allclose(g.resolve(), 3 * (x @ x).T, atol=1e-7)


@pytest.mark.parametrize("order", [None, 0, 0.5, 1, 2, 3, -1, np.inf, -np.inf])
def test_a_vector_norm_has_no_gradient_at_zero(order):
    x = np.array([[0.0, 0, 0], [0, 2, -1]])
    g = tt.grad(lambda a: la.norm(a, order, 1).sum())(x).resolve()
    assert_array_equal(g[x == 0], 0)
    assert np.isfinite(g).all()


@pytest.mark.parametrize("order", ["fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf])
def test_a_matrix_norm_has_no_gradient_at_zero(order):
    assert_array_equal(tt.grad(la.norm)(np.zeros((2, 3), complex), order).resolve(), 0)


def test_ties_share_a_norms_gradient():
    assert_allclose(tt.grad(la.norm)(np.array([2.0, -2, 1]), np.inf).resolve(), [0.5, -0.5, 0])
    assert_allclose(tt.grad(la.norm)(np.eye(2), 2).resolve(), np.eye(2) / 2)


@pytest.mark.filterwarnings("ignore:Arrays of 2-dimensional vectors")
@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) >= "2.5.0", reason="NumPy refuses them")
@pytest.mark.parametrize("shapes", [[(4, 2), (2,)], [(4, 2), (3,)], [(3,), (4, 2)]])
def test_cross_in_a_plane(shapes):
    tt.check_gradients(np.cross, *samples(shapes, complex), order=2)


def test_interp_on_and_beyond_its_knots():
    x = np.array([-np.inf, 0, 1, 3, 4, np.inf])
    of_sum = tt.grad(lambda *arrays: np.interp(*arrays).sum(), (0, 2))
    slopes, weights = tt.resolve(*of_sum(x, np.array([0, 1, 3]), np.array([0.0, 2, 3])))
    assert_array_equal(slopes, [0, 2, 0.5, 0.5, 0, 0])
    assert_array_equal(weights, [2, 1, 3])
    slopes, weights = tt.resolve(*of_sum(x, np.array([1.0]), np.array([5.0])))
    assert_array_equal(slopes, 0)
    assert_array_equal(weights, [6])


def test_polynomials_at_zero():
    p, x = np.array([2.0, -1, 3]), np.array([0.0, -2])
    tt.check_gradients(lambda p, x: (np.polyval(p, x), np.vander(x, 4)), p, x, order=2)


def test_polymul_lines_up_with_a_leading_zero():
    g = tt.grad(lambda a: np.polymul(a, [1, 2]) @ np.array([1, 10, 100]))(np.array([0.0, 1, 3]))
    assert_array_equal(g.resolve(), [2, 21, 210])


@pytest.mark.parametrize(
    "expression",
    [
        *("la.det(a)", "la.svd(a)", "la.qr(a)", "la.eig(a)", "la.eigvals(a)", "la.eigh(a)"),
        *("la.pinv(a, 0.1)", "la.norm(a)", "la.norm(a, 'nuc')", "la.lstsq(a, a)", "a @ a"),
    ],
)
def test_an_empty_matrix(expression):
    [g] = gradient_of_squares(function_of(expression), np.zeros((0, 0)))
    assert g.resolve().shape == (0, 0)


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("la.qr(a, 'raw')", "mode 'raw'"),
        ("np.fft.rfftn(a, axes=(0, 0))", "repeats and resizes"),
        ("tt.roots(a[0])", "roots has no gradient rule"),
    ],
)
def test_what_has_no_gradient_says_so(expression, cause):
    with pytest.raises(tt.Error, match=cause):
        gradient_of_squares(function_of(expression), *samples([(4, 4)], float))
