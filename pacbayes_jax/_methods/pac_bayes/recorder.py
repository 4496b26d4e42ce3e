"""Keeps a stage's metrics and checkpoints."""

import contextlib
import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from pacbayes_jax._methods.metrics import MetricsLog
from pacbayes_jax._methods.pac_bayes import curves
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.training import _checkpoints as checkpoints
from pacbayes_jax.training._driver import Position, Stage
from pacbayes_jax.training._grid import Moment
from pacbayes_jax.training._recording import Recording


class Recorder(Recording):
    """Runs without folders have no checkpoints, and their metrics go to the callback alone."""

    def __init__(
        self,
        problems: Sequence[NetworkProblem],
        stages: Sequence[Stage],
        saves_end: bool,
        stack: contextlib.ExitStack,
    ) -> None:
        self._problems, stage = problems, stages[0].name
        self._watched = curves.watched(stages, problems[0].test_set)
        self._checkpoints = [each.folder / "checkpoints" / stage for each in problems if each.folder]
        self._metrics = [
            stack.enter_context(MetricsLog(each.folder, stage, each.settings.runtime, each.run_id))
            for each in problems
        ]
        self.keeps_checkpoints, self.saves_end = bool(self._checkpoints), saves_end

    def restore(self, fresh: Position) -> Position:
        if not self.keeps_checkpoints:
            return fresh
        centre, state, seconds = jax.device_get(
            checkpoints.restore(self._checkpoints[fresh.index], _snapshot(fresh))
        )
        self._metrics[fresh.index].rewind(int(state.step))
        run = fresh.stage.run._replace(prior=dataclasses.replace(fresh.stage.run.prior, loc=centre))
        return Position(fresh.stage._replace(run=run), state, float(seconds), index=fresh.index)

    def log(self, positions: Sequence[Position], moment: Moment) -> None:
        problems = [self._problems[position.index] for position in positions]
        step, rows = curves.rows(problems, positions[0].stage, moment, self._watched)
        for position, row in zip(positions, rows, strict=True):
            if not position.diverged_at:
                self._metrics[position.index].write(step, row)

    def save(self, position: Position) -> None:
        checkpoints.save(self._checkpoints[position.index], _snapshot(position))


def _snapshot(position: Position) -> checkpoints.Snapshot:
    return checkpoints.Snapshot(position.stage.run.prior.loc, position.state, np.float32(position.seconds))
