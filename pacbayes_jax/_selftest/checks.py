"""Small runs of the product on this machine's devices, each set beside its reference."""

import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from pacbayes_jax import gp, models
from pacbayes_jax._api.fitting import fit
from pacbayes_jax._api.results import Fitted
from pacbayes_jax._api.sweeping import sweep
from pacbayes_jax._methods.audit import OTHER_PROCESSOR
from pacbayes_jax._methods.pac_bayes.protocol import Stream, stream_key
from pacbayes_jax._selftest import references
from pacbayes_jax._selftest.references import flat
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.training._noise import noise_pool, pooled_noise

_X = np.random.default_rng(0).normal(size=(96, 4)).astype(np.float32)
_Y = _X[:, :3].argmax(axis=1)
_STEPS, _RATE = 30, 0.5
_SETTINGS: dict[str, Any] = {
    "hidden": (5,),
    "classes": [0, 1, 2],
    "prior_fraction": 0,
    "steps": _STEPS,
    "batch_size": len(_X),
    "learning_rate": _RATE,
    "momentum": 0,
    "schedule": "constant",
    "loss": "soft_error",
    "progress": False,
}
_SCALE = 0.3
_TRAINING_TOLERANCE = 0.005  # Of the largest move.
_GP_EXAMPLES = 2500


class Gap(NamedTuple):
    """How far a result lies from its reference, and how far it may."""

    what: str
    found: float
    allowed: float

    @property
    def is_small(self) -> bool:
        return bool(self.found <= self.allowed)  # NaN fails.


def training() -> Iterator[Gap]:
    yield Gap(f"{_STEPS} steps of training", _training_gap(_fit()), _TRAINING_TOLERANCE)
    if (devices := jax.local_device_count()) > 1:
        shared = _fit(batch_devices=devices)
        yield Gap("the same, with the batch shared among devices", _training_gap(shared), _TRAINING_TOLERANCE)


def sharded_sweep() -> Iterator[Gap]:
    devices = jax.local_device_count()
    grid = [{"prior_scale": _SCALE * (1 + run / 20), "seed": run} for run in range(2 * devices + 1)]
    with jax.default_matmul_precision("highest"):
        runs = sweep("mlp", _X, _Y, grid, data_seed=0, **_SETTINGS).runs.values()
    gaps = [*map(_training_gap, runs), *[np.inf] * (len(grid) - len(runs))]
    yield Gap(f"a sweep of {len(grid)} runs over all devices", float(np.max(gaps)), _TRAINING_TOLERANCE)


def resuming() -> Iterator[Gap]:
    with tempfile.TemporaryDirectory(prefix="pacbayes-") as workdir:
        settings = {"workdir": workdir, "chunk_steps": _STEPS // 2, "checkpoint_seconds": 0}
        _fit(**settings)
        half_way, last = (Path(workdir, "checkpoints", "train", str(step)) for step in (_STEPS // 2, _STEPS))
        shutil.rmtree(last)
        Path(workdir, "result.json").unlink()
        written = half_way.stat().st_mtime_ns
        gap = _training_gap(_fit(**settings))
        started_over = half_way.stat().st_mtime_ns != written
    yield Gap("resuming from a checkpoint", np.inf if started_over else gap, _TRAINING_TOLERANCE)


def certificate() -> Iterator[Gap]:
    rng = np.random.default_rng(0)
    families = {
        "gaussian": (rng.normal, references.gaussian_kl),
        "laplace": (rng.laplace, references.laplace_kl),
    }
    for noise, (draw, kl_of) in families.items():
        fitted = _fit(noise=noise)
        stated, prior, posterior = fitted.certificate, fitted.prior, fitted.posterior
        error = references.error(draw, posterior.loc, posterior.scale, _X, _Y)
        yield Gap(f"the error under {noise} noise", abs(stated.empirical_risk - error), 0.01)
        unit = flat(prior.scale)
        kl = kl_of((flat(posterior.loc) - flat(prior.loc)) / unit, flat(posterior.scale) / unit).sum()
        bound = references.bound(stated.empirical_risk_upper, kl, len(_X), stated.delta)
        yield Gap("its KL and its certificate", abs(stated.bound - bound), 1e-6)


def precision() -> Iterator[Gap]:
    """The other networks are too small for the hardware that multiplies in fewer bits."""
    x = np.random.default_rng(0).random((128, 28, 28, 1), np.float32)
    network = models.shipped("cnn", x, hidden=(128,), outputs=10)
    weights = jax.device_get(network.init(jax.random.key(0)))
    expected = references.cnn_logits(weights, x)
    gap = np.abs(outputs_of(network, weights, x) - expected).max() / np.abs(expected).max()
    yield Gap("a CNN's outputs, in full float32", float(gap), OTHER_PROCESSOR)


def gaussian_process() -> Iterator[Gap]:
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=_GP_EXAMPLES)
    signs = np.sign(loadings + rng.normal(size=_GP_EXAMPLES))
    found = gp.certify(_one_factor_kernel, loadings[:, None], signs, progress=False)
    exact = references.one_factor_log_marginal(loadings, signs)
    yield Gap(f"ln P of {_GP_EXAMPLES:,} examples, by EP", abs(found.log_approximation - exact), 0.01)
    yield Gap("the same, by sequential Monte Carlo", abs(found.log_estimate - exact), 1.0)


def _one_factor_kernel(x1: jax.Array, x2: jax.Array) -> jax.Array:
    return x1 * x2.T + (x1 == x2.T)


def _fit(**settings: Any) -> Fitted:
    with jax.default_matmul_precision("highest"):  # An accelerator would otherwise train in fewer bits.
        return fit("mlp", _X, _Y, prior_scale=_SCALE, **_SETTINGS, **settings)


def _training_gap(fitted: Any) -> float:
    """Trains the run again in NumPy, on the noise that it had."""
    prior, posterior, config = fitted.prior, fitted.posterior, fitted.config
    key, pool, scale = stream_key(config["seed"], Stream.TRAINING), noise_pool(prior), config["prior.scale"]
    keys = (jax.random.split(jax.random.fold_in(key, step))[1] for step in range(_STEPS))
    noises: Any = jax.device_get([pooled_noise(each, pool, prior.loc) for each in keys])
    expected = references.descent(prior.loc, scale, noises, _X, _Y, _RATE, config["certificate.delta"])
    found = np.concatenate([flat(posterior.loc) - flat(prior.loc), np.log(flat(posterior.scale) / scale)])
    return float(np.abs(found - expected).max() / np.abs(expected).max())


CHECKS = (training, sharded_sweep, resuming, certificate, precision, gaussian_process)
