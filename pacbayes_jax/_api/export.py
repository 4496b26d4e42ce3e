"""Writes a run's fixed network as an ONNX file, once that file has made the certified errors."""

import contextlib
import dataclasses
import importlib
import logging
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._api.export_metadata import metadata_of
from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError, RunError, warn
from pacbayes_jax._methods import encoding
from pacbayes_jax._methods.audit import Refuted
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound
from pacbayes_jax._methods.pac_bayes.measuring import tallies
from pacbayes_jax._methods.pac_bayes.network_checks import Tallies, check_errors, same_sum
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.weights import fixed_weights
from pacbayes_jax._methods.predictors import NetworkPredictor, required_network
from pacbayes_jax._methods.source import Source
from pacbayes_jax._methods.task import sizes_of
from pacbayes_jax._runs.datasets import dataset_of_run
from pacbayes_jax._runs.opening import NO_RECORD, stored_arrays, stored_predictor
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax.bounds._statement import paragraph
from pacbayes_jax.certificates._network import Network, outputs_of
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.models._comparison import Match
from pacbayes_jax.models._encoders.features import normalised

_log = logging.getLogger(__name__)

_OTHER_RUNTIME = 1e-3  # How far another runtime may move an output, relative to the outputs' size.


def export(run: StoredRun, output: Path) -> str:
    """Writes the file, and returns what to tell the user. `run` must be corrected for any sweep around it."""
    stated = required_network(run.settings(), run.record)
    _check_output(output)
    writer, arrays = _onnx_writer(), stored_arrays(run)
    predictor = stored_predictor(run, arrays)
    assert isinstance(predictor, NetworkPredictor)
    if predictor.match is Match.EDITED:
        raise InputError(
            f"The code that you named has been edited since it was certified in {run.folder.path}, so the "
            "file would hold another network. Restore the code, or train again."
        )
    if predictor.match is None:
        warn(NO_RECORD)
    inputs, weights = predictor.inputs, fixed_weights(arrays)
    if inputs.packing:
        raise InputError(
            "An ONNX file takes one array, not a dictionary. Deploy the network in Flax, with "
            ".network.variables."
        )
    model = writer.as_onnx(
        _taking_features(predictor.network, inputs), weights, inputs.shape, inputs.type, inputs.target_scaling
    )

    problem = _certified_problem(run, arrays)
    x, y = problem.bound_set
    _log.info("Running the ONNX model on the %s bound examples", f"{len(x):,}")
    exported, own = writer.run(model.SerializeToString(), x), outputs_of(predictor.network, weights, x)
    if scaling := inputs.target_scaling:
        exported = ((exported - scaling.centre) / scaling.spread).astype(np.float32).reshape(own.shape)
    _check_predictions(exported, own, problem)
    made = tallies(
        problem, problem.task.losses(exported, y), y, problem.splits.bound_groups, bool(stated.per_class)
    )
    try:
        check_errors(problem, stated.tallies, "model's errors", weights, elsewhere=made)
    except Refuted as refuted:
        raise _refused(str(refuted)) from refuted
    record = _supported(run.record, stated, made)

    metadata = metadata_of(record, inputs, arrays)
    model.doc_string = "\n\n".join(filter(None, (metadata.get("head_only"), metadata["statement"])))
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with _explaining_write_errors(output), atomic_write(output.resolve()) as file:
        file.write(model.SerializeToString())
    if record.adaptive:
        warn("This network is NOT CERTIFIED: its bound does not pay for the search that chose it.")
    return _summary(output, metadata, inputs, record is run.record, own.shape)


def _taking_features(network: Network, inputs: InputFormat) -> Network:
    """A head scales its features itself, so that it takes them as the encoder's own library gives them."""
    if not (encoder := inputs.encoder) or not encoder.normalised:
        return network

    def apply(weights: Any, x: jax.Array) -> jax.Array:
        features, beside = normalised(x[:, : encoder.features]), x[:, encoder.features :]
        return network.apply(weights, jnp.hstack([features, beside]) if beside.shape[1] else features)

    return dataclasses.replace(network, apply=apply)


def _onnx_writer() -> Any:
    try:
        return importlib.import_module("pacbayes_jax.models._onnx.model")
    except ImportError as error:
        raise InputError(
            f"pacbayes export needs an extra ({error}). In the clone, run: pip install '.[export]'"
        ) from error


def _check_output(output: Path) -> None:
    """Refuses now what could not be written at the end."""
    with _explaining_write_errors(output):
        if output.suffix.lower() != ".onnx" or output.is_dir():
            raise InputError(f"--output is {output}, but must be a file whose name ends in .onnx.")
        tempfile.TemporaryFile(dir=output.resolve().parent).close()


@contextlib.contextmanager
def _explaining_write_errors(output: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"Cannot write {output}: {error.strerror or error}. Give an --output in a folder that exists, "
            "has room and can be written."
        ) from error


def _certified_problem(run: StoredRun, arrays: Arrays) -> NetworkProblem:
    settings = run.settings()
    dataset = dataset_of_run(settings, run.record.sample)
    if dataset.fingerprint() != run.record.sample.fingerprint:
        raise InputError(
            "The data are not those of the run, and the file must be checked on its bound examples. Name the "
            "run's own data, with --config.data.path or --config.data.dir."
        )
    with encoding.reading_cache(
        "" if settings.runtime.feature_cache else run.config["runtime.feature_cache"]
    ):
        problem = settings.method.prepare(Source(settings, dataset, run.record))
    if not np.array_equal(problem.splits.bound_indices, arrays["bound_indices"]):
        raise _refused("The run's bound examples are not those that its config gives.")
    if problem.sample.measure != run.record.sample.measure:
        raise _refused("The run's task is not the one that its config gives.")
    return problem


def _check_predictions(exported: np.ndarray, own: np.ndarray, problem: NetworkProblem) -> None:
    """The file may answer otherwise than the network only by rounding, as where that tips a tie."""
    y, losses, leeway = problem.bound_set.y, problem.task.losses, max(_OTHER_RUNTIME, problem.rounding)
    theirs, ours = (each.reshape(len(y), -1) for each in (exported, own))
    differs = ~np.all(np.abs(theirs - ours) <= leeway * sizes_of(ours), axis=1)
    if problem.sample.measure.has_classes:
        differs &= (exported.argmax(axis=1) != own.argmax(axis=1)) | (losses(exported, y) != losses(own, y))
    if count := np.count_nonzero(differs):
        raise RunError(
            f"NOT EXPORTED. The ONNX model answers {count:,} of the {len(y):,} bound examples otherwise than "
            "the certified network, by more than rounding explains. Deploy the network in Flax, with "
            ".network.variables."
        )


def _supported(record: Record, stated: FixedBound, made: Tallies) -> Record:
    """Returns the record with the bounds that the file's own errors support, which are never lower."""
    search, sample = stated.search, record.sample
    redone = stated.paying_for(search, sample).tallies
    if any(
        abs(each.bound - redone[name].bound) > 1e-9 * sample.measure.scale
        for name, each in stated.tallies.items()
    ):
        raise _refused("The stated bound does not follow from the certified errors.")
    if all(same_sum(each.errors, made[name].errors) for name, each in stated.tallies.items()):
        return record
    worst = {
        name: each._replace(errors=max(each.errors, made[name].errors))
        for name, each in stated.tallies.items()
    }
    evidence = dataclasses.replace(
        record.evidence, network=stated.with_tallies(worst).paying_for(search, sample)
    )  # type: ignore[type-var]
    if sample.measure.has_classes:
        record = record.noting(
            f"Rounding tips a few near ties, so this file's errors are {round(made[None].errors, 4):,} of "
            f"{stated.n:,} where the run's were {round(stated.errors, 4):,} of {stated.n:,}. Each bound here "
            "is computed from the larger of its two counts."
        )
    return dataclasses.replace(record, evidence=evidence)


def _refused(problem: str) -> RunError:
    return RunError(f"NOT EXPORTED. {problem} Run pacbayes verify on the folder to find what has changed.")


def _summary(
    output: Path, metadata: dict[str, str], inputs: InputFormat, is_exact: bool, shape: tuple[int, ...]
) -> str:
    errors = "exactly the certified errors" if is_exact else "the certified errors, up to rounding,"
    encoded = ", encoded as the metadata's `encoding` says" if "encoding" in metadata else ""
    head = f"\n{paragraph(metadata['head_only'])}" if "head_only" in metadata else ""
    if head:
        encoded = f": the encoder's features{encoded and f', then the other columns{encoded}'}"
    gives = f"logits, float32, of shape {_batch_of(shape[1:])}"
    if inputs.target_scaling:
        gives = "prediction, float64, of shape (batch), in the target's units"
    elif inputs.classes:
        gives += ", in the order of the metadata's `classes`"
    return f"""\
{metadata["statement"]}

Wrote {output}.{head}
Under ONNX Runtime it makes {errors} on the {shape[0]:,} bound examples.
  Input:  x, {inputs.type}, of shape {_batch_of(inputs.shape)}{encoded}
  Output: {gives}"""


def _batch_of(shape: tuple[int, ...]) -> str:
    return f"({', '.join(map(str, ['batch', *shape]))})"
