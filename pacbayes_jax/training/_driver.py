"""Drives runs to the end of a stage. `fit`, `train` and `sweep` all train through this one loop."""

import contextlib
import dataclasses
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.certificates._distributions import Distribution
from pacbayes_jax.certificates._network import Examples
from pacbayes_jax.training._grid import Grid, Layout
from pacbayes_jax.training._recipe import Recipe, Run, initial_state, posterior_of
from pacbayes_jax.training._step import State

_log = logging.getLogger(__name__)

_CHUNK_SECONDS = 0.5  # Long enough to hide the dispatch, and short enough to answer a signal.


class Stage(NamedTuple):
    """One run's training of one thing. `data` is all that the training can see."""

    name: str
    recipe: Recipe
    run: Run
    data: Examples
    steps: int


class Pace(NamedTuple):
    """How often the loop comes back to the host. None of this changes what is learnt."""

    chunk_steps: int = 0
    log_every: int = 1000
    checkpoint_seconds: float = 60.0
    progress: bool = False


@dataclasses.dataclass
class Position:
    """How far a run has come in its stage. Its arrays are on the host."""

    stage: Stage
    state: State
    seconds: float = 0.0
    diverged_at: int = 0


class Observer:
    """The callbacks of one run. These do nothing, and a subclass keeps metrics and checkpoints."""

    keeps_records = False

    def restore(self, fresh: Position) -> Position:
        return fresh

    def log(self, position: Position) -> None:
        pass

    def save(self, position: Position, is_last: bool) -> None:
        """`is_last` says that nothing but the end of the stage calls for this checkpoint."""

    def close(self) -> None:
        pass


class Trained(NamedTuple):
    """`stage` has the prior that training really used. A plain network's `weights` have no scales."""

    stage: Stage
    state: State
    weights: Distribution
    seconds: float


class Diverged(NamedTuple):
    stage: str
    step: int


def train(runs: Sequence[tuple[Stage, Observer]], pace: Pace, layout: Layout) -> list[Trained | Diverged]:
    """The runs must fit the layout, and share their recipe, their data and their number of steps."""
    with contextlib.ExitStack() as stack:
        members = []
        for stage, observer in runs:
            stack.callback(observer.close)
            fresh = Position(stage, jax.device_get(initial_state(stage.recipe, stage.run)))
            members.append((observer.restore(fresh), observer))
        # A kill between two runs' checkpoints leaves them at different steps.
        for done in sorted({int(position.state.step) for position, _ in members}, reverse=True):
            _drive([member for member in members if member[0].state.step == done], pace, layout)
    return [outcome(position) for position, _ in members]


def outcome(position: Position) -> Trained | Diverged:
    stage, state = position.stage, position.state
    if position.diverged_at:
        return Diverged(stage.name, position.diverged_at)
    # The objective is checked before each update, so the last update is still unchecked.
    weights = jax.device_get(posterior_of(state, stage.run.prior))
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves((state.parameters, weights)))
    if not (is_finite and all(np.min(scale) > 0 for scale in weights.scale.values())):
        return Diverged(stage.name, int(state.step))
    return Trained(stage, state, weights, position.seconds)


def _drive(members: list[tuple[Position, Observer]], pace: Pace, layout: Layout) -> None:
    positions = [position for position, _ in members]
    stage, keeps_records = positions[0].stage, members[0][1].keeps_records
    done, chunk = int(positions[0].state.step), pace.chunk_steps or 1
    label = stage.name if len(members) == 1 else f"{stage.name} x {len(members)}"
    if done:
        _log.info("Resuming %s from step %d of %d", label, done, stage.steps)
    last_saved = last_counted = time.monotonic()
    grid = Grid(stage.recipe, [(each.stage.run, each.state) for each in positions], stage.data, layout)

    bar = progress_bar(label=label, shown=pace.progress, total=stage.steps, initial=done)
    with bar, _stop_requests(keeps_records) as stop:
        while done < stage.steps:
            count = min(chunk, stage.steps - done, pace.log_every - done % pace.log_every)
            chunk_started = time.monotonic()
            grid.advance(count)
            for position, diverged_at in zip(positions, grid.diverged_at(), strict=True):
                position.diverged_at = diverged_at
            is_sound = [not position.diverged_at for position in positions]
            if not any(is_sound):
                break
            if not pace.chunk_steps:
                affordable = int(count * _CHUNK_SECONDS / (time.monotonic() - chunk_started))
                chunk = max(1, min(4 * chunk, affordable))
            done += count
            bar.set_postfix(objective=float(grid.objectives()[is_sound].min()), refresh=False)
            bar.update(count)

            is_last, is_stopping, now = done == stage.steps, stop.is_set(), time.monotonic()
            must_log = is_last or (keeps_records and done % pace.log_every == 0)
            must_save = keeps_records and (is_stopping or now - last_saved >= pace.checkpoint_seconds)
            if must_log or must_save:
                for (position, observer), state in zip(members, grid.states_on_host(), strict=True):
                    position.state = state
                    position.seconds += (now - last_counted) / len(members)
                    if must_log and not position.diverged_at:
                        observer.log(position)
                    if (must_save or is_last) and not position.diverged_at:
                        observer.save(position, is_last=not must_save)
                last_counted, last_saved = now, time.monotonic() if must_save else last_saved
            if is_stopping:
                break
    if stop.is_set():
        raise RunError(f"Stopped at step {done} of {stage.name}, and saved. Run the same command to resume.")


@contextlib.contextmanager
def _stop_requests(can_save: bool) -> Iterator[threading.Event]:
    """Turns SIGTERM and Ctrl-C into a request, which the loop answers between chunks with a checkpoint."""
    requested = threading.Event()
    is_main_thread = threading.current_thread() is threading.main_thread()  # Only it may set handlers.
    signals = (signal.SIGTERM, signal.SIGINT) if is_main_thread and can_save else ()
    previous = {number: signal.signal(number, lambda *_: requested.set()) for number in signals}
    try:
        yield requested
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
