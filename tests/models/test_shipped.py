import jax
import numpy as np
import pytest
from support import reference_logits

from pacbayes_jax.models import shipped
from pacbayes_jax.models._convolution import valid_convolution


@pytest.mark.parametrize(
    ("name", "shape", "hidden"),
    [("mlp", (5,), ()), ("mlp", (4, 3, 2), (3,) * 11), ("cnn", (8, 8, 1), (6,)), ("cnn", (9, 7, 3), ())],
)
def test_a_model_computes_what_its_named_weights_say(name, shape, hidden):
    network, rng = shipped(name, np.zeros((1, *shape)), hidden=hidden, outputs=4), np.random.default_rng(0)
    shapes = jax.eval_shape(network.init, jax.random.key(0))
    weights = {name: rng.normal(size=array.shape).astype(np.float32) for name, array in shapes.items()}
    x = rng.normal(size=(6, *shape)).astype(np.float32)
    with jax.default_matmul_precision("highest"):
        logits = network.apply(weights, x)
    np.testing.assert_allclose(logits, reference_logits(weights, x), rtol=1e-4, atol=1e-2)
    assert sorted(name for layer in network.layers for name in layer.names) == sorted(weights)


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_each_backends_convolution_has_xlas_value_and_gradients(backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    rng = np.random.default_rng(0)
    x, kernel, cotangent = (
        np.float32(rng.normal(size=s)) for s in [(2, 7, 6, 3), (3, 2, 3, 5), (2, 5, 5, 5)]
    )

    def stock(x, kernel):
        channels_first = jax.lax.conv(x.transpose(0, 3, 1, 2), kernel.transpose(3, 2, 0, 1), (1, 1), "VALID")
        return channels_first.transpose(0, 2, 3, 1)

    def value_and_gradients(convolution):
        with jax.default_matmul_precision("highest"):
            value, pull_back = jax.vjp(convolution, x, kernel)
            return value, *pull_back(cotangent)

    for ours, theirs in zip(value_and_gradients(valid_convolution), value_and_gradients(stock), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
