"""Trains and measures runs that share a compiled step and their data. A single run is a cohort of one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from pacbayes_jax._data.splits import Splits
from pacbayes_jax._experiment import results, stages
from pacbayes_jax._experiment.folder import Folder
from pacbayes_jax._experiment.inputs import Inputs
from pacbayes_jax._experiment.loop import Diverged, Trained, Trainee, train_stage
from pacbayes_jax._experiment.parts import objective_like
from pacbayes_jax._experiment.stored import arrays_fingerprint
from pacbayes_jax._nets.grid import Layout
from pacbayes_jax._nets.network import Examples, Weights

Runs = Sequence[tuple[ConfigDict, Folder]]  # The caller holds each folder's lock.


class Centre(NamedTuple):
    """Where a run's training starts, and how long that took to learn."""

    weights: Weights
    seconds: float


def learns_centre(config: ConfigDict) -> bool:
    return objective_like(config.objective).is_stochastic and config.prior.fraction > 0


def initial_centre(config: ConfigDict, inputs: Inputs) -> Centre:
    return Centre(jax.device_get(stages.initial_weights(config, inputs.network)), 0.0)


def learn_centres(runs: Runs, inputs: Inputs, layout: Layout, saves_end: bool) -> list[Centre | Diverged]:
    data, test = map(stages.on_device, (inputs.splits.prior, inputs.splits.test))
    trainees = [
        Trainee(
            stages.prior_stage(config, inputs.network, initial_centre(config, inputs).weights, data),
            config,
            folder.path,
        )
        for config, folder in runs
    ]
    return [
        Centre(dict(outcome.weights.loc), outcome.seconds) if isinstance(outcome, Trained) else outcome
        for outcome in train_stage(trainees, test, layout, saves_end)
    ]


def finish(
    runs: Runs, centres: Sequence[Centre | Diverged], inputs: Inputs, layout: Layout, saves_end: bool
) -> list[dict[str, Any]]:
    """Trains each run from its centre, and writes its weights and then its result."""
    bound, test = map(stages.on_device, (inputs.splits.bound, inputs.splits.test))
    data = training_data(runs[0][0], inputs.splits, bound)
    trainees = [
        Trainee(stages.main_stage(config, inputs.network, centre.weights, data), config, folder.path)
        for (config, folder), centre in zip(runs, centres, strict=True)
        if isinstance(centre, Centre)
    ]
    outcomes = iter(train_stage(trainees, test, layout, saves_end))

    written = []
    for (config, folder), centre in zip(runs, centres, strict=True):
        result = results.blank(config, inputs)
        outcome = next(outcomes) if isinstance(centre, Centre) else centre
        if isinstance(outcome, Trained) and isinstance(centre, Centre):
            result |= results.measure(config, outcome, bound, test, shows_progress=len(runs) == 1)
            result |= results.signature(outcome, result)
            result["seconds"]["train"] += centre.seconds
            arrays = results.arrays(config, outcome, inputs.splits)
            result["weights_fingerprint"] = arrays_fingerprint(arrays)
            folder.write_weights(arrays)
        else:
            result["diverged"] = outcome._asdict()
        folder.write_json("result.json", result)
        written.append(result)
    return written


def training_data(config: ConfigDict, splits: Splits, bound: Examples) -> Examples:
    if objective_like(config.objective).is_stochastic:
        return bound  # The certificate measures the error on these alone, so these alone are worth KL.
    prior = stages.on_device(splits.prior)
    if config.prior.fraction > 0:
        return prior
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), prior, bound)
