"""Each kind of operation gives under ONNX Runtime what it gives in JAX, for batches of any size."""

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import pytest
import users_models
from flax import linen
from jax import lax

from pacbayes_jax import models
from pacbayes_jax.models._onnx.model import as_onnx, run

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
FLOATS = RNG.normal(size=(5, 6, 4)).astype(np.float32)
TOKENS = RNG.integers(0, 5, (5, 6), dtype=np.int32)
IMAGES = RNG.integers(0, 256, (5, 16, 17, 3), dtype=np.uint8)


class Joined(linen.Module):
    """Returns all that a function gives, so that no element escapes the comparison."""

    function: object

    @linen.compact
    def __call__(self, x):
        scale = self.param("scale", linen.initializers.ones, ())
        return scale * jnp.concatenate([each.reshape(len(x), -1) for each in self.function(x)], 1)


def activations(x):
    names = ("gelu", "elu", "selu", "softplus", "silu", "mish", "leaky_relu", "log_softmax", "glu")
    return [jax.nn.gelu(x, approximate=False), *(getattr(jax.nn, name)(x) for name in names)]


def arithmetic(x):
    whole, signs = (4 * x).astype(jnp.int32), jnp.round(x)  # The second holds both 0.0 and -0.0.
    return [
        *(function(x) for function in (jnp.cbrt, jnp.exp2, jnp.floor, jnp.cos, jnp.isfinite, lax.round)),
        *(jnp.expm1(x / 1e3) * 1e3, jnp.log1p(x * x / 1e3) * 1e3, (1 + x * x) ** -2, x**3, jnp.abs(x) ** x),
        *(
            jnp.arctan2(signs, signs[:, ::-1]),
            x % 0.7,
            whole % 3,
            whole // 3,
            whole & 5,
            lax.clamp(0.0, x, 1.0),
        ),
        *(jnp.where(x > 0, x > 1, x < -1), lax.select_n(whole % 3, x, -x, x * x), lax.stop_gradient(x) != 0),
    ]


def layout(x):
    return [
        *(x[:, 1::2, ::-1], x.swapaxes(1, 2), jnp.tile(x, (1, 2, 1)), jnp.roll(x, 2, 1), jnp.repeat(x, 2, 2)),
        *(
            jnp.stack([x, -x], 2),
            *jnp.unstack(x, axis=2),
            *jnp.split(x, [1, 4], 1),
            jnp.ones_like(x),
            jnp.tril(x),
        ),
        *(
            lax.pad(x, 2.0, [(0, 0, 0), (-1, 2, 1), (1, 0, 2)]),
            jnp.pad(x, [(0, 0), (2, 1), (0, 0)], "reflect"),
        ),
        jax.image.resize(x, (len(x), 9, 3), "linear"),
    ]


def indexing(x):
    places = (4 * x[0, :, 0]).astype(jnp.int32)  # Some are negative, and some are out of range.
    return [
        *(
            x[:, places],
            jnp.take(x, places, 2, fill_value=7),
            x[:, :, np.array([3, 0])],
            x[:, places, places],
        ),
        *(jnp.take_along_axis(x, x.argmax(1, keepdims=True), 1), jax.nn.one_hot(places, 3)[None]),
        *(lax.dynamic_slice(x, (0, places[0], 1), (1, 3, 2)), x.at[:, 0].set(1), x.at[:, places].add(x)),
        *(lax.dynamic_update_slice(x, -x[:, :2], (0, start, 0)) for start in (5, places[1])),
        x.at[:, places, 1].max(x[..., 0], mode="clip"),
    ]


def reductions(x):
    return [
        *(function(x, axis=1) for function in (jnp.min, jnp.prod, jnp.var, jnp.argmin, jnp.sort, jnp.median)),
        *(jnp.cumsum(x, 1), jnp.cumprod(x, 2), lax.cummax(x, 1, reverse=True), jnp.argsort(jnp.round(x), 1)),
        *(*lax.top_k(x, 2), (x > 1).any(1), (x > -1).all(2), jnp.einsum("bij,bkj->bki", x, x[:, :3])),
    ]


def convolutions(x):
    return [
        linen.Conv(6, (3, 2), strides=(2, 1), kernel_dilation=(1, 2), feature_group_count=3)(x),
        linen.Conv(2, (3, 3), padding="CIRCULAR")(x),
        linen.Conv(2, (3,), padding="CAUSAL")(x[:, 0]),
        linen.ConvTranspose(2, (3, 3), strides=(2, 2))(x),
        linen.GroupNorm(3)(x),
        linen.max_pool(-x, (3, 2), (2, 2), "SAME"),
        linen.avg_pool(x, (2, 3), (2, 1), "SAME", count_include_pad=False),
    ]


def loops(x):
    def step(index, total):
        return lax.cond(index % 2 == 0, lambda: total + x[:, index], lambda: total * x[:, index])

    return [
        linen.Bidirectional(linen.RNN(linen.GRUCell(3)), linen.RNN(linen.OptimizedLSTMCell(3)))(x),
        lax.scan(lambda total, row: (total + row, total), x[:, 0], x.swapaxes(0, 1), reverse=True)[1][None],
        lax.fori_loop(0, 4, step, x[:, 0]),
        lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x),
        jax.checkpoint(jnp.tanh)(x) + jax.random.normal(jax.random.key(0), (4,)),
    ]


def attention(x):
    mask = linen.make_causal_mask(x[..., 0])
    heads = x.reshape(len(x), 6, 2, 2)
    return [
        linen.MultiHeadDotProductAttention(2)(linen.RMSNorm()(x), mask=mask),
        jax.nn.dot_product_attention(heads, heads, heads, is_causal=True),
    ]


def assert_same_outputs(network, x):
    rng, weights = np.random.default_rng(1), {}
    for name, like in network.template.items():
        low, high = (0.5, 1.5) if name.endswith(("var", "scale")) else (-2, 2)
        weights[name] = (rng.uniform(low, high, like.shape) / np.prod(like.shape[:-1]) ** 0.5).astype(
            like.dtype
        )
    model = as_onnx(network, weights, x.shape[1:], x.dtype)
    onnx.checker.check_model(model, full_check=True)
    expected = jax.jit(network.apply)(weights, x / np.float32(255) if x.dtype == np.uint8 else x)
    for size in (1, len(x)):
        np.testing.assert_allclose(run(model.SerializeToString(), x[:size]), expected[:size], 2e-4, 2e-4)


@pytest.mark.parametrize(
    "function", [activations, arithmetic, layout, indexing, reductions, convolutions, loops, attention]
)
def test_operations(function):
    x = IMAGES if function is convolutions else FLOATS
    assert_same_outputs(models.from_flax(Joined(function), x), x)


@pytest.mark.parametrize("name", ["mlp", "cnn", "cnn_bn", "resnet", "histograms", "aligned_histograms"])
def test_shipped_models(name):
    images = np.concatenate([IMAGES, 0 * IMAGES[:1]])  # A blank image has no edge, and so no direction.
    assert_same_outputs(models.shipped(name, images, hidden=(8,), outputs=3), images)


def test_a_transformer_on_tokens():
    assert_same_outputs(models.from_flax(users_models.Transformer, TOKENS), TOKENS)


def test_bfloat16_is_rounded_as_in_jax():
    layers = [linen.Dense(5, dtype=jnp.bfloat16), linen.relu, linen.Dense(3, dtype=jnp.bfloat16)]
    x = FLOATS[:, 0]
    assert_same_outputs(models.from_flax(linen.Sequential(layers), x), x)


def test_an_operation_that_onnx_lacks_is_named():
    network = models.from_flax(Joined(lambda x: [lax.lgamma(x)]), FLOATS)
    with pytest.raises(ValueError, match="operation lgamma, which cannot be exported"):
        as_onnx(network, {"scale": np.float32(1)}, FLOATS.shape[1:], FLOATS.dtype)
