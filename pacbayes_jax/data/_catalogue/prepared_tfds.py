"""Classification sets that tensorflow-datasets has already prepared. Needs no TensorFlow and no network."""

import os
import shlex
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._files import naming_damage

# The tfds command imports the others, though tensorflow-datasets does not install them.
_BUILD_PACKAGES = "tensorflow-datasets tensorflow apache-beam mlcroissant importlib_resources pillow"


def read_prepared(name: str, root: Path) -> Dataset:
    """Reads the set `name`, given as `set[/config][:version]`. Without a version, it reads the newest."""
    folder = _locate(name, root)
    with naming_damage(folder, "Prepare the set again."):
        builder = tfds.builder_from_directory(folder)
        input_key, label_key = _supervised_keys(name, builder.info)
        classes = builder.info.features[label_key].num_classes
        if "train" not in builder.info.splits:
            raise InputError(f"tfds/{name} has no train split, only: {', '.join(builder.info.splits)}.")
        train = _read_split(name, builder, "train", input_key, label_key)
        held_out = (
            _read_split(name, builder, split, input_key, label_key)
            for split in ("test", "validation")
            if split in builder.info.splits
        )
        # Benchmarks often hide their test labels behind -1.
        test = next((split for split in held_out if split.y.min() >= 0), None)
    if train.y.min() < 0:
        raise InputError(f"tfds/{name} has training examples without a label. Use a fully labelled set.")
    if len({part.x.shape[1:] for part in (train, test) if part and isinstance(part.x, np.ndarray)}) > 1:
        raise _uneven(name)
    return Dataset(train, test, classes)


def _locate(name: str, root: Path) -> Path:
    relative, _, version = name.partition(":")
    roots = [
        root,
        root / "tfds",
        Path(os.environ.get("TFDS_DATA_DIR") or "~/tensorflow_datasets").expanduser(),
    ]
    for parent in (candidate / relative for candidate in roots):
        pattern = f"{version or '*'}/dataset_info.json"
        found = [path.parent for path in [*parent.glob(pattern), *parent.glob(f"*/{pattern}")]]
        found = [path for path in found if tfds.core.Version.is_valid(path.name)]
        if len(configs := sorted({path.parent.name for path in found})) > 1:
            raise InputError(
                f"tfds/{name} has several configs: {', '.join(configs)}. Use tfds/{relative}/<config>."
            )
        if found:
            return max(found, key=lambda path: tfds.core.Version(path.name))
    raise InputError(
        f"No prepared data set {name!r} in {', '.join(map(str, roots))}. "
        "Set data.dir to where it is, or prepare it. That needs TensorFlow, so use a separate environment:\n"
        "  python -m venv tfds-env\n"
        f"  tfds-env/bin/pip install {_BUILD_PACKAGES}\n"
        f"  tfds-env/bin/tfds build {relative} --data_dir={shlex.quote(str(root))}"
    )


def _supervised_keys(name: str, info: Any) -> tuple[str, str]:
    keys = info.supervised_keys
    if not keys:
        labels = [key for key in info.features if isinstance(info.features[key], tfds.features.ClassLabel)]
        inputs = (
            ["image"] if "image" in info.features else [key for key in info.features if key not in labels]
        )
        keys = (*inputs, *labels) if len(labels) == 1 else ()
    is_pair = len(keys) == 2 and all(isinstance(key, str) for key in keys)
    if not (is_pair and isinstance(info.features[keys[1]], tfds.features.ClassLabel)):
        raise InputError(
            f"tfds/{name} is no classification set: it needs one input feature and one ClassLabel "
            f"(or supervised_keys that name them), and has {', '.join(info.features)}."
        )
    if (info.features[keys[1]].num_classes or 0) < 2:
        raise InputError(
            f"tfds/{name} does not declare two or more classes. Give its ClassLabel num_classes."
        )
    return keys[0], keys[1]


def _read_split(name: str, builder: Any, split: str, input_key: str, label_key: str) -> Labelled:
    pairs = [(example[input_key], example[label_key]) for example in _examples(builder, split)]
    if len(pairs) != (expected := builder.info.splits[split].num_examples):
        raise ValueError(f"its {split} split has {len(pairs)} of {expected} examples")
    inputs, labels = zip(*pairs, strict=True)
    return Labelled(_inputs(name, builder.info.features[input_key], inputs), np.array(labels, np.int32))


def _examples(builder: Any, split: str) -> Iterable[dict[str, Any]]:
    if builder.info.file_format not in (None, tfds.core.FileFormat.TFRECORD):
        return builder.as_data_source(split=split)
    # tensorflow-datasets reads this format, its default, only through TensorFlow.
    paths = builder.info.splits[split].filepaths
    return (
        builder.info.features.deserialize_example_np(record) for path in paths for record in _tfrecords(path)
    )


def _tfrecords(path: os.PathLike) -> Iterator[bytes]:
    """Yields each record's bytes, which the file stores after their length and between two checksums."""
    with open(path, "rb") as file:
        while header := file.read(12):
            length, _ = struct.unpack("<QI", header)
            record = file.read(length + 4)
            if len(record) != length + 4:
                raise ValueError(f"{os.fspath(path)} ends inside a record")
            yield record[:length]


def _inputs(name: str, feature: Any, values: Iterable[Any]) -> Any:
    """Stacks uint8 images as they are. Anything else has no known range, so it becomes a table to scale."""
    stacked = _stack(name, values) if isinstance(feature, tfds.features.Image) else None
    if stacked is not None and stacked.dtype == np.uint8:
        return stacked
    numbers, categories = [], []
    for leaf, column in _columns(name, feature, values):
        if isinstance(leaf, tfds.features.ClassLabel) or column.dtype.kind in "OSU":
            categories.append(np.vectorize(str)(column))
        else:
            numbers.append(column.astype(np.float64))
    nothing = np.empty((len(column), 0))
    table = Table(np.hstack([nothing, *numbers]), np.hstack([nothing.astype(str), *categories]))
    if np.isinf(table.numbers).any():
        raise InputError(f"tfds/{name} holds an infinite number. Prepare it with finite inputs.")
    return table


def _columns(name: str, feature: Any, values: Iterable[Any]) -> Iterator[tuple[Any, np.ndarray]]:
    if isinstance(feature, tfds.features.FeaturesDict):
        for key in sorted(feature):
            yield from _columns(name, feature[key], [value[key] for value in values])
    else:
        stacked = _stack(name, values)
        yield feature, stacked.reshape(len(stacked), -1)


def _stack(name: str, values: Iterable[Any]) -> np.ndarray:
    arrays = [np.asarray(value) for value in values]
    if len({array.shape for array in arrays}) > 1:
        raise _uneven(name)
    return np.stack(arrays)


def _uneven(name: str) -> InputError:
    return InputError(f"The inputs of tfds/{name} differ in size. Prepare the set with one size for all.")
