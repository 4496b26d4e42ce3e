"""Reads a file's examples, and gets a given predictor's outputs for them from a column or an ONNX file."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.given.calling import Model, as_certified, fixed_outputs
from pacbayes_jax._methods.given.examples import Scored, scored
from pacbayes_jax._methods.given.in_memory import examples_in_memory
from pacbayes_jax._methods.given.onnx_file import onnx_model
from pacbayes_jax._methods.rates.evidence import Described
from pacbayes_jax._methods.settings import Data, Settings
from pacbayes_jax._runs.config.spec import data_settings
from pacbayes_jax._runs.datasets import dataset_of_run, reading_of
from pacbayes_jax._runs.store.stored import StoredRun, read_run
from pacbayes_jax._runs.sweep.correction import corrected
from pacbayes_jax.data._array_files import are_columns, cells_of_arrays, holds_arrays, read_arrays
from pacbayes_jax.data._dataset import Dataset, Labelled, Table, Targets
from pacbayes_jax.data._reading import Reading, having
from pacbayes_jax.data._subgroups import subgroups_of, with_subgroups
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import Column, numbers_in, spelling_of
from pacbayes_jax.data._tables.formats import read_sheet
from pacbayes_jax.data._tables.headings import position, required_columns
from pacbayes_jax.data._tables.sheet import named_cells
from pacbayes_jax.data._tables.user_table import read_cells, with_roles
from pacbayes_jax.data._texts import as_numpy


def scored_in_file(settings: Settings) -> Scored:
    origin, reading, path = settings.method.predictor, reading_of(settings), Path(settings.data.path)
    if origin.copy_of:
        return _by_model(settings, *_held_out(settings))
    arrays = read_arrays(path) if holds_arrays(path) else {}
    if arrays and not are_columns(arrays):
        return _by_model(settings, *_in_arrays(arrays, settings.data, reading))
    cells, notes = (cells_of_arrays(arrays, path), ()) if arrays else read_cells(path, reading)
    examples = with_roles(cells, reading, notes)
    if by := settings.data.by:
        place = position(by, cells.names, "by")
        examples = dataclasses.replace(
            examples, subgroups=subgroups_of(cells.columns[place], cells.names[place])
        )
    inputs = examples.train.x
    if origin.file:
        return _by_model(settings, examples, inputs)
    place = position(
        origin.score or origin.prediction, cells.names, "score" if origin.score else "prediction"
    )
    if examples.roles[name := cells.names[place]] in ("label", "group"):
        raise InputError(f"{name!r} is the {examples.roles[name]}, so it cannot also hold the predictions.")
    # Predictions follow the labels, as an identifier would, so the checks of dependence must not see them.
    others = inputs.with_columns(index for index, each in enumerate(inputs.names) if each != name)
    unread = {other: column for other, column in examples.unread.items() if other != name}
    others = others if others.names else dataclasses.replace(others, names=("",), columns=(_constant(cells),))
    examples = dataclasses.replace(
        examples, train=examples.train._replace(x=others), unread=unread, names=[name]
    )
    return scored(examples, Model(str, f"the column {name!r}"), _column(cells, place, settings), settings)


def new_outputs(settings: Settings, path: Path, names: list[str] | None, described: Described) -> np.ndarray:
    """Returns the certified predictor's outputs for a file of new examples. `names` are the run's columns."""
    origin, x = settings.method.predictor, read_arrays(path) if holds_arrays(path) else {}
    if not (origin.file or settings.data.name == "table"):
        raise InputError(
            f"The predictor {origin.name} was an object in Python, which no folder holds. Predict with "
            "pacbayes_jax.load(DIR, predictor)."
        )
    if not x or are_columns(x):
        reading = reading_of(settings)._replace(label=(names or [""])[0], is_new=True)
        has_header = not names or not all(name.isdecimal() for name in names)
        cells = cells_of_arrays(x, path) if x else named_cells(read_sheet(path, reading), has_header)
        if not len(cells):
            raise InputError(f"{path} has no rows. Add the examples.")
        if not origin.file:
            [place] = required_columns(names or [], cells.names, path)
            return _column(cells, place, settings)
        x = cells  # type: ignore[assignment]
    model = as_certified(_model(settings, names), described)
    return model.outputs(model.prepared(x))


def original_run(path: Path) -> StoredRun:
    """Returns the run that a quantised or fine-tuned copy comes from, corrected for any sweep around it."""
    run = read_run(path, {})
    run = run._replace(record=corrected(path, run.record))
    network = getattr(run.record.evidence, "network", None)
    if not network or network.method != "holdout" or run.record.adaptive:
        raise InputError(
            f"The run in {path} has no certified network that was learnt without its bound examples, so "
            "those cannot certify a copy. Leave --copy_of out, and give new examples."
        )
    if run.config["encoder.name"]:
        raise InputError("A head takes its encoder's features. Give those to certify, from Python.")
    return run


def _model(settings: Settings, names: list[str] | None = None) -> Model:
    method = settings.method
    return onnx_model(Path(method.predictor.file), method.needs_scores, reading_of(settings), names)


def _by_model(settings: Settings, examples: Dataset, x: Any) -> Scored:
    if not settings.method.predictor.file:
        raise InputError(f"{settings.data.path} holds no columns, so it needs --model. Or give a table.")
    model = _model(settings)
    if isinstance(x, Cells):
        by = examples.subgroups.column if examples.subgroups else None
        if by in x.names and model.width == len(x.names) - 1:  # The subgroups are then no input.
            x = x.without(x.names.index(by))
        examples = dataclasses.replace(examples, names=list(x.names))
    return scored(examples, *fixed_outputs(model, model.prepared(x)), settings)


def _in_arrays(arrays: Mapping[str, np.ndarray], data: Data, reading: Reading) -> tuple[Dataset, Any]:
    roles, names = reading.roles(list(arrays)), list(arrays)
    by = names[position(data.by, names, "by")] if data.by else ""
    x = {name: arrays[name] for name in having("input", roles) if name != by}
    [label], groups = having("label", roles), [arrays[name] for name in having("group", roles)]
    inputs = next(iter(x.values())) if len(x) == 1 else x
    return examples_in_memory(inputs, arrays[label], next(iter(groups), None), arrays.get(by), data), x


def _held_out(settings: Settings) -> tuple[Dataset, Any]:
    """Returns a run's bound examples, which its fixed network never saw."""
    run = original_run(Path(settings.method.predictor.copy_of))
    moved = {"data.path": settings.data.path} if settings.data.path else {}
    whole = dataset_of_run(data_settings(run.config | moved), run.record.sample)
    if whole.fingerprint() != run.record.sample.fingerprint:
        raise InputError(f"The data are not those of the run in {run.folder.path}. Name its own, as --input.")
    whole = with_subgroups(whole, settings.data.by) if settings.data.by else whole
    rows = np.sort(run.folder.intact_weights(run.record)["bound_indices"])
    x, y = whole.train.take(rows)
    examples = Dataset(
        Labelled(cast(Any, None), y),
        None,
        whole.classes,
        class_names=whole.class_names or tuple(map(str, range(whole.classes))),
        is_users=True,
        groups=None if whole.groups is None else np.unique(whole.groups[rows], return_inverse=True)[1],
        group_column=whole.group_column,
        subgroups=whole.subgroups and whole.subgroups._replace(numbers=whole.subgroups.numbers[rows]),
    )
    if isinstance(x, Table):
        columns = [*x.numbers.T, *x.categories.T]
        x = cells_of_arrays(
            dict(zip(whole.names or map(str, range(len(columns))), columns, strict=True)), "x"
        )
    return examples, x


def _column(cells: Cells, place: int, settings: Settings) -> np.ndarray:
    if settings.data.targets is Targets.CLASSES and not settings.method.predictor.score:
        return as_numpy(cells.columns[place])
    unit, mark = spelling_of(cells, place, reading_of(settings).mark)
    numbers = numbers_in(cells, place, Column(cells.names[place], mark, unit), "Correct it.")
    return numbers / 100 if unit == "%" and settings.method.predictor.score else numbers


def _constant(cells: Cells) -> Any:
    """Stands in for the inputs of a file that has none, so that its ignored columns are still checked."""
    return cells_of_arrays({"": np.zeros(len(cells), int)}, "").columns[0]
