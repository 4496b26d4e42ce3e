"""The residual network, and the less exact convolutions that only its plain training may meet."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, special

from pacbayes_jax.models import _bfloat16, _winograd, shipped

X = np.random.default_rng(0).random((3, 9, 17, 2), np.float32)


def convolved(x, kernel):
    padded = np.pad(np.float64(x), [(0, 0), (1, 1), (1, 1), (0, 0)])
    filters = np.moveaxis(np.float64(kernel), 3, 0)
    return np.concatenate([signal.correlate(padded, each[None], "valid") for each in filters], axis=3)


def reference_logits(weights, x):
    def block(index, x, pools=False):
        own = {name: weights[f"layers/{index}/norm/{name}"] for name in ("mean", "var", "scale", "bias")}
        x = convolved(x, weights[f"layers/{index}/kernel"])
        if pools:
            x = np.lib.stride_tricks.sliding_window_view(x, (2, 2), (1, 2))[:, ::2, ::2].max(axis=(4, 5))
        x = (x - own["mean"]) / np.sqrt(own["var"] + 1e-5) * own["scale"] + own["bias"]
        return x * special.expit(x)

    x = x - 0.5
    for first in (0, 3, 6):
        x = block(first, x, pools=True)
        x = x + block(first + 2, block(first + 1, x))
    return x.max(axis=(1, 2)) / 4 @ weights["layers/9/kernel"] + weights["layers/9/bias"]


def network_and_weights():
    network, rng = shipped("resnet", X, hidden=(), outputs=4), np.random.default_rng(1)
    return network, {
        name: np.float32(each * 2 if name.endswith("kernel") else each + 0.3 * rng.random(each.shape))
        for name, each in network.init(jax.random.key(0)).items()
    }


def test_the_network_computes_what_the_manual_says_in_float32(monkeypatch):
    monkeypatch.setattr(_bfloat16, "is_faster_here", lambda: True)
    network, weights = network_and_weights()
    with jax.default_matmul_precision("highest"):
        logits = jax.jit(network.apply)(weights, X)
    np.testing.assert_allclose(logits, reference_logits(weights, X), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("is_faster", [False, True])
def test_only_training_meets_bfloat16_and_only_where_it_is_faster(is_faster, monkeypatch):
    monkeypatch.setattr(_bfloat16, "is_faster_here", lambda: is_faster)
    network, weights = network_and_weights()
    training = jax.make_jaxpr(lambda weights: network.apply_in_training(weights, X, jax.random.key(0), 0.0))(
        weights
    )
    assert ("bf16" in str(training)) == is_faster
    assert "bf16" not in str(jax.make_jaxpr(lambda: network.apply(weights, X))())


def test_only_training_meets_winograds_convolution_and_only_on_small_images(monkeypatch):
    sides, original = [], _winograd.convolution
    monkeypatch.setattr(_bfloat16, "is_faster_here", lambda: False)
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    monkeypatch.setattr(_winograd, "MOST_PIXELS_A_SIDE", 4)
    monkeypatch.setattr(_winograd, "convolution", lambda x, k: sides.append(x.shape[2]) or original(x, k))
    network, weights = network_and_weights()
    jax.make_jaxpr(lambda: network.apply(weights, X))()
    assert not sides
    jax.make_jaxpr(lambda weights: network.apply_in_training(weights, X, jax.random.key(0), 0.0))(weights)
    assert set(sides) == {4, 2}


@pytest.mark.parametrize(
    ("convolution", "backend", "resolution"),
    [
        (_bfloat16.convolution, "cpu", 1e-5),
        (_bfloat16.convolution, "gpu", 2**-7),  # An accelerator rounds the results too.
        (_winograd.convolution, "cpu", 1e-4),
    ],
)
@pytest.mark.parametrize("shape", [(6, 20, 20, 3), (5, 1, 2, 4), (2, 40, 30, 1)])
def test_a_training_convolution_has_the_value_and_gradients_of_the_stock_one(
    convolution, backend, resolution, shape, monkeypatch
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    x, kernel, cotangent = (
        np.float32(rng.normal(size=size).astype(jnp.bfloat16))
        for size in (shape, (3, 3, shape[3], 5), (*shape[:3], 5))
    )

    def stock(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (1, 1), "SAME", None, None, layout, precision="highest"
        )

    def value_and_gradients(convolution):
        value, pull_back = jax.vjp(convolution, x, kernel)
        return value, *pull_back(cotangent)

    for ours, exact in zip(*map(value_and_gradients, (convolution, stock)), strict=True):
        assert ours.dtype == np.float32
        np.testing.assert_allclose(ours, exact, atol=resolution * np.abs(exact).max())
