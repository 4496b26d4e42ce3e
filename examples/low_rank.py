"""A posterior of your own: Gaussian noise that is the prior's, except in a few learnt directions.

Each array's covariance is s^2 (I - B (I - diag(r^2)) B'), where B has `rank` orthonormal columns and r holds
the scale along each of them, as a share of the prior's s.
"""

import argparse
import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from sklearn.datasets import load_digits

import pacbayes_jax
from pacbayes_jax.certificates import Distribution


@dataclasses.dataclass(frozen=True)
class LowRank(pacbayes_jax.Posterior):
    rank: int = 8

    def init(self, key: jax.Array, prior: Distribution) -> Any:
        parameters = {}
        for name, own_key in zip(prior.scale, jax.random.split(key, len(prior.scale)), strict=True):
            size = prior.loc[name].size
            directions = jax.random.normal(own_key, (size, min(self.rank, size)))
            parameters[name] = (jnp.zeros(size), directions, jnp.zeros(directions.shape[1]))
        return parameters

    def sample(self, key: jax.Array, parameters: Any, prior: Distribution) -> dict[str, jax.Array]:
        drawn = {}
        for name, own_key in zip(prior.scale, jax.random.split(key, len(prior.scale)), strict=True):
            mean, directions, log_ratio = parameters[name]
            basis, noise = jnp.linalg.qr(directions)[0], jax.random.normal(own_key, mean.shape)
            noise += basis @ (jnp.expm1(log_ratio) * (noise @ basis))
            drawn[name] = prior.loc[name] + prior.scale[name] * (mean + noise).reshape(prior.loc[name].shape)
        return drawn

    def kl(self, parameters: Any, prior: Distribution) -> jax.Array:
        """The parameters are in the prior's units, so the KL is the same at any learnt scale."""
        means = sum(jnp.sum(mean**2) for mean, _, _ in parameters.values())
        scales = sum(jnp.sum(jnp.expm1(2 * t) - 2 * t) for _, _, t in parameters.values())
        return jnp.asarray(means + scales) / 2


def main(rank: int, steps: int) -> pacbayes_jax.Fitted:
    x, y = load_digits(return_X_y=True)
    return pacbayes_jax.fit(
        "mlp", x / 16, y, hidden=(), prior_fraction=0, posterior=LowRank(rank), steps=steps
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--steps", type=int, default=2000)
    print(main(**vars(parser.parse_args())))
