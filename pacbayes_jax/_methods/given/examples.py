"""Labelled examples with a given predictor's outputs for them, and how a folder keeps those."""

import dataclasses
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.given.calling import Model
from pacbayes_jax._methods.given.outputs import (
    described,
    read_outputs,
    unknown_labels_notes,
    with_predictors_classes,
)
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.rates.evidence import Described, RatesEvidence
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax.data._arrays import network_inputs
from pacbayes_jax.data._cautions import lookalike_warnings
from pacbayes_jax.data._dataset import Dataset, Labelled, Subgroups
from pacbayes_jax.data._dependence import signs_in
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.headings import required_columns
from pacbayes_jax.data._texts import as_text

_ALONE = (
    "The predictor was given one example at a time, since its outputs may depend on the rest of a batch. The "
    "limits cover it only when it is used in that way."
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Scored(Dataset):
    """`train.x` holds the outputs, as `read_outputs` gives them. `signs` come from the inputs."""

    predictor: Described
    signs: tuple[Sign, ...] = ()
    has_read_classes: bool = False

    def fingerprint(self) -> str:
        """Leaves the outputs out, since another processor rounds them differently."""
        return Dataset.fingerprint(dataclasses.replace(self, train=Labelled(np.empty(0), self.train.y)))


def scored(examples: Dataset, model: Model, outputs: np.ndarray, settings: Settings) -> Scored:
    """`examples.train.x` is None for inputs that no check of dependence can read."""
    examples = _as_read_by(model, examples)
    # An ignored column may show dependence, whatever the inputs are.
    is_bare = not examples.unread and _are_the_outputs(examples.train.x, outputs)
    has_inputs = examples.train.x is not None and not is_bare
    if has_inputs and model.trained_on and model.trained_on in _fingerprints(examples):
        raise InputError(
            f"{model.name} comes from a run on these very examples, so a bound on them would be false. Give "
            "new examples, or only those that it never saw: --copy_of=RUN's folder, or .network.held_out."
        )
    predictor = described(model, outputs, examples.class_names, bool(settings.data.classes))
    classes = with_predictors_classes(examples.class_names, predictor) if examples.classes else ()
    answers = read_outputs(outputs, predictor, classes, settings.method)
    notes = (
        *examples.notes,
        *lookalike_warnings(classes),
        *unknown_labels_notes(outputs, answers, classes),
        *[_ALONE] * model.runs_alone,
    )
    fields: dict[str, Any] = vars(examples) | {
        "class_names": classes,
        "classes": len(classes),
        "notes": notes,
    }
    fields["train"] = Labelled(answers, examples.train.y)
    return Scored(
        **fields,
        predictor=predictor,
        signs=signs_in(examples) if has_inputs else (),
        has_read_classes=bool(classes) and not settings.data.classes and len(model.classes) < len(classes),
    )


def as_arrays(examples: Scored) -> Arrays:
    """No input is kept, and a group is kept only as its number."""
    subgroups = examples.subgroups and examples.subgroups.numbers
    arrays = {"outputs": examples.train.x, "labels": examples.train.y}
    optional = {"groups": examples.groups, "subgroups": subgroups}
    return arrays | {name: array for name, array in optional.items() if array is not None}


def from_arrays(arrays: Arrays, record: Record) -> Scored:
    evidence, inputs = record.evidence, record.sample.inputs
    assert isinstance(evidence, RatesEvidence) and evidence.predictor and inputs
    names = tuple(evidence.point.subgroups)
    return Scored(
        Labelled(arrays["outputs"], arrays["labels"]),
        None,
        len(inputs.classes),
        class_names=inputs.classes,
        is_users=True,
        groups=arrays.get("groups"),
        subgroups=Subgroups(evidence.by, names, arrays["subgroups"]) if names else None,
        predictor=evidence.predictor,
    )


def _as_read_by(model: Model, examples: Dataset) -> Dataset:
    """The columns that a model does not read are no inputs, though they may still show dependence."""
    if not (model.columns and examples.train.x is not None and (cells := examples.cells)):
        return examples
    read = cells.with_columns(sorted(required_columns(model.columns, cells.names, cells.source)))
    unread = examples.unread | dict(zip(cells.names, cells.columns, strict=True))
    return dataclasses.replace(examples, train=examples.train._replace(x=read), unread=unread)


def _are_the_outputs(x: Any, outputs: np.ndarray) -> bool:
    """Predictions that are given as `x` repeat, and are then no copies of examples."""
    if isinstance(x, Cells):
        return len(x.columns) == outputs.ndim == 1 and x.columns[0].equals(as_text(outputs))
    is_alike = isinstance(x, np.ndarray) and x.size == outputs.size and outputs.dtype.kind in "biuf"
    return is_alike and np.array_equal(x.ravel(), outputs.astype(x.dtype).ravel())


def _fingerprints(examples: Dataset) -> set[str]:
    """A run on the same examples may have had no groups or subgroups."""
    if isinstance(x := examples.train.x, np.ndarray) and np.isfinite(x).all():
        examples = dataclasses.replace(examples, train=examples.train._replace(x=network_inputs(x, "x")))
    grouped = dataclasses.replace(examples, subgroups=None)
    return {each.fingerprint() for each in (examples, grouped, dataclasses.replace(grouped, groups=None))}
