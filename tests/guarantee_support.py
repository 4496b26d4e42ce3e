"""Small calls of `fit` on one shared sample, and models that a command can name."""

import json

import jax.numpy as jnp
import numpy as np
from flax import linen, nnx
from support import pacbayes

import pacbayes_jax

X = np.random.default_rng(0).normal(size=(200, 3)).astype(np.float32)
Y = np.where(X[:, 0] > 0, "up", "down")
QUICK = {"prior_steps": 60, "steps": 10, "mc_terms": 50, "batch_size": 32, "progress": False}

five_outputs = linen.Dense(5)
identity = linen.Dense(2, kernel_init=lambda key, shape, dtype: jnp.eye(*shape))
trained_start = linen.Sequential(
    [linen.Dense(16, kernel_init=lambda key, shape, dtype: jnp.asarray(X[:16].T)), linen.Dense(2)]
)
linear = linen.Dense(2)
wide = linen.Sequential([linen.Dense(200), linen.relu, linen.Dense(100), linen.relu, linen.Dense(2)])
coarse = linen.Sequential([linen.Dense(8, dtype=jnp.bfloat16), linen.Dense(2, dtype=jnp.bfloat16)])
frozen_bfloat16 = linen.Sequential([linen.Dense(8, param_dtype=jnp.bfloat16), linen.Dense(2)])


class Attending(nnx.Module):
    def __init__(self, rngs):
        self.first = nnx.Linear(1, 64, rngs=rngs)
        self.attention = nnx.MultiHeadAttention(16, 64, decode=False, rngs=rngs)

    def __call__(self, x):
        return self.attention(self.first(x[..., None]))[:, 0, :2]


def fit(model, x=X, y=Y, **options):
    return pacbayes_jax.fit(model, x, y, **(QUICK | options))


def verify_fit(folder, model, x=X, y=Y, flags=()):
    np.savez(folder / "data.npz", x=x, y=y)
    supplied = [f"--config.data.path={folder / 'data.npz'}", f"--config.model.name=guarantee_support:{model}"]
    return pacbayes("verify", f"--workdir={folder}", *supplied, *flags, "--config.runtime.progress=False")


def one_line(text):
    return " ".join(str(text).split())


def edit_json(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))
