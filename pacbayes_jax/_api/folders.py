"""Puts the runs of a Python call into folders, which know a run by its config."""

from pathlib import Path

from pacbayes_jax._api.arguments import Call, Started
from pacbayes_jax._api.results import config_of
from pacbayes_jax._api.same_code import require_same_code
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.settings import Data
from pacbayes_jax._runs import single
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.stored import may_tune_itself, rules_of
from pacbayes_jax._runs.sweep.correction import corrected


def started_in(workdir: Path) -> Started:
    return Started(rules_of(workdir).get("data.rules", Data.rules), may_tune_itself(workdir))


def run_in(workdir: Path, call: Call, problem: Problem) -> tuple[Record, Arrays]:
    """Starts the run, resumes it, or reads it if it has finished."""
    spec, folder = Spec(config_of(problem.settings), problem.settings, call.dataset), RunFolder(workdir)
    folder.finished_record(spec.config)  # It refuses another run's folder before anything is written there.
    require_same_code(folder, spec.config, problem)
    record = single.run(spec, workdir, problem)
    return corrected(workdir, record), folder.read_weights() if (workdir / "weights.npz").exists() else {}
