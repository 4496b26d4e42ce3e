"""The five UCI sets of "PAC-Bayes with Backprop", from their original files."""

import string
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pacbayes_jax.data import _files as files
from pacbayes_jax.data._catalogue.download import Download, obtain
from pacbayes_jax.data._dataset import Dataset, Labelled, Table

_SITE = "https://archive.ics.uci.edu/ml/machine-learning-databases"


@dataclass(frozen=True)
class FileLayout:
    """How a file is laid out. `classes` are the task's labels, and `other_labels` belong to other tasks."""

    source: Download
    shape: tuple[int, int]
    label_column: int
    features: slice
    classes: tuple[str, ...]
    other_labels: tuple[str, ...] = ()
    is_categorical: bool = False
    repeats_honestly: bool = False  # Its inputs are coarse and go together, so independent rows repeat.


LAYOUTS = {
    "mushroom": FileLayout(
        Download(
            f"{_SITE}/mushroom/agaricus-lepiota.data",
            373704,
            "e65d082030501a3ebcbcd7c9f7c71aa9d28fdfff463bf4cf4716a3fe13ac360e",
        ),
        shape=(8124, 23),
        label_column=0,
        features=slice(1, None),
        classes=("e", "p"),
        is_categorical=True,
    ),
    "breast": FileLayout(
        Download(
            f"{_SITE}/breast-cancer-wisconsin/wdbc.data",
            124103,
            "d606af411f3e5be8a317a5a8b652b425aaf0ff38ca683d5327ffff94c3695f4a",
        ),
        shape=(569, 32),
        label_column=1,
        features=slice(2, None),
        classes=("B", "M"),
    ),
    "avsb": FileLayout(
        Download(
            f"{_SITE}/letter-recognition/letter-recognition.data",
            712565,
            "2b89f3602cf768d3c8355267d2f13f2417809e101fc2b5ceee10db19a60de6e2",
        ),
        shape=(20000, 17),
        label_column=0,
        features=slice(1, None),
        classes=("A", "B"),
        other_labels=tuple(string.ascii_uppercase[2:]),
        repeats_honestly=True,
    ),
    "ionosphere": FileLayout(
        Download(
            f"{_SITE}/ionosphere/ionosphere.data",
            76467,
            "46d52186b84e20be52918adb93e8fb9926b34795ff7504c24350ae0616a04bbd",
        ),
        shape=(351, 35),
        label_column=34,
        features=slice(34),
        classes=("b", "g"),
    ),
    "skin": FileLayout(
        Download(
            f"{_SITE}/00229/Skin_NonSkin.txt",
            3400818,
            "e30c0a845385dcc95a45c45ed263465674a49638e98ef740afd520769c7714a4",
        ),
        shape=(245057, 4),
        label_column=3,
        features=slice(3),
        classes=("1", "2"),
        repeats_honestly=True,
    ),
}


def read_uci(name: str, root: Path) -> Dataset:
    layout = LAYOUTS[name]
    [path] = obtain(root / "uci", [layout.source])
    cells = _read_cells(path, layout)
    cells = cells[np.isin(cells[:, layout.label_column], layout.classes)]
    labels = (cells[:, [layout.label_column]] == layout.classes).argmax(axis=1).astype(np.int32)
    features, nothing = cells[:, layout.features], np.empty((len(cells), 0))
    if layout.is_categorical:
        table = Table(numbers=nothing, categories=features)
    else:
        table = Table(numbers=_numbers(path, features), categories=nothing.astype(str))
    return Dataset(
        Labelled(table, labels),
        test=None,
        classes=len(layout.classes),
        class_names=layout.classes,
        is_independent=layout.repeats_honestly,
    )


def _read_cells(path: Path, layout: FileLayout) -> np.ndarray:
    lines = files.in_utf8(path, files.read_unpacked(path))[0].decode().splitlines()
    rows = []
    for number, line in enumerate(lines, start=1):
        if not (row := line.replace(",", " ").split()):
            continue
        if len(row) != layout.shape[1]:
            raise files.damaged(path, f"line {number} has {len(row)} fields, not {layout.shape[1]}")
        if row[layout.label_column] not in layout.classes + layout.other_labels:
            raise files.damaged(path, f"line {number} has the unknown label {row[layout.label_column]!r}")
        rows.append(row)
    if len(rows) != layout.shape[0]:
        raise files.damaged(path, f"it has {len(rows)} rows, not {layout.shape[0]}")
    return np.array(rows)


def _numbers(path: Path, cells: np.ndarray) -> np.ndarray:
    with files.naming_damage(path):
        numbers = cells.astype(np.float64)
    if not np.isfinite(numbers).all():
        raise files.damaged(path, "it holds a number that is not finite")
    return numbers
