"""One run of any kind, from a config to result.json."""

from pathlib import Path

from pacbayes_jax._base.errors import RunError
from pacbayes_jax._experiment.config.fields import Fields, completed, pinned
from pacbayes_jax._experiment.datasets import has_users_data, load_dataset
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.methods.interface import Prepared, Record
from pacbayes_jax._experiment.report.withdrawal import withdraw_pages
from pacbayes_jax._experiment.store.folder import RunFolder
from pacbayes_jax._experiment.store.manifest import data_key


def run(given: Fields, workdir: Path, prepared: Prepared | None = None) -> Record:
    """Starts the run, resumes it, or reads it if it has finished."""
    config, folder = pinned(completed(given)), RunFolder(workdir)
    method = method_for(config)
    if result := folder.finished_result(config):
        if has_users_data(config):
            folder.claim(config, load_dataset(config).fingerprint())
        method.check_finished(folder, result)
    else:
        prepared = prepared or method.prepare(config)  # What can be refused is, before the folder is touched.
        result = finish(config, folder, prepared, in_sweep=False)
    if result["diverged"]:
        raise RunError(f"{method.failure(result)} Then choose another --workdir.")
    return result


def dry_run(given: Fields, workdir: Path) -> str:
    """Reads the data and refuses bad input as `run` does, and then estimates its needs. It writes nothing."""
    config, folder = pinned(completed(given)), RunFolder(workdir)
    method = method_for(config)
    folder.finished_result(config)
    fingerprint = method.prepare(config, must_fit_here=False).fingerprint
    if (workdir / "config.json").exists():
        folder.claim(config, fingerprint)  # A folder that has started is only compared.
    phases = method.jobs(workdir, [config], {data_key(config): fingerprint})
    return method.preview([job for jobs in phases.values() for job in jobs])


def finish(config: Fields, folder: RunFolder, prepared: Prepared, in_sweep: bool) -> Record:
    with folder.locked(wait=in_sweep), folder.explaining_write_errors():
        if result := folder.finished_result(config):  # Another process may have been here meanwhile.
            return result
        folder.claim(config, prepared.fingerprint, in_sweep)
        withdraw_pages(folder.path)
        return prepared.finish(folder)
