"""How a trained run's distributions and its fixed network are laid out as named arrays."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.user_code import is_users
from pacbayes_jax._methods.interface import Arrays, methods_own, under
from pacbayes_jax.certificates import GAUSSIAN, Distribution, NoiseFamily
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.data._arrays import widened

_SIDES = ("rows", "columns")


def laid_out(
    prior: Distribution, posterior: Distribution, network: Weights, moved: Mapping[str, Any]
) -> Arrays:
    groups: dict[str, Mapping[Any, Any]] = {
        "fixed": {name: array for name, array in posterior.loc.items() if name not in prior.scale},
        "prior/loc": {name: prior.loc[name] for name in prior.scale},
        "prior/scale": {name: np.full(prior.loc[name].shape, scale) for name, scale in prior.scale.items()},
        "posterior/loc": {name: posterior.loc[name] for name in prior.scale},
        "posterior/scale": posterior.scale,
        "moved_prior/loc": {name: array for name, array in moved.items() if name in prior.scale},
        "network": {name: array for name, array in network.items() if name in prior.scale},
    }
    for side in _SIDES:
        matrices = {name: getattr(basis, side) for name, basis in posterior.basis.items()}
        groups[f"posterior/{side}"] = {
            name: matrix for name, matrix in matrices.items() if matrix is not None
        }
    groups["posterior/parameters"] = dict(enumerate(jax.tree.leaves(getattr(posterior, "parameters", ()))))
    return {
        f"{prefix}/{name}": array for prefix, members in groups.items() for name, array in members.items()
    }


def distribution(arrays: Arrays, which: str, family: NoiseFamily, form: Any = "diagonal") -> Distribution:
    """Reads the "prior" or the "posterior", with the fixed arrays among its locations."""
    if which == "posterior" and is_users(form):
        from pacbayes_jax._methods.pac_bayes.forms import own_posterior

        stored = under("posterior/parameters/", arrays)
        return own_posterior(
            form, [stored[key] for key in sorted(stored, key=int)], distribution(arrays, "prior", family)
        )
    fixed = {name: widened(each) for name, each in under("fixed/", methods_own(arrays)).items()}
    scales, bases = under(f"{which}/scale/", arrays), {}
    rows, columns = (under(f"{which}/{side}/", arrays) for side in _SIDES)
    if rows or columns:
        from pacbayes_jax.certificates._bases import Basis

        bases = {name: Basis(rows.get(name), columns.get(name)) for name in rows | columns}
    return Distribution(fixed | under(f"{which}/loc/", arrays), scales, family if scales else GAUSSIAN, bases)


def fixed_weights(arrays: Arrays) -> Weights:
    """Returns every array of the fixed network. It is the prior's mean, unless the run names another."""
    return distribution(arrays, "prior", GAUSSIAN).loc | under("network/", arrays)
