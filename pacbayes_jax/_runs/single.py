"""One run of any kind, in its folder."""

import dataclasses
from pathlib import Path

from pacbayes_jax._base.errors import RunError
from pacbayes_jax._methods import interface
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.folder import RunFolder


def run(spec: Spec, workdir: Path, problem: Problem | None = None) -> Record:
    """Starts the run, resumes it, or reads it if it has finished."""
    folder = RunFolder(workdir)
    if record := folder.finished_record(spec.config):
        if spec.has_users_data:
            folder.claim(spec.config, spec.fingerprint())
        if record.weights_fingerprint or isinstance(record.evidence, NetworkEvidence):
            folder.intact_weights(
                record, f"Restore it, or delete {workdir / 'result.json'} to resume from the last checkpoint."
            )
    else:
        problem = problem or prepared(spec)  # What can be refused is, before the folder is touched.
        problem.check_memory()
        record = finish(spec, folder, problem, in_sweep=False)
    if record.failure:
        raise RunError(f"{record.failure} Then choose another --workdir.")
    return record


def prepared(spec: Spec) -> Problem:
    from pacbayes_jax._base.devices import check_devices  # Printing a finished run needs no JAX.
    from pacbayes_jax._methods.metrics import check_trackers

    check_trackers(spec.settings.runtime)
    check_devices(spec.settings.runtime.require_accelerator, uses_all=spec.config["space"] == "functions")
    problem = spec.problem()
    problem.announce()
    return problem


def finish(spec: Spec, folder: RunFolder, problem: Problem, in_sweep: bool) -> Record:
    with folder.locked(wait=in_sweep), folder.explaining_write_errors():
        if record := folder.finished_record(spec.config):  # Another process may have been here meanwhile.
            return record
        folder.claim(spec.config, problem.sample.fingerprint, in_sweep)
        folder.withdraw_pages()
        record, arrays = interface.run(
            dataclasses.replace(problem, folder=folder.path, run_id=spec.id if in_sweep else "")
        )
        folder.write_record(spec.config, record, arrays)
        return record
