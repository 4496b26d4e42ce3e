"""Reads the data set that a run's settings name."""

import dataclasses
from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.evidence import Sample
from pacbayes_jax._methods.settings import Data, Settings
from pacbayes_jax._methods.source import as_asked, as_labelled
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data._array_files import holds_arrays, read_arrays
from pacbayes_jax.data._dataset import UNNAMED, Dataset
from pacbayes_jax.data._files import data_root
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._pictures.folder import read_folder
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import saved_frames
from pacbayes_jax.data._user_arrays import from_arrays


def load_dataset(settings: Settings) -> Dataset:
    data = settings.data
    if data.text and not settings.encoder.is_used:
        raise InputError("data.text needs an encoder. Use --config=text, set encoder.name, or remove it.")
    if data.path and (data.name == "images" or Path(data.path).is_dir()):
        return as_labelled(_picture_folder(settings), data)
    if data.path:
        return as_labelled(catalogue.load_file(Path(data.path), reading_of(settings)), data)
    if data.group and data.name not in ("table", "images"):
        raise InputError(f"{data.name} has no column of groups. Remove data.group, which is for data.path.")
    if data.classes:
        raise InputError(f"{data.name} has classes of its own. Remove data.classes, which is for data.path.")
    dataset = catalogue.load(data.name, data_root(data.dir))
    if data.task == "regression":
        raise InputError(f"{data.name} has classes. For a regression, name your own file as data.path.")
    return as_labelled(dataset, data)


def dataset_of_run(settings: Settings, sample: Sample) -> Dataset:
    """Reads a finished run's data again. A run from Python has them only if its user saves them to a file."""
    data, inputs, path = settings.data, sample.inputs or InputFormat(), Path(settings.data.path)
    if data.name != "arrays":
        return load_dataset(settings)
    advice = how_to_save(data.group, inputs)
    if _took_pictures(inputs):
        if not (data.path and path.is_dir()):
            raise InputError(f"This run was fitted on pictures from Python. {advice}")
        return load_dataset(settings)
    if not data.path or (inputs.columns if holds_arrays(path) else not inputs.names):
        raise InputError(f"This run was fitted on {'a DataFrame' if inputs.names else 'arrays'}. {advice}")
    if not holds_arrays(path):
        return _saved_frame(settings, sample, advice)
    if data.group and data.group not in (saved := read_arrays(path)):
        if UNNAMED not in saved:
            raise InputError(f"This run has groups, but {path} holds none. {advice}")
        settings = dataclasses.replace(settings, data=dataclasses.replace(data, group=UNNAMED))
    if inputs.packing or inputs.target_packing:
        return _saved_dictionaries(settings.data, inputs, advice)
    return load_dataset(settings)


def how_to_save(group: str, inputs: InputFormat) -> str:
    """Says how to put the examples of a run from Python into a file that `verify` can read."""
    if _took_pictures(inputs):
        return (
            "It can be checked only if it had no groups, and x listed the paths of a folder's pictures in "
            "sorted order, with their subfolders' names as y. Then add --config.data.path=FOLDER."
        )
    if inputs.names:
        columns = "label=y, groups=groups" if group == UNNAMED else "label=y"
        added = "columns for the label and the group" if group else "a column for the label"
        return (
            f"Save it with {added}, as x.assign({columns}).to_parquet(FILE) does, and add "
            "--config.data.path=FILE. A CSV file will do too."
        )
    x = "**x" if inputs.packing else "x=x"
    y = "**{f'y/{name}': y[name] for name in y}" if inputs.target_packing else "y=y"
    groups = ", groups=groups" if group else ""
    return f"Save them with numpy.savez(FILE, {x}, {y}{groups}), and add --config.data.path=FILE."


def reading_of(settings: Settings) -> Reading:
    fields = {name: getattr(settings.data, name) for name in Reading._fields if hasattr(settings.data, name)}
    return Reading(**fields, has_text=settings.encoder.is_used)


def _picture_folder(settings: Settings) -> Dataset:
    data, path = settings.data, Path(settings.data.path)
    if not path.is_dir():
        raise InputError(f"{path} is no folder. Name one that holds a subfolder of pictures for each class.")
    if not settings.encoder.is_used:
        raise InputError(
            f"{path} is a folder. Name a table's file in it, or use --config=images if it holds a subfolder "
            "of pictures for each class."
        )
    for name in ("ignore", "categorical", "text"):
        if getattr(data, name):
            raise InputError(
                f"data.{name} names a column, but {path} is a folder, whose subfolders give the classes. "
                "Remove it, or name a table's file."
            )
    return read_folder(path, reading_of(settings), settings.runtime.progress, data.white)


def _saved_frame(settings: Settings, sample: Sample, advice: str) -> Dataset:
    data, dataset = settings.data, None
    assert sample.inputs
    for dataset in saved_frames.readings(Path(data.path), sample.inputs, reading_of(settings)):
        dataset = as_asked(dataset, data)
        if dataset.fingerprint() == sample.fingerprint:
            break
    if dataset is None:
        lacking = "the labels, or the groups" if data.group else "the labels"
        raise InputError(
            f"Beside the run's inputs, {data.path} has no column that can be {lacking}. {advice}"
        )
    return dataset


def _saved_dictionaries(data: Data, inputs: InputFormat, advice: str) -> Dataset:
    saved = read_arrays(Path(data.path))
    try:
        x = {each.name: saved[each.name] for each in inputs.packing} if inputs.packing else saved["x"]
        y = {each.name: saved[f"y/{each.name}"] for each in inputs.target_packing or ()} or saved["y"]
    except KeyError as error:
        raise InputError(f"{data.path} has no array {error}. {advice}") from error
    dataset = from_arrays(x, y, data.path, data.encode, data.classes, data.targets)
    if data.group:
        dataset = dataset.grouped(
            grouping_from(saved[data.group], len(dataset.train.y), data.group, data.path)
        )
    return as_labelled(dataset, data)


def _took_pictures(inputs: InputFormat) -> bool:
    return bool(inputs.encoder and inputs.encoder.takes == "pictures")
