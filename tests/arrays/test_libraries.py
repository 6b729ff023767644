"""Other libraries' code on handles: NumPy's results, with the bulk of them still on the server."""

import io

import numpy as np
import pytest

import teletensor as tt
from support import on_the_server

pytestmark = pytest.mark.usefixtures("shared_ctx")
# Python 3.10 gets older ones, with less support for the Array API.
sklearn = pytest.importorskip("sklearn", minversion="1.9")
pytest.importorskip("scipy", minversion="1.17")
xr, pd = map(pytest.importorskip, ("xarray", "pandas"))

import einops.array_api as einops  # noqa: E402
from matplotlib.figure import Figure  # noqa: E402
from scipy import fft, integrate, special, stats  # noqa: E402
from sklearn import decomposition, linear_model, metrics, model_selection  # noqa: E402
from sklearn import preprocessing as prep  # noqa: E402
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis  # noqa: E402
from sklearn.mixture import GaussianMixture  # noqa: E402
from sklearn.naive_bayes import GaussianNB  # noqa: E402
from sklearn.pipeline import make_pipeline  # noqa: E402

rng = np.random.default_rng(0)
LABELS = rng.integers(3, size=240)
DATA = rng.normal(size=(240, 6)) + rng.normal(size=(3, 6))[LABELS]
TARGET = DATA @ rng.normal(size=6) + rng.normal(size=240)
GAPPY = np.where(rng.random((24, 5, 4)) < 0.1, np.nan, rng.normal(size=(24, 5, 4)))


def check(compute, *arrays, rtol=1e-9):
    with on_the_server():
        expected, result = compute(*map(np.copy, arrays)), compute(*map(tt.asarray, arrays))
    assert isinstance(result, tt.TensorHandle) or np.ndim(expected) == 0
    np.testing.assert_allclose(np.asarray(result), expected, rtol, rtol, strict=True)


def cases(**functions):
    return pytest.mark.parametrize("compute", functions.values(), ids=functions)


def fitted(method, *steps):
    return lambda x, y, _: getattr(sklearn.clone(make_pipeline(*steps)).fit(x, y), method)(x)


@cases(
    pipeline=fitted(
        "predict", prep.StandardScaler(), decomposition.PCA(3), LinearDiscriminantAnalysis()
    ),
    pca=fitted("transform", decomposition.PCA(3, svd_solver="full")),
    randomized_pca=fitted(
        "transform",
        decomposition.PCA(
            2, svd_solver="randomized", power_iteration_normalizer="QR", random_state=0
        ),
    ),
    lda=fitted("predict_proba", LinearDiscriminantAnalysis()),
    logistic=fitted("predict_proba", prep.MinMaxScaler(), linear_model.LogisticRegression()),
    ridge_classifier=fitted("predict", linear_model.RidgeClassifierCV()),
    bayes=fitted("predict_proba", GaussianNB()),
    mixture=fitted("predict", GaussianMixture(3, init_params="random", random_state=0)),
    features=fitted("transform", prep.Normalizer(), prep.PolynomialFeatures(2)),
    ridge=lambda x, _, t: linear_model.Ridge(solver="svd").fit(x, t).predict(x),
    encoder=lambda x, y, _: prep.LabelEncoder().fit_transform(7 - 2 * y),
    split=lambda x, y, _: model_selection.train_test_split(x, y, random_state=0, stratify=y)[0],
    search=lambda x, _, t: (
        model_selection.GridSearchCV(linear_model.Ridge(solver="svd"), {"alpha": [0.1, 100]}, cv=3)
        .fit(x, t)
        .predict(x)
    ),
    accuracy=lambda x, y, _: metrics.accuracy_score(y, x[:, :3].argmax(1)),
    f1=lambda x, y, _: metrics.f1_score(y, x[:, :3].argmax(1), average=None),
    confusion=lambda x, y, _: metrics.confusion_matrix(y, x[:, :3].argmax(1)),
    log_loss=lambda x, y, _: metrics.log_loss(y, special.softmax(x[:, :3], axis=1)),
    auc=lambda x, y, _: metrics.roc_auc_score(y == 1, x[:, 0]),
    r2=lambda x, _, t: metrics.r2_score(t, x[:, 0]),
    median_error=lambda x, _, t: metrics.median_absolute_error(t, x[:, 0]),
    kernel=lambda x, *_: metrics.pairwise.rbf_kernel(x),
    cosine=lambda x, *_: metrics.pairwise.cosine_similarity(x),
)
@pytest.mark.large
def test_scikit_learn(compute):
    with sklearn.config_context(array_api_dispatch=True):
        check(compute, DATA, LABELS, TARGET, rtol=1e-6)


@cases(
    fft=lambda x: fft.ifft(fft.fft(x, axis=0) * 2, n=100, axis=0),
    rfftn=lambda x: fft.fftshift(fft.irfftn(fft.rfftn(x))),
    dct=fft.dct,
    logsumexp=lambda x: special.logsumexp(x, axis=1, b=abs(x)),
    log_softmax=lambda x: special.log_softmax(x, axis=0),
    erf=special.erf,
    expit=special.expit,
    gammaln=lambda x: special.gammaln(abs(x)),
    zscore=stats.zscore,
    skew=stats.skew,
    describe=lambda x: stats.describe(x).kurtosis,
    entropy=lambda x: stats.entropy(abs(x)),
    quantile=lambda x: stats.quantile(x, 0.3),
    rankdata=lambda x: stats.rankdata(x.round(), axis=0),
    t_test=lambda x: stats.ttest_ind(x[:100], x[100:]).pvalue,
    pearson=lambda x: stats.pearsonr(x[:, :3], x[:, 3:]).statistic,
    trapezoid=lambda x: integrate.trapezoid(x, dx=0.5, axis=0),
    cumulative=lambda x: integrate.cumulative_trapezoid(x, initial=0),
    tanhsinh=lambda x: integrate.tanhsinh(lambda t: t * t, x[0], x[1]).integral,
)
def test_scipy(compute):
    check(compute, DATA)


@cases(
    rearrange=lambda x: einops.rearrange(x, "(a b) h w -> b (h a) w", a=2),
    reduce=lambda x: einops.reduce(x, "t h (w 2) -> w t", "max"),
    repeat=lambda x: einops.repeat(x, "t h w -> t (h 2) w c", c=3),
    pack=lambda x: einops.pack([x, x[:, 0]], "t * w")[0],
)
def test_einops(compute):
    check(compute, GAPPY)


@cases(
    mean=lambda a: a.mean("time"),
    spread=lambda a: a.std(["y", "x"], ddof=1) + a.max(["y", "x"]) - a.count(["y", "x"]),
    median=lambda a: a.median("time"),
    quantile=lambda a: a.quantile([0.1, 0.9], "time"),
    handle_first=lambda a: (a.data * a - a.data[0, 0]).mean("time"),
    any=lambda a: np.any(a > 1, axis=0),
    argmax=lambda a: a.argmax("time"),
    cumsum=lambda a: a.cumsum("time"),
    where=lambda a: a.where(a > 0, -a).fillna(0).clip(0.1, 1),
    select=lambda a: a.sel(time=[3, 1]).isel(x=slice(None, None, -1)).T,
    groupby=lambda a: a.groupby("season").mean(),
    anomaly=lambda a: a.groupby("season") - a.groupby("season").mean(),
    weighted=lambda a: a.weighted(np.cos(a.y / 5)).mean(["y", "x"]),
    rolling=lambda a: a.rolling(time=3, center=True).mean(),
    coarsen=lambda a: a.coarsen(time=4).sum(),
    shift=lambda a: a.shift(time=2) - a.roll(x=1),
    diff=lambda a: np.exp(a.diff("time")),
    concat=lambda a: xr.concat([a, a * 2], "run").stack(cell=["y", "x"]),
    dot=lambda a: xr.dot(a.fillna(0), a.fillna(1), dim="time"),
)
def test_xarray(compute):
    coords = {"time": range(24), "season": ("time", np.arange(24) % 4), "y": range(5)}
    check(lambda x: compute(xr.DataArray(x, coords, ("time", "y", "x"))).data, GAPPY)


def plotted(draw):
    def plot(x):
        figure = Figure(figsize=(1, 1))
        draw(figure.subplots(), x)
        figure.savefig(image := io.BytesIO(), format="raw")
        return np.frombuffer(image.getvalue(), np.uint8)

    return plot


@cases(
    series=lambda x: pd.Series(x[:, 0]).to_numpy(),
    frame=lambda x: pd.DataFrame(x).to_numpy(),
    column=lambda x: pd.DataFrame({"a": x[:, 0]}).to_numpy(),
    new_column=lambda x: pd.DataFrame(index=range(240)).assign(a=x[:, 0]).to_numpy(),
    plot=plotted(lambda axes, x: axes.plot(x[:, 0])),
    hist=plotted(lambda axes, x: axes.hist(x[:, 0])),
    imshow=plotted(lambda axes, x: axes.imshow(x)),
    scatter=plotted(lambda axes, x: axes.scatter(x[:, 0], DATA[:, 1], c=DATA[:, 2])),
    contour=plotted(lambda axes, x: axes.contourf(x)),
)
def test_pandas_and_matplotlib_convert_in_one_transfer(ctx, compute):
    x = tt.asarray(DATA)
    before = ctx.stats().round_trips
    np.testing.assert_array_equal(compute(x), compute(DATA), strict=True)
    assert ctx.stats().round_trips == before + 1


@cases(
    scalar=lambda x, s: x.mean() - s,
    array=lambda x, s: x * s,
    power=lambda x, s: abs(x) ** s,
    comparison=lambda x, s: x[0] < s,
)
def test_a_series_on_the_right_keeps_its_labels(compute):
    series = pd.Series([1, np.nan, 3], index=list("abc"))
    result = compute(tt.asarray(DATA[0, :3]), series)
    pd.testing.assert_series_equal(result, compute(DATA[0, :3], series))
