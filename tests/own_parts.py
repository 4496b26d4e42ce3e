"""A user's own task, method, model, objective and callback, which a command can name."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import linen, nnx

import pacbayes_jax
from pacbayes_jax import bounds

ROWS = []
STARTED = []


def keep_row(row):
    ROWS.append(row)


def wrong_tokens(logits, targets):
    return (logits.argmax(-1) != targets).mean(-1)


def token_entropy(logits, targets):
    return optax.softmax_cross_entropy_with_integer_labels(logits, targets).mean(-1)


tagging = pacbayes_jax.Task(wrong_tokens, token_entropy, "the percentage of wrong tokens", 100)
tagger = linen.Embed(6, 3)


@dataclasses.dataclass(frozen=True)
class Stump(pacbayes_jax.Method):
    """The best of 2^bits thresholds on the first input."""

    bits: int = 3
    stops: bool = False

    def run(self, problem):
        STARTED.append(self.bits)
        if self.stops and STARTED.count(self.bits) == 1 and self.bits == 4:
            raise KeyboardInterrupt
        errors = [
            problem.errors(self.predict({"cut": cut}, problem.bound_set.x)) for cut in range(2**self.bits)
        ]
        problem.log(1, loss=min(errors) / problem.n)
        arrays = {"cut": np.argmin(errors)}
        return pacbayes_jax.Outcome(self.recheck(problem, arrays), arrays)

    def recheck(self, problem, arrays):
        if arrays["cut"] not in range(2**self.bits):
            raise ValueError("the code has no such threshold")
        errors = problem.errors(self.predict(arrays, problem.bound_set.x))
        return problem.evidence(
            "stump's bound",
            lambda delta: bounds.occam_bound(errors, problem.n, self.bits, delta=delta),
            errors=errors,
        )

    def predict(self, arrays, x):
        return np.eye(2)[np.int32(x[:, 0] > 2 * (arrays["cut"] + 0.5) / 2**self.bits - 1)]


class Bottleneck(linen.Module):
    rank: int = 1

    @linen.compact
    def __call__(self, x):
        return linen.Dense(2)(linen.Dense(self.rank)(x))


class Narrow(nnx.Module):
    def __init__(self, rngs, rank=1):
        self.down, self.up = nnx.Linear(3, rank, rngs=rngs), nnx.Linear(rank, 2, rngs=rngs)

    def __call__(self, x):
        return self.up(self.down(x))


def weighted_kl(loss, kl, n, weight):
    return loss + weight * kl / n


class Masked(linen.Module):
    @linen.compact
    def __call__(self, text):
        return linen.Embed(6, 3)(text["ids"]) * jnp.where(text["mask"], 1.0, 0.0)[..., None]


def masked_errors(logits, targets):
    return jnp.mean(logits.argmax(-1) != targets["tags"], axis=-1, where=targets["mask"])


def masked_entropy(logits, targets):
    nats = -jnp.take_along_axis(jax.nn.log_softmax(logits), targets["tags"][..., None], -1)[..., 0]
    return jnp.mean(nats, axis=-1, where=targets["mask"])
