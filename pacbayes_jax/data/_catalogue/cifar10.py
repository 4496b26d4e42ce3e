"""CIFAR-10, from its binary batches or the archive that holds them."""

import io
import tarfile
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _files as files
from pacbayes_jax.data._catalogue.download import Download, obtain
from pacbayes_jax.data._dataset import Dataset, Labelled

SOURCE = Download(
    "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
    170052171,
    "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
)

_TRAIN = tuple(f"data_batch_{number}.bin" for number in range(1, 6))
_TEST = "test_batch.bin"
_RECORD_BYTES = 1 + 3 * 32 * 32


def read_cifar10(root: Path) -> Dataset:
    folder = root / "cifar10"
    batches = _loose_batches(folder) or _archived_batches(obtain(folder, [SOURCE])[0])
    present = [name for name in _TRAIN if name in batches]
    if not present or _TEST not in batches:
        raise InputError(f"CIFAR-10 needs {_TEST} and at least one data_batch_N.bin. Put them in {folder}.")
    train, test = _examples(np.concatenate([batches[name] for name in present])), _examples(batches[_TEST])
    note = (
        f"CIFAR-10 is partial: {len(train.y):,} of 50,000 training images ({', '.join(present)}) "
        f"and {len(test.y):,} of 10,000 test images."
    )
    return Dataset(train, test, classes=10, notes=(note,) if len(train.y) + len(test.y) < 60_000 else ())


def _loose_batches(folder: Path) -> dict[str, np.ndarray]:
    return {
        name: _records(path, files.read_unpacked(path))
        for name in (*_TRAIN, _TEST)
        if (path := files.find(folder, name) or files.find(folder / "cifar-10-batches-bin", name))
    }


def _archived_batches(path: Path) -> dict[str, np.ndarray]:
    with files.naming_damage(path), tarfile.open(fileobj=io.BytesIO(files.read_unpacked(path))) as archive:
        return {
            name: _records(path, file.read())
            for member in archive
            if (name := Path(member.name).name) in (*_TRAIN, _TEST) and (file := archive.extractfile(member))
        }


def _records(path: Path, content: bytes) -> np.ndarray:
    if not content or len(content) % _RECORD_BYTES:
        raise files.damaged(path, f"{len(content)} bytes are not whole records of {_RECORD_BYTES}")
    records = np.frombuffer(content, np.uint8).reshape(-1, _RECORD_BYTES)
    if records[:, 0].max() > 9:
        raise files.damaged(path, f"it holds the label {records[:, 0].max()}")
    return records


def _examples(records: np.ndarray) -> Labelled:
    images = records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return Labelled(np.ascontiguousarray(images), records[:, 0].astype(np.int32))
