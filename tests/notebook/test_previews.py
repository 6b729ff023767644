"""`x.preview()` against NumPy."""

import base64
import io
import re

import numpy as np
import pytest

import teletensor as tt
from support import DTYPES, Server

RANDOM = np.random.default_rng(0)


def check(array):
    found = tt.asarray(array).preview()
    real = np.abs(array) if array.dtype.kind == "c" else array
    finite = real[np.isfinite(real)].astype(np.longdouble)
    assert (found.nans, found.infinities) == (np.isnan(real).sum(), np.isinf(real).sum())
    expected = [finite.min(), finite.max(), finite.mean(), finite.std()]
    actual = np.array([found.min, found.max, found.mean, found.std], np.longdouble)
    assert np.allclose(actual, expected, rtol=1e-6, atol=1e-12 * np.abs(finite).max())
    assert found.counts.sum() == finite.size
    assert "histogram" in found._repr_html_() and f"{found.std:.6g}" in repr(found)
    return found


def picture(preview):
    imread = pytest.importorskip("matplotlib.image").imread
    [data] = re.findall('base64,([^"]*)', preview._repr_html_())
    return (imread(io.BytesIO(base64.b64decode(data))) * 255).round()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype(ctx, dtype):
    array = RANDOM.integers(0, 100, (30, 20)).astype(dtype)
    found = check(array)
    assert found.counts.tolist() == np.histogram(abs(array * 1), found.bin_edges)[0].tolist()
    assert found.thumbnail.shape == (30, 20)


@pytest.mark.parametrize(
    "values",
    [
        2.5,
        [0.0, 0.0],
        [1, np.nan, 3, np.inf, -np.inf],
        [[1.0, np.nextafter(1, 2)]],
        [-1.7e308, 1.7e308, 1.7e308],
        [1e-300, 3e-300],
        [-(2**63), 2**63 - 1],
        [2**62, 2**62 + 1],
    ],
)
def test_awkward_values(ctx, values):
    check(np.array(values))


@pytest.mark.parametrize("array", [np.empty((0, 3)), np.full((2, 2), np.nan)])
def test_nothing_finite(ctx, array):
    found = tt.asarray(array).preview()
    assert np.isnan(found.mean) and (found.nans, found.thumbnail) == (array.size, None)
    assert "nan" in repr(found) + found._repr_html_()


def test_a_matrix_is_averaged_and_a_hole_in_it_is_clear(ctx):
    array = np.add.outer(np.arange(1280.0), np.zeros(256)) + 1e9
    array[:10, -2:] = array[0, 5] = np.nan
    found = check(array)
    assert found.thumbnail[:, 0].tolist() == np.linspace(1, 255, 128).round().tolist()
    assert picture(found).shape == (128, 128, 4)
    assert np.argwhere(picture(found)[:, :, 3] == 0).tolist() == [[0, 127]]


@pytest.mark.parametrize("divisor", [None, 255])
def test_an_image_keeps_its_colours(ctx, divisor):
    pixels = RANDOM.integers(10, 200, (100, 70, 3), np.uint8)
    image = pixels.repeat(2, axis=0).repeat(2, axis=1)
    assert (picture(check(image / divisor if divisor else image)) == pixels).all()


def test_it_needs_no_copy_of_the_array_on_either_side():
    flags = "--memory-limit", "100MiB", "--no-fusion"
    with Server(*flags) as server, tt.connect(server.url, new=True) as ctx:
        x = tt.random.default_rng(0).standard_normal((4000, 2000))
        before = ctx.stats()
        assert x.preview().std == pytest.approx(1, abs=0.01)
        after = ctx.stats()
        assert after.round_trips - before.round_trips == 2
        assert after.bytes_received - before.bytes_received < 20_000
        x[0, 0] = np.nan
        assert x.preview().nans == 1


def test_an_array_of_several_bands(ctx):
    check(RANDOM.normal(size=(3, 700_001)).astype("f4") * 1j)


def test_close_and_large_numbers_are_told_apart(ctx):
    assert "1,234,567" in repr(check(np.array([0, 1234567])))
    assert "1000000001" in repr(check(np.array([1e9, 1e9 + 1])))


def test_a_failed_array_raises(failing):
    with pytest.raises(ValueError, match="negative"):
        failing().preview()
