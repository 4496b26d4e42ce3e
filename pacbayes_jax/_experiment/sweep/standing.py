"""A run's result as it stands in its sweep, which is the only form in which it may be shown."""

from pathlib import Path
from typing import Any

from pacbayes_jax._experiment.folder import Folder
from pacbayes_jax._experiment.sweep.manifest import Entry, SweepFolder
from pacbayes_jax._experiment.sweep.selection import FUNCTION_SPACE, Pool, pools

ADAPTIVE_NOTE = (
    "The grid was extended beyond its menu, so the prior was chosen adaptively, which no count repairs."
)
_MOVED_NOTE = (
    "This run was part of a sweep whose folder is no longer around it, so its bound is NOT corrected for the "
    "search. It is false if the run was picked among the others. Use the sweep's own folder."
)


def sweep_around(run: Path) -> SweepFolder | None:
    runs = run.resolve().parent
    return SweepFolder(runs.parent) if runs.name == "runs" and (runs.parent / "sweep.json").exists() else None


def standing(run: Path, result: dict[str, Any]) -> dict[str, Any]:
    """Returns the result, corrected for any search. `adaptive` says that no correction makes it true."""
    sweep = sweep_around(run)
    for pool in pools(sweep.entries(), ()) if sweep else ():
        for entry in pool.entries:
            if entry.id == run.resolve().name:
                return corrected(pool, entry._replace(result=result))
    if (Folder(run).read_json("run.json") or {}).get("in_sweep"):
        return _with_notes(result, [_MOVED_NOTE]) | {"adaptive": True}
    return result


def corrected(pool: Pool, entry: Entry) -> dict[str, Any]:
    name = entry.id
    assert entry.result
    if pool.kind in FUNCTION_SPACE:
        bounds, cost = pool.corrected(entry) or {}, f"L = {pool.num_priors:,} choices"
    elif pool.kind:
        bounds = {kind: pool.corrected(entry, kind) for kind in ("certificate", "holdout")}
        cost = f"J = {pool.num_priors:,} priors and C = {pool.num_candidates:,} candidates"
    else:
        return _with_notes(
            entry.result, [f"Run {name} is part of a sweep, and pays nothing for that search."]
        )
    notes = [f"Run {name} is part of a sweep, so its bound is corrected for a search over {cost}."]
    notes += [f"{ADAPTIVE_NOTE} The bound may not hold."] * pool.is_adaptive
    return _with_notes(entry.result | bounds, notes) | {"adaptive": pool.is_adaptive}


def _with_notes(result: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    return result | {"data": result["data"] | {"notes": [*notes, *result["data"]["notes"]]}}
