"""Certifies a regression: a bound on the mean absolute error, clipped at 5, on Friedman's first problem."""

import argparse

from flax import linen as nn
from sklearn.datasets import make_friedman1

import pacbayes_jax

MODEL = nn.Sequential([lambda x: 2 * x - 1, nn.Dense(32), nn.tanh, nn.Dense(1)])  # The inputs are in [0, 1].


def main(examples: int, steps: int) -> pacbayes_jax.Fitted:
    x, y = make_friedman1(examples, noise=1.0, random_state=0)
    return pacbayes_jax.fit(
        MODEL, x, y, task="regression", max_error=5.0, prior_steps=steps, prior_scale=0.003
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=10_000)
    parser.add_argument("--steps", type=int, default=20_000)
    print(main(**vars(parser.parse_args())))
