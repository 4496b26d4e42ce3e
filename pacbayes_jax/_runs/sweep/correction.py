"""A run's record, corrected for the sweep around it, which is the only form in which it may be shown."""

from pathlib import Path

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._runs.store.folder import Folder
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool, pools

_MOVED_NOTE = (
    "This run was part of a sweep whose folder is no longer around it, so its bound is NOT corrected for the "
    "search. It is false if the run was picked among the others. Use the sweep's own folder."
)


def sweep_around(run: Path) -> SweepFolder | None:
    runs = run.resolve().parent
    return SweepFolder(runs.parent) if runs.name == "runs" and (runs.parent / "sweep.json").exists() else None


def corrected(run: Path, record: Record) -> Record:
    sweep, name = sweep_around(run), run.resolve().name
    for pool in pools(sweep.entries(), ()) if sweep else ():
        if any(entry.id == name for entry in pool.entries):
            return in_pool(pool, name, record)
    if (Folder(run).read_json("run.json") or {}).get("in_sweep"):
        return record.noting(_MOVED_NOTE, adaptive=True)
    return record


def in_pool(pool: Pool, name: str, record: Record) -> Record:
    if not pool.kind.listed_under:  # It has no rank, so whatever bound it shows on the side is uncorrected.
        return record.noting(
            f"Run {name} is part of a sweep, and pays nothing for that search.", adaptive=True
        )
    cost = " and ".join(f"{letter} = {count:,}" for letter, count in pool.search.items() if count)
    warnings = [f"{ADAPTIVE_NOTE} The bound may not hold."] if pool.is_adaptive else []
    return pool.restated(record).noting(
        f"Run {name} is part of a sweep, so its bound is corrected for a search with {cost}.", *warnings
    )
