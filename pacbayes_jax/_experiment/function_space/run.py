"""One function-space bound, from a config to result.json."""

import dataclasses
import logging
import statistics
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._errors import RunError
from pacbayes_jax._experiment.config import validated
from pacbayes_jax._experiment.datasets import data_title, load_dataset
from pacbayes_jax._experiment.devices import check_devices, device_name
from pacbayes_jax._experiment.folder import FORMAT, RunFolder
from pacbayes_jax._experiment.function_space import inputs as loading
from pacbayes_jax._experiment.function_space.inputs import Inputs
from pacbayes_jax._experiment.results import versions
from pacbayes_jax.gp import _memory, _sgd
from pacbayes_jax.gp._certify import Certificate, certificate_from
from pacbayes_jax.gp._kernels.gram import Kernel, Workspace
from pacbayes_jax.gp._marginal.gaussian import NotConverged

_log = logging.getLogger(__name__)

_PARTIAL = "partial.json"  # The result so far, while networks remain to be trained.


def run_bound(config: ConfigDict, workdir: Path) -> dict[str, Any]:
    """Computes, resumes, or reads a finished run. Returns the content of result.json."""
    config, folder = validated(config), RunFolder(workdir)
    if (result := folder.finished_result(config)) is None:
        # All that can be refused is refused before the folder is touched.
        check_devices(config.runtime.require_accelerator, uses_all=True)
        inputs = loading.load_inputs(config, is_logged=True)
        kernel = loading.checked_kernel(config, inputs)
        _memory.require(loading.peak_bytes(config, inputs, kernel), len(inputs.x))
        result = finish(config, folder, inputs, kernel, waits=False)
    elif config.data.path:  # People edit their files, and must not get the old file's result.
        folder.claim(config, load_dataset(config).fingerprint())
    if result["diverged"]:
        raise RunError(f"There is no bound. {result['diverged']['reason']} Then choose another --workdir.")
    return result


def finish(
    config: ConfigDict, folder: RunFolder, inputs: Inputs, kernel: Kernel, waits: bool
) -> dict[str, Any]:
    with folder.locked(wait=waits), folder.explaining_write_errors():
        if result := folder.finished_result(config):  # Another process may have been here meanwhile.
            return result
        folder.claim(config, inputs.fingerprint, in_sweep=waits)
        result = folder.read_json(_PARTIAL) or _blank(config, inputs) | _bound(config, inputs, kernel)
        result["assumptions"] = [*inputs.assumptions, *kernel.check(inputs.x)]
        result.pop("notes", None)  # They stand under "data".
        if config.sgd.runs and not result["diverged"]:
            folder.write_json(_PARTIAL, result)
            _train_networks(config, folder, inputs, result)
        folder.write_json("result.json", result)
        (folder.path / _PARTIAL).unlink(missing_ok=True)
    return result


def _blank(config: ConfigDict, inputs: Inputs) -> dict[str, Any]:
    """Every key of result.json, with null for what has yet to be measured."""
    positive = float(np.mean(inputs.labels > 0))
    return {
        "format": FORMAT,
        "space": "functions",
        **dict.fromkeys(field.name for field in dataclasses.fields(Certificate)),
        "rigorous": False,
        "m": len(inputs.x),
        "sgd": None,
        "diverged": None,
        "majority_class_error": min(positive, 1 - positive),
        "data": {
            "name": data_title(config),
            "fingerprint": inputs.fingerprint,
            "corruption": config.data.corruption,
            "test_size": len(inputs.x_test),
            "notes": list(inputs.notes),
        },
        "device": device_name(),
        "versions": versions(),
    }


def _bound(config: ConfigDict, inputs: Inputs, kernel: Kernel) -> dict[str, Any]:
    workspace = Workspace(loading.cache_root(config.runtime.kernel_cache), config.runtime.progress)
    sizes = (data_title(config), len(inputs.x), len(inputs.x_test), config.kernel.name, workspace.cache)
    _log.info("Data: %s, with %d examples for the bound and %d for testing. Kernel: %s, kept in %s", *sizes)
    started = time.monotonic()
    gram = kernel.gram(inputs.x, inputs.x_test, workspace)
    kernel_seconds = time.monotonic() - started

    levels = {name: config.certificate[name] for name in ("delta", "gamma", "delta_mc", "num_priors")}
    problem = (gram, inputs.labels, inputs.test_labels, loading.inference_of(config), levels)
    try:
        with loading.naming_original_rows(inputs), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EP did not converge")  # The result and its printout say so.
            measured = dataclasses.asdict(certificate_from(*problem, workspace.shows_progress))
    except NotConverged as error:
        measured = {"diverged": {"stage": config.gp.method, "reason": str(error)}}
    certify_seconds = time.monotonic() - started - kernel_seconds
    return measured | {"seconds": {"kernel": kernel_seconds, "certify": certify_seconds, "train": 0.0}}


def _train_networks(config: ConfigDict, folder: RunFolder, inputs: Inputs, result: dict[str, Any]) -> None:
    sgd, network = config.sgd, loading.settings_of(config).architecture(config.kernel.name)
    trainer = _sgd.Trainer(
        _sgd.classifier_for(network, inputs.x.shape[1:], sgd.width or config.kernel.width),
        learning_rate=sgd.learning_rate,
        momentum=sgd.momentum,
        batch_size=sgd.batch_size,
        max_epochs=sgd.max_epochs,
    )
    train, test = (inputs.x, inputs.labels), (inputs.x_test, inputs.test_labels)
    runs = result["sgd"]["runs"] if result["sgd"] else []
    for run in range(len(runs), sgd.runs):
        started = time.monotonic()
        runs.append(trainer.train(train, test, config.seed, run, config.runtime.progress)._asdict())
        fitted = [each["test_error"] for each in runs if each["train_error"] == 0]
        mean = statistics.fmean(fitted) if fitted and len(inputs.x_test) else None
        result["sgd"] = {"test_error": mean, "fitted": len(fitted), "runs": runs}
        result["seconds"]["train"] += time.monotonic() - started
        folder.write_json(_PARTIAL, result)
