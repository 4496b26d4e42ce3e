"""Sweeps a grid from Python, as the command does."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._api.arguments import PATHS, Call, Started, is_for_networks, is_method
from pacbayes_jax._api.fitting import DEFAULTS, start_call
from pacbayes_jax._api.folders import started_in
from pacbayes_jax._api.labels import labels_of
from pacbayes_jax._api.loading import Sweep
from pacbayes_jax._api.same_code import require_same_code
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._base.user_code import is_named_code
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._runs.config.fields import OPEN, Fields
from pacbayes_jax._runs.config.identity import group_id, grouped, run_id, varying
from pacbayes_jax._runs.config.spec import Namer, Spec
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax._runs.sweep import hyper
from pacbayes_jax._runs.sweep.plan import checked_swept, plan_of
from pacbayes_jax._runs.sweep.runner import pending_runs, require_a_result, run_sweep

_ARGUMENTS = {path: name for name, path in PATHS.items()}
_CODE = ("model.name", "noise", "posterior.form", "encoder.name", "kernel.name")
_FOLLOWERS = {"seed": "data_seed", "batch_size": "prior_batch_size"}


def sweep(
    model: Any,
    x: Any,
    y: Any,
    grid: Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Any]],
    *,
    space: str = "weights",
    groups: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Sweep:
    """Fits every setting of a grid, side by side on all devices, and corrects each bound for the search.

    Args:
        model: The network or the `Method`, as for `fit`, or a kernel. A grid may vary it too, under the name
            "model".
        x: The examples, along the first axis.
        y: One label for each example.
        grid: The values of some of `fit`'s arguments, such as `{"prior_scale": [0.01, 0.03]}`, of which every
            combination is run. Or a list that holds the arguments of each run. Your own hyper-parameters go
            by their paths, such as "model.args.rank", and a `Method`'s by their names. Fix it before you see
            any result.
        space: "functions" sweeps the function-space bound. `model` is then a kernel, as for `gp.certify`, and
            the fields of `kernel` and `gp`, such as `sigma_w`, replace the arguments for networks.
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
    paths_of, settings_of = _arguments_in(space)
    points = _points(grid, options, paths_of, is_method(model))
    call, namer = start_call(x, y, groups, [options, *points]), Namer()
    temporary = tempfile.TemporaryDirectory(prefix="pacbayes-") if workdir is None else None
    folder = SweepFolder(
        Path(temporary.name) if temporary else local_path(workdir or "", "workdir"), temporary
    )
    started = started_in(folder.path)
    settings = [settings_of(call, _merged({"model": model} | options, point), started) for point in points]
    specs = [Spec(namer.config_of(each), each, call.dataset) for each in settings]

    named = {name for point in points for name in point}
    named |= {follower for name, follower in _FOLLOWERS.items() if name in named and follower not in options}
    paths = [*varying([spec.config for spec in specs]), *(paths_of.get(name, name) for name in sorted(named))]
    swept = checked_swept(
        path for path in paths if path != "code" and any(path in spec.config for spec in specs)
    )
    plan = plan_of(specs, swept, labels_of(namer.objects))
    if not temporary:
        pending_runs(plan, folder)  # It refuses another sweep's folder before anything is written there.
        for spec, *_ in grouped(plan.runs, lambda spec: group_id(spec.config)):
            require_same_code(folder, spec.config, spec.problem())
    require_a_result(run_sweep(plan, folder.path))

    code = namer.objects | {
        value: value for spec in specs for value in spec.config.values() if is_named_code(value)
    }
    methods = {spec.id: spec.settings.method for spec in specs if spec.config["method"]}

    def supplied(config: Fields) -> Fields:
        own = {path: code.get(config[path], "") for path in _CODE}
        own["method"] = methods.get(run_id(config), "")
        hyper_parameters = {path: value for path, value in config.items() if path.startswith(tuple(OPEN))}
        return own | {path: code[value] for path, value in hyper_parameters.items() if value in code}

    return Sweep(folder, supplied)


def _arguments_in(space: str) -> tuple[Mapping[str, str], Callable[[Call, Any, Started], Settings]]:
    """Returns each argument's config field, and what makes a run's settings of the arguments."""
    if space == "weights":
        return PATHS, lambda call, arguments, started: call.settings(arguments, DEFAULTS, started)
    if space != "functions":
        raise InputError(f"space is {space!r}, but must be one of: weights, functions.")
    from pacbayes_jax._api.kernel_arguments import KERNEL_PATHS, kernel_settings  # Training needs no GP.

    return KERNEL_PATHS, kernel_settings


def _points(
    grid: Any, options: Mapping[str, Any], paths: Mapping[str, str], has_method: bool
) -> list[dict[str, Any]]:
    """Returns each run's own arguments. A user's hyper-parameter stands under its path."""
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not isinstance(values, Iterable):
                raise InputError(f"The grid's values of {name} must be a list, such as [{values!r}].")
        grid = hyper.product([hyper.sweep(name, values) for name, values in grid.items()])
    hyper.refuse_large(len(grid := list(itertools.islice(grid, hyper.MOST_RUNS + 1))))

    by_path = {path: name for name, path in paths.items()}

    def known(name: str) -> str:
        name = by_path.get(name, name)
        if (
            has_method
            and name.isidentifier()
            and name != "model"
            and (name not in PATHS or is_for_networks(name))
        ):
            return f"method_args.{name}"
        if name not in paths and not name.startswith(tuple(OPEN)):
            raise InputError(
                f"The grid names {name!r}, which is none of fit's arguments: {', '.join(paths)}."
            )
        if name in options and f"{paths[name]}." not in OPEN:
            raise InputError(f"Both the grid and an argument set {name}. Keep one.")
        return name

    points = [_by_path({known(name): value for name, value in point.items()}) for point in grid]
    if not any(points):
        raise InputError('The grid is empty. Give one such as {"prior_scale": [0.01, 0.03]}.')
    return points


def _by_path(point: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in point.items():
        if isinstance(value, Mapping) and (prefix := f"{PATHS.get(name)}.") in OPEN:
            found |= {prefix + key: each for key, each in value.items()}
        else:
            found[name] = value
    return found


def _merged(arguments: dict[str, Any], point: Mapping[str, Any]) -> dict[str, Any]:
    for name, value in point.items():
        section, _, key = name.rpartition(".")
        if section:
            name, value = _ARGUMENTS[section], {**(arguments.get(_ARGUMENTS[section]) or {}), key: value}
        arguments[name] = value
    return arguments
