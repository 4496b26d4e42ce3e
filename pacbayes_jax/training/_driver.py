"""Drives runs to the end of a stage. `fit`, `train` and `sweep` all train through this one loop."""

import dataclasses
import logging
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pacbayes_jax._base.compiling import forget_old_traces
from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.certificates._distributions import Distribution
from pacbayes_jax.training._grid import Grid, Layout
from pacbayes_jax.training._recipe import Recipe, Run, distributions_of, initial_state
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
    """Follows training and keeps nothing. `Recording` keeps metrics and checkpoints."""

    def restore(self, fresh: Position) -> Position:
        return fresh

    def follow(self, chunks: Iterator[int], grid: Grid, positions: list[Position], pace: Pace) -> None:
        """Training goes on only as `chunks` is read. It yields the number of steps that are done."""
        for _ in chunks:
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
    weights, prior = jax.device_get(distributions_of(stage.recipe.learner, state, stage.run.prior))
    is_finite = all(np.isfinite(array).all() for array in jax.tree.leaves((state.parameters, weights)))
    if not (is_finite and all(np.min(scale) > 0 for scale in weights.scale.values())):
        return Diverged(stage.name, int(state.step))
    return Trained(stage._replace(run=stage.run._replace(prior=prior)), state, weights, position.seconds)


def _drive(positions: list[Position], observer: Observer, pace: Pace, layout: Layout) -> None:
    stage, start, started = positions[0].stage, int(positions[0].state.step), time.monotonic()
    label = stage.name if len(positions) == 1 else f"{stage.name} x {len(positions)}"
    if start:
        _log.info("Resuming %s from step %d of %d", label, start, stage.steps)
    if start >= stage.steps:
        return
    grid = Grid(stage.recipe, [(each.stage.run, each.state) for each in positions], stage.data, layout)

    def chunks() -> Iterator[int]:
        chunk, done, counted = pace.chunk_steps or grid.block_length, start, started
        while done < stage.steps:
            count = min(chunk, stage.steps - done, pace.log_every - done % pace.log_every)
            chunk_started = time.monotonic()
            grid.advance(count)
            diverged, now = grid.diverged_at(), time.monotonic()
            for position, diverged_at in zip(positions, diverged, strict=True):
                position.diverged_at = diverged_at
                position.seconds += (now - counted) / len(positions)
            if all(diverged):
                return
            if not pace.chunk_steps:
                affordable = min(4 * chunk, int(count * _CHUNK_SECONDS / (now - chunk_started)))
                chunk = max(1, affordable // grid.block_length) * grid.block_length
            done, counted = done + count, now
            bar.set_postfix(objective=float(grid.objectives()[np.equal(diverged, 0)].min()), refresh=False)
            bar.update(count)
            yield done

    with progress_bar(label=label, shown=pace.progress, total=stage.steps, initial=start) as bar:
        observer.follow(chunks(), grid, positions, pace)
    for position, state in zip(positions, grid.moment().states_on_host(), strict=True):
        position.state = state
