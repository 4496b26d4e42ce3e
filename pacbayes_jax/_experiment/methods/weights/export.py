"""Writes a run's fixed network as an ONNX file, once that file has made the certified errors."""

import contextlib
import dataclasses
import importlib
import logging
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.atomic import atomic_write
from pacbayes_jax._base.errors import InputError, RunError, warn
from pacbayes_jax._experiment import datasets, encoding
from pacbayes_jax._experiment.methods.interface import Record, with_notes
from pacbayes_jax._experiment.methods.weights import fitted, fixed_network, results
from pacbayes_jax._experiment.methods.weights.export_metadata import metadata_of
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, load_inputs, rounding_of
from pacbayes_jax._experiment.methods.weights.network_checks import typical_size
from pacbayes_jax._experiment.store.stored import StoredRun
from pacbayes_jax.bounds._statement import paragraph
from pacbayes_jax.certificates._losses import zero_one
from pacbayes_jax.certificates._network import Network, outputs_of
from pacbayes_jax.models._behaviour import Match
from pacbayes_jax.models._encoders.features import normalised

_log = logging.getLogger(__name__)

_OTHER_RUNTIME = 1e-3  # How far another runtime's own kernels may move a logit, relative to the logits' size.
_SUMMING = 1e-9  # How far the order of a sum may move the errors of groups, or a bound.


def export(run: StoredRun, output: Path) -> str:
    """Writes the file, and returns what to tell the user. `run` has its result as it stands in any sweep."""
    stated = fitted.required_network(run.stored_config, run.result)
    _check_output(output)
    writer = _onnx_writer()
    parts = fitted.stored_parts(run, fitted.intact_weights(run))
    if parts.match is Match.EDITED:
        raise InputError(
            f"The code that you named has been edited since it was certified in {run.folder.path}, so the "
            "file would hold another network. Restore the code, or train again."
        )
    if parts.match is None:
        warn(fitted.NO_RECORD)
    weights = fixed_network.weights_of(run.result, parts.arrays)
    model = writer.as_onnx(
        _taking_features(parts.network, parts.inputs), weights, parts.inputs["shape"], parts.inputs["type"]
    )

    inputs = _certified_inputs(run, parts.arrays)
    x = inputs.splits.bound_set.x
    _log.info("Running the ONNX model on the %s bound examples", f"{len(x):,}")
    exported, own = writer.run(model.SerializeToString(), x), outputs_of(parts.network, weights, x)
    _check_predictions(exported, own, inputs)
    made = fixed_network.counts_of(exported, inputs, bool(stated["per_class"]))
    _check_errors(stated, made, own, inputs)
    result = _supported(run.result, stated, made)

    metadata = metadata_of(result, parts.inputs, parts.arrays)
    model.doc_string = "\n\n".join(filter(None, (metadata.get("head_only"), metadata["statement"])))
    for key, value in metadata.items():
        model.metadata_props.add(key=key, value=value)
    with _explaining_write_errors(output), atomic_write(output.resolve()) as file:
        file.write(model.SerializeToString())
    if result.get("adaptive"):
        warn("This network is NOT CERTIFIED: its bound does not pay for the search that chose it.")
    return _summary(output, metadata, parts.inputs, _have_same_errors(stated, made), len(x))


def _taking_features(network: Network, inputs: Record) -> Network:
    """A head scales its features itself, so that it takes them as the encoder's own library gives them."""
    if not (encoder := inputs.get("encoder")) or not encoder["normalised"]:
        return network

    def apply(weights: Any, x: jax.Array) -> jax.Array:
        features, beside = normalised(x[:, : encoder["features"]]), x[:, encoder["features"] :]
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


def _certified_inputs(run: StoredRun, arrays: results.Arrays) -> Inputs:
    config = run.config()
    dataset = datasets.dataset_of_run(config, run.result)
    if dataset.fingerprint() != run.result["data"]["fingerprint"]:
        raise InputError(
            "The data are not those of the run, and the file must be checked on its bound examples. Name the "
            "run's own data, with --config.data.path or --config.data.dir."
        )
    is_named = config["runtime.feature_cache"]
    with encoding.reading_cache("" if is_named else run.stored_config["runtime.feature_cache"]):
        inputs = load_inputs(config, dataset, run.result)
    if not np.array_equal(inputs.splits.bound_indices, arrays["bound_indices"]):
        raise _refused("The run's bound examples are not those that its config gives.")
    return inputs


def _sizes(logits: np.ndarray) -> np.ndarray:
    return np.maximum(np.abs(logits).max(axis=1, keepdims=True), typical_size(logits))


def _check_predictions(exported: np.ndarray, own: np.ndarray, inputs: Inputs) -> None:
    """The file may label an example otherwise than the network only where rounding tips a tie."""
    y, leeway = inputs.splits.bound_set.y, max(_OTHER_RUNTIME, rounding_of(inputs))
    is_rounding = np.all(np.abs(exported - own) <= leeway * _sizes(own), axis=1)
    differs = (exported.argmax(axis=1) != own.argmax(axis=1)) | (zero_one(exported, y) != zero_one(own, y))
    if count := np.count_nonzero(differs & ~is_rounding):
        raise RunError(
            f"NOT EXPORTED. The ONNX model labels {count:,} of the {len(y):,} bound examples otherwise than "
            "the certified network, by more than rounding explains. Deploy the network in Flax, with "
            ".network.variables."
        )


def _check_errors(stated: Record, made: Record, own: np.ndarray, inputs: Inputs) -> None:
    """The certified errors must be the file's, or the network's here up to ties, as `verify` counts them."""
    if list(stated["per_class"] or inputs.classes) != list(inputs.classes):
        raise _refused("The classes of its bounds are not those of the data.")
    is_true_class = np.arange(own.shape[1]) == inputs.splits.bound_set.y[:, None]
    nudge = rounding_of(inputs) * _sizes(own) * is_true_class
    limits = [
        fixed_network.counts_of(own + sign * nudge, inputs, bool(made["per_class"])) for sign in (1, -1)
    ]
    counts = list(map(_tallies, (made, *limits)))
    for name, claimed in _tallies(stated).items():
        found, fewest, most = (each[name] for each in counts)
        is_possible = fewest["errors"] - _SUMMING <= claimed["errors"] <= most["errors"] + _SUMMING
        if claimed["n"] != found["n"] or not (is_possible or _is_close(claimed["errors"], found["errors"])):
            where = "" if name is None else f" on the class {name!r}"
            raise _refused(
                f"The ONNX model's errors{where} are {_shown(found)}, but the certified errors are "
                f"{_shown(claimed)}."
            )


def _supported(result: Record, stated: Record, made: Record) -> Record:
    """Returns the result with the bounds that the file's own errors support, which are never lower."""

    def bounded(network: Record) -> Record:
        searched = stated["num_priors"], stated["num_candidates"]
        return fixed_network.bounded(network, fixed_network.is_grouped(result), *searched)

    redone = _tallies(bounded(stated))
    if not all(_is_close(each["bound"], redone[name]["bound"]) for name, each in _tallies(stated).items()):
        raise _refused("The stated bound does not follow from the certified errors.")
    if _have_same_errors(stated, made):
        return result
    found = _tallies(made)
    worst = {
        name: each | {"errors": max(each["errors"], found[name]["errors"])}
        for name, each in _tallies(stated).items()
    }
    network = worst.pop(None) | {"per_class": worst or None}
    note = (
        f"Rounding tips a few near ties, so this file's errors are {_shown(made)} where the run's were "
        f"{_shown(stated)}. Each bound here is computed from the larger of its two counts."
    )
    return with_notes(result, [note]) | {"network": bounded(network)}


def _tallies(network: Record) -> dict[str | None, Record]:
    """Returns the counts of each class, after the overall ones under None."""
    return {None: network, **(network["per_class"] or {})}


def _have_same_errors(stated: Record, made: Record) -> bool:
    pairs = zip(_tallies(stated).values(), _tallies(made).values(), strict=True)
    return all(_is_close(ours["errors"], theirs["errors"]) for ours, theirs in pairs)


def _is_close(left: float, right: float) -> bool:
    return math.isclose(left, right, rel_tol=0, abs_tol=_SUMMING)


def _shown(counts: Record) -> str:
    return f"{round(counts['errors'], 4):,} of {counts['n']:,}"


def _refused(problem: str) -> RunError:
    return RunError(f"NOT EXPORTED. {problem} Run pacbayes verify on the folder to find what has changed.")


def _summary(output: Path, metadata: dict[str, str], inputs: Record, is_exact: bool, examples: int) -> str:
    errors = "exactly the certified errors" if is_exact else "the certified errors, up to near ties,"
    encoded = ", encoded as the metadata's `encoding` says" if "encoding" in metadata else ""
    head = f"\n{paragraph(metadata['head_only'])}" if "head_only" in metadata else ""
    encoded = (
        ": the encoder's features" + f", then the other columns{encoded}" * bool(encoded) if head else encoded
    )
    shape, classes = ", ".join(map(str, ["batch", *inputs["shape"]])), len(inputs["classes"])
    return f"""\
{metadata["statement"]}

Wrote {output}.{head}
Under ONNX Runtime it makes {errors} on the {examples:,} bound examples.
  Input:  x, {inputs["type"]}, of shape ({shape}){encoded}
  Output: logits, float32, of shape (batch, {classes}), in the order of the metadata's `classes`"""
