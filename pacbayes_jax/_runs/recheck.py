"""Checks one stored run: what every method shares here, and its evidence by the method itself."""

import dataclasses

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.audit import OTHER_PROCESSOR, Audit, are_close
from pacbayes_jax._methods.evidence import Record, Search
from pacbayes_jax._methods.given.examples import from_arrays
from pacbayes_jax._methods.interface import PREPROCESSING, Arrays, arrays_fingerprint, methods_own, under
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.datasets import dataset_of_run
from pacbayes_jax._runs.given import scored_in_file
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax.data._dataset import Dataset

# What a DataFrame knows and its file may not, and what only guides `predict`.
_UNCOMPARED = {"names", "labels_are_text", "separator", "unknown"}


def rechecked(run: StoredRun, audit: Audit) -> Record:
    """Returns the run's record, with any assumption or note that it should have had."""
    settings, record, space = run.settings(), run.record, space_of(run.config)
    if not (record.evidence and any(each.deltas for each in record.statements)):
        states = "only an estimate" if record.statements else "no certificate"
        raise InputError(f"The run in {run.folder.path} states {states}, so there is nothing to verify.")
    dataset = _scored(run) if space == "predictor" else dataset_of_run(settings, record.sample)
    arrays = run.folder.read_weights() if record.weights_fingerprint or space == "weights" else {}
    audit.require(dataset.fingerprint() == record.sample.fingerprint, "The data are not those of the run.")
    audit.passed.append("The data have the run's fingerprint.")
    audit.require(
        record.weights_fingerprint in (None, arrays_fingerprint(arrays)),
        "weights.npz has changed since result.json was written.",
    )
    problem = settings.method.prepare(
        Source(settings, dataset, record, audit, run.supplied.get("model.pretrained", False))
    )
    audit.require_equal(record.sample.measure, problem.sample.measure, "task")
    if arrays and space != "predictor":  # A given predictor's examples are not split.
        _check_splits(problem, arrays)
    _check_description(problem, run)

    found = settings.method.recheck(problem, methods_own(arrays))
    if found is not record.evidence:
        # A sweep's run that was saved alone keeps what it paid for the search.
        found = found.paying_for(Search(*map(max, found.search, record.evidence.search)), problem.sample)
        audit.require_equal(record.evidence, found, "evidence")
        audit.require_equal(found, record.evidence, "The evidence that was measured again")
        audit.passed.append("The method measured its evidence again, and found what is stated.")
        audit.cannot_check("that the mathematics of the user's own method is sound")
    return dataclasses.replace(
        record, sample=record.sample.qualified(problem.sample.assumptions, problem.sample.notes)
    )


def _scored(run: StoredRun) -> Dataset:
    """A predictor in Python is not at hand, so its stored outputs stand for it."""
    if run.config["data.name"] == "arrays":
        return from_arrays(run.folder.read_weights(), run.record)
    return scored_in_file(run.settings())


def _check_splits(problem: Problem, arrays: Arrays) -> None:
    splits = problem.splits
    audit = problem.audit
    own = arrays["bound_indices"]
    others = arrays["prior_indices"]
    audit.require(
        len(np.union1d(own, others)) == len(own) + len(others), "The splits overlap or repeat a row."
    )
    audit.require(
        np.array_equal(own, splits.bound_indices) and np.array_equal(others, splits.prior_indices),
        "The splits are not those that data.seed gives.",
    )
    audit.passed.append(f"The {len(own):,} bound examples are those of the seed, and none is the prior's.")
    audit.require(
        are_close(under(PREPROCESSING, arrays), splits.preprocessing),
        "The stored preprocessing is not that of the prior's rows.",
    )


def _check_description(problem: Problem, run: StoredRun) -> None:
    audit, found, stated = problem.audit, problem.sample, run.record.sample
    audit.require_equal(stated.groups, found.groups, "data.groups")
    if found.measure.kind == "regression":
        is_same = np.isclose(stated.baseline or 0, found.baseline or 0, rtol=OTHER_PROCESSOR, atol=0)
        audit.require(is_same, f"The median's error is {found.baseline}, and not {stated.baseline}.")
    if found.groups:
        audit.passed.append(f"They make {problem.n:,} whole groups, and n counts those.")
    inputs = (run.folder.read_json("result.json") or {}).get("inputs", {})
    audit.require(problem.splits.encoder or "encoder" not in inputs, "The config has no encoder.")
    # The encoder has checks of its own, and another device rounds its features differently.
    skipped = _UNCOMPARED | ({"encoder", "largest"} if problem.splits.encoder else set())
    described = records.inputs_written(found.inputs) if found.inputs else {}
    for name in (inputs.keys() & described.keys() | {"packing", "target_scaling"}) - skipped:
        audit.require_equal(inputs.get(name), described.get(name), f"inputs.{name}")
