"""From a grid to its runs."""

from collections.abc import Sequence

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.field import Role
from pacbayes_jax._experiment.config.fields import FIELDS, Fields, check_field_name, completed, pinned
from pacbayes_jax._experiment.config.identity import run_id
from pacbayes_jax._experiment.store.manifest import Plan


def make_plan(base: Fields, grid: Sequence[Fields]) -> Plan:
    if not grid:
        raise InputError(
            "The grid is empty. Give --sweep=FIELD=VALUE,VALUE, or a config whose get_sweep lists runs."
        )
    swept = tuple(dict.fromkeys(path for overrides in grid for path in overrides))
    for path in swept:
        check_field_name(path)
        if FIELDS[path].roles & (Role.OPERATIONAL | Role.UNSWEPT):
            raise InputError(f"{path} cannot be swept. Set it for all runs with --config.{path}.")
    configs = [pinned(completed(base | overrides)) for overrides in grid]
    runs = {run_id(config): config for config in configs}
    return Plan(runs, swept, _cells(configs[0]["sweep.cells"]), len(grid) - len(runs))


def _cells(text: str) -> tuple[str, ...]:
    cells = tuple(dict.fromkeys(path.strip() for path in text.split(",") if path.strip()))
    for path in cells:
        check_field_name(path)
        if FIELDS[path].roles & Role.OPERATIONAL:
            raise InputError(f"sweep.cells names {path}, which is the same in every run. Remove it.")
    return cells
