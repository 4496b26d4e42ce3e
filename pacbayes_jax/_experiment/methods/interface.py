"""What sweeps, reports, `verify` and the print-out may ask of a kind of bound. They ask nothing else."""

import abc
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import prior_fields, run_id
from pacbayes_jax._experiment.devices import Machine
from pacbayes_jax._experiment.methods.audit import Audit
from pacbayes_jax._experiment.report.blocks import Account, Predictor
from pacbayes_jax._experiment.result import Result
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax._experiment.store.stored import StoredRun
from pacbayes_jax.bounds._statement import Statement, guessing_notes, labelled, paragraph

Record = dict[str, Any]  # The content of a run's result.json.


class Kind(NamedTuple):
    """How a run competes in a sweep. Runs with one `label` are ranked together, by their first statement."""

    label: str
    listed_under: str | None  # The key of a sweep's result.json for its winners. None means no bound.
    is_guarantee: bool = True
    is_own_choice: bool = False  # The run is a predictor in itself, so it counts in J whatever its prior.
    shares_draws: bool = False  # Its Monte Carlo level is shared among C candidates.
    has_own_particles: bool = False  # Its Monte Carlo level is shared through J.
    sees_all: bool = False  # It pays for the runs of the other kinds too, even in a first grid.


class Prepared(NamedTuple):
    """A run whose input has been checked. `finish` gets its folder, locked and claimed."""

    fingerprint: str
    finish: Callable[[RunFolder], Record]


class Job(NamedTuple):
    """Work that this process or a cluster's worker can do, and can safely do again.

    It is one stage of some runs of one group. Their layout is chosen for `size` runs, which may be more.
    """

    root: Path
    stage: str
    members: list[Fields]
    size: int
    fingerprint: str


class Method(abc.ABC):
    winner_lists: tuple[str, ...] = ("best", "best_holdout")
    table_note: str
    predictors: Mapping[str, Predictor] = {}  # By the `predictor` of a statement.

    # Running

    @abc.abstractmethod
    def prepare(self, config: Fields, must_fit_here: bool = True) -> Prepared:
        """Meets all bad input, logs how the data were read, and writes nothing."""

    def check_finished(self, folder: RunFolder, result: Record) -> None:  # noqa: B027
        """Refuses a finished folder that has lost a part."""

    @abc.abstractmethod
    def failure(self, result: Record) -> str:
        """Says why a run that diverged has no bound, and what to change."""

    @abc.abstractmethod
    def check_runs(self, runs: Sequence[Fields], must_fit_here: bool) -> dict[str, str]:
        """Meets any run's bad input before the first starts, and returns the data's fingerprints."""

    @abc.abstractmethod
    def groups(self, runs: Sequence[Fields]) -> list[list[Fields]]:
        """Returns the runs that share a compiled step, or nothing if the method has none."""

    @abc.abstractmethod
    def jobs(
        self, root: Path, pending: Sequence[Fields], fingerprints: dict[str, str]
    ) -> dict[str, list[Job]]:
        """Returns named phases. Each ends before the next starts."""

    @abc.abstractmethod
    def work(self, job: Job, after_chunk: Callable[[int], object]) -> None: ...

    def runs_per_worker(self, job: Job, machine: Machine, workers: int) -> int:
        return 1

    @abc.abstractmethod
    def needs(self, jobs: Sequence[Job]) -> str:
        """Estimates memory, disk and time, for a dry run."""

    @abc.abstractmethod
    def cautions(self, config: Fields) -> tuple[Sequence[str], Sequence[str]]:
        """Returns the assumptions and the notes that are known before the run starts."""

    def preview(self, jobs: Sequence[Job]) -> str:
        """Returns what a dry run prints: what will qualify the bounds, and then what the jobs need."""
        lines = [line for job in jobs for line in labelled(*self.cautions(job.members[0]))]
        return "\n\n".join([*map(paragraph, dict.fromkeys(lines)), self.needs(jobs)])

    # Correcting for a search

    @abc.abstractmethod
    def kind(self, config: Fields) -> Kind: ...

    def prior_id(self, config: Fields) -> str:
        """Is equal for runs that are one entry of the menu."""
        return run_id(prior_fields(config))

    @abc.abstractmethod
    def search_of(self, result: Record) -> tuple[int, int]:
        """Returns the J and the C that a result pays for."""

    @abc.abstractmethod
    def corrected(self, result: Record, num_priors: int, num_candidates: int) -> Record:
        """Restates the result at the levels that hold whichever run of such a search is picked."""

    @abc.abstractmethod
    def search_columns(self, kind: Kind, num_priors: int, num_candidates: int) -> dict[str, int | None]: ...

    @abc.abstractmethod
    def winner_entry(self, result: Record) -> dict[str, Any]:
        """Returns the bounds of a winner, for a sweep's result.json."""

    # Checking and describing

    @abc.abstractmethod
    def verify(self, run: StoredRun, audit: Audit) -> None:
        """Also gives the run's result any assumption or note that it should have had."""

    @abc.abstractmethod
    def claims(self, result: Record) -> list[Statement]:
        """Returns the result's bounds. `statements` adds what qualifies them."""

    def statements(self, result: Record) -> list[Statement]:
        return [qualified(each, result) for each in ([] if result["diverged"] else self.claims(result))]

    @abc.abstractmethod
    def summary(self, result: Record) -> str: ...

    @abc.abstractmethod
    def opened(self, run: StoredRun) -> Result: ...

    @abc.abstractmethod
    def setting_columns(
        self, config: Fields | None, results: Sequence[Record], bound: dict[str, Any]
    ) -> dict[str, Any]:
        """Returns a table's row for the finished replicates of a setting, with the `bound` columns in it."""

    @abc.abstractmethod
    def run_columns(self, result: Record) -> dict[str, Any]:
        """Returns a run's part of runs.csv. The result is empty for a run that is pending."""

    @abc.abstractmethod
    def figures(self, pools: Sequence[Any]) -> dict[str, Any]:
        """Returns a report's figures by name, with None for one that has nothing to show."""

    def predictor_of(self, statement: Statement) -> Predictor:
        return self.predictors.get(statement.predictor, Predictor(statement.predictor.capitalize(), ""))

    def account(self, result: Record, folder: Path) -> Account:
        """Returns a finished run's own sections of certificate.html, which shows its statements anyway."""
        return Account({})


def qualified(claim: Statement, result: Record) -> Statement:
    """Every statement that is shown comes through here, so what qualifies it travels with its number."""
    of_guessing = guessing_notes(claim.name, claim.bound, result["majority_class_error"])
    return dataclasses.replace(
        claim,
        assumptions=tuple(result["assumptions"]),
        notes=(*result["data"]["notes"], *claim.notes, *of_guessing),
        pays_for_search=not result.get("adaptive"),
    )


def with_notes(result: Record, notes: Sequence[str]) -> Record:
    return result | {
        "data": result["data"] | {"notes": list(dict.fromkeys([*notes, *result["data"]["notes"]]))}
    }


def over_groups(result: Record) -> str:
    """Follows any error rate, since with groups none is a plain share of the rows."""
    return ", on average over groups" if result["data"].get("groups") else ""


def baseline(result: Record, statements: Sequence[Statement]) -> str:
    error = result["majority_class_error"]
    guessing = f"Always guessing the majority class errs on {error:.4f}{over_groups(result)}"
    text = f"{guessing}. A bound must beat that to be of use"
    verdicts = (
        f", and the {each.name} {'does' if each.bound < error else 'does NOT'}" for each in statements
    )
    return paragraph(f"{text}{next(verdicts, '')}.")
