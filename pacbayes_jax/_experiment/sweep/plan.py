"""From a grid to its runs, and which of them share a compiled step, a prior or a setting."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment.config import (
    DEFAULTS,
    PRIOR_CODE,
    Fields,
    check_field_name,
    completed,
    flattened,
    is_operational,
    pinned,
)
from pacbayes_jax._experiment.user_code import is_reference

Item = TypeVar("Item")

# Fields that the compiled step takes as arrays, or never reads.
_TRACED = (
    "seed",
    "model.init_gain",
    "prior.scale",
    "prior.learning_rate",
    "prior.momentum",
    "train.learning_rate",
    "train.momentum",
    "train.p_min",
    "train.eta",
    "train.lambda_learning_rate",
    "certificate.",
)
# Every other field counts towards the menu of priors, so a new field is charged for until it is listed here.
_POSTERIOR_ONLY = ("objective", "train.", "certificate.")
_FUNCTION_SPACE_ONLY = ("space", "kernel.", "gp.", "sgd.")
_SPREAD = ("prior.scale", "prior.scale_factors")  # Of the prior around its centre.
REPLICATES = ("seed", "data.seed")


class Plan(NamedTuple):
    """`runs` maps an id to all of its run's fields. `merged` counts the duplicates that were dropped."""

    runs: dict[str, Fields]
    swept: tuple[str, ...]
    cells: tuple[str, ...]
    merged: int


def make_plan(config: ConfigDict, grid: Sequence[Fields]) -> Plan:
    if not grid:
        raise InputError(
            "The grid is empty. Give --sweep=FIELD=VALUE,VALUE, or a config whose get_sweep lists runs."
        )
    swept = tuple(dict.fromkeys(path for overrides in grid for path in overrides))
    for path in swept:
        check_field_name(path)
        if is_operational(path) or path in ("certificate.num_priors", "space", "code"):
            raise InputError(f"{path} cannot be swept. Set it for all runs with --config.{path}.")
    base, runs = flattened(config.to_dict()), {}
    for overrides in grid:
        given = {path: _plain(value) for path, value in overrides.items()}
        fields = pinned(completed(base | given))
        runs[run_id(fields)] = fields
    return Plan(runs, swept, _cells(fields["sweep.cells"]), len(grid) - len(runs))


def identity(fields: Fields) -> Fields:
    return {path: value for path, value in fields.items() if not is_operational(path)}


def run_id(fields: Fields) -> str:
    """Defaults are left out, so that a release with a new field gives the same ids."""
    given = {path: value for path, value in identity(fields).items() if value != DEFAULTS[path]}
    return hashlib.sha256(json.dumps(given, sort_keys=True).encode()).hexdigest()[:12]


def without(fields: Fields, *paths: str) -> Fields:
    """The identity, less these fields. A path that ends in a dot stands for its whole section."""
    sections = tuple(path for path in paths if path.endswith("."))
    return {
        path: value
        for path, value in identity(fields).items()
        if path not in paths and not path.startswith(sections)
    }


def group_id(fields: Fields) -> str:
    return run_id(without(fields, *_TRACED))


def prior_id(fields: Fields) -> str:
    """Equal for runs with the same prior and the same bound examples."""
    prior = _without_posterior(fields)
    if fields["prior.fraction"] == 0:
        prior = without(prior, "prior.") | {path: fields[path] for path in _SPREAD}
    return run_id(prior)


def _without_posterior(fields: Fields) -> Fields:
    only_posterior_is_code = not any(is_reference(str(fields[path])) for path in PRIOR_CODE)
    return without(fields, *_POSTERIOR_ONLY, *_FUNCTION_SPACE_ONLY, *["code"] * only_posterior_is_code)


def kernel_choice_id(fields: Fields) -> str:
    """Equal for function-space runs that are one choice. Only smc's bound holds, so the method is none."""
    return run_id(without(fields, "sgd.", "gp.method", "data.test_size", "certificate."))


def centre_fields(fields: Fields) -> Fields:
    """The fields of the job that learns this run's centre: whatever the centre ignores is at its default."""
    operational = {path: value for path, value in fields.items() if is_operational(path)}
    return DEFAULTS | without(_without_posterior(fields), "noise", *_SPREAD) | operational


def setting_id(fields: Fields) -> str:
    """Equal for replicates."""
    return run_id(without(fields, *REPLICATES))


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """In order of first appearance."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def varying(runs: Sequence[Fields]) -> list[str]:
    return [path for path in identity(DEFAULTS) if len({fields[path] for fields in runs}) > 1]


def describe(fields: Fields, paths: Iterable[str]) -> str:
    return ", ".join(f"{path}={fields[path]}" for path in paths)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def _cells(text: str) -> tuple[str, ...]:
    cells = tuple(dict.fromkeys(path.strip() for path in text.split(",") if path.strip()))
    for path in cells:
        check_field_name(path)
        if is_operational(path):
            raise InputError(f"sweep.cells names {path}, which is the same in every run. Remove it.")
    return cells
