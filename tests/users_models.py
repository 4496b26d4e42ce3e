"""Models, an objective and a noise family as a user would write them. None comes from the package."""

import jax
import jax.numpy as jnp
from flax import linen, nnx

import pacbayes_jax


class ConvNet(linen.Module):
    classes: int

    @linen.compact
    def __call__(self, x, train):
        x = linen.relu(linen.BatchNorm(use_running_average=not train, momentum=0.9)(linen.Conv(4, (3, 3))(x)))
        x = linen.Dropout(0.1, deterministic=not train)(x.reshape(len(x), -1))
        return linen.Dense(self.classes)(x)


class Transformer(nnx.Module):
    def __init__(self, rngs):
        self.embed, self.position = nnx.Embed(5, 8, rngs=rngs), nnx.Param(jax.random.normal(rngs(), (6, 8)))
        self.attention = nnx.MultiHeadAttention(2, 8, decode=False, rngs=rngs)
        self.norm, self.dropout = nnx.LayerNorm(8, rngs=rngs), nnx.Dropout(0.1, rngs=rngs)
        self.out = nnx.Linear(8, 1, rngs=rngs)

    def __call__(self, tokens):
        x = self.embed(tokens) + self.position[...]
        x = x + self.dropout(self.attention(self.norm(x)))
        return self.out(x.mean(axis=1))[:, 0]


class Normalised(nnx.Module):
    def __init__(self, shape, classes, rngs):
        self.hidden, self.norm = nnx.Linear(shape[0], 8, rngs=rngs), nnx.BatchNorm(8, momentum=0.5, rngs=rngs)
        self.out = nnx.Linear(8, classes, rngs=rngs)

    def __call__(self, x):
        return self.out(nnx.relu(self.norm(self.hidden(x))))


def mcallester(loss, kl, n):
    return loss + jnp.sqrt((kl + 10) / (2 * n))


# Twice a standard normal: the same family as the Gaussian, with its scale halved.
wide_gaussian = pacbayes_jax.NoiseFamily(
    sample=lambda key, shape, dtype: 2 * jax.random.normal(key, shape, dtype),
    kl=lambda d, t: (d**2 / 4 + jnp.expm1(2 * t) - 2 * t) / 2,
)
