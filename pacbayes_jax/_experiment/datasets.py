"""From a config's `data` section to a data set and its splits, and how they were read."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.fields import Fields, section
from pacbayes_jax._experiment.config.user_code import Given
from pacbayes_jax.data import _catalogue as catalogue
from pacbayes_jax.data import _cautions as cautions
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._dataset import Dataset, Grouping
from pacbayes_jax.data._dependence import independence
from pacbayes_jax.data._groups import UNNAMED
from pacbayes_jax.data._pictures.decoding import WHOLE_RANGE, Pictures
from pacbayes_jax.data._pictures.folder import read_folder
from pacbayes_jax.data._splits import Splits, split
from pacbayes_jax.data._tables import saved_frames
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.user_table import Reading
from pacbayes_jax.data._user_arrays import from_arrays, read_arrays

_log = logging.getLogger(__name__)


class InMemory(NamedTuple):
    """What `data.name` holds for a call from Python."""

    x: Any
    y: Any
    grouping: Grouping | None = None
    encoded_for_gaps: bool = False


def load_dataset(config: Fields) -> Dataset:
    data = section(config, "data")
    if data["text"] and not config["encoder.name"]:
        raise InputError("data.text needs an encoder. Use --config=text, set encoder.name, or remove it.")
    if data["path"] and (data["name"] == "images" or Path(data["path"]).is_dir()):
        dataset = _picture_folder(config)
    elif data["path"]:
        dataset = catalogue.load_file(Path(data["path"]), _reading(config))
    elif isinstance(data["name"], Given):
        x, y, grouping, for_gaps = InMemory(*data["name"].value)
        dataset = from_arrays(x, y, "the data", data["encode"], data["classes"])
        dataset = dataclasses.replace(dataset, encoded_for_gaps=for_gaps).grouped(grouping or Grouping())
    elif data["group"] and data["name"] not in ("table", "images"):
        raise InputError(
            f"{data['name']} has no column of groups. Remove data.group, which is for data.path."
        )
    elif data["classes"]:
        raise InputError(
            f"{data['name']} has classes of its own. Remove data.classes, which is for data.path."
        )
    else:
        dataset = catalogue.load(data["name"], files.data_root(data["dir"]))
    if dataset.is_users and data["rules"] > 1 and not (data["classes"] or data["binary"]):
        cautions.question_ordered(dataset)
    return catalogue.binarised(dataset) if data["binary"] else dataset


def _reading(config: Fields) -> Reading:
    fields = {name: config[f"data.{name}"] for name in Reading._fields if name != "has_text"}
    return Reading(**fields, has_text=bool(config["encoder.name"]))


def _picture_folder(config: Fields) -> Dataset:
    path = Path(config["data.path"])
    if not path.is_dir():
        raise InputError(f"{path} is no folder. Name one that holds a subfolder of pictures for each class.")
    if not config["encoder.name"]:
        raise InputError(
            f"{path} is a folder. Name a table's file in it, or use --config=images if it holds a subfolder "
            "of pictures for each class."
        )
    for name in ("ignore", "categorical", "text"):
        if config[f"data.{name}"]:
            raise InputError(
                f"data.{name} names a column, but {path} is a folder, whose subfolders give the classes. "
                "Remove it, or name a table's file."
            )
    reading = {name: config[f"data.{name}"] for name in ("label", "group", "rules")}
    return read_folder(
        path, config["data.classes"], config["runtime.progress"], white_level=white_level(config), **reading
    )


def white_level(config: Fields) -> int:
    """0 leaves it open, so that dim pictures are questioned. Under the first rules they were not."""
    return config["data.white_level"] or WHOLE_RANGE * (config["data.rules"] == 1)


def dataset_of_run(config: Fields, result: Mapping[str, Any]) -> Dataset:
    """Reads a finished run's data again. A run from Python has them only if its user saves them to a file."""
    if config["data.name"] != "arrays":
        return load_dataset(config)
    inputs, path = result.get("inputs", {}), Path(config["data.path"])
    is_arrays, advice = path.suffix.lower() in (".npz", ".npy"), how_to_save(config, inputs)
    if _took_pictures(inputs):
        if not (config["data.path"] and path.is_dir()):
            raise InputError(f"This run was fitted on pictures from Python. {advice}")
        return load_dataset(config)
    if not config["data.path"] or (inputs.get("columns") if is_arrays else not inputs.get("names")):
        raise InputError(
            f"This run was fitted on {'a DataFrame' if inputs.get('names') else 'arrays'}. {advice}"
        )
    if is_arrays:
        if config["data.group"] and config["data.group"] not in (saved := read_arrays(path)):
            if UNNAMED not in saved:
                raise InputError(f"This run has groups, but {path} holds none. {advice}")
            config = config | {"data.group": UNNAMED}
        return load_dataset(config)
    dataset = None
    for dataset in saved_frames.readings(path, inputs, _reading(config)):
        dataset = catalogue.binarised(dataset) if config["data.binary"] else dataset
        if dataset.fingerprint() == result["data"]["fingerprint"]:
            break
    if dataset is None:
        lacking = "the labels, or the groups" if config["data.group"] else "the labels"
        raise InputError(f"Beside the run's inputs, {path} has no column that can be {lacking}. {advice}")
    return dataset


def how_to_save(config: Fields, inputs: Mapping[str, Any]) -> str:
    """Says how to put the examples of a run from Python into a file that `verify` can read."""
    has_groups = bool(config["data.group"])
    if _took_pictures(inputs):
        return (
            "It can be checked only if it had no groups, and x listed the paths of a folder's pictures in "
            "sorted order, with their subfolders' names as y. Then add --config.data.path=FOLDER."
        )
    if inputs.get("names"):
        columns = "label=y, groups=groups" if config["data.group"] == UNNAMED else "label=y"
        added = "columns for the label and the group" if has_groups else "a column for the label"
        return (
            f"Save it with {added}, as x.assign({columns}).to_parquet(FILE) does, and add "
            "--config.data.path=FILE. A CSV file will do too."
        )
    arrays = "x=x, y=y, groups=groups" if has_groups else "x=x, y=y"
    return f"Save them with numpy.savez(FILE, {arrays}), and add --config.data.path=FILE."


def _took_pictures(inputs: Mapping[str, Any]) -> bool:
    return (inputs.get("encoder") or {}).get("takes") == "pictures"


def has_users_data(config: Fields) -> bool:
    """People edit their data, and must not get the result of what it was before."""
    return bool(config["data.path"]) or isinstance(config["data.name"], Given)


def split_by(config: Fields, dataset: Dataset, prior_fraction: float) -> Splits:
    names = ("seed", "train_size", "shuffle", "test_fraction", "text", "date_order", "rules")
    settings = {name: config[f"data.{name}"] for name in names}
    return split(dataset, **settings, has_encoder=bool(config["encoder.name"]), prior_fraction=prior_fraction)


def require_independence(config: Fields, dataset: Dataset, splits: Splits) -> list[str]:
    """Stops a run whose examples look dependent. Returns the assumption, if they are declared independent."""
    is_declared = config["data.independent"] or dataset.is_independent
    return independence(splits.signs, is_declared, takes_groups=config["space"] == "weights")


def data_title(config: Fields) -> str:
    return Path(config["data.path"]).name or str(config["data.name"])


def class_names(dataset: Dataset) -> tuple[str, ...]:
    return dataset.class_names or tuple(map(str, range(dataset.classes)))


def class_cautions(
    config: Fields, dataset: Dataset, classes: Sequence[str] = ()
) -> tuple[list[str], list[str]]:
    """Returns the assumptions and the warnings that are due where the labels alone gave the `classes`."""
    if not dataset.is_users or config["data.classes"] or len(classes) > dataset.classes:
        return [], []
    return [cautions.classes_assumption(dataset.class_names)], cautions.unseen_classes_warning(
        dataset.train.y, dataset.groups
    )


def describe_inputs(dataset: Dataset, splits: Splits, classes: Sequence[str]) -> dict[str, Any]:
    """Records all that `predict` needs to know of the data, beside the stored preprocessing."""
    seen = [part.x for part in (splits.prior, splits.bound_set) if part.x.size]
    cells, transform = dataset.train.x if isinstance(dataset.train.x, Cells) else None, splits.transform
    of_encoder: dict[str, Any] = {"encoder": splits.encoder} if splits.encoder else {}
    if isinstance(dataset.train.x, Pictures):
        of_encoder["white_level"] = dataset.train.x.sources[0].white_level
    return {
        "classes": list(classes),
        "classes_in_data": dataset.classes,
        "names": dataset.names,
        "labels_are_text": dataset.labels_are_text,
        "largest": max(abs(float(extreme)) for x in seen for extreme in (x.min(), x.max())),
        "shape": list(splits.bound_set.x.shape[1:]),
        "type": splits.bound_set.x.dtype.name,
        "columns": [each.as_json() for each in transform.columns] if cells and transform else None,
        "roles": dataset.roles or None,
        "separator": cells.separator if cells else "",
        "unknown": {"rows": len(splits.bound_set.y), "shares": splits.unknown} if transform else None,
    } | of_encoder


def describe_groups(config: Fields, dataset: Dataset, splits: Splits) -> dict[str, Any] | None:
    """Records how many groups each part has, and their column unless a Python caller listed them."""
    if splits.groups is None:
        return None
    column = config["data.group"] if config["data.name"] == "arrays" else dataset.group_column
    counts = {part: int(numbers.max(initial=-1)) + 1 for part, numbers in splits.groups._asdict().items()}
    return {"column": None if (config["data.name"], column) == ("arrays", UNNAMED) else column, **counts}


def log_columns(dataset: Dataset, splits: Splits) -> None:
    if encoder := splits.encoder:
        cut = "" if encoder["cut_short"] is None else f". Texts that were cut short: {encoder['cut_short']:,}"
        _log.info("Encoder: %s, with %s features%s", encoder["name"], f"{encoder['features']:,}", cut)
    if not dataset.is_users:
        return
    kinds: dict[str, list[str]] = {}
    if isinstance(dataset.train.x, Cells) and (transform := splits.transform):
        for column in transform.numeric:
            kind = "Numbers with a decimal comma" if column.decimal == "," else "Numbers"
            order = {"day_first": ", with the day first", "month_first": ", with the month first"}
            kind = f"Dates or times{order.get(column.date_order, '')}" if column.date_order else kind
            kinds.setdefault(kind, []).append(repr(column.name))
        for column, known in zip(transform.categorical, transform.vocabularies, strict=True):
            kinds.setdefault("Categories (how many)", []).append(f"{column.name!r} ({len(known)})")
        kinds |= {"Text": [repr(transform.text)]} if transform.text else {}
    for name, role in dataset.roles.items():
        if role != "input":
            kinds.setdefault(role.capitalize(), []).append(repr(name))
    for kind, names in (kinds | {"Classes": list(map(repr, class_names(dataset)))}).items():
        _log.info("%s: %s", kind, ", ".join(names))
