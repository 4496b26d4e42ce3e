"""Drives one stage from its last checkpoint to its end: progress, metrics, checkpoints and signals."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._errors import RunError
from pacbayes_jax._experiment import checkpoints
from pacbayes_jax._experiment.metrics import MetricsLog
from pacbayes_jax._experiment.progress import progress_bar
from pacbayes_jax._experiment.stages import Stage
from pacbayes_jax._nets import estimates, step
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, Weights
from pacbayes_jax._nets.training_noise import noise_pool
from pacbayes_jax.bounds._divergence import Distribution

_log = logging.getLogger(__name__)

_CHUNK_SECONDS = 0.5  # Long enough to hide the dispatch, short enough to answer a signal.
_LOGGED_PREDICTIONS = 5000


class Trained(NamedTuple):
    """`weights` has no scales if the network is a plain one."""

    centre: Weights
    weights: Distribution
    seconds: float


class Diverged(Exception):
    def __init__(self, stage: str, step: int) -> None:
        super().__init__(stage, step)
        self.stage, self.step = stage, step


def train_stage(stage: Stage, test: Examples, config: ConfigDict, folder: Path) -> Trained:
    runtime, store = config.runtime, folder / "checkpoints" / stage.name
    fresh = checkpoints.Snapshot(
        stage.run.centre, step.initial_state(stage.recipe, stage.run), jnp.float32(0)
    )
    centre, state, earlier_seconds = checkpoints.restore(store, fresh)
    run, done, chunk = stage.run._replace(centre=centre), int(state.step), runtime.chunk_steps or 1
    if done:
        _log.info("Resuming %s from step %d of %d", stage.name, done, stage.steps)
    started = last_saved = time.monotonic()

    def seconds() -> float:
        return float(earlier_seconds) + time.monotonic() - started

    pool = noise_pool(stage.recipe.family, centre)
    with (
        contextlib.closing(MetricsLog(folder, stage.name, runtime.tensorboard)) as metrics,
        progress_bar(label=stage.name, shown=runtime.progress, total=stage.steps, initial=done) as bar,
        _stop_requests() as stop,
    ):
        metrics.rewind(done)
        while done < stage.steps:
            count = min(chunk, stage.steps - done, runtime.log_every - done % runtime.log_every)
            chunk_started = time.monotonic()
            state = step.advance(stage.recipe, run, state, stage.data, pool, count)
            if diverged_at := int(state.diverged_at):
                raise Diverged(stage.name, diverged_at)
            if not runtime.chunk_steps:
                chunk = max(
                    1, min(4 * chunk, int(count * _CHUNK_SECONDS / (time.monotonic() - chunk_started)))
                )
            done += count
            bar.set_postfix(objective=float(state.metrics.objective), refresh=False)
            bar.update(count)

            is_last, is_stopping = done == stage.steps, stop.is_set()
            if is_last or done % runtime.log_every == 0:
                metrics.write(done, _metrics(stage.recipe, run, state, test, config.seed))
            if is_last or is_stopping or time.monotonic() - last_saved >= runtime.checkpoint_seconds:
                checkpoints.save(store, checkpoints.Snapshot(centre, state, jnp.float32(seconds())))
                last_saved = time.monotonic()
            if is_stopping:
                break
    if stop.is_set():
        raise RunError(f"Stopped at step {done} of {stage.name}, and saved. Run the same command to resume.")

    # The objective is checked before each update, so the last update is still unchecked.
    weights = step.posterior(run, state)
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves(weights))
    if not is_finite or any(np.min(scale) <= 0 for scale in weights.scale.values()):
        raise Diverged(stage.name, done)
    return Trained(centre, weights, seconds())


def _metrics(
    recipe: step.Recipe, run: step.Run, state: step.State, test: Examples, seed: int
) -> dict[str, float | None]:
    weights, objective = step.posterior(run, state), recipe.objective
    if not len(test.y):
        test_error = None
    elif objective.is_stochastic:
        key = stream_key(seed, Stream.TEST)
        test_error = estimates.stochastic_error(
            key, recipe.network, recipe.family, weights, test, _LOGGED_PREDICTIONS
        )
    else:
        test_error = estimates.plain_error(recipe.network, dict(weights.loc), test)
    return {
        "objective": float(state.metrics.objective),
        "loss": float(state.metrics.loss),
        "kl_per_n": float(state.metrics.kl / run.hyper.n) if objective.is_stochastic else None,
        "lambda": float(state.lam) if objective.learns_lambda else None,
        "test_error": test_error,
    }


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request, which the loop answers between chunks with a checkpoint."""
    requested = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()  # Only it may set handlers.
    signals = (signal.SIGTERM, signal.SIGINT) if is_main_thread else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
