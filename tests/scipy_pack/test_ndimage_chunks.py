"""Filters, and any pack's ops that can be cut, on arrays that do not fit the server."""

import numpy as np
import pytest

import teletensor as tt
from support import Server, block_pack, images, interrupted_after
from support.images import MODES, assert_same, evaluate, expect
from teletensor.scipy import ndimage

pytestmark = pytest.mark.usefixtures("shared_ctx")

LIMIT = 8 << 20
ARRAYS = images.images((1000, 1100))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for name, x in ARRAYS.items():
        np.save(folder / f"{name}.npy", x)
    flags = "--memory-limit", str(LIMIT), "--spill-limit", "400MiB", "--root", f"data={folder}"
    with Server(*flags, env=block_pack.install(folder)) as running:
        yield running


def check(code):
    assert ARRAYS["x"].nbytes > LIMIT
    handles = {name: tt.load(f"data/{name}.npy") for name in ARRAYS}
    assert_same(evaluate(code, ndimage, handles), expect(code, ARRAYS))


def test_a_filter_works_in_chunks():
    check("nd.gaussian_filter(x, 1, mode=['wrap', 'mirror'])")


@pytest.mark.large
@pytest.mark.parametrize(
    "code",
    [
        *(f"nd.convolve(x, w, mode='{mode}', cval=2, origin=(1, -2))" for mode in MODES[:5]),
        "nd.uniform_filter(x, (4, 5), mode='wrap')",
        "nd.maximum_filter(np.where(x < 2, x, np.nan), 4)",
        "nd.sobel(x.reshape(10, 100, -1)), nd.median_filter(x.ravel(), 5)",
        "nd.binary_dilation(x * m, iterations=2, mask=x - x[0].round()), nd.spline_filter1d(u)",
        "nd.gaussian_filter(x, 1, output=x) is x, x",
    ],
)
def test_chunks_give_scipys_bits(code):
    check(code)


@pytest.mark.parametrize(
    ("code", "error", "cause"),
    [
        ("nd.uniform_filter1d(x.ravel(), 3)", MemoryError, "a lane"),
        ("nd.label(x)", MemoryError, "elementwise, or a filter"),
        ("nd.grey_opening(np.where(x < 3, x, np.nan), 3)", NotImplementedError, "NaN"),
        ("nd.sobel(x, mode='other')", RuntimeError, "sobel: boundary mode"),
    ],
)
def test_the_rest_is_refused(code, error, cause):
    with pytest.raises(error, match=cause):
        evaluate(code, ndimage, {"x": tt.load("data/x.npy")}).resolve()


@pytest.mark.large
def test_a_packs_ops_work_in_chunks(shared_ctx):
    x, handle, ops = ARRAYS["x"], tt.load("data/x.npy"), shared_ctx.ops
    assert_same(ops.polar(handle, handle[0], 3), block_pack.polar(x, x[0], 3))
    assert_same(ops.echo(handle, x[0, :3]), block_pack.echo(x, x[0, :3]))
    with pytest.raises(ValueError, match=r"root: \d+ are negative"):
        ops.root(handle).resolve()


def test_an_endless_block_can_be_stopped(ctx):
    x = tt.load("data/x.npy")
    with interrupted_after(0.2):
        ctx.ops.endless(x).resolve()
    assert x[0, 0].item() == ARRAYS["x"][0, 0]
