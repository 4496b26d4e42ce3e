"""Drives runs to the end of a stage. `fit`, `train` and `sweep` all train through this one loop."""

import contextlib
import dataclasses
import logging
import signal
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np

from pacbayes_jax._base.compiling import forget_old_traces
from pacbayes_jax._base.errors import RunError
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.certificates._distributions import Distribution
from pacbayes_jax.training._grid import Grid, Layout, Moment
from pacbayes_jax.training._recipe import Recipe, Run, initial_state, posterior_of
from pacbayes_jax.training._sampling import TrainingData
from pacbayes_jax.training._step import State

_log = logging.getLogger(__name__)

_CHUNK_SECONDS = 0.5  # Long enough to hide the dispatch, and short enough to answer a signal.


class Stage(NamedTuple):
    """One run's training of one thing. `data` is all that the training can see."""

    name: str
    recipe: Recipe
    run: Run
    data: TrainingData
    steps: int


class Pace(NamedTuple):
    """How often the loop comes back to the host. None of this changes what is learnt."""

    chunk_steps: int = 0
    log_every: int = 1000
    checkpoint_seconds: float = 60.0
    progress: bool = False


@dataclasses.dataclass
class Position:
    """How far a run has come in its stage. Its arrays are on the host. `index` is its place in `train`."""

    stage: Stage
    state: State
    seconds: float = 0.0
    diverged_at: int = 0
    index: int = 0


class Observer:
    """The callbacks of training. These do nothing, and a subclass keeps metrics and checkpoints.

    `log` and `save` are called on threads of their own, while training goes on.
    """

    keeps_metrics = False
    keeps_checkpoints = False
    saves_end = False

    def restore(self, fresh: Position) -> Position:
        return fresh

    def log(self, positions: Sequence[Position], moment: Moment) -> None:
        """Gets all the runs at once, those that have diverged too. Their states are in `moment` alone."""

    def save(self, position: Position) -> None:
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


def train(
    stages: Sequence[Stage], observer: Observer, pace: Pace, layout: Layout
) -> list[Trained | Diverged]:
    """The runs must fit the layout, and share their recipe, their data and their number of steps."""
    forget_old_traces()
    positions = [
        observer.restore(Position(stage, jax.device_get(initial_state(stage.recipe, stage.run)), index=index))
        for index, stage in enumerate(stages)
    ]
    # A kill between two runs' checkpoints leaves them at different steps.
    for done in sorted({int(position.state.step) for position in positions}, reverse=True):
        _drive([position for position in positions if position.state.step == done], observer, pace, layout)
    return [outcome(position) for position in positions]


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


def _drive(positions: list[Position], observer: Observer, pace: Pace, layout: Layout) -> None:
    stage, done, counted = positions[0].stage, int(positions[0].state.step), time.monotonic()
    label = stage.name if len(positions) == 1 else f"{stage.name} x {len(positions)}"
    if done:
        _log.info("Resuming %s from step %d of %d", label, done, stage.steps)
    if done >= stage.steps:
        return
    grid = Grid(stage.recipe, [(each.stage.run, each.state) for each in positions], stage.data, layout)
    chunk = pace.chunk_steps or grid.block_length

    bar = progress_bar(label=label, shown=pace.progress, total=stage.steps, initial=done)
    with bar, _stop_requests(observer.keeps_checkpoints) as stop, ThreadPoolExecutor(2) as threads:
        scribe = _Scribe(grid, positions, observer, threads)
        while done < stage.steps and not stop.is_set():
            count = min(chunk, stage.steps - done, pace.log_every - done % pace.log_every)
            chunk_started = time.monotonic()
            grid.advance(count)
            diverged, now = grid.diverged_at(), time.monotonic()
            for position, diverged_at in zip(positions, diverged, strict=True):
                position.diverged_at = diverged_at
                position.seconds += (now - counted) / len(positions)
            if all(diverged):
                break
            if not pace.chunk_steps:
                affordable = min(4 * chunk, int(count * _CHUNK_SECONDS / (now - chunk_started)))
                chunk = max(1, affordable // grid.block_length) * grid.block_length
            done, counted = done + count, now
            bar.set_postfix(objective=float(grid.objectives()[np.equal(diverged, 0)].min()), refresh=False)
            bar.update(count)

            is_last = done == stage.steps
            if observer.keeps_metrics and (is_last or done % pace.log_every == 0):
                scribe.log()
            if observer.keeps_checkpoints and (scribe.is_due(pace) or (is_last and observer.saves_end)):
                scribe.save(done)
        scribe.wait()
        if stop.is_set():
            scribe.save(done)
            scribe.wait()
    if stop.is_set():
        raise RunError(f"Stopped at step {done} of {stage.name}, and saved. Run the same command to resume.")
    for position, state in zip(positions, grid.moment().states_on_host(), strict=True):
        position.state = state


class _Scribe:
    """Takes metrics and checkpoints on other threads, so that the devices need not wait for either.

    At most one row and one checkpoint are under way, which bounds the memory that they hold.
    """

    def __init__(self, grid: Grid, positions: list[Position], observer: Observer, threads: Executor) -> None:
        self._grid, self._positions, self._observer, self._threads = grid, positions, observer, threads
        self._saved_step, self._saved_time = int(positions[0].state.step), time.monotonic()
        self._logging: Future[None] = Future()
        self._logging.set_result(None)
        self._saving = self._logging

    def is_due(self, pace: Pace) -> bool:
        """A slow disk delays the next checkpoint, and not training, unless every chunk is to be saved."""
        if self._saving.done() or not pace.checkpoint_seconds:
            self._saving.result()  # A failed write is raised here.
            return time.monotonic() - self._saved_time >= pace.checkpoint_seconds
        return False

    def log(self) -> None:
        self._logging.result()
        self._logging = self._threads.submit(self._observer.log, *self._now())

    def save(self, step: int) -> None:
        if step != self._saved_step:
            self._saving.result()
            self._saving = self._threads.submit(self._write, *self._now(), self._logging)
            self._saved_step, self._saved_time = step, time.monotonic()

    def wait(self) -> None:
        self._logging.result()
        self._saving.result()

    def _now(self) -> tuple[list[Position], Moment]:
        return [dataclasses.replace(position) for position in self._positions], self._grid.moment()

    def _write(self, positions: list[Position], moment: Moment, row: Future[None]) -> None:
        row.result()  # A resumed run never writes the rows before its checkpoint again.
        for position, state in zip(positions, moment.states_on_host(), strict=True):
            if not position.diverged_at:
                self._observer.save(dataclasses.replace(position, state=state))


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
