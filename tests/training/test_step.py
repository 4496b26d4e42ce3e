import dataclasses
import functools
import re
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats
from support import reference_logits

from pacbayes_jax import training
from pacbayes_jax._base import compiling
from pacbayes_jax._methods.pac_bayes.protocol import main_stage, objective_for
from pacbayes_jax._methods.pac_bayes.settings import OBJECTIVES
from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs.config.fields import DEFAULTS
from pacbayes_jax._runs.config.spec import settings_of
from pacbayes_jax.certificates._distributions import FAMILIES
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.training._grid import Grid, Layout
from pacbayes_jax.training._noise import noise_pool, pooled_noise
from pacbayes_jax.training._optimizers import SCHEDULES, Optimizer
from pacbayes_jax.training._recipe import advance, block, initial_state
from pacbayes_jax.training._sharding import sharded_block

SCALE, P_MIN, ETA, N, NATS = 0.2, 0.1, 0.3, 50, 7.0
MODELS = ["mlp", pytest.param("cnn", marks=pytest.mark.slow)]


def delta_costing(nats, n):
    return 2 * np.sqrt(n) * np.exp(-nats)


def problem(
    objective="pb_quad",
    noise="gaussian",
    model="mlp",
    batch_size=8,
    seed=0,
    learning_rate=0.01,
    overrides=None,
):
    """Returns the arguments of `advance`, but for the number of steps, as a config's run has them."""
    rng = np.random.default_rng(0)
    data = Examples(jnp.float32(rng.normal(size=(21, 6, 6, 1))), jnp.int32(rng.integers(0, 3, 21)))
    config = DEFAULTS | {
        "seed": seed,
        "objective": objective,
        "noise": noise,
        "model.name": model,
        "model.hidden": (5,),
        "data.train_size": 0,
        "data.test_fraction": 0.0,
        "prior.scale": SCALE,
        "train.steps": 10,
        "train.batch_size": batch_size,
        "train.learning_rate": learning_rate,
        "train.momentum": 0.9,
        "train.schedule": "constant",
        "train.p_min": P_MIN,
        "train.eta": ETA,
        "train.lambda_learning_rate": 0.05,
        "certificate.delta": delta_costing(NATS, N),
    }
    settings = settings_of(config | (overrides or {}))
    prepared = settings.method.prepare(Source(settings, Dataset(Labelled(*jax.device_get(data)), None, 3)))
    _, recipe, run, *_ = main_stage(prepared, prepared.network.init(jax.random.key(seed + 100)), data)
    # N is not the batch's size, so that a step which confuses the two fails.
    run = run._replace(
        objective=objective_for(
            SimpleNamespace(method=settings.method, settings=settings, n=N, scale_choices=1)
        )
    )
    return recipe, run, initial_state(recipe, run), data, noise_pool(run.prior)


def inverted_kl(q, c):
    return optimize.brentq(lambda p: stats.entropy([q, 1 - q], [p, 1 - p]) - c, q, 1 - 1e-12, xtol=1e-15)


def papers_objective(objective, noise, loc, scale, centre, unit_noise, data, lam):
    """Equations (6) to (10) of "PAC-Bayes with Backprop", and the two bounds behind them, in float64."""
    weights = {name: loc[name] + (scale[name] * unit_noise[name] if scale else 0) for name in loc}
    p = special.softmax(reference_logits(weights, np.float64(data.x)), axis=1)[
        np.arange(21), np.asarray(data.y)
    ]
    if objective == "sgd":
        return -np.log(p).mean()
    m, s, m0 = (np.concatenate([np.ravel(part[name]) for name in loc]) for part in (loc, scale, centre))
    if noise == "gaussian":
        kl = np.sum(np.log(SCALE**2 / s**2) + (m - m0) ** 2 / SCALE**2 + s**2 / SCALE**2 - 1) / 2
    else:
        kl = np.sum(np.log(SCALE / s) + abs(m - m0) / SCALE + s / SCALE * np.exp(-abs(m - m0) / s) - 1)
    if objective == "bbb":
        return -np.log(p).mean() + ETA * kl / N
    loss = -np.log(np.maximum(p, P_MIN)).mean() / np.log(1 / P_MIN)
    if objective == "pb_quad_as_published":
        loss = -np.log(np.maximum(p, P_MIN)).mean() / np.sqrt(np.log(1 / P_MIN))
    if objective == "pb_classic":
        return loss + np.sqrt((kl + NATS) / (2 * N))
    if objective == "pb_kl":
        return inverted_kl(loss, (kl + NATS) / N)
    if objective.startswith("pb_quad"):
        return (np.sqrt(loss + (kl + NATS) / (2 * N)) + np.sqrt((kl + NATS) / (2 * N))) ** 2
    return loss / (1 - lam / 2) + (kl + NATS) / (N * lam * (1 - lam / 2))


@pytest.mark.parametrize(
    ("objective", "noise"),
    [
        (name, noise)
        for name in OBJECTIVES
        for noise in FAMILIES
        if noise == "gaussian" or name not in ("pb_kl", "pb_classic")
    ],
)
def test_a_step_descends_the_papers_objective(objective, noise):
    recipe, run, state, data, pool = problem(objective, noise, batch_size=999, learning_rate=1.0)
    rng = np.random.default_rng(1)
    start = jax.tree.map(lambda array: np.float32(rng.normal(0, 0.1, array.shape)), state.parameters)
    unit_noise = jax.device_get(
        pooled_noise(jax.random.split(jax.random.fold_in(run.key, 0))[1], pool, start.log_ratio)
    )
    with jax.default_matmul_precision("highest"):
        after = advance(recipe, run, state._replace(parameters=start), data, pool, 1)

    def reference(distance, direction, lam):
        there = jax.tree.map(lambda a, b: np.float64(a) + distance * b, start, direction)
        offset, log_ratio, moved = there.offset, there.log_ratio, getattr(there, "prior_offset", {})
        loc = {name: np.float64(run.prior.loc[name]) + offset[name] for name in offset}
        scale = {name: SCALE * np.exp(t) for name, t in log_ratio.items()}
        centre = {name: np.float64(array) + moved.get(name, 0) for name, array in run.prior.loc.items()}
        assert bool(moved) == (objective == "pb_quad_as_published")
        return papers_objective(objective, noise, loc, scale, centre, unit_noise, data, lam)

    lam, h = float(after.lam), 1e-6
    lambda_slope = (reference(0, start, 1 + h) - reference(0, start, 1 - h)) / (2 * h)
    assert lam == pytest.approx(1 - 0.05 * lambda_slope, rel=1e-5)
    assert after.metrics.objective == pytest.approx(reference(0, start, lam), rel=1e-4)
    for _ in range(5):
        direction = jax.tree.map(lambda array: rng.normal(size=array.shape), start)
        moves = jax.tree.map(
            lambda a, b, d: np.sum((a - np.asarray(b)) * d), start, after.parameters, direction
        )
        slope = (reference(h, direction, lam) - reference(-h, direction, lam)) / (2 * h)
        assert sum(jax.tree.leaves(moves)) == pytest.approx(slope, rel=1e-3, abs=1e-4)


def test_under_a_softplus_the_released_procedure_descends_in_rho():
    """A step in the logarithm, which is checked above, gives the gradient that the chain rule starts from."""
    ends, rng = [], np.random.default_rng(1)
    for has_softplus in (False, True):
        recipe, run, state, data, pool = problem(
            "pb_quad_as_published", learning_rate=1.0, overrides={"train.softplus": has_softplus}
        )
        if not has_softplus:
            wide = {
                name: np.float32(rng.normal(1, 0.3, t.shape))
                for name, t in state.parameters.log_ratio.items()
            }
        start = state._replace(parameters=state.parameters._replace(log_ratio=dict(wide)))
        ends.append(advance(recipe, run, start, data, pool, 1).parameters.log_ratio)
    for name, before in wide.items():
        scale = SCALE * np.exp(np.float64(before))
        rho, by_log = np.log(np.expm1(scale)), np.float64(before) - ends[0][name]
        expected = np.logaddexp(0, rho - by_log / scale / (1 + np.exp(-rho)))
        np.testing.assert_allclose(ends[1][name], np.log(expected / SCALE), atol=2e-6)
    assert max(np.abs(ends[0][name] - ends[1][name]).max() for name in wide) > 1e-4


@pytest.mark.parametrize("loss", ["soft_error", "gibbs_error"])
def test_a_step_in_prior_units_descends_the_error_under_scales_of_each_layers_own(loss):
    factors = {"layers/0/kernel": 0.5, "layers/1/kernel": 3.0, "layers/1/bias": 1.0}
    overrides = {
        "train.loss": loss,
        "train.in_prior_units": True,
        "prior.scale_factors": "0/kernel=0.5 0/bias=0 1/kernel=3",
    }
    recipe, run, state, data, pool = problem(
        "pb_classic", batch_size=999, learning_rate=1.0, overrides=overrides
    )
    rng = np.random.default_rng(1)
    start = jax.tree.map(lambda array: np.float32(rng.normal(0, 0.1, array.shape)), state.parameters)
    noise = jax.device_get(
        pooled_noise(jax.random.split(jax.random.fold_in(run.key, 0))[1], pool, start.offset)
    )
    with jax.default_matmul_precision("highest"):
        after = advance(recipe, run, state._replace(parameters=start), data, pool, 1)

    def in_units(parameters):
        return np.concatenate(
            [np.float64(parameters.offset[name]).ravel() / (SCALE * f) for name, f in factors.items()]
            + [np.float64(parameters.log_ratio[name]).ravel() for name in factors]
        )

    def reference(flat):
        sizes = np.cumsum([noise[name].size for name in factors])[:-1]
        loc, scale = {name: np.float64(array) for name, array in run.prior.loc.items()}, {}
        all_d, all_t = np.split(flat, 2)
        for name, d, t in zip(factors, np.split(all_d, sizes), np.split(all_t, sizes), strict=True):
            loc[name] += SCALE * factors[name] * d.reshape(loc[name].shape)
            scale[name] = SCALE * factors[name] * np.exp(t).reshape(loc[name].shape)
        drawn = loc | {name: loc[name] + scale[name] * noise[name] for name in scale}
        x, own = np.float64(data.x).reshape(21, -1), np.eye(3, dtype=bool)[np.asarray(data.y)]
        right = special.softmax(reference_logits(drawn, x), axis=1)[own]
        if loss == "gibbs_error":
            hidden = np.maximum(x @ drawn["layers/0/kernel"] + drawn["layers/0/bias"], 0)
            logit = stats.norm(
                hidden @ loc["layers/1/kernel"] + loc["layers/1/bias"],
                np.sqrt(hidden**2 @ scale["layers/1/kernel"] ** 2 + scale["layers/1/bias"] ** 2),
            )
            grid = np.linspace(-25, 25, 2001)[:, None, None]
            right = np.where(own, logit.pdf(grid), logit.cdf(grid)).prod(axis=2).sum(axis=0) * 0.025
        kl = np.sum(all_d**2 + np.exp(2 * all_t) - 1 - 2 * all_t) / 2
        return 1 - right.mean() + np.sqrt((kl + NATS) / (2 * N))

    assert set(after.parameters.offset) == set(factors)
    assert after.metrics.objective == pytest.approx(reference(in_units(start)), rel=1e-4)
    for direction in rng.normal(size=(3, len(in_units(start)))):
        ahead, behind = (reference(in_units(start) + h * direction) for h in (1e-6, -1e-6))
        move = (in_units(start) - in_units(after.parameters)) @ direction
        assert move == pytest.approx((ahead - behind) / 2e-6, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize(("loss", "kl"), [(0.002, 0.0), (0.01, 800.0), (0.5, 30.0), (0.9, 20_000.0)])
def test_pb_kl_has_the_inversions_value_and_slopes(loss, kl):
    objective = training.pb_kl(60_000, delta=delta_costing(10, 60_000))
    value, slopes = jax.value_and_grad(objective, (0, 1))(jnp.float32(loss), kl)

    def reference(loss, kl):
        return inverted_kl(loss, (kl + 10) / 60_000)

    assert value == pytest.approx(reference(loss, kl), rel=1e-4)
    by_loss = (reference(loss + 1e-7, kl) - reference(loss - 1e-7, kl)) / 2e-7
    by_kl = (reference(loss, kl + 0.01) - reference(loss, kl - 0.01)) / 0.02
    np.testing.assert_allclose(slopes, [by_loss, by_kl], rtol=2e-3)


@pytest.mark.parametrize(("loss", "kl"), [(0.0, 0.0), (1.0, 0.0), (0.5, 1e9)])
def test_pb_kl_keeps_finite_downhill_slopes_at_its_edges(loss, kl):
    objective = training.pb_kl(60_000, delta=delta_costing(10, 60_000))
    slopes = np.array(jax.grad(objective, (0, 1))(jnp.float32(loss), kl))
    assert np.all((slopes > 0) & (slopes < 100))


def assert_close(left, right, **tolerance):
    for a, b in zip(jax.tree.leaves(left), jax.tree.leaves(right), strict=True):
        np.testing.assert_allclose(a, b, **tolerance)


@pytest.mark.parametrize("model", MODELS)
def test_micro_batches_that_do_not_divide_the_batch_change_nothing(model):
    recipe, run, _, data, pool = problem(model=model, batch_size=19)
    ends = []
    for micro_batch in (8, None):
        recipe = dataclasses.replace(
            recipe, network=dataclasses.replace(recipe.network, micro_batch=micro_batch)
        )
        ends.append(advance(recipe, run, initial_state(recipe, run), data, pool, 3))
    assert_close(*ends, rtol=1e-3, atol=1e-5)


def test_cutting_a_run_up_changes_no_bit_and_compiles_once():
    recipe, run, state, data, pool = problem("pb_lambda")
    traces = []

    def watched(loss, logits, labels):
        traces.append(None)
        return loss(logits, labels)

    run = run._replace(loss=jax.tree_util.Partial(watched, run.loss))
    whole = advance(recipe, run, initial_state(recipe, run), data, pool, 40)
    traced = len(traces)
    for steps in (1, 6, 3, 30):
        state = advance(recipe, run, state, data, pool, steps)
    assert_close(state, whole, rtol=0, atol=0)
    assert state.step == 40
    assert len(traces) == traced > 0


@pytest.mark.parametrize("model", MODELS)
def test_a_vmapped_run_matches_the_run_alone_beside_a_diverged_one(model):
    problems = [
        problem(model=model, seed=seed, learning_rate=rate) for seed, rate in enumerate([0.01, 1e20, 0.03])
    ]
    recipe, _, _, data, pool = problems[0]
    runs, states = jax.tree.map(lambda *arrays: jnp.stack(arrays), *[each[1:3] for each in problems])
    grid = jax.jit(jax.vmap(lambda run, state: advance(recipe, run, state, data, pool, 5)))(runs, states)
    assert grid.diverged_at.tolist() == [0, 2, 0]
    for index in (0, 2):
        alone = advance(*problems[index], 5)
        assert_close([array[index] for array in jax.tree.leaves(grid)], alone, rtol=1e-3, atol=1e-5)


def test_the_cosine_schedule_is_at_half_the_rate_half_way():
    recipe, run, _, data, pool = problem("sgd")

    def move(schedule):
        scheduled = dataclasses.replace(recipe, optimizer=Optimizer(schedule=SCHEDULES[schedule]))
        half_way = initial_state(scheduled, run)._replace(step=jnp.int32(5))
        return advance(scheduled, run, half_way, data, pool, 1).parameters

    assert_close(
        move("cosine"), jax.tree.map(lambda array: array / 2, move("constant")), rtol=1e-4, atol=1e-9
    )


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("model", ["mlp", "cnn"])
def test_the_step_lowers_for_accelerators_with_static_loops_and_no_float64(platform, model, monkeypatch):
    recipe, run, state, data, pool = problem(model=model)
    recipe = dataclasses.replace(recipe, network=dataclasses.replace(recipe.network, micro_batch=None))
    monkeypatch.setattr(jax, "default_backend", lambda: {"cuda": "gpu"}.get(platform, platform))
    monkeypatch.setattr(compiling, "_program", compiling._program.__wrapped__)  # Nothing traced here is kept.
    grid = Grid(recipe, [(run, state)] * 2, data, Layout(1, 2))
    programs = [
        (functools.partial(block, recipe), run, state),
        (functools.partial(sharded_block, recipe, grid.places.mesh), grid.runs, grid.states),
    ]
    for program, *own in programs:
        traced = jax.jit(program).trace(*own, data, pool, 3)
        # JAX writes a loop with a static count as a scan, and any other as a while.
        assert re.findall(r"\b(?:while|cond)\[|\blength=\d+", str(traced.jaxpr)) == ["length=25"]
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "dot_general" in text
        assert "f64" not in text
