"""Calls in which a library would take a handle for something else, beside the same on ndarrays."""

import numpy as np
import pytest

import teletensor as tt
from support import EXHAUSTIVE, run_python

pytestmark = pytest.mark.usefixtures("shared_ctx")
pytest.importorskip("sklearn", minversion="1.9")
pytest.importorskip("scipy", minversion="1.17")
xr, pd = pytest.importorskip("xarray"), pytest.importorskip("pandas", minversion="3")

from scipy import ndimage, optimize, signal, stats  # noqa: E402
from scipy.linalg import blas  # noqa: E402
from sklearn import impute, metrics, preprocessing  # noqa: E402
from sklearn.utils import extmath  # noqa: E402

DATA = np.random.default_rng(0).normal(size=(6, 3))
GAPPY = np.where(DATA > 1, np.nan, DATA)
MASK = DATA[:, 0] > 0
POINTS = xr.DataArray([0, 2], dims="point")


def cases(name, **values):
    return pytest.mark.parametrize(name, values.values(), ids=values)


@cases(
    "key",
    lists=([0, 2], [1, 2]),
    masks=(MASK, DATA[0] > 0),
    number_and_list=(0, slice(None), [0, 1, 2]),
    points=(POINTS, POINTS),
    element=(1, 1, 1),
)
def test_xarray_reads_and_writes_the_same_elements(key):
    def run(make):
        cube = xr.DataArray(make(np.arange(54.0).reshape(6, 3, 3)), dims=("t", "y", "x"))
        part = cube[key]
        cube[key] = -np.arange(part.size).reshape(part.shape)
        part += 100  # of a view, this reaches the cube
        return cube, part

    for result, expected in zip(run(tt.asarray), run(np.copy), strict=True):
        assert isinstance(result.data, tt.TensorHandle)
        xr.testing.assert_identical(result.as_numpy(), expected)


def test_scikit_learns_utilities_lose_no_step_of_their_work():
    with pytest.raises(ValueError, match="read-only"):
        extmath.softmax(tt.asarray(DATA), copy=False)


def test_xarrays_values_take_no_write():
    with pytest.raises(ValueError, match="read-only"):
        xr.DataArray(tt.asarray(DATA)).values[0] = 1


def assigned(table, how, key, value):
    (getattr(table, how) if how else table)[key] = value
    return table


@cases(
    "call",
    iloc=lambda t, a: t.iloc[a(MASK)],
    iloc_columns=lambda t, a: t.iloc[:, a(DATA[0] > 0)],
    loc=lambda t, a: t.loc[a(MASK), ["a"]],
    rows=lambda t, a: t[a(MASK)],
    index=lambda t, a: t.index[a(MASK)].to_frame(),
    mask_write=lambda t, a: assigned(t, "loc", (a(MASK), "a"), 0),
    block_write=lambda t, a: assigned(t, "iloc", (a([0, 3]), a([1, 2])), 0),
    scalar_column=lambda t, a: assigned(t, "", "z", a(GAPPY).mean()),
    own_column=lambda t, a: assigned(assigned(t, "", "z", a(DATA[:, 0])), "loc", (0, "z"), 1),
    typed_cells=lambda t, a: pd.Series([a(DATA).max(), a(GAPPY).max()], dtype=float).to_frame(),
    own_frame=lambda t, a: assigned(pd.DataFrame(a(DATA)), "iloc", (0, 0), 1),
    own_series=lambda t, a: assigned(pd.Series(a(DATA[0]).copy()), "", 0, 1).to_frame(),
)
def test_pandas_gives_the_same_table(call):
    result, expected = (
        call(pd.DataFrame(DATA, columns=list("abc")), make) for make in (tt.asarray, np.array)
    )
    pd.testing.assert_frame_equal(result, expected)


@cases(
    "call",
    get=lambda s, i: s.get(i),
    contains=lambda s, i: i in s,
    write=lambda s, i: assigned(s, "", i, 0),
    loc_write=lambda s, i: assigned(s.to_frame(), "loc", i, 0),
    cells=lambda s, i: pd.Series([i / 2, i / 3]),
    records=lambda s, i: pd.DataFrame([{"loss": i / 2}]),
    mapped=lambda s, i: s.map(lambda number: i * number),
    aggregated=lambda s, i: s.groupby([0, 0, 1]).agg(lambda group: i / 2),
)
def test_pandas_is_refused_a_handle_as_a_label_or_a_cell(call):
    series = pd.Series(DATA[0])
    with pytest.raises(tt.Error, match=r"item\(\)"):
        call(series, tt.asarray(DATA[0]).argmax())
    assert series.tolist() == DATA[0].tolist()


@cases(
    "call",
    omit=lambda x: stats.ttest_ind(x * 2, x, nan_policy="omit").pvalue,
    one_sample=lambda x: stats.skew(x, axis=1, nan_policy="omit"),
    flattened=lambda x: stats.skew(x, axis=None, nan_policy="omit"),
    propagate=lambda x: stats.kruskal(x, x + 1).statistic,
)
def test_scipy_keeps_its_nan_policy(call):
    np.testing.assert_allclose(np.asarray(call(tt.asarray(GAPPY))), call(GAPPY), atol=1e-12)


def test_scipy_raises_for_nan_and_stays_on_the_server_without():
    with pytest.raises(ValueError, match="contains nan"):
        stats.skew(tt.asarray(GAPPY), nan_policy="raise")
    assert isinstance(stats.skew(tt.asarray(DATA), nan_policy="omit"), tt.TensorHandle)


@cases(
    "call",
    filter=lambda x: ndimage.gaussian_filter(x, 1, output=x),
    label=lambda x: ndimage.label(x > 0, output=x.astype(int)),
    erosion=lambda x: ndimage.binary_erosion(x > 0, output=x > 1),
    distances=lambda x: ndimage.distance_transform_edt(x > 0, distances=x),
    axpy=lambda x: blas.daxpy(x[0], x[1]),
    rank_one=lambda x: blas.dger(1, DATA[0], DATA[:, 0], a=x.T, overwrite_a=True),
    normalize=lambda x: preprocessing.normalize(x, copy=False),
    scaler=lambda x: preprocessing.StandardScaler(copy=False).fit_transform(x),
    imputer=lambda x: impute.SimpleImputer(copy=False).fit_transform(x),
)
def test_a_librarys_output_is_refused(call):
    with pytest.raises(tt.Error, match=r"x\[...\] = result"):
        call(tt.asarray(DATA))


def test_an_output_beside_a_local_input_is_refused(server):
    code = """
import numpy as np, pytest, teletensor as tt
from scipy import ndimage
image, out = np.eye(3), tt.zeros((3, 3))
for call in ("binary_erosion(image, output=out)", "distance_transform_edt(image, distances=out)",
             "morphological_gradient(image, 2, output=out)"):
    with pytest.raises(tt.Error, match="cannot write into a handle"):
        eval("ndimage." + call)
assert ndimage.find_objects(tt.asarray([0, 1])) == [(slice(1, 2),)]
assert ndimage.mean(image, image > 0, tt.asarray([1])) == [1]
"""
    result = run_python(code, env={"SCIPY_ARRAY_API": "", "TELETENSOR_ADDRESS": server.url})
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.skipif(np.lib.NumpyVersion(np.__version__) < "2.4.0", reason="it reads any `dtype`")
def test_an_output_is_not_taken_for_a_dtype():
    with pytest.raises(ValueError, match="no dtype"):
        np.empty(DATA.shape, tt.zeros(DATA.shape, int))  # as ndimage.label does with it


def test_a_series_that_would_share_a_handles_memory_takes_no_write():
    series = pd.Series(tt.asarray(DATA[0]), copy=False)
    with pytest.raises(ValueError, match="read-only"):
        series[0] = 1


@cases(
    "call",
    sosfilt=lambda x: signal.sosfilt(x.T[:1] / x[3, 0], x[:, 1]),
    isotonic=lambda x: optimize.isotonic_regression(x[:, 0]).x,
    chi2=lambda x: metrics.pairwise.chi2_kernel(abs(x)),
    scale=preprocessing.scale,
)
def test_routines_that_take_no_read_only_array_work(call):
    np.testing.assert_allclose(np.asarray(call(tt.asarray(DATA))), call(DATA))


@pytest.mark.skipif(not EXHAUSTIVE, reason="torch takes seconds to import")
def test_torch_copies_a_handle_only_when_it_would_copy_an_ndarray():
    torch, x = pytest.importorskip("torch"), tt.asarray(DATA)
    with pytest.raises(tt.Error, match="no read-only tensors"):
        torch.as_tensor(x)
    with pytest.raises(tt.Error, match="no read-only tensors"):
        torch.from_dlpack(x)
    assert torch.tensor(x).tolist() == DATA.tolist()
    assert torch.from_dlpack(x, copy=True).tolist() == DATA.tolist()
