"""`teletensor.scipy.signal`, against SciPy's."""

import numpy as np
import pytest
import scipy.signal

import teletensor as tt
from support.scipy_calls import (
    assert_same,
    cases,
    check_call,
    check_traced,
    computing,
    noise,
    skip_between_versions,
)
from teletensor.scipy import signal

pytestmark = pytest.mark.usefixtures("shared_ctx")

CALLS = cases(
    scipy.signal,
    """
    convolve(x, kernel)
    convolve(kernel, x, "same", "direct")
    convolve(x, local_kernel, "valid", "fft")
    correlate(x, y, "same")
    correlate(kernel, x, "valid", "direct")
    fftconvolve(x, kernel, "same")
    fftconvolve(image, image[:, :4], axes=1)
    oaconvolve(x, kernel)
    oaconvolve(image, image[:1, :4], "valid", axes=[-1])
    convolve2d(image, image[:3, :4], "same", "symm")
    convolve2d(image[:3, :4], image, "valid")
    correlate2d(image, [[1, 2], [3, 4]], fillvalue=2)
    deconvolve(v, [1, 0.5])
    lfilter(b, a, x)
    lfilter(local_b, 1, x, axis=0)
    lfilter(local_b, local_a, x, zi=x[..., :4])
    filtfilt(b, a, x)
    filtfilt(*butter(2, 0.2), x, padtype="even", padlen=20)
    filtfilt(local_b, local_a, v, method="gust")
    sosfilt(sos, x)
    sosfilt(local_sos, image, axis=0)
    sosfilt(sos, v, zi=sosfilt_zi(local_sos) * v[0])
    sosfiltfilt(sos, x)
    sosfiltfilt(local_sos, image, 0, padlen=3)
    medfilt(v, 5)
    medfilt(image, [3, 5])
    medfilt2d(image)
    order_filter(image, np.ones((3, 3)), 2)
    savgol_filter(x, 11, 3)
    savgol_filter(image, 5, 2, deriv=1, delta=0.5, axis=0, mode="wrap")
    wiener(image, 5)
    detrend(x)
    detrend(image, 0, "constant", overwrite_data=True)
    detrend(v, bp=[100, 200])
    resample(x, 77, axis=-1)
    resample(v, 900, t, window="hann")
    resample(image, 7)
    resample_poly(x, 3, 7, axis=-1)
    resample_poly(image, 2, 1, window=local_b, padtype="line")
    decimate(x, 4)
    decimate(x, 7, ftype="fir", zero_phase=False)
    upfirdn(b, x, 3, 2)
    upfirdn([1, 2, 1], image, down=3, axis=0, mode="reflect")
    hilbert(x)
    hilbert(image, 32, axis=0)
    hilbert2(image)
    hilbert2(image, (8, 6))
    envelope(v, (2, 40), n_out=100)
    czt(x, 20)
    zoom_fft(x, [0.1, 0.3], 16)
    welch(x)
    welch(x, 100.0, ("kaiser", 4), 64, 10, 99, "linear", average="median")
    welch(image, axis=0)
    welch(v, 1 / (t[1] - t[0]), abs(v[:50]), return_onesided=False)
    periodogram(x, nfft=128)
    periodogram(x, 8, "hann", scaling="spectrum")
    csd(x, y, nperseg=100)
    csd(x, x)
    csd(x, y[..., :300])
    coherence(x, y, nperseg=64)
    spectrogram(x, 10, nperseg=64)
    spectrogram(x, nperseg=50, noverlap=7, mode="complex")
    spectrogram(image, nperseg=8, axis=0, mode="phase")
    spectrogram(v, mode="magnitude")
    stft(x, nperseg=61)
    stft(x, nperseg=64, noverlap=50, boundary=None, padded=False)
    istft(stft(x, nperseg=64)[2])
    lombscargle(t, v, t[1:30], normalize=True)
    find_peaks(v)
    find_peaks(v, (0, 8), 0.1, 3, 1, (1, None), 41, 0.7, 1)
    find_peaks(v, height=t / 10, width=2)
    find_peaks_cwt(v[:60], [2, 3])
    peak_prominences(v, find_peaks(v)[0], 9)
    peak_widths(v, find_peaks(local_v)[0])
    peak_widths(v, find_peaks(v)[0], 1, peak_prominences(v, find_peaks(v)[0]))
    argrelmax(image)
    argrelmin(v, order=3, mode="wrap")
    argrelextrema(x, np.greater_equal, axis=-1)
    cspline1d(v[:50], 2.0)
    qspline1d(v[:50])
    cspline1d_eval(v, t)
    qspline1d_eval(v, t)
    gauss_spline(v, 3)
    chirp(t, 1, 5, 20, "logarithmic")
    sawtooth(t, 0.5)
    square(t)
    gausspulse(t, 0.1, retenv=True)
    sweep_poly(t, np.poly1d([0.1, 2]))
    vectorstrength(t, 3.0)
    ShortTimeFFT(np.hanning(32), 8, 10, scale_to="psd", fft_mode="onesided2X").stft(x, 2, 9)
    ShortTimeFFT(np.hanning(32), 8, 10, mfft=40).stft_detrend(v, "linear", padding="odd")
    ShortTimeFFT(np.hanning(32), 8, 1, fft_mode="centered").spectrogram(x, y)
    ShortTimeFFT(np.hanning(32), 8, 1, phase_shift=None).spectrogram(x, x)
    ShortTimeFFT(np.hanning(28), 8, 1, scale_to="magnitude").istft(image[:15], k1=50)
    """,
)
REFUSED = cases(
    scipy.signal,
    """
    convolve(image, v)
    convolve(v, v, "other")
    lfilter(b, a, x, axis=4)
    lfilter(b, a, v, zi=v)
    sosfilt(image, v)
    filtfilt(b, a, v[:5])
    medfilt(v, 4)
    savgol_filter(v, 3, 5)
    resample_poly(v, 0, 2)
    upfirdn(b, v, 1, 0)
    hilbert(v * 1j)
    welch(v, nperseg=16, noverlap=16)
    stft(v, window="none")
    find_peaks(image)
    peak_prominences(v, [10**6])
    peak_widths(v, [5], prominence_data=(np.ones(1), np.array([-9]), np.array([10**6])))
    """,
)


def arrays(dtype=float, order="C", lanes=(3,)):
    def made(*shape, seed=0):
        return noise(*shape, dtype=dtype, order=order, seed=seed)

    coefficients = np.float32 if dtype == "f4" else float
    b, a = scipy.signal.butter(4, 0.3)
    return {
        "x": made(*lanes, 500),
        "y": made(*lanes, 500, seed=1),
        "v": made(500),
        "kernel": made(*[2] * len(lanes), 7),
        "image": made(20, 17),
        "t": np.arange(500) / 50,
        "b": b.astype(coefficients),
        "a": a.astype(coefficients),
        "sos": scipy.signal.butter(4, 0.3, output="sos").astype(coefficients),
    }


@pytest.mark.parametrize("line", CALLS)
def test_a_call_gives_scipys_results(line, shared_ctx):
    skip_between_versions(line, "hilbert2")
    assert check_call(signal, scipy.signal, computing(line, arrays()), shared_ctx)


@pytest.mark.parametrize("line", REFUSED)
def test_a_bad_call_raises_scipys_error(line):
    assert not check_call(signal, scipy.signal, computing(line, arrays()))


@pytest.mark.large
@pytest.mark.parametrize("line", CALLS)
def test_other_dtypes_orders_and_ranks(line):
    for kind in [("f4", "C", (2, 3)), ("c16", "C", ()), ("i4", "F", (2,))]:
        check_call(signal, scipy.signal, computing(line, arrays(*kind)))


@pytest.mark.large
@pytest.mark.parametrize("line", CALLS)
def test_in_a_function_of_any_lengths(line):
    check_traced(signal, scipy.signal, computing(line, arrays()))


def test_every_served_function_is_tried():
    assert set(signal._served) == {line.partition("(")[0] for line in CALLS}


def test_a_pipeline_neither_waits_nor_moves_its_data(shared_ctx):
    x = tt.asarray(noise(2, 20_000))
    x.status()
    before = shared_ctx.stats()
    filtered = signal.sosfiltfilt(signal.butter(4, 0.2, output="sos"), x)
    f, power = signal.welch(signal.decimate(filtered, 2), 1000, nperseg=512)
    assert (f.shape, power.shape, power.dtype) == ((257,), (2, 257), np.float64)
    assert shared_ctx.stats().round_trips == before.round_trips
    assert power.resolve().min() > 0
    after = shared_ctx.stats()
    assert (
        after.bytes_sent + after.bytes_received < before.bytes_sent + before.bytes_received + 10_000
    )


@pytest.mark.parametrize(
    "line",
    ["sosfiltfilt(sos, x)", "lfilter(b, a, x)", "resample_poly(x, 3, 2, -1)", "decimate(x, 3)"],
)
def test_many_channels_give_the_same_bits_on_threads(line):
    given = arrays() | {"x": noise(3, 7, 60_000, dtype=np.float32)}
    assert check_call(signal, scipy.signal, computing(line, given))


def test_designs_take_handles_for_numbers():
    cutoffs, fs = np.array([10.0, 30.0]), np.float64(200)
    handles = tt.asarray(cutoffs), tt.asarray([fs])[0]
    found = signal.butter(3, handles[0], "band", fs=handles[1], output="sos")
    assert_same(found, scipy.signal.butter(3, cutoffs, "band", fs=fs, output="sos"))
    assert_same(signal.firwin(9, handles[0], fs=handles[1]), scipy.signal.firwin(9, cutoffs, fs=fs))
    transform = signal.ShortTimeFFT(tt.asarray(np.hanning(8)), 2, handles[1])
    assert isinstance(transform, scipy.signal.ShortTimeFFT) and transform.f[-1] == 100


def test_a_traced_function_follows_changes_to_a_transform():
    transform, x = signal.ShortTimeFFT(np.hanning(16), 4, 1), tt.asarray(noise(64))
    function = tt.function(lambda x: (transform.stft(x), transform.istft(transform.stft(x))))
    for count in (16, 32):
        transform.mfft = count
        spectra, restored = tt.resolve(*function(x))
        assert len(spectra) == count // 2 + 1
        np.testing.assert_allclose(restored[:64], x.resolve(), atol=1e-12)


def test_a_function_as_an_argument_runs_here():
    v = noise(300)
    with pytest.warns(UserWarning, match="does not run on the server"):
        _, power = signal.welch(tt.asarray(v), detrend=lambda x: x - 1)
    assert_same(power, scipy.signal.welch(v, detrend=lambda x: x - 1)[1])


def test_an_odd_call_cannot_take_the_worker_down():
    kept = tt.arange(3.0)
    for mode in ("reflect", "symmetric", "line", "smooth"):
        for n in (0, 1):
            signal.upfirdn([1.0, 2, 3, 4], tt.ones(n), 2, mode=mode).status()
    assert kept.resolve().tolist() == [0, 1, 2]
