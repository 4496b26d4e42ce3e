"""The rows of a report's tables."""

import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from pacbayes_jax._experiment.summary import confidence, qualification_lines, rounded_up
from pacbayes_jax._experiment.sweep.manifest import Entry
from pacbayes_jax._experiment.sweep.plan import REPLICATES, describe, varying
from pacbayes_jax._experiment.sweep.selection import FUNCTION_SPACE, Pool, stated, status
from pacbayes_jax._experiment.sweep.standing import ADAPTIVE_NOTE

_KINDS = {
    "certificate": "certificate",
    "holdout": "hold-out",
    "function": "rigorous",
    "estimate": "none (estimate)",
    None: "none",
}
_FUNCTION_SPACE_COLUMNS = (
    "m",
    "log_approximation",
    "log_estimate",
    "converged",
    "draws",
    "sampling_error",
    "test_error",
    "mean_test_error",
)


class Spread(NamedTuple):
    """Over replicates. `deviation` is the sample standard deviation, and needs two of them."""

    mean: float | None
    deviation: float | None
    is_bound: bool = False
    digits: int = 4

    def __str__(self) -> str:
        if self.mean is None:
            return ""
        mean = rounded_up(self.mean) if self.is_bound else f"{self.mean:.{self.digits}f}"
        return f"{mean}" + ("" if self.deviation is None else f" ± {self.deviation:.{self.digits}f}")


class Table(NamedTuple):
    """Every row has every column. None is an empty cell."""

    rows: list[dict[str, Any]]
    notes: list[str]


def winners(pools: Sequence[Pool]) -> Table:
    """A row for each cell's winner, and for the overall one. Where there is no bound, nothing is selected."""
    has_cells = any(pool.scope == "cell" for pool in pools)
    labels = list(dict.fromkeys(path for pool in pools for path in pool.labels))
    rows = []
    for pool in sorted(pools, key=lambda pool: pool.scope):
        is_lone_run = pool.kind in FUNCTION_SPACE and len(pool.entries) == 1  # Its cell's row says it all.
        if pool.scope == "overall" and has_cells and (pool.kind is None or is_lone_run):
            continue
        chosen = [
            path for path in varying([entry.fields for entry in pool.entries]) if path not in REPLICATES
        ]
        for replicates in [pool.winner()] if pool.kind else pool.settings():
            runs = pool.entries if pool.kind else replicates
            counts = Counter(map(status, runs))
            rows.append(
                {path: pool.labels.get(path, "overall") for path in labels}
                | {"setting": describe(replicates[0].fields, chosen) if replicates else None}
                | _measures(pool, replicates)
                | {"runs": len(runs), "failed": counts["diverged"], "pending": counts["pending"]}
                | _search(pool)
            )
    return Table(rows, _notes(pools))


def settings(pools: Sequence[Pool]) -> Table:
    """A row for each setting, with bounds that stay true whichever row a reader picks."""
    overall = [pool for pool in pools if pool.scope == "overall"]
    paths = varying([entry.fields for pool in overall for entry in pool.entries])
    rows = []
    for pool in overall:
        for replicates in pool.settings():
            counts = Counter(map(status, replicates))
            rows.append(
                {path: replicates[0].fields[path] for path in paths if path not in REPLICATES}
                | _measures(pool, replicates)
                | {"failed": counts["diverged"], "pending": counts["pending"]}
                | _search(pool)
            )
    return Table(rows, _notes(overall))


def runs(pools: Sequence[Pool]) -> Table:
    """A row for each run, at full precision."""
    overall = [(pool, entry) for pool in pools if pool.scope == "overall" for entry in pool.entries]
    paths = varying([entry.fields for _, entry in overall])
    rows = []
    for pool, entry in overall:
        corrected = pool.corrected(entry) or {}
        details = _function_space_details if pool.kind in FUNCTION_SPACE else _network_details
        rows.append(
            {"run": entry.id, "status": status(entry), "round": entry.round}
            | {path: entry.fields[path] for path in paths}
            | {"guarantee": _guarantee(pool), "bound": corrected.get("bound")}
            | _search(pool)
            | {"bound_alone": (stated(entry, pool.kind) or {}).get("bound")}
            | details(entry.result or {}, corrected)
            | {"confidence": _confidence(pool), "qualifications": _qualifications([entry])}
        )
    return Table(rows, [])


def _network_details(result: dict[str, Any], corrected: dict[str, Any]) -> dict[str, Any]:
    return (
        {name: corrected.get(name) for name in ("empirical_risk", "kl", "n")}
        | {
            f"test_error.{name}": _at(result, "test_error", name)
            for name in ("stochastic", "mean", "ensemble")
        }
        | {f"seconds.{name}": _at(result, "seconds", name) for name in ("train", "certify")}
        | {"diverged_at": _at(result, "diverged", "step")}
    )


def _function_space_details(result: dict[str, Any], corrected: dict[str, Any]) -> dict[str, Any]:
    return (
        {"log_marginal": corrected.get("log_marginal")}
        | {name: result.get(name) for name in _FUNCTION_SPACE_COLUMNS}
        | {f"sgd.{name}": _at(result, "sgd", name) for name in ("test_error", "fitted")}
        | {f"seconds.{name}": _at(result, "seconds", name) for name in ("kernel", "certify", "train")}
    )


def spread(values: Sequence[float | None], is_bound: bool = False) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(
        statistics.fmean(known) if known else None,
        statistics.stdev(known) if len(known) > 1 else None,
        is_bound,
    )


def function_space_measures(pool: Pool, replicates: Sequence[Entry]) -> dict[str, Any]:
    results = [entry.result for entry in replicates if entry.result and status(entry) == "finished"]
    bounds = [bound for bound in map(pool.corrected, replicates) if bound]
    networks = [run for result in results for run in _at(result, "sgd", "runs") or ()]
    fitted = [run["test_error"] for run in networks if run["train_error"] == 0]
    return {
        "m": results[0]["m"] if results else None,
        "guarantee": _guarantee(pool),
        "confidence": _confidence(pool),
        "bound": spread([bound["bound"] for bound in bounds], is_bound=True),
        "ln P": spread([bound["log_marginal"] for bound in bounds])._replace(digits=1),
        "GP test error": spread([result["test_error"] for result in results]),
        "SGD test error": spread(fitted),
        "SGD fitted": f"{len(fitted)} of {len(networks)}" if networks else None,
        "seeds": len(results),
    }


def _measures(pool: Pool, replicates: Sequence[Entry]) -> dict[str, Any]:
    if pool.kind in FUNCTION_SPACE:
        return function_space_measures(pool, replicates)
    finished = [entry for entry in replicates if status(entry) == "finished"]
    return {
        "steps": replicates[0].fields["train.steps"] if replicates else None,
        "guarantee": _guarantee(pool),
        "confidence": _confidence(pool),
        "bound": spread([(pool.corrected(entry) or {}).get("bound") for entry in finished], is_bound=True),
        "stochastic test error": spread(
            [_at(entry.result, "test_error", "stochastic") for entry in finished]
        ),
        "mean test error": spread([_at(entry.result, "test_error", "mean") for entry in finished]),
        "seeds": len(finished),
    }


def _search(pool: Pool) -> dict[str, int | None]:
    if pool.kind in FUNCTION_SPACE:
        return {"L": pool.num_priors}
    return {
        "J": pool.num_priors if pool.kind else None,
        "C": pool.num_candidates if pool.kind == "certificate" else None,
    }


def _confidence(pool: Pool) -> str | None:
    if pool.kind in (None, "estimate"):
        return None
    names = ("delta", "delta_mc", "gamma") if pool.kind == "function" else ("delta", "delta_mc")
    return confidence(*(pool.entries[0].fields[f"certificate.{name}"] for name in names))


def _qualifications(entries: Sequence[Entry]) -> str:
    return " ".join(qualification_lines(*(entry.result for entry in entries if entry.result)))


def _guarantee(pool: Pool) -> str:
    return _KINDS[pool.kind] + (", chosen adaptively" if pool.kind and pool.is_adaptive else "")


def _notes(pools: Sequence[Pool]) -> list[str]:
    notes = [
        "Each bound is corrected for a search over J priors and C candidates, and is a statement of its own. "
        "Figures are the mean ± standard deviation over the seeds that finished."
    ]
    if any(pool.kind in FUNCTION_SPACE for pool in pools):
        notes = [
            "Each bound is corrected for a choice among L runs, and is a statement of its own. It covers "
            "draws from the GP posterior, not networks trained by SGD. Test errors are estimates. Figures "
            "are the mean ± standard deviation over seeds, and for SGD over the networks that fitted every "
            "label."
        ]
    notes[0] += " Each assumes that all examples are drawn independently from one distribution."
    notes += [ADAPTIVE_NOTE] * any(bool(pool.kind and pool.is_adaptive) for pool in pools)
    results = [entry.result for pool in pools for entry in pool.entries if entry.result]
    return [*notes, *qualification_lines(*results)]


def _at(result: dict[str, Any] | None, section: str, name: str) -> Any:
    return ((result or {}).get(section) or {}).get(name)
