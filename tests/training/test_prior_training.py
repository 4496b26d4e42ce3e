"""Optimisers, schedules, weight decay, dropout, BatchNorm and augmentation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import ndimage, special
from support import reference_batch_norm_logits

from pacbayes_jax import training
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.models import shipped
from pacbayes_jax.models._images import Augmentation, centred_grid, resampled
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._optimizers import SCHEDULES, Optimizer, from_optax
from pacbayes_jax.training._own_parts import UsersOptimizer, users_schedule
from pacbayes_jax.training._recipe import PlainLearner, Recipe, Run, advance, initial_state

KEY, RATE, MOMENTUM, DECAY = jax.random.key(0), 0.1, 0.8, 0.3
DECAYED = {"layers/0/kernel": True, "layers/0/bias": False}


def trained(network, data, steps, optimizer):
    recipe, start = Recipe(network, PlainLearner(), 999, optimizer), Distribution(network.init(KEY), {})
    loss = jax.tree_util.Partial(training.cross_entropy)
    run = Run(KEY, start, None, loss, *np.float32([RATE, MOMENTUM, steps]))
    with jax.default_matmul_precision("highest"):
        state = advance(recipe, run, initial_state(recipe, run), data, noise_pool(start), steps)
    return state, training.posterior(*jax.device_get((state, start))).loc


@pytest.mark.parametrize(
    ("build", "schedule", "decay", "reference"),
    [
        (
            from_optax("adamw"),
            SCHEDULES["cosine"],
            DECAY,
            optax.adamw(optax.cosine_decay_schedule(RATE, 6), MOMENTUM, weight_decay=DECAY, mask=DECAYED),
        ),
        (  # It reads the weights themselves.
            UsersOptimizer(optax.lamb),
            users_schedule(optax.exponential_decay(1.0, 2, 0.5)),
            0.0,
            optax.lamb(optax.exponential_decay(RATE, 2, 0.5)),
        ),
    ],
)
def test_a_plain_network_follows_an_ordinary_optax_loop(build, schedule, decay, reference):
    rng = np.random.default_rng(0)
    data = Examples(jnp.float32(rng.normal(size=(20, 4))), jnp.int32(rng.integers(0, 3, 20)))
    network = shipped("mlp", data.x, hidden=(), outputs=3)
    _, ours = trained(network, data, 6, Optimizer(build, schedule, weight_decay=decay))

    weights = network.init(KEY)
    state, x, update = reference.init(weights), np.asarray(data.x), jax.jit(reference.update)
    for _ in range(6):
        logits = x @ np.asarray(weights["layers/0/kernel"]) + np.asarray(weights["layers/0/bias"])
        residual = (special.softmax(logits, axis=1) - np.eye(3)[np.asarray(data.y)]) / 20
        gradient = {"layers/0/kernel": x.T @ residual, "layers/0/bias": residual.sum(axis=0)}
        updates, state = update(gradient, state, weights)
        weights = optax.apply_updates(weights, updates)
    for name in weights:
        np.testing.assert_allclose(ours[name], weights[name], atol=1e-5)


def test_the_warm_up_is_linear_over_a_twentieth_of_the_steps():
    steps = np.array([0, 24, 49, 500, 1000])
    factors = SCHEDULES["warmup_cosine"](jnp.asarray(steps), jnp.float32(1000))
    np.testing.assert_allclose(factors, [0.02, 0.5, 1, 1, 1] * np.cos(np.pi * steps / 2000) ** 2, atol=1e-6)


def test_batch_norm_trains_on_the_batchs_statistics_unless_it_is_frozen():
    rng = np.random.default_rng(0)
    data = Examples(jnp.float32(rng.normal(size=(6, 16, 18, 2))), jnp.int32(rng.integers(0, 3, 6)))
    network = shipped("cnn_bn", data.x, hidden=(5,), outputs=3, trainable="layers/[0-46-7]")
    state, after = trained(network, data, 1, Optimizer())
    before, batch = jax.device_get(network.init(KEY)), {}
    reference_batch_norm_logits(before, np.float64(data.x), batch)
    assert len(batch) == 6
    for name, value in batch.items():
        expected = before[name] if name.startswith("layers/5") else 0.98 * before[name] + 0.02 * value
        np.testing.assert_allclose(after[name], expected, atol=1e-5, err_msg=name)
    assert not state.diverged_at


def test_dropout_spares_the_input_and_keeps_the_mean():
    x = jnp.ones((5000, 4))
    network = shipped("mlp", x, hidden=(4,), outputs=4)
    weights = {name: jnp.eye(4) if "kernel" in name else jnp.zeros(4) for name in network.trainable}
    logits = np.asarray(network.apply_in_training(weights, x, KEY, 0.2)[0])
    np.testing.assert_allclose(np.unique(logits), [0, 1.25])
    assert np.mean(logits == 0) == pytest.approx(0.2, abs=0.01)


def test_resampling_is_scipys():
    rng = np.random.default_rng(0)
    image, sources = np.float32(rng.random((5, 8))), np.float32(rng.uniform(-6, 6, (2, 5, 8)))
    middle = np.array([2, 3.5])[:, None, None]
    expected = ndimage.map_coordinates(image, sources + middle, order=1, mode="grid-constant")
    np.testing.assert_allclose(jax.jit(resampled)(image, sources), expected, atol=1e-5)


def test_shifts_and_flips_move_whole_pixels_and_reach_every_choice():
    image = np.float32(np.random.default_rng(0).random((5, 6, 2)))
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    choices = [
        padded[i : i + 5, j : j + 6][:, ::sign] for i in range(3) for j in range(3) for sign in (1, -1)
    ]
    changed = np.asarray(jax.jit(Augmentation(shift=1, flip=True))(KEY, np.tile(image, (300, 1, 1, 1))))
    assert {each.tobytes() for each in changed} == {each.tobytes() for each in choices}


def test_warps_and_elastic_fields_have_the_stated_size():
    # A pixel shows where it is from.
    ramps = np.tile(centred_grid(25, 25).transpose(1, 2, 0), (2000, 1, 1, 1))

    def moves(augmentation):
        return np.asarray(jax.jit(augmentation)(KEY, ramps)) - ramps

    np.testing.assert_allclose(
        np.abs(moves(Augmentation(warp=0.2))[:, 17, 12]).max(axis=0), 5 * 0.2, rtol=0.01
    )
    np.testing.assert_allclose(moves(Augmentation(elastic=1.5))[:, 12, 12].std(axis=0), 1.5, rtol=0.05)


@pytest.mark.parametrize(("progress", "share"), [(0, 1), (0.75, 1), (0.9, 0.4), (1, 0)])
def test_augmentation_fades_out_over_the_last_quarter(progress, share):
    x = np.float32(np.random.default_rng(0).random((2000, 4, 4, 1)))
    changed = np.asarray(Augmentation(warp=0.3).fading(KEY, x, jnp.float32(progress)))
    assert np.any(changed != x, axis=(1, 2, 3)).mean() == pytest.approx(share, abs=0.03)


def test_cutout_hides_one_square_anywhere_behind_the_images_mean():
    x = np.random.default_rng(0).random((2000, 12, 10, 2), np.float32)
    changed = np.asarray(Augmentation(cutout=4)(jax.random.key(0), x))
    is_cut = (changed != x).any(axis=3)
    means = np.broadcast_to(x.mean(axis=(1, 2), keepdims=True), x.shape)
    np.testing.assert_allclose(changed[is_cut], means[is_cut], rtol=1e-5)
    heights, widths = is_cut.any(axis=2).sum(axis=1), is_cut.any(axis=1).sum(axis=1)
    assert set(heights) == set(widths) == {2, 3, 4}  # An edge may cut off half of it.
    np.testing.assert_array_equal(is_cut.sum(axis=(1, 2)), heights * widths)
    np.testing.assert_allclose(is_cut[:, 2:-2, 2:-2].mean(axis=0), 16 / 120, atol=0.03)
