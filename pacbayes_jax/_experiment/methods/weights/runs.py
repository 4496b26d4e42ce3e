"""Trains and certifies runs that share a compiled step and their data, with or without folders."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights import estimates, protocol, results
from pacbayes_jax._experiment.methods.weights.inputs import Inputs
from pacbayes_jax._experiment.store import checkpoints
from pacbayes_jax._experiment.store.folder import Folder
from pacbayes_jax._experiment.store.metrics import MetricsLog
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.training._driver import Diverged, Observer, Pace, Position, Stage, Trained, train
from pacbayes_jax.training._grid import Layout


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
        data = protocol.centre_data(self.inputs)
        outcomes = self._train(
            {index: protocol.centre_stage(each, self.inputs, data) for index, each in enumerate(configs)}
        )
        return [
            Centre(each.weights.loc, each.seconds) if isinstance(each, Trained) else each
            for each in outcomes.values()
        ]

    def finish(self, centres: Sequence[Centre | Diverged]) -> Iterator[tuple[Record, results.Arrays]]:
        """Trains each run from its centre. A folder gets the weights, and last of all the result."""
        first = self.members[0][0]
        data, blank = protocol.main_data(first, self.inputs), results.blank(first, self.inputs)
        outcomes = self._train(
            {
                index: protocol.main_stage(self.members[index][0], self.inputs, centre.weights, data)
                for index, centre in enumerate(centres)
                if isinstance(centre, Centre)
            }
        )
        for index, ((config, folder), centre) in enumerate(zip(self.members, centres, strict=True)):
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
            yield result, arrays

    def _train(self, stages: dict[int, Stage]) -> dict[int, Trained | Diverged]:
        def observer(index: int) -> Observer:
            config, folder = self.members[index]
            return _Recorder(config, folder, stages[index].name, self) if folder else Observer()

        pace = Pace(*(self.members[0][0][f"runtime.{name}"] for name in Pace._fields))
        outcomes = train([(stage, observer(index)) for index, stage in stages.items()], pace, self.layout)
        return dict(zip(stages, outcomes, strict=True))


class _Recorder(Observer):
    """Keeps a stage's metrics and checkpoints in its run's folder."""

    keeps_records = True

    def __init__(self, config: Fields, folder: Folder, stage: str, runs: Runs) -> None:
        self._config, self._runs, self._checkpoints = config, runs, folder.path / "checkpoints" / stage
        self._metrics = MetricsLog(folder.path, stage, config["runtime.tensorboard"])

    def restore(self, fresh: Position) -> Position:
        centre, state, seconds = jax.device_get(checkpoints.restore(self._checkpoints, _snapshot(fresh)))
        self._metrics.rewind(int(state.step))
        run = fresh.stage.run._replace(prior=dataclasses.replace(fresh.stage.run.prior, loc=centre))
        return Position(fresh.stage._replace(run=run), state, float(seconds))

    def log(self, position: Position) -> None:
        row = estimates.metrics(self._config, position, self._runs.inputs.splits.test)
        self._metrics.write(int(position.state.step), row)

    def save(self, position: Position, is_last: bool) -> None:
        if self._runs.saves_end or not is_last:
            checkpoints.save(self._checkpoints, _snapshot(position))

    def close(self) -> None:
        self._metrics.close()


def _snapshot(position: Position) -> checkpoints.Snapshot:
    return checkpoints.Snapshot(position.stage.run.prior.loc, position.state, np.float32(position.seconds))
