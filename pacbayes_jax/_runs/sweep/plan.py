"""From a grid to its runs."""

from collections.abc import Iterable, Sequence

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._runs.config.fields import Fields, Role, completed, field_of, pinned
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.manifest import SweepPlan


def make_plan(base: Fields, grid: Sequence[Fields]) -> SweepPlan:
    if not grid:
        raise InputError(
            "The grid is empty. Give --sweep=FIELD=VALUE,VALUE, or a config whose get_sweep lists runs."
        )
    swept = checked_swept(path for overrides in grid for path in overrides)
    return plan_of([Spec(pinned(completed(base | overrides))) for overrides in grid], swept, {})


def plan_of(specs: Sequence[Spec], swept: tuple[str, ...], labels: dict[str, str]) -> SweepPlan:
    runs = list({spec.id: spec for spec in specs}.values())
    cells = tuple(
        dict.fromkeys(path.strip() for path in specs[0].config["sweep.cells"].split(",") if path.strip())
    )
    for path in cells:
        if field_of(path).roles & Role.OPERATIONAL:
            raise InputError(f"sweep.cells names {path}, which is the same in every run. Remove it.")
        if not any(spec.config.get(path) is not None for spec in specs):
            raise InputError(f"sweep.cells names {path}, which no run declares. Correct it.")
    return SweepPlan(runs, swept, cells, len(specs) - len(runs), labels)


def checked_swept(paths: Iterable[str]) -> tuple[str, ...]:
    for path in (swept := tuple(dict.fromkeys(paths))):
        if field_of(path).roles & (Role.OPERATIONAL | Role.UNSWEPT):
            raise InputError(f"{path} cannot be swept. Set it for all runs with --config.{path}.")
    return swept
