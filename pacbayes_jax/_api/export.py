"""Writes a run's fixed network as an ONNX file, once that file has made the certified errors."""

import contextlib
import dataclasses
import hashlib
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
from pacbayes_jax._methods.interface import PREPROCESSING, Arrays, under
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound
from pacbayes_jax._methods.pac_bayes.measuring import tallies
from pacbayes_jax._methods.pac_bayes.network_checks import Tallies, check_errors, same_sum
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.weights import fixed_weights
from pacbayes_jax._methods.predictors import NetworkPredictor, required_network
from pacbayes_jax._methods.rates.measuring import Question
from pacbayes_jax._methods.rates.rule import Rule, Scores, scores_of
from pacbayes_jax._methods.source import Source
from pacbayes_jax._methods.task import sizes_of
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.config.identity import grouped
from pacbayes_jax._runs.datasets import dataset_of_run
from pacbayes_jax._runs.opening import NO_RECORD, stored_arrays, stored_predictor
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax.bounds._statement import paragraph
from pacbayes_jax.certificates._network import Network, outputs_of
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.models._comparison import Match
from pacbayes_jax.models._encoders.features import normalised
from pacbayes_jax.models._onnx import runtime

_log = logging.getLogger(__name__)

_OTHER_RUNTIME = 1e-3  # How far another runtime may move an output, relative to the outputs' size.
_TYPES = {"float": "float32", "double": "float64"}


def export(run: StoredRun, output: Path, takes_encoded: bool = False) -> str:
    """Writes the file, and returns what to tell the user. `run` must be corrected for any sweep around it."""
    is_given = space_of(run.config) == "predictor"
    if not is_given:
        required_network(run.settings(), run.record)
    _check_output(output)
    runtime.required("onnxruntime")
    if is_given:
        model, metadata = runtime.required("pacbayes_jax._api.export_given").certified_copy(run, output)
        record, checked = run.record, ""
    else:
        model, metadata, record, checked = _of_network(run, takes_encoded)
    model.doc_string = "\n\n".join(filter(None, (metadata.get("head_only"), metadata["statement"])))
    del model.metadata_props[:]
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with _explaining_write_errors(output), atomic_write(output.resolve()) as file:
        file.write(content := model.SerializeToString())
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    if record.adaptive:
        warn("This network is NOT CERTIFIED: its bound does not pay for the search that chose it.")
    run.folder.note_export(output.name, digest, record)
    lines = [
        f"Wrote {output}.",
        paragraph(metadata.get("head_only", "")),
        checked,
        *_ends(model),
        f"  Hash:   {digest}",
    ]
    return f"{metadata['statement']}\n\n" + "\n".join(filter(None, lines))


def _of_network(run: StoredRun, takes_encoded: bool) -> tuple[Any, dict[str, str], Record, str]:
    """Returns the model, its metadata, the record that its own errors support, and what was checked."""
    stated = required_network(run.settings(), run.record)
    writer, arrays = runtime.required("pacbayes_jax.models._onnx.model"), stored_arrays(run)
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
    is_table = bool(under(PREPROCESSING, arrays))
    if takes_encoded and not is_table:
        raise InputError("--encoded is for a run on a table. Leave it out.")
    network, name = _taking_features(predictor.network, inputs), "encoded_rows" if is_table else "x"
    model = writer.as_onnx(network, weights, inputs.shape, inputs.type, inputs.target_scaling, name)

    problem, ends = _certified_problem(run, arrays), runtime.required("pacbayes_jax._api.export_ends")
    (x, y), columns, feed = problem.bound_set, dict[str, str](), problem.bound_set.x
    if takes_encoded:
        ends.additions.take_missing_values(model)
    elif is_table:
        columns, feed = ends.with_raw_inputs(model, problem)
    _log.info("Running the ONNX model on the %s bound examples", f"{len(x):,}")
    exported, own = writer.run(model.SerializeToString(), feed), outputs_of(predictor.network, weights, x)
    as_given = exported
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
    if problem.asks_rates:
        record = _with_own_rates(run.record, problem, scores_of(as_given, are_logits=True))
    else:
        record = _supported(run.record, stated, made)
    rates = record.evidence and record.evidence.rates_of_predictor()
    if rates or columns:
        rule = rates.point.rule if rates else Rule()
        ends.with_answers(model, model.graph.output[0].name, rule, inputs.classes, inputs.classes, True)
    recipe = predictor.encoder.recipe(inputs.encoder.takes) if predictor.encoder and inputs.encoder else {}
    is_exact = record.claims == run.record.claims if rates else record is run.record
    errors = "exactly the certified errors" if is_exact else "the certified errors, up to rounding,"
    checked = f"Under ONNX Runtime it makes {errors} on the {len(x):,} bound examples."
    metadata = metadata_of(record, inputs, arrays, columns, recipe)
    metadata["trained_on"] = dataclasses.replace(problem.dataset, groups=None, subgroups=None).fingerprint()
    return model, metadata, record, checked


def _with_own_rates(record: Record, problem: NetworkProblem, scores: Scores) -> Record:
    """The file is a fixed predictor in itself, so its threshold and limits come from its own outputs."""
    assert isinstance(record.evidence, NetworkEvidence) and record.evidence.rates
    stated = record.evidence.rates
    found = Question.of(problem, problem.method.rates).evidence(scores, searches=[stated.paid_for])
    rates = dataclasses.replace(found, num_priors=stated.num_priors)
    return dataclasses.replace(record, evidence=dataclasses.replace(record.evidence, rates=rates))


def _taking_features(network: Network, inputs: InputFormat) -> Network:
    """A head scales its features itself, so that it takes them as the encoder's own library gives them."""
    if not (encoder := inputs.encoder) or not encoder.normalised:
        return network

    def apply(weights: Any, x: jax.Array) -> jax.Array:
        features, beside = normalised(x[:, : encoder.features]), x[:, encoder.features :]
        return network.apply(weights, jnp.hstack([features, beside]) if beside.shape[1] else features)

    return dataclasses.replace(network, apply=apply)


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


def _ends(model: Any) -> list[str]:
    """Describes the inputs and outputs, those of one type and shape together."""
    session, lines = runtime.session(model.SerializeToString()), []
    for heading, ends in (("Input: ", session.get_inputs()), ("Output:", session.get_outputs())):
        for alike in grouped(ends, lambda each: (each.type, str(each.shape))):
            kind = _TYPES.get(name := alike[0].type.removeprefix("tensor(").removesuffix(")"), name)
            names = ", ".join(
                each.name if each.name.isidentifier() else repr(each.name) for each in alike[:12]
            )
            names += f" and {len(alike) - 12:,} more" * (len(alike) > 12)
            lines.append(f"  {heading} {names}, {kind}, of shape ({', '.join(map(str, alike[0].shape))})")
    return lines
