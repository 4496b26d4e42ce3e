"""A sweep's function-space runs: one after another, each on all local devices, through one kernel cache."""

from collections.abc import Sequence
from pathlib import Path

from pacbayes_jax._experiment.config import Fields, config_from
from pacbayes_jax._experiment.function_space.inputs import checked_kernel, load_inputs, peak_bytes
from pacbayes_jax._experiment.function_space.run import finish
from pacbayes_jax._experiment.sweep.manifest import SweepFolder, check_same_data, data_key
from pacbayes_jax._experiment.sweep.plan import run_id
from pacbayes_jax.gp import _memory


def check_inputs(runs: Sequence[Fields], must_fit_here: bool) -> dict[str, str]:
    """Meets any run's bad input before the first starts. Returns the data's fingerprints."""
    fingerprints = {}
    for fields in runs:
        config = config_from(fields)
        inputs = load_inputs(config, is_logged=data_key(fields) not in fingerprints)
        kernel = checked_kernel(config, inputs)
        if must_fit_here:
            _memory.require(peak_bytes(config, inputs, kernel), len(inputs.x))
        fingerprints[data_key(fields)] = inputs.fingerprint
    return fingerprints


def work(root: Path, fields: Fields, fingerprint: str) -> None:
    config = config_from(fields)
    inputs = load_inputs(config)
    check_same_data(config.data.name, inputs.fingerprint, fingerprint)
    kernel = checked_kernel(config, inputs)
    _memory.require(peak_bytes(config, inputs, kernel), len(inputs.x))
    finish(config, SweepFolder(root).run(run_id(fields)), inputs, kernel, waits=True)
