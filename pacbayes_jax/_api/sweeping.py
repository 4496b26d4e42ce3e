"""Sweeps a grid from Python, as the command does."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._api.arguments import PATHS, Call
from pacbayes_jax._api.fitting import DEFAULTS
from pacbayes_jax._api.loading import Sweep
from pacbayes_jax._api.same_code import require_same_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import group_id, grouped, varying
from pacbayes_jax._experiment.methods.weights.inputs import check_settings, load_inputs
from pacbayes_jax._experiment.store.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.store.stored import rules_of
from pacbayes_jax._experiment.sweep.plan import make_plan
from pacbayes_jax._experiment.sweep.runner import pending_runs, require_a_result, run_sweep

_ARGUMENTS = {path: name for name, path in PATHS.items()}
_FOLLOWERS = {"seed": "data_seed", "batch_size": "prior_batch_size"}


def sweep(
    model: Any,
    x: Any,
    y: Any,
    grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]],
    *,
    groups: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Sweep:
    """Fits every setting of a grid, side by side on all devices, and corrects each bound for the search.

    Args:
        model: The classifier, as for `fit`. A grid may vary it too, under the name "model".
        x: The examples, along the first axis.
        y: One label for each example.
        grid: The values of some of `fit`'s arguments, such as `{"prior_scale": [0.01, 0.03]}`, of which
            every combination is run. Or a list that holds the arguments of each run. Fix it before you see
            any result.
        groups: Which rows belong together, as for `fit`. All the runs share them.
        workdir: A local folder, in which the sweep resumes and remembers every run that it was asked for.
            Without one the runs go to a temporary folder, and two calls do not pay for each other.
        **options: Any other argument of `fit`, for all the runs.

    Returns:
        The runs, with the winner as `.best` and a DataFrame of them all as `.table`.

    Raises:
        ValueError: The input is bad, and the message says how.
        RuntimeError: Every run diverged.
    """
    settings = _settings(grid, options)
    call = Call(x, y, groups, any(each.get("encoder") not in (None, "") for each in (options, *settings)))
    stored = {} if workdir is None else rules_of(local_path(workdir, "workdir"))
    configs = [call.config(DEFAULTS | {"model": model} | options | setting, stored) for setting in settings]
    named = {name for setting in settings for name in setting}
    named |= {follower for name, follower in _FOLLOWERS.items() if name in named and follower not in options}
    swept = [*varying(configs), *(path for name, path in PATHS.items() if name in named)]
    plan = make_plan(configs[0], [{path: config[path] for path in swept} for config in configs])

    temporary = tempfile.TemporaryDirectory(prefix="pacbayes-") if workdir is None else None
    folder = SweepFolder(Path(temporary.name) if temporary else local_path(workdir or "", "workdir"))
    with call.explaining_width():
        if not temporary:
            pending_runs(plan, folder)  # It refuses another sweep's folder before anything is written there.
            for config, *_ in grouped(plan.runs.values(), group_id):
                check_settings(config, inputs := load_inputs(config))
                require_same_code(folder, config, inputs)
        require_a_result(run_sweep(plan, folder.path))

    given = {
        value: value
        for config in configs
        for path, value in config.items()
        if path != "data.name" and isinstance(value, str)
    }

    def supplied(entry: Entry) -> Fields:
        return {path: given.get(entry.fields[path], "") for path in ("model.name", "noise", "encoder.name")}

    return Sweep(folder, supplied, temporary)


def _settings(grid: Any, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"The grid's values of {name} must be a list, such as [{values!r}].")
        grid = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    settings = [{_ARGUMENTS.get(name, name): value for name, value in setting.items()} for setting in grid]
    if not any(settings):
        raise InputError('The grid is empty. Give one such as {"prior_scale": [0.01, 0.03]}.')
    for name in {name for setting in settings for name in setting}:
        if name not in PATHS:
            raise InputError(
                f"The grid names {name!r}, which is none of fit's arguments: {', '.join(PATHS)}."
            )
        if name in options:
            raise InputError(f"Both the grid and an argument set {name}. Keep one.")
    return settings
