"""Computes one function-space bound, and trains the networks that it is compared with."""

import dataclasses
import json
import logging
import time
import warnings
from pathlib import Path

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._methods.evidence import Failure
from pacbayes_jax._methods.function_space.evidence import KernelEvidence
from pacbayes_jax._methods.function_space.preparing import KernelProblem, inference_of, kernel_settings
from pacbayes_jax._methods.interface import Outcome
from pacbayes_jax.data._files import kernel_cache
from pacbayes_jax.gp import _sgd
from pacbayes_jax.gp._certify import KernelCertificate, certificate_from, naming_rows
from pacbayes_jax.gp._kernels.gram import Workspace
from pacbayes_jax.gp._marginal.gaussian import NotConverged

_log = logging.getLogger(__name__)


def outcome_of(problem: KernelProblem) -> Outcome:
    method, seed, progress = problem.method, problem.settings.seed, problem.settings.runtime.progress
    partial = (
        problem.folder and problem.folder / "partial.json"
    )  # It lasts while networks remain to be trained.
    try:
        evidence, seconds = _read(partial) if partial and partial.exists() else _bound(problem)
    except NotConverged as error:
        return Outcome(None, failure=Failure(method.gp.method, reason=str(error)))
    if (sgd := method.sgd).runs:
        network = kernel_settings(problem.settings).architecture(method.kernel.name)
        trainer = _sgd.Fitter(
            _sgd.classifier_for(network, problem.train.x.shape[1:], sgd.width or method.kernel.width),
            learning_rate=sgd.learning_rate,
            momentum=sgd.momentum,
            batch_size=sgd.batch_size,
            max_epochs=sgd.max_epochs,
        )
    for run in range(len(evidence.networks), sgd.runs):
        if partial:
            _write(partial, evidence, seconds)
        started = time.monotonic()
        trained = trainer.train(problem.train, problem.test, seed, run, progress)
        evidence = dataclasses.replace(evidence, networks=(*evidence.networks, trained))
        seconds["train"] += time.monotonic() - started
    return Outcome(evidence, seconds=seconds)


def workspace_of(problem: KernelProblem) -> Workspace:
    return Workspace(kernel_cache(problem.settings.runtime.kernel_cache), problem.settings.runtime.progress)


def _bound(problem: KernelProblem) -> tuple[KernelEvidence, dict[str, float]]:
    workspace, train, test = workspace_of(problem), problem.train, problem.test
    _log.info("Kernel: %s, kept in %s", problem.method.kernel.name, workspace.cache)
    started = time.monotonic()
    gram = problem.kernel.gram(train.x, test.x, workspace)
    kernel_seconds, last_sweep = time.monotonic() - started, problem.folder and problem.folder / "ep.npz"
    with naming_rows(problem.rows), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EP did not converge")  # The result and its print-out say so.
        certificate = certificate_from(
            gram,
            train.y,
            test.y,
            inference_of(problem.settings),
            problem.levels,
            workspace.shows_progress,
            last_sweep,
        )
    certify_seconds = time.monotonic() - started - kernel_seconds
    return KernelEvidence(certificate), {"kernel": kernel_seconds, "certify": certify_seconds, "train": 0.0}


def _write(path: Path, evidence: KernelEvidence, seconds: dict[str, float]) -> None:
    runs = [each._asdict() for each in evidence.networks]
    with atomic_write(path) as file:
        partial = dataclasses.asdict(evidence.certificate) | {"sgd": {"runs": runs}, "seconds": seconds}
        file.write(json.dumps(partial).encode())


def _read(path: Path) -> tuple[KernelEvidence, dict[str, float]]:
    stored = json.loads(path.read_bytes())
    names = {each.name for each in dataclasses.fields(KernelCertificate)} - {"assumptions", "notes"}
    certificate = KernelCertificate(**{name: stored[name] for name in names & stored.keys()})
    networks = tuple(_sgd.SgdRun(**each) for each in (stored["sgd"] or {}).get("runs", ()))
    return KernelEvidence(certificate, networks), stored["seconds"]
