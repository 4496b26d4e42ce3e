"""Certifies a regression: a bound on the mean absolute error, clipped at LIMIT, of a stochastic network.

Half of the examples learn the prior, which has a scale for each weight. The other half train the posterior,
and are the bound examples. The data are Friedman's first problem, whose inputs lie between 0 and 1.
"""

import argparse
from typing import Any

import jax
import numpy as np
import optax
from flax import linen as nn
from sklearn.datasets import make_friedman1

from pacbayes_jax import certificates, models, training

LIMIT = 5.0  # In the targets' units. Like the constants in the model, it is fixed before any data are seen.
MODEL = nn.Sequential([lambda x: 2 * x - 1, nn.Dense(32), nn.tanh, nn.Dense(1), lambda z: 15 + 5 * z])


def learn_centre(key: Any, network: certificates.Network, x: Any, y: Any, steps: int) -> Any:
    optimizer = optax.adam(optax.cosine_decay_schedule(0.02, steps))

    def step(carried: Any, _: None) -> tuple[Any, None]:
        weights, state = carried
        gradient = jax.grad(lambda weights: optax.huber_loss(network.apply(weights, x)[:, 0], y).mean())(
            weights
        )
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(weights, updates), state), None

    weights = network.init(key)
    return jax.lax.scan(step, (weights, optimizer.init(weights)), length=steps)[0][0]


def main(examples: int, steps: int, terms: int) -> None:
    x, y = (each.astype(np.float32) for each in make_friedman1(examples + 10_000, noise=1.0, random_state=0))
    learning, bounding, new = slice(examples // 2), slice(examples // 2, examples), slice(examples, None)
    init_key, train_key, certify_key, test_key = jax.random.split(jax.random.key(0), 4)
    network, loss = models.from_flax(MODEL, x), certificates.clipped_absolute_error(LIMIT)

    centre = learn_centre(init_key, network, x[learning], y[learning], steps)
    prior = certificates.Distribution.around(
        centre, {name: 0.002 + 0.005 * abs(each) for name, each in centre.items()}
    )
    optimizer, batch = optax.adam(1e-4), (x[bounding], y[bounding])
    fixed: dict[str, Any] = {"network": network, "prior": prior, "optimizer": optimizer, "loss": loss}

    def step(state: training.State, key: Any) -> tuple[training.State, training.Metrics]:
        return training.step(key, state, batch, objective=training.pb_kl(len(batch[1])), **fixed)

    state, _ = jax.lax.scan(step, training.init(prior, optimizer), jax.random.split(train_key, steps))
    posterior = training.posterior(state, prior)
    certificate = certificates.certify(certify_key, network, posterior, prior, *batch, loss=loss, terms=terms)

    estimate = certificates.estimate_risk(
        test_key, network, posterior, x[new], y[new], loss=loss, terms=terms
    )
    guess = np.minimum(abs(y[new] - np.median(y[learning])), LIMIT).mean()
    level, bound = (
        1 - certificate.delta - certificate.delta_mc,
        np.ceil(1e3 * LIMIT * certificate.bound) / 1e3,
    )
    print(f"With probability {level:.1%}, the mean clipped error on new examples is at most {bound:.3f}.")
    print(f"On 10,000 new examples it is {LIMIT * estimate.mean:.3f}, and a constant's is {guess:.3f}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--terms", type=int, default=10_000, help="weight draws for the Monte Carlo limit")
    main(**vars(parser.parse_args()))
