"""One function-space bound, from a config to result.json."""

import dataclasses
import logging
import statistics
import time
import warnings
from typing import Any

import numpy as np

from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax._experiment.datasets import data_title
from pacbayes_jax._experiment.devices import device_name, versions
from pacbayes_jax._experiment.methods.functions import inputs as loading
from pacbayes_jax._experiment.methods.functions.inputs import Sample
from pacbayes_jax._experiment.methods.interface import Prepared
from pacbayes_jax._experiment.store.folder import FORMAT, RunFolder
from pacbayes_jax.data._files import kernel_cache
from pacbayes_jax.gp import _memory, _sgd
from pacbayes_jax.gp._certify import KernelCertificate, certificate_from, naming_rows
from pacbayes_jax.gp._kernels.gram import Kernel, Workspace
from pacbayes_jax.gp._marginal.gaussian import NotConverged

_log = logging.getLogger(__name__)

_PARTIAL = "partial.json"  # The result so far, while networks remain to be trained.
_EP_CHECKPOINT = "ep.npz"  # The last sweep, until the run has finished.


def prepare(config: Fields, is_logged: bool = False, must_fit_here: bool = True) -> Prepared:
    inputs = loading.load_inputs(config, is_logged)
    kernel = loading.checked_kernel(config, inputs)
    if must_fit_here:
        _memory.require(loading.peak_bytes(config, inputs, kernel), len(inputs.x))

    def finish(folder: RunFolder) -> dict[str, Any]:
        result = folder.read_json(_PARTIAL) or _blank(config, inputs) | _bound(config, folder, inputs, kernel)
        result["assumptions"] = [*inputs.assumptions, *kernel.check(inputs.x)]
        result.pop("notes", None)  # They stand under "data".
        if config["sgd.runs"] and not result["diverged"]:
            folder.write_json(_PARTIAL, result)
            _train_networks(config, folder, inputs, result)
        folder.write_json("result.json", result)
        for name in (_PARTIAL, _EP_CHECKPOINT):
            (folder.path / name).unlink(missing_ok=True)
        return result

    return Prepared(inputs.fingerprint, finish)


def _blank(config: Fields, inputs: Sample) -> dict[str, Any]:
    """Returns every key of result.json, with null for what has yet to be measured."""
    positive = float(np.mean(inputs.labels > 0))
    return {
        "format": FORMAT,
        "space": "functions",
        **dict.fromkeys(field.name for field in dataclasses.fields(KernelCertificate)),
        "rigorous": False,
        "m": len(inputs.x) - inputs.prior_size,
        "prior_size": inputs.prior_size,
        "sgd": None,
        "diverged": None,
        "majority_class_error": min(positive, 1 - positive),
        "data": {
            "name": data_title(config),
            "fingerprint": inputs.fingerprint,
            "corruption": config["data.corruption"],
            "test_size": len(inputs.x_test),
            "notes": list(inputs.notes),
        },
        **({"inputs": {"encoder": inputs.encoder}} if inputs.encoder else {}),
        "device": device_name(),
        "versions": versions(),
    }


def _bound(config: Fields, folder: RunFolder, inputs: Sample, kernel: Kernel) -> dict[str, Any]:
    workspace = Workspace(kernel_cache(config["runtime.kernel_cache"]), config["runtime.progress"])
    of_prior = f"{inputs.prior_size} examples for the prior, " * bool(inputs.prior_size)
    sizes = (data_title(config), of_prior, len(inputs.x) - inputs.prior_size, len(inputs.x_test))
    _log.info("Data: %s, with %s%d examples for the bound and %d for testing", *sizes)
    _log.info("Kernel: %s, kept in %s", config["kernel.name"], workspace.cache)
    started = time.monotonic()
    gram = kernel.gram(inputs.x, inputs.x_test, workspace)
    kernel_seconds = time.monotonic() - started

    levels = {name: config[f"certificate.{name}"] for name in ("delta", "gamma", "delta_mc", "num_priors")}
    problem = (gram, inputs.labels, inputs.test_labels, loading.inference_of(config), levels)
    try:
        with naming_rows(inputs.rows), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "EP did not converge")  # The result and its printout say so.
            certificate = certificate_from(*problem, workspace.shows_progress, folder.path / _EP_CHECKPOINT)
        measured = dataclasses.asdict(certificate)
    except NotConverged as error:
        measured = {"diverged": {"stage": config["gp.method"], "reason": str(error)}}
    certify_seconds = time.monotonic() - started - kernel_seconds
    return measured | {"seconds": {"kernel": kernel_seconds, "certify": certify_seconds, "train": 0.0}}


def _train_networks(config: Fields, folder: RunFolder, inputs: Sample, result: dict[str, Any]) -> None:
    sgd, network = section(config, "sgd"), loading.settings_of(config).architecture(config["kernel.name"])
    trainer = _sgd.Fitter(
        _sgd.classifier_for(network, inputs.x.shape[1:], sgd["width"] or config["kernel.width"]),
        learning_rate=sgd["learning_rate"],
        momentum=sgd["momentum"],
        batch_size=sgd["batch_size"],
        max_epochs=sgd["max_epochs"],
    )
    train, test = (inputs.x, inputs.labels), (inputs.x_test, inputs.test_labels)
    runs = result["sgd"]["runs"] if result["sgd"] else []
    for run in range(len(runs), sgd["runs"]):
        started = time.monotonic()
        runs.append(trainer.train(train, test, config["seed"], run, config["runtime.progress"])._asdict())
        fitted = [each["test_error"] for each in runs if each["train_error"] == 0]
        mean = statistics.fmean(fitted) if fitted and len(inputs.x_test) else None
        result["sgd"] = {"test_error": mean, "fitted": len(fitted), "runs": runs}
        result["seconds"]["train"] += time.monotonic() - started
        folder.write_json(_PARTIAL, result)
