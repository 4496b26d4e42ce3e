"""Drives one stage of some runs from their checkpoints to its end: progress, metrics, saving and signals."""

import contextlib
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._errors import RunError
from pacbayes_jax._experiment import checkpoints, evaluation
from pacbayes_jax._experiment.metrics import MetricsLog
from pacbayes_jax._experiment.stages import Stage
from pacbayes_jax._nets import step
from pacbayes_jax._nets.grid import Grid, Layout
from pacbayes_jax._nets.network import Examples
from pacbayes_jax._progress import progress_bar
from pacbayes_jax.bounds._divergence import Distribution

_log = logging.getLogger(__name__)

_CHUNK_SECONDS = 0.5  # Long enough to hide the dispatch, short enough to answer a signal.


class Trainee(NamedTuple):
    stage: Stage
    config: ConfigDict
    folder: Path


class Trained(NamedTuple):
    """`stage` has the centre that training really used. A plain network's `weights` have no scales."""

    stage: Stage
    state: step.State
    weights: Distribution
    seconds: float


class Diverged(NamedTuple):
    stage: str
    step: int


@dataclass
class _Member:
    """A trainee's place in its stage. Its arrays are on the host."""

    stage: Stage
    config: ConfigDict
    folder: Path
    state: step.State
    seconds: float
    diverged_at: int = 0


def train_stage(
    trainees: Sequence[Trainee], test: Examples, layout: Layout, saves_end: bool
) -> list[Trained | Diverged]:
    """The trainees fit the layout, and share their recipe, data, step count and runtime settings."""
    members = [_restored(*trainee) for trainee in trainees]
    # A kill between two runs' checkpoints leaves them at different steps.
    for done in sorted({int(member.state.step) for member in members}, reverse=True):
        _drive([member for member in members if member.state.step == done], test, layout, saves_end)
    return [_outcome(member) for member in members]


def _restored(stage: Stage, config: ConfigDict, folder: Path) -> _Member:
    fresh = checkpoints.Snapshot(stage.run.centre, step.initial_state(stage.recipe, stage.run), np.float32(0))
    centre, state, seconds = jax.device_get(checkpoints.restore(folder / "checkpoints" / stage.name, fresh))
    return _Member(
        stage._replace(run=stage.run._replace(centre=centre)), config, folder, state, float(seconds)
    )


def _drive(members: list[_Member], test: Examples, layout: Layout, saves_end: bool) -> None:
    stage, runtime = members[0].stage, members[0].config.runtime
    done, chunk = int(members[0].state.step), runtime.chunk_steps or 1
    label = stage.name if len(members) == 1 else f"{stage.name} x {len(members)}"
    if done:
        _log.info("Resuming %s from step %d of %d", label, done, stage.steps)
    last_saved = last_counted = time.monotonic()
    grid = Grid(stage.recipe, [(member.stage.run, member.state) for member in members], stage.data, layout)

    with contextlib.ExitStack() as stack:
        logs = [MetricsLog(member.folder, stage.name, runtime.tensorboard) for member in members]
        for log in logs:
            stack.callback(log.close)
            log.rewind(done)
        bar = stack.enter_context(
            progress_bar(label=label, shown=runtime.progress, total=stage.steps, initial=done)
        )
        stop = stack.enter_context(_stop_requests())
        while done < stage.steps:
            count = min(chunk, stage.steps - done, runtime.log_every - done % runtime.log_every)
            chunk_started = time.monotonic()
            grid.advance(count)
            for member, diverged_at in zip(members, grid.diverged_at(), strict=True):
                member.diverged_at = diverged_at
            is_sound = [not member.diverged_at for member in members]
            if not any(is_sound):
                break
            if not runtime.chunk_steps:
                affordable = int(count * _CHUNK_SECONDS / (time.monotonic() - chunk_started))
                chunk = max(1, min(4 * chunk, affordable))
            done += count
            bar.set_postfix(objective=float(grid.objectives()[is_sound].min()), refresh=False)
            bar.update(count)

            is_last, is_stopping, now = done == stage.steps, stop.is_set(), time.monotonic()
            must_log = is_last or done % runtime.log_every == 0
            must_save = (
                is_stopping or (is_last and saves_end) or now - last_saved >= runtime.checkpoint_seconds
            )
            if must_log or must_save:
                for member, state, log in zip(members, grid.states_on_host(), logs, strict=True):
                    member.state = state
                    member.seconds += (now - last_counted) / len(members)
                    if must_log and not member.diverged_at:
                        log.write(done, evaluation.metrics(member.config, member.stage, state, test))
                    if must_save and not member.diverged_at:
                        _save(member)
                last_counted, last_saved = now, time.monotonic() if must_save else last_saved
            if is_stopping:
                break
    if stop.is_set():
        raise RunError(f"Stopped at step {done} of {stage.name}, and saved. Run the same command to resume.")


def _save(member: _Member) -> None:
    snapshot = checkpoints.Snapshot(member.stage.run.centre, member.state, np.float32(member.seconds))
    checkpoints.save(member.folder / "checkpoints" / member.stage.name, snapshot)


def _outcome(member: _Member) -> Trained | Diverged:
    if member.diverged_at:
        return Diverged(member.stage.name, member.diverged_at)
    # The objective is checked before each update, so the last update is still unchecked.
    weights = jax.device_get(step.posterior(member.stage.recipe, member.stage.run, member.state))
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves(member.state.parameters))
    if not (is_finite and step.is_sound(weights)):
        return Diverged(member.stage.name, member.stage.steps)
    return Trained(member.stage, member.state, weights, member.seconds)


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
