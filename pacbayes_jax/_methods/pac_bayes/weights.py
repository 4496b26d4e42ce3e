"""How a trained run's distributions and its fixed network are laid out as named arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._methods.interface import Arrays, methods_own, under
from pacbayes_jax.certificates import GAUSSIAN, Distribution, NoiseFamily
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.data._arrays import widened


def laid_out(
    prior: Distribution, posterior: Distribution, network: Weights, moved: Mapping[str, Any]
) -> Arrays:
    groups = {
        "fixed": {name: array for name, array in posterior.loc.items() if name not in prior.scale},
        "prior/loc": {name: prior.loc[name] for name in prior.scale},
        "prior/scale": {name: np.full(prior.loc[name].shape, scale) for name, scale in prior.scale.items()},
        "posterior/loc": {name: posterior.loc[name] for name in prior.scale},
        "posterior/scale": posterior.scale,
        "moved_prior/loc": {name: array for name, array in moved.items() if name in prior.scale},
        "network": {name: array for name, array in network.items() if name in prior.scale},
    }
    return {
        f"{prefix}/{name}": array for prefix, members in groups.items() for name, array in members.items()
    }


def distribution(arrays: Arrays, which: str, family: NoiseFamily) -> Distribution:
    """Reads the "prior" or the "posterior", with the fixed arrays among its locations."""
    fixed = {name: widened(each) for name, each in under("fixed/", methods_own(arrays)).items()}
    scales = under(f"{which}/scale/", arrays)
    return Distribution(fixed | under(f"{which}/loc/", arrays), scales, family if scales else GAUSSIAN)


def fixed_weights(arrays: Arrays) -> Weights:
    """Returns every array of the fixed network. It is the prior's mean, unless the run names another."""
    return distribution(arrays, "prior", GAUSSIAN).loc | under("network/", arrays)
