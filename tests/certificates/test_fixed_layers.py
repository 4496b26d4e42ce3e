"""Fixed feature maps, and passes that start after a network's fixed layers."""

import jax
import numpy as np
import pytest
from scipy import fft, ndimage, stats
from support import reference_batch_norm_logits, reference_draw

from pacbayes_jax.certificates import Distribution, estimate_risk
from pacbayes_jax.certificates._network import Examples, outputs_of, past_fixed_layers
from pacbayes_jax.models import shipped
from pacbayes_jax.models._histograms import histogram_features

KEY = jax.random.key(0)

features_of = jax.jit(histogram_features, static_argnames="aligns")


def reference_histograms(image):
    """As docs/results/records.md words it, a pixel at a time."""
    height, width = image.shape
    blurred = np.pad(ndimage.gaussian_filter(image, 0.5, mode="constant", radius=4), 1)
    down, across = (slope[1:-1, 1:-1] for slope in np.gradient(blurred))
    votes = np.zeros((8, height, width))
    for i, j in np.ndindex(height, width):
        below, share = divmod(np.angle(across[i, j] + 1j * down[i, j], deg=True) / 45, 1)
        votes[[int(below) % 8, (int(below) + 1) % 8], i, j] = np.hypot(down[i, j], across[i, j]) * np.array(
            [1 - share, share]
        )
    rows, columns = (
        stats.norm.pdf(np.arange(side), (np.arange(7)[:, None] + 0.5) * side / 7 - 0.5, 0.6 * side / 7)
        for side in image.shape
    )
    cells = np.cbrt(rows @ votes @ columns.T / rows.sum(1).max() / columns.sum(1).max())
    cells /= (np.sum(cells**2, axis=0) + 0.01 ** (2 / 3)) ** 0.25
    spectrum = fft.rfft(fft.dctn(cells, axes=(1, 2), norm="ortho"), axis=0)
    spectrum *= (np.array([0.25, 0.5, 1, 0.5, 1]) * np.sqrt([1, 2, 2, 2, 1]))[:, None, None]
    features = np.concatenate([spectrum.real, -spectrum.imag[1:4]]).ravel()
    return features / np.linalg.norm(features)


def test_histograms_are_as_documented_and_each_images_own():
    x = np.float32(np.random.default_rng(0).random((3, 21, 28, 2)))
    x[2] = 0
    ours = features_of(x, aligns=False)
    np.testing.assert_allclose(
        ours[:2], [reference_histograms(np.float64(image).mean(2)) for image in x[:2]], atol=1e-4
    )
    assert not np.any(ours[2])


def test_alignment_undoes_a_shift_a_slant_and_a_size():
    def figure(shift, slant, size):
        rows, columns = (np.indices((56, 56)) - 27.5 - shift) / size
        return np.exp(-((np.hypot(rows / 1.3, columns - slant * rows) - 8) ** 2) / 8)

    x = np.float32([figure(0, 0, 1), figure(3, 0.4, 1.25), np.zeros((56, 56))])[..., None]
    aligned, plain = (np.asarray(features_of(x, aligns=aligns)) for aligns in (True, False))
    assert 1 - aligned[0] @ aligned[1] < 0.005 < (1 - plain[0] @ plain[1]) / 10
    assert not np.any(aligned[2])


def batch_norm_network():
    network, rng = (
        shipped("cnn_bn", np.zeros((1, 17, 16, 2)), hidden=(5,), outputs=3),
        np.random.default_rng(0),
    )
    shapes = jax.eval_shape(network.init, KEY)
    weights = {name: np.float32(rng.normal(0, 0.3, each.shape)) for name, each in shapes.items()}
    weights |= {
        name: np.float32(rng.uniform(1, 2, each.shape)) for name, each in shapes.items() if "var" in name
    }
    x = np.float32(rng.normal(size=(1030, 17, 16, 2)))
    return network, weights, Examples(x, np.int32(reference_batch_norm_logits(weights, x).argmax(axis=1)))


@pytest.mark.parametrize(("changing", "layers_left"), [("7/bias", 1), ("6/kernel", 2), ("5/scale", 8)])
def test_starting_after_the_fixed_layers_changes_no_logit(changing, layers_left):
    network, weights, data = batch_norm_network()
    rest, inputs = past_fixed_layers(network, weights, [f"layers/{changing}"], data)
    assert len(rest.layers) == layers_left
    expected = reference_batch_norm_logits(weights, data.x)
    np.testing.assert_allclose(outputs_of(rest, weights, inputs.x), expected, atol=1e-3)


@pytest.mark.parametrize("random", [("7/kernel",), ("3/scale", "5/bias", "7/bias")])
def test_an_estimate_with_fixed_arrays_matches_the_error_of_plain_weight_draws(random):
    network, loc, data = batch_norm_network()
    data, rng = Examples(data.x[:8], data.y[:8]), np.random.default_rng(1)
    scale = {f"layers/{name}": np.full_like(loc[f"layers/{name}"], 0.4) for name in random}

    def error():
        drawn = reference_draw(rng, "gaussian", {name: loc[name] for name in scale}, scale)
        return np.mean(reference_batch_norm_logits(loc | drawn, data.x).argmax(axis=1) != data.y)

    plain = [error() for _ in range(300)]
    estimate = estimate_risk(KEY, network, Distribution(loc, scale), *data, terms=4000)
    assert 0.1 < np.mean(plain) < 0.7
    assert estimate.term_size == 1
    variance_of_mean = estimate.mean * (1 - estimate.mean) / estimate.terms
    assert abs(estimate.mean - np.mean(plain)) < 4 * np.sqrt(variance_of_mean + np.var(plain) / 300)
