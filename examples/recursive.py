"""Recursive PAC-Bayes (Wu et al. 2024) on MNIST: each posterior is the next prior.

The sample is cut into parts of doubling size. Q_t trains on parts 1 to t, and is measured on parts t to T,
which Q_(t-1) never saw. Its bound is GAMMA times the last one, plus a bound on its excess loss over Q_(t-1).
"""

import argparse
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import numpy as np
import optax

from pacbayes_jax import bounds, certificates, data, models, training
from pacbayes_jax.certificates import Distribution, Network, estimate_risk

DELTA, DELTA_MC, GAMMA = 0.025, 0.01, 0.5
PRIORS = 100  # The scale, gain and rate are those of the `mnist` config, which some of these images chose.
LEVELS = (-GAMMA, 0.0, 1 - GAMMA, 1.0)  # The values that the excess loss takes.


def train(key: Any, network: Network, prior: Distribution, x: Any, y: Any, n: int, steps: int) -> Any:
    optimizer = optax.sgd(optax.cosine_decay_schedule(0.02, steps), momentum=0.95)
    goal: dict[str, Any] = {"objective": training.pb_kl(n), "loss": training.bounded_cross_entropy(0.01)}

    @jax.jit
    def step(key: Any, state: training.State, prior: Distribution, x: Any, y: Any) -> training.State:
        batch_key, noise_key = jax.random.split(jax.random.fold_in(key, state.step))
        rows = jax.random.randint(batch_key, (256,), 0, len(x))
        parts: dict[str, Any] = {"network": network, "prior": prior, "optimizer": optimizer}
        return training.step(noise_key, state, (x[rows], y[rows]), **parts, **goal)[0]

    state, fixed = training.init(prior, optimizer), jax.device_put((prior, x, y))
    for _ in range(steps):
        state = step(key, state, *fixed)
    return training.posterior(state, prior)


def excess_reaches(level: float, logits: Any, targets: tuple[Any, Any]) -> Any:
    labels, earlier_loss = targets
    return certificates.zero_one(logits, labels) - GAMMA * earlier_loss >= level


def main(stages: int, steps: int, hidden: list[int], terms: int) -> None:
    (x, y), test = data.load("mnist")
    order = np.random.default_rng(0).permutation(len(y))
    x, y, keys = x[order], y[order], iter(jax.random.split(jax.random.key(0), 5 * stages + 2))
    network = models.shipped("mlp", x, hidden=hidden, outputs=10)
    prior = Distribution.around({name: 2.5 * each for name, each in network.init(next(keys)).items()}, 0.03)
    bound, cuts = 0.0, [0, *(len(y) // 2**halvings for halvings in reversed(range(stages)))]

    for stage, (start, stop) in enumerate(pairwise(cuts), start=1):
        unseen, labels, n = x[start:], y[start:], len(y) - start
        posterior = train(next(keys), network, prior, x[:stop], y[:stop], n, steps)
        kl = posterior.kl(prior)
        measures: list[Any] = [(1.0, certificates.zero_one, labels)]
        if stage > 1:  # Each example gets one draw from the last posterior, which then counts as part of it.
            logits = certificates.sample_outputs(next(keys), network, prior, unseen)
            both = (labels, certificates.zero_one(logits, labels))
            measures = [(high - low, partial(excess_reaches, high), both) for low, high in pairwise(LEVELS)]
            bound = GAMMA * bound - GAMMA
        shares = stages * len(measures)
        for weight, loss, targets in measures:
            risk = estimate_risk(next(keys), network, posterior, unseen, targets, loss=loss, terms=terms)
            upper = risk.upper(DELTA_MC / shares)
            bound += weight * bounds.pac_bayes_bound(upper, kl, n, delta=DELTA / shares, num_priors=PRIORS)
        print(f"Stage {stage}: n = {n}, KL = {kl:.1f}, bound {np.ceil(1e4 * bound) / 1e4:.4f}", flush=True)
        prior = posterior

    error = estimate_risk(next(keys), network, prior, *test, terms=terms).mean
    print(f"The bounds hold together with probability {1 - DELTA - DELTA_MC:.1%}. Test error: {error:.4f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=8)
    parser.add_argument("--steps", type=int, default=1500, help="of each stage")
    parser.add_argument("--hidden", type=int, nargs="*", default=[600, 600, 600])
    parser.add_argument("--terms", type=int, default=150_000, help="weight draws for each Monte Carlo limit")
    main(**vars(parser.parse_args()))
