"""One run, from a config to result.json."""

from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pacbayes_jax._errors import InputError, RunError
from pacbayes_jax._experiment import cohort
from pacbayes_jax._experiment.config import validated
from pacbayes_jax._experiment.datasets import load_dataset
from pacbayes_jax._experiment.devices import check_devices
from pacbayes_jax._experiment.folder import RunFolder
from pacbayes_jax._experiment.inputs import check_settings, load_inputs, log_splits
from pacbayes_jax._experiment.metrics import require_tensorboard
from pacbayes_jax._experiment.stored import weights_are_intact
from pacbayes_jax._nets.grid import Layout


def train(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Trains and certifies, resumes, or reads a finished run. Returns the content of result.json."""
    config, folder = validated(config), RunFolder(workdir)
    result = folder.finished_result(config)
    if result and config.data.path:  # People edit their files, and must not get the old file's result.
        folder.claim(config, load_dataset(config).fingerprint())
    if result and not result["diverged"]:
        cure = f"Restore it, or delete {folder.path / 'result.json'} to resume from the last checkpoint."
        if not weights_are_intact(result, folder.read_weights(cure)):
            raise InputError(f"{folder.path / 'weights.npz'} is not the file that was certified. {cure}")
    result = result or _finish(config, folder)
    if diverged := result["diverged"]:
        stage = diverged["stage"]
        raise RunError(
            f"Training diverged at step {diverged['step']} of {stage}, so there is no certificate. "
            f"Lower {stage}.learning_rate, and choose another --workdir."
        )
    return result


def _finish(config: ConfigDict, folder: RunFolder) -> dict[str, Any]:
    # All that can be refused is refused before the folder is touched.
    if config.runtime.tensorboard:
        require_tensorboard()
    check_devices(config.runtime.require_accelerator, uses_all=False)
    inputs = load_inputs(config)
    check_settings(config, inputs)
    log_splits(config, inputs)

    with folder.locked(), folder.explaining_write_errors():
        if result := folder.finished_result(config):  # Another process may have been here meanwhile.
            return result
        folder.claim(config, inputs.fingerprint)
        runs = [(config, folder)]
        if cohort.learns_centre(config):
            centres = cohort.learn_centres(runs, inputs, Layout(), saves_end=True)
        else:
            centres = [cohort.initial_centre(config, inputs)]
        [result] = cohort.finish(runs, centres, inputs, Layout(), saves_end=True)
    return result
