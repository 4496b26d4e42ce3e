"""KL(posterior || prior) and a draw's log-ratio, for products of Gaussians or Laplaces, in float64."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

PerWeightKL = Callable[[np.ndarray, np.ndarray], np.ndarray]
Weights = tuple[Mapping[str, Any], Mapping[str, Any]]  # Locations and scales. Without a scale, it is fixed.


def gaussian_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Computes the KL divergence between two Gaussians, element by element.

    Args:
        d: The distance (loc - prior loc) / prior scale. Give float64, since float32 loses the sum's digits.
        t: The log-ratio ln(scale / prior scale), in a shape that broadcasts with `d`.

    Returns:
        The divergence of each element, in nats.
    """
    return (d**2 + (np.expm1(2 * t) - 2 * t)) / 2


def laplace_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Computes the KL divergence between two Laplace distributions, element by element.

    Args:
        d: The distance (loc - prior loc) / prior scale, in float64.
        t: The log-ratio ln(scale / prior scale), in a shape that broadcasts with `d`.

    Returns:
        The divergence of each element, in nats.
    """
    return np.abs(d) - t + np.expm1(t - np.abs(d) * np.exp(-t))


def gaussian_energy(z: np.ndarray) -> np.ndarray:
    return z**2 / 2


def log_density_ratio(
    energy: Callable[[np.ndarray], np.ndarray], noise: np.ndarray, d: np.ndarray, ratio: np.ndarray
) -> float:
    """Returns ln q(w) - ln p(w) at w = loc + scale * noise, rounded up. `ratio` is scale / prior scale.

    The unit noise has a density in proportion to exp(-energy).
    """
    terms = (energy(d + ratio * noise), -energy(noise), -np.log(ratio))
    margin = 1e-13 * sum(np.abs(each).sum() for each in (*terms, energy(d)))
    return math.fsum([*(each.sum() for each in terms), margin])


def total_kl(
    per_weight: PerWeightKL, posterior: Weights, prior: Weights, whole: Mapping[str, Callable[[], float]]
) -> float:
    """Returns the KL of exactly these arrays, rounded up. `whole` gives that of any correlated array."""
    if not set(posterior[0]) == set(prior[0]) >= set(posterior[1]) == set(prior[1]):
        raise ValueError("the posterior and the prior must cover the same parameters")
    totals = []
    for name in prior[0]:
        if name not in prior[1]:
            if np.asarray(posterior[0][name]).tobytes() != np.asarray(prior[0][name]).tobytes():
                raise ValueError(f"{name} is outside the KL, so it must stay exactly as in the prior")
            continue
        arrays = [np.asarray(part[name], np.float64) for part in (*posterior, *prior)]
        loc, scale, prior_loc, prior_scale = arrays
        if prior_loc.shape != loc.shape or not {scale.shape, prior_scale.shape} <= {loc.shape, ()}:
            raise ValueError(f"the locations and scales of {name} differ in shape")
        if not all(np.isfinite(array).all() for array in arrays) or min(scale.min(), prior_scale.min()) <= 0:
            raise ValueError(f"{name} needs finite locations and finite, positive scales")
        if name in whole:
            totals.append(whole[name]())
            continue
        d, t = np.broadcast_arrays((loc - prior_loc) / prior_scale, np.log(scale / prior_scale))
        terms = per_weight(d, t)
        # Each term is good to a few units in the last place of its largest part.
        totals += [terms.sum(), 1e-13 * (np.abs(terms) + np.abs(d) + np.abs(t)).sum()]
    return math.fsum(totals)
