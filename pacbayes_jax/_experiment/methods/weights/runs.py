"""Trains and certifies runs that share a compiled step and their data, with or without folders."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.devices import map_over_devices
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import capacity, curves, protocol, results
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, bound_size
from pacbayes_jax._experiment.store import checkpoints
from pacbayes_jax._experiment.store.folder import Folder
from pacbayes_jax._experiment.store.metrics import MetricsLog
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import sharing_backbones
from pacbayes_jax.training._driver import Diverged, Observer, Pace, Position, Stage, Trained, train
from pacbayes_jax.training._grid import Layout, Moment


class Centre(NamedTuple):
    """Where a run's training starts, and how long that took to learn."""

    weights: Weights
    seconds: float = 0.0


@dataclasses.dataclass
class Runs:
    """The caller holds each folder's lock. A sweep drops its checkpoints, so it takes none at the end."""

    members: Sequence[tuple[Fields, Folder | None]]
    inputs: Inputs
    layout: Layout = dataclasses.field(default_factory=Layout)
    saves_end: bool = True

    def centres(self) -> list[Centre | Diverged]:
        configs = [config for config, _ in self.members]
        if not protocol.learns_centre(configs[0]):
            return [Centre(protocol.initial_weights(config, self.inputs.network)) for config in configs]
        data = protocol.centre_data(configs[0], self.inputs)
        outcomes = self._train(
            {index: protocol.centre_stage(each, self.inputs, data) for index, each in enumerate(configs)}
        )
        return [
            Centre(each.weights.loc, each.seconds) if isinstance(each, Trained) else each
            for each in outcomes.values()
        ]

    def finish(self, centres: Sequence[Centre | Diverged]) -> Iterator[tuple[Record, results.Arrays]]:
        """Trains each run from its centre. A folder gets the weights, and last of all the result."""
        with sharing_backbones():
            yield from self._finish(centres)

    def _finish(self, centres: Sequence[Centre | Diverged]) -> Iterator[tuple[Record, results.Arrays]]:
        first = self.members[0][0]
        data, blank = protocol.main_data(first, self.inputs), results.blank(first, self.inputs)
        outcomes = self._train(
            {
                index: protocol.main_stage(self.members[index][0], self.inputs, centre.weights, data)
                for index, centre in enumerate(centres)
                if isinstance(centre, Centre)
            }
        )

        def finished(index: int) -> tuple[Record, results.Arrays]:
            (config, folder), centre = self.members[index], centres[index]
            outcome = outcomes.get(index, centre)
            if isinstance(outcome, Trained) and isinstance(centre, Centre):
                outcome = outcome._replace(seconds=outcome.seconds + centre.seconds)
                result, arrays = results.measured(config, self.inputs, blank, outcome, len(self.members) == 1)
            else:
                result, arrays = blank | {"diverged": outcome._asdict()}, {}
            if folder and arrays:
                folder.write_weights(arrays)
            if folder:
                folder.write_json("result.json", result)
            return result, arrays

        return map_over_devices(finished, range(len(self.members)), self.layout.devices)

    def _train(self, stages: dict[int, Stage]) -> dict[int, Trained | Diverged]:
        if not stages:
            return {}
        members, (first, *_) = [self.members[index] for index in stages], stages.values()
        config, folders = members[0][0], [(config, folder) for config, folder in members if folder]
        pace, layout = Pace(*(config[f"runtime.{name}"] for name in Pace._fields)), self.layout
        if layout.width == 1:
            layout = layout._replace(batch_devices=capacity.batch_devices(config, self.inputs, first))
        with contextlib.closing(_Recorder(folders, list(stages.values()), self)) as recorder:
            return dict(zip(stages, train(list(stages.values()), recorder, pace, layout), strict=True))


class _Recorder(Observer):
    """Keeps a stage's metrics and checkpoints in its runs' folders, if they have any."""

    def __init__(self, members: Sequence[tuple[Fields, Folder]], stages: Sequence[Stage], runs: Runs) -> None:
        self.keeps_records, self.saves_end = bool(members), runs.saves_end
        self._configs, stage = [config for config, _ in members], stages[0].name
        self._watched = curves.watched(stages, runs.inputs.splits.test) if members else None
        self._n = bound_size(runs.inputs.splits)
        self._checkpoints = [folder.path / "checkpoints" / stage for _, folder in members]
        self._metrics = [
            MetricsLog(folder.path, stage, each["runtime.tensorboard"]) for each, folder in members
        ]

    def restore(self, fresh: Position) -> Position:
        if not self.keeps_records:
            return fresh
        snapshot = checkpoints.restore(self._checkpoints[fresh.index], _snapshot(fresh))
        centre, state, seconds = jax.device_get(snapshot)
        self._metrics[fresh.index].rewind(int(state.step))
        run = fresh.stage.run._replace(prior=dataclasses.replace(fresh.stage.run.prior, loc=centre))
        return Position(fresh.stage._replace(run=run), state, float(seconds), index=fresh.index)

    def log(self, positions: Sequence[Position], moment: Moment) -> None:
        assert self._watched
        configs = [self._configs[position.index] for position in positions]
        step, rows = curves.rows(configs, positions[0].stage, moment, self._watched, self._n)
        for position, row in zip(positions, rows, strict=True):
            if not position.diverged_at:
                self._metrics[position.index].write(step, row)

    def save(self, position: Position) -> None:
        checkpoints.save(self._checkpoints[position.index], _snapshot(position))

    def close(self) -> None:
        for log in self._metrics:
            log.close()


def _snapshot(position: Position) -> checkpoints.Snapshot:
    return checkpoints.Snapshot(position.stage.run.prior.loc, position.state, np.float32(position.seconds))
