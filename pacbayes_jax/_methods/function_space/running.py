"""Computes one function-space bound, and trains the networks that it is compared with."""

import dataclasses
import json
import logging
import time
import warnings
from pathlib import Path

import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._methods.evidence import Failure
from pacbayes_jax._methods.function_space.evidence import KernelEvidence
from pacbayes_jax._methods.function_space.preparing import (
    KernelProblem,
    inference_of,
    kernel_settings,
    workspace_of,
)
from pacbayes_jax._methods.interface import Arrays, Outcome
from pacbayes_jax.data._dataset import Labelled
from pacbayes_jax.gp import _sgd
from pacbayes_jax.gp._certificate import KernelCertificate, certificate_from
from pacbayes_jax.gp._marginal.gaussian import NotConverged
from pacbayes_jax.gp._predictor import kernel_signature
from pacbayes_jax.gp._solving import naming_rows, solved

_log = logging.getLogger(__name__)

_PARTIAL = "partial.json"  # It and the arrays beside it last while networks remain to be trained.

Progress = tuple[KernelEvidence, Arrays, dict[str, float]]


def outcome_of(problem: KernelProblem) -> Outcome:
    method, seed, progress = problem.method, problem.settings.seed, problem.settings.runtime.progress
    partial = problem.folder and problem.folder / _PARTIAL
    try:
        evidence, arrays, seconds = _read(partial) if partial and partial.exists() else _bound(problem)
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
        train, test = (Labelled(x, 2.0 * y - 1) for x, y in (problem.train, problem.test))
    for run in range(len(evidence.networks), sgd.runs):
        if partial:
            _write(partial, evidence, arrays, seconds)
        started = time.monotonic()
        trained = trainer.train(train, test, seed, run, progress)
        evidence = dataclasses.replace(evidence, networks=(*evidence.networks, trained))
        seconds["train"] += time.monotonic() - started
    return Outcome(evidence, arrays and arrays | {"examples": problem.examples}, seconds)


def _bound(problem: KernelProblem) -> Progress:
    workspace, inference = workspace_of(problem.settings), inference_of(problem.settings)
    (x, labels), test = problem.train, problem.test
    _log.info("Kernel: %s, kept in %s", problem.method.kernel.name, workspace.cache)
    started = time.monotonic()
    gram = problem.kernel.gram(x, test.x, workspace)
    kernel_seconds, last_sweep = time.monotonic() - started, problem.folder and problem.folder / "ep.npz"
    with naming_rows(problem.rows), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "EP did not converge")  # The result and its print-out say so.
        solution = solved(
            gram.train, labels, problem.classes, inference, workspace.shows_progress, last_sweep
        )
    certificate, arrays = certificate_from(gram, solution, test.y, inference, problem.levels), {}
    if certificate.rigorous:
        arrays = solution.posterior.arrays() | {"kernel_signature": kernel_signature(gram.train)}
    seconds = {"kernel": kernel_seconds, "certify": time.monotonic() - started - kernel_seconds, "train": 0.0}
    return KernelEvidence(certificate), arrays, seconds


def _write(path: Path, evidence: KernelEvidence, arrays: Arrays, seconds: dict[str, float]) -> None:
    with atomic_write(path.with_suffix(".npz")) as file:
        np.savez(file, allow_pickle=False, **arrays)
    runs = [each._asdict() for each in evidence.networks]
    with atomic_write(path) as file:
        partial = dataclasses.asdict(evidence.certificate) | {"sgd": {"runs": runs}, "seconds": seconds}
        file.write(json.dumps(partial).encode())


def _read(path: Path) -> Progress:
    stored, arrays = json.loads(path.read_bytes()), {}
    names = {each.name for each in dataclasses.fields(KernelCertificate)} - {"assumptions", "notes"}
    certificate = KernelCertificate(**{name: stored[name] for name in names & stored.keys()})
    networks = tuple(_sgd.SgdRun(**each) for each in (stored["sgd"] or {}).get("runs", ()))
    if certificate.posterior_bound is not None:
        with np.load(path.with_suffix(".npz"), allow_pickle=False) as file:
            arrays = dict(file)
    return KernelEvidence(certificate, networks), arrays, stored["seconds"]
