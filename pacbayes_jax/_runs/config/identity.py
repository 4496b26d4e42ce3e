"""Which runs are the same, and which share a compiled step, a prior or a setting, by the fields' roles."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from pacbayes_jax._base.user_code import is_named_code
from pacbayes_jax._runs.config.fields import (
    DEFAULTS,
    Fields,
    Role,
    field_of,
    flattened,
    paths_playing,
    space_of,
)

Item = TypeVar("Item")

_OPERATIONAL = frozenset(paths_playing(Role.OPERATIONAL))


def given_fields(config: Fields) -> Fields:
    """Leaves out the defaults, so that a release with a new field gives the same ids."""
    return {
        path: value
        for path, value in config.items()
        if value != DEFAULTS.get(path) and path not in _OPERATIONAL
    }


def run_id(config: Fields) -> str:
    return hashlib.sha256(json.dumps(given_fields(config), sort_keys=True).encode()).hexdigest()[:12]


def without(config: Fields, roles: Role) -> Fields:
    """Puts the fields that have any of these roles back at their defaults."""
    declared = (path for path in config.keys() - DEFAULTS.keys() if field_of(path).roles & roles)
    return config | {path: DEFAULTS.get(path) for path in (*paths_playing(roles), *declared)}


def group_id(config: Fields) -> str:
    """Is equal for runs that share a compiled step."""
    return run_id(without(config, Role.TRACED))


def setting_id(config: Fields) -> str:
    """Is equal for replicates."""
    return run_id(without(config, Role.REPLICATE))


def prior_fields(config: Fields) -> Fields:
    """Keeps only what decides the prior and the bound examples."""
    prior = without(config, Role.POSTERIOR)
    prior |= {
        path: DEFAULTS.get(path) for path in prior if field_of(path).space not in ("", space_of(config))
    }
    if prior["posterior.form"] == "kronecker":  # A user's own may have another prior in mind.
        prior["posterior.form"] = DEFAULTS["posterior.form"]
    has_code = any(is_named_code(prior[path]) for path in paths_playing(Role.CODE))
    return prior if has_code or prior["encoder.name"] else prior | {"code": ""}


def identity_differences(stored: Mapping[str, Any], config: Fields) -> list[str]:
    """Says how a stored config differs from this one, leaving out what cannot change the result."""
    return [
        f"your code {'or the encoder ' * bool(config['encoder.name'])}has been edited since"
        if path == "code"
        else f"{path} is {value!r} there and {config.get(path)!r} here"
        for path, value in (dict.fromkeys(config) | DEFAULTS | flattened(stored)).items()
        if value != config.get(path) and path not in _OPERATIONAL
    ]


def varying(runs: Sequence[Fields]) -> list[str]:
    paths = [*DEFAULTS, *sorted(set().union(*runs) - DEFAULTS.keys())]
    return [path for path in paths if path not in _OPERATIONAL and len({run.get(path) for run in runs}) > 1]


def varying_settings(runs: Sequence[Fields]) -> list[str]:
    """Lists the fields that vary, other than the seeds."""
    return [path for path in varying(runs) if not field_of(path).roles & Role.REPLICATE]


def describe(config: Fields, paths: Iterable[str]) -> str:
    return ", ".join(f"{path}={config.get(path)}" for path in paths)


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    """Keeps the order in which the groups first appear."""
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())
