"""KL(posterior || prior) for products of Gaussians or Laplaces, summed in float64."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Distribution(NamedTuple):
    """Independent weights, each `loc + scale * unit noise`. Both map a parameter's name to its array.

    An array with no scale is fixed.
    """

    loc: Mapping[str, Any]
    scale: Mapping[str, Any]


# Both take d = (loc - prior loc) / prior scale and t = ln(scale / prior scale), per weight.
PerWeightKL = Callable[[np.ndarray, np.ndarray], np.ndarray]


def gaussian_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
    return (d**2 + (np.expm1(2 * t) - 2 * t)) / 2


def laplace_kl(d: np.ndarray, t: np.ndarray) -> np.ndarray:
    return np.abs(d) - t + np.expm1(t - np.abs(d) * np.exp(-t))


def total_kl(per_weight: PerWeightKL, posterior: Distribution, prior: Distribution) -> float:
    """The KL in nats, rounded up, of exactly the arrays given."""
    if not set(posterior.loc) == set(prior.loc) >= set(posterior.scale) == set(prior.scale):
        raise ValueError("the posterior and the prior must cover the same parameters")
    totals = []
    for name in prior.loc:
        if name not in prior.scale:
            if np.asarray(posterior.loc[name]).tobytes() != np.asarray(prior.loc[name]).tobytes():
                raise ValueError(f"{name} is outside the KL, so it must stay exactly as in the prior")
            continue
        arrays = [np.asarray(part[name], np.float64) for part in (*posterior, *prior)]
        loc, scale, prior_loc, prior_scale = arrays
        if len({array.shape for array in arrays}) != 1:
            raise ValueError(f"the locations and scales of {name} differ in shape")
        if not all(np.isfinite(array).all() for array in arrays) or min(scale.min(), prior_scale.min()) <= 0:
            raise ValueError(f"{name} needs finite locations and finite, positive scales")
        d, t = (loc - prior_loc) / prior_scale, np.log(scale / prior_scale)
        terms = per_weight(d, t)
        # Each term is good to a few units in the last place of its largest part.
        totals += [terms.sum(), 1e-13 * (np.abs(terms) + np.abs(d) + np.abs(t)).sum()]
    return math.fsum(totals)
