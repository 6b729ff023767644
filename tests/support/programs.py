"""Whole programs, written for NumPy. `load` stands for np.load, and may give a handle."""

import numpy as np


def heat_equation(load, rng):
    u = load(rng.random((24, 30)))
    u[0, :] = u[-1, :] = 0
    u[:, [0, -1]] = 1
    for _ in range(40):
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += 0.2 * laplacian
    return u, np.hypot(*np.gradient(u, 0.1)), np.trapezoid(u, axis=0)


def planets(load, rng):
    position, velocity = load(rng.normal(size=(2, 12, 3)))
    mass = load(rng.uniform(1, 2, 12))
    for _ in range(20):
        apart = position[np.newaxis] - position[:, np.newaxis]
        distance = np.linalg.norm(apart, axis=-1)
        np.fill_diagonal(distance, np.inf)
        velocity += 0.01 * np.einsum("j,ijk,ij->ik", mass, apart, distance**-3)
        position += 0.01 * velocity
    potential = -np.sum((np.outer(mass, mass) / distance)[np.triu_indices(len(mass), 1)])
    return position, potential, np.cross(position, mass[:, None] * velocity).sum(0)


def k_means(load, rng):
    points = load(rng.normal(size=(300, 2)) + 5 * rng.integers(3, size=(300, 1)))
    centres = points[rng.choice(len(points), 3, replace=False)]
    for _ in range(30):
        labels = np.argmin(((points[:, None] - centres) ** 2).sum(-1), axis=1)
        moved = np.array([points[labels == k].mean(axis=0) for k in range(3)])
        if np.allclose(moved, centres):
            break
        centres = moved
    sums = np.zeros_like(points[:3])
    np.add.at(sums, labels, points)
    return labels, sums / np.bincount(labels)[:, None], *np.unique(labels, return_counts=True)


def gappy_weather(load, rng):
    raw = load(np.where(rng.random((120, 5)) < 0.1, -999, rng.normal(15, 5, (120, 5))))
    raw[raw == -999] = np.nan
    low, high = np.nanpercentile(raw, [5, 95], axis=0)
    clean = np.where((raw < low) | (raw > high), np.nan, raw)
    days = np.arange(len(clean))
    for station in clean.T:
        gaps = np.isnan(station)
        station[gaps] = np.interp(days[gaps], days[~gaps], station[~gaps])
    monthly = np.nanmean(raw.reshape(-1, 30, 5), axis=1)
    complete = raw[~np.isnan(raw).any(axis=1)]
    return clean, monthly, np.corrcoef(complete, rowvar=False), np.polyfit(days, clean, 1)


def spectrogram(load, rng):
    time = np.arange(2048) / 256
    signal = load(np.sin(2 * np.pi * 20 * time) + rng.normal(size=time.size))
    frames = np.lib.stride_tricks.sliding_window_view(signal - signal.mean(), 128)[::64]
    power = np.abs(np.fft.rfft(frames * np.hanning(128))) ** 2
    spectrum = np.fft.rfft(signal)
    spectrum[np.fft.rfftfreq(signal.size, 1 / 256) > 30] = 0
    smooth = np.convolve(np.fft.irfft(spectrum), np.ones(5) / 5, mode="same")
    peaks = np.flatnonzero((smooth[1:-1] > smooth[:-2]) & (smooth[1:-1] > smooth[2:])) + 1
    return 10 * np.log10(power.mean(0)), np.median(np.diff(peaks)), smooth[peaks]


def photograph(load, rng):
    image = load(rng.integers(256, size=(32, 40, 3), dtype=np.uint8))
    grey = np.dot(image[..., :3], np.array([77, 150, 29]) / 256).astype(np.uint8)
    counts, _ = np.histogram(grey.ravel(), 256, (0, 256))
    cdf = counts.cumsum()
    equalised = np.round(255 * (cdf - cdf.min()) / np.ptp(cdf)).astype("uint8")[grey]
    padded, edges = np.pad(equalised.astype(float), 1, "reflect"), np.zeros_like(grey, float)
    for (i, j), weight in np.ndenumerate(np.outer([1, 2, 1], [-1, 0, 1])):
        edges += weight * padded[i : i + 32, j : j + 40]
    y, x = np.ogrid[:32, :40]
    image[(x - 20) ** 2 + (y - 16) ** 2 > 200] //= 2
    image[abs(edges) > np.quantile(abs(edges), 0.9)] = [255, 0, 0]
    return np.rot90(image), np.argwhere(edges == edges.max()), np.dstack([grey, equalised])


def game_of_life(load, rng):
    board, history = load(rng.random((20, 20)) < 0.4), []
    for _ in range(15):
        around = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1))
        board = (around == 3) | (board & (around == 4))
        history.append(np.count_nonzero(board))
    return board, np.stack(history), np.packbits(board, axis=1)


def mandelbrot(load, rng):
    x, y = np.meshgrid(load(np.linspace(-2, 1, 30)), np.linspace(-1, 1, 20))
    c = x + 1j * y
    z, steps, inside = np.zeros_like(c), np.zeros_like(c, int), np.ones_like(c, bool)
    for _ in range(20):
        z[inside] = z[inside] ** 2 + c[inside]
        inside &= np.abs(z) <= 2
        steps[inside] += 1
    return steps, inside.mean()


def regression(load, rng):
    table = load(rng.normal(size=(150, 4)) @ rng.normal(size=(4, 4)))
    design, y = np.column_stack([np.ones(len(table)), table[:, :-1]]), table[:, -1]
    beta, residual, rank, _ = np.linalg.lstsq(design, y, rcond=None)
    errors = np.sqrt(np.diag(residual[0] / (len(y) - rank) * np.linalg.inv(design.T @ design)))
    values, vectors = np.linalg.eigh(np.cov(table.T))
    leading = vectors[:, np.argsort(values)[::-1][:2]]
    resampled = y[rng.integers(len(y), size=(50, len(y)))].mean(axis=1)
    return beta / errors, abs(table @ leading), np.percentile(resampled, [2.5, 97.5])


def page_rank(load, rng):
    source, target = load(rng.integers(40, size=(200, 2))).T
    n = int(max(source.max(), target.max())) + 1
    degree = np.bincount(source, minlength=n)
    rank = np.full(n, 1 / n)
    for _ in range(100):
        new = 0.15 / n + 0.85 * np.bincount(target, (rank / np.maximum(degree, 1))[source], n)
        if np.abs(new - rank).sum() < 1e-6:
            break
        rank = new
    return rank, np.argsort(-rank)[:5], np.setdiff1d(np.arange(n), source[:30])


def portfolio(load, rng):
    prices = 100 * np.exp(np.cumsum(load(rng.normal(0, 0.02, (250, 4))), axis=0))
    returns = np.diff(np.log(prices), axis=0)
    weights = np.linalg.solve(np.cov(returns, rowvar=False), np.ones(4))
    weights /= weights.sum()
    wealth = np.cumprod(1 + returns @ weights)
    drawdown = 1 - wealth / np.maximum.accumulate(wealth)
    worst = drawdown.argmax()
    regime = np.select([drawdown > 0.05, drawdown > 0.01], [2, 1], 0)
    starts = np.concatenate(([0], np.nonzero(np.diff(regime))[0] + 1))
    return wealth[: worst + 1].argmax(), np.add.reduceat(returns, starts), np.digitize(wealth, [1])


def classifier(load, rng):
    x, labels = load(rng.normal(size=(96, 5)).astype("f4")), load(rng.integers(3, size=96))
    w1, w2 = (load(rng.normal(size=shape).astype("f4")) for shape in ((5, 8), (8, 3)))
    for _ in range(4):
        for batch in np.array_split(rng.permutation(len(x)), 3):
            hidden = np.maximum(0, x[batch].dot(w1))
            scores = hidden @ w2
            p = np.exp(scores - np.max(scores, axis=1, keepdims=True))
            p /= np.sum(p, axis=1, keepdims=True)
            p[range(len(batch)), labels[batch]] -= 1
            back = p @ w2.T
            back[hidden <= 0] = 0
            w2 -= 0.01 * hidden.T @ p
            w1 -= 0.01 * x[batch].T @ back
    return w1, w2, np.mean((np.maximum(0, x @ w1) @ w2).argmax(1) == labels)


def elimination(load, rng):
    a = np.hstack([load(rng.normal(size=(6, 6))), np.eye(6)])
    for k in range(6):
        pivot = k + np.argmax(np.abs(a[k:, k]))
        a[[k, pivot]] = a[[pivot, k]]
        a[k] /= a[k, k]
        for i in range(6):
            if i != k:
                a[i] -= a[i, k] * a[k]
    return (a[:, 6:],)


def wave_packet(load, rng):
    x = load(np.linspace(-10, 10, 128, endpoint=False))
    dx = x[1] - x[0]
    k = 2 * np.pi * np.fft.fftfreq(x.size, dx)
    psi = np.exp(-((x + 3) ** 2) + 2j * x)
    psi /= np.sqrt(np.vdot(psi, psi).real * dx)
    barrier = np.piecewise(x, [abs(x) < 0.5], [3.0, 0.0])
    for _ in range(30):
        psi = np.fft.ifft(np.exp(-0.01j * k**2) * np.fft.fft(np.exp(-0.02j * barrier) * psi))
    return psi, np.sum(abs(psi[x > 0]) ** 2) * dx, np.average(x, weights=(psi * psi.conj()).real)


PROGRAMS = [f for f in list(globals().values()) if getattr(f, "__module__", None) == __name__]
