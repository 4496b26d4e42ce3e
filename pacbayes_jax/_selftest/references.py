"""What the checks compare with: NumPy and SciPy in float64, sharing no code with the rest of the package."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np
from scipy import optimize, special, stats

Arrays = Mapping[str, np.ndarray]


def logits(weights: Arrays, x: np.ndarray) -> np.ndarray:
    """Runs an MLP with one hidden layer. The weights may have leading axes, for many networks at once."""
    hidden = np.maximum(x @ weights["layers/0/kernel"] + weights["layers/0/bias"][..., None, :], 0)
    return hidden @ weights["layers/1/kernel"] + weights["layers/1/bias"][..., None, :]


def cnn_logits(weights: Arrays, x: np.ndarray) -> np.ndarray:
    """Runs two 3 x 3 convolutions, a 2 x 2 max pooling, and an MLP with one hidden layer."""
    windows, x = np.lib.stride_tricks.sliding_window_view, x.astype(np.float64)
    for layer in ("layers/0/", "layers/1/"):
        x = np.tensordot(windows(x, (3, 3), axis=(1, 2)), weights[layer + "kernel"], ((4, 5, 3), (0, 1, 2)))
        x = np.maximum(x + weights[layer + "bias"], 0)
    pooled = windows(x, (2, 2), axis=(1, 2))[:, ::2, ::2].max(axis=(4, 5))
    dense = {
        f"layers/{i}/{part}": weights[f"layers/{i + 2}/{part}"] for i in (0, 1) for part in ("kernel", "bias")
    }
    return logits(dense, pooled.reshape(len(x), -1))


def gaussian_kl(distance: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    return (distance**2 + ratio**2 - 1) / 2 - np.log(ratio)


def laplace_kl(distance: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    return np.abs(distance) + ratio * np.exp(-np.abs(distance) / ratio) - 1 - np.log(ratio)


def flat(arrays: Arrays) -> np.ndarray:
    return np.concatenate([np.ravel(arrays[name]) for name in sorted(arrays)]).astype(np.float64)


def shaped(values: np.ndarray, like: Arrays) -> Arrays:
    names = sorted(like)
    pieces = np.split(values, np.cumsum([like[name].size for name in names])[:-1], axis=-1)
    return {
        name: piece.reshape(*values.shape[:-1], *like[name].shape)
        for name, piece in zip(names, pieces, strict=True)
    }


def descent(
    centre: Arrays,
    scale: float,
    noises: Iterable[Arrays],
    x: np.ndarray,
    y: np.ndarray,
    rate: float,
    delta: float,
) -> np.ndarray:
    """Descends pb_quad of the soft error by finite differences. Returns the offsets, then the log-ratios."""
    n, point = len(y), np.zeros(2 * len(flat(centre)))

    def objective(points: np.ndarray, noise: np.ndarray) -> np.ndarray:
        offset, ratio = points[:, : len(noise)], np.exp(points[:, len(noise) :])
        outputs = logits(shaped(flat(centre) + offset + scale * ratio * noise, centre), x)
        loss = 1 - special.softmax(outputs, axis=-1)[:, np.arange(n), y].mean(axis=1)
        half = (gaussian_kl(offset / scale, ratio).sum(axis=1) + np.log(2 * np.sqrt(n) / delta)) / (2 * n)
        return (np.sqrt(loss + half) + np.sqrt(half)) ** 2

    nudges = 1e-8 * np.eye(len(point))
    for noise in map(flat, noises):
        point -= rate * (objective(point + nudges, noise) - objective(point - nudges, noise)) / 2e-8
    return point


def error(draw: Callable[..., np.ndarray], loc: Arrays, scale: Arrays, x: np.ndarray, y: np.ndarray) -> float:
    """Estimates the stochastic network's error from 40,000 draws, each of which meets every example."""
    blocks = (shaped(draw(flat(loc), flat(scale), (2000, len(flat(loc)))), loc) for _ in range(20))
    return float(np.mean([np.mean(logits(weights, x).argmax(axis=-1) != y) for weights in blocks]))


def bound(risk: float, kl: float, n: int, delta: float) -> float:
    budget = (kl + np.log(2 * np.sqrt(n) / delta)) / n
    return optimize.brentq(lambda p: stats.entropy([risk, 1 - risk], [p, 1 - p]) - budget, risk, 1 - 1e-15)


def one_factor_log_marginal(loadings: np.ndarray, signs: np.ndarray) -> float:
    """Integrates the chance that each loading * z + unit noise has its sign, over a standard normal z."""
    z, width = np.linspace(-10, 10, 4001, retstep=True)
    fits = special.log_ndtr(np.outer(z, loadings * signs)).sum(axis=1)
    return float(special.logsumexp(stats.norm.logpdf(z) + fits) + np.log(width))
