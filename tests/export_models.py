"""Models that `pacbayes export` can be told to load."""

import jax
import jax.numpy as jnp
from flax import linen
from users_models import ConvNet

one_output = ConvNet(1)
gamma = linen.Sequential([lambda x: jax.lax.lgamma(1 + x * x), linen.Dense(2)])
plain = linen.Sequential([linen.Dense(2), lambda x: x])
edited = linen.Sequential([linen.Dense(2), lambda x: jnp.minimum(x, 1e9)])
