"""MNIST and Fashion-MNIST, from their IDX files."""

import math
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pacbayes_jax.data import _files as files
from pacbayes_jax.data._catalogue.download import Download, obtain
from pacbayes_jax.data._dataset import Dataset, Labelled

DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

_NAMES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


def _sources(site: str, *checksums: tuple[int, str]) -> list[Download]:
    return [
        Download(f"{site}/{name}.gz", *checksum) for name, checksum in zip(_NAMES, checksums, strict=True)
    ]


MNIST_SOURCES = _sources(
    "https://storage.googleapis.com/cvdf-datasets/mnist",
    (9912422, "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609"),
    (28881, "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c"),
    (1648877, "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6"),
    (4542, "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6"),
)
FASHION_MNIST_SOURCES = _sources(
    "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com",
    (26421880, "3aede38d61863908ad78613f6a32ed271626dd12800ba2636569512369268a84"),
    (29515, "a04f17134ac03560a47e3764e11b92fc97de4d1bfaf8ba1a3aa29af54cc90845"),
    (4422102, "346e55b948d973a97e58d2351dde16a484bd415d4595297633bb08f03db6a073"),
    (5148, "67da17c76eaffca5446c3361aaab5c3cd6d1c2608764d35dfb1850b086bf8dd5"),
)


def read_mnist(root: Path) -> Dataset:
    folders = (root / "mnist", root / "MNIST" / "raw")  # The second is torchvision's.
    return _read(obtain(_first_complete(folders), MNIST_SOURCES))


def read_fashion_mnist(root: Path) -> Dataset:
    folders = (
        root / "fashion_mnist",
        root / "fashion-mnist",
        root / "FashionMNIST" / "raw",
        DEBIAN_FASHION_MNIST,
    )
    return _read(obtain(_first_complete(folders), FASHION_MNIST_SOURCES))


def _first_complete(folders: Sequence[Path]) -> Path:
    """Returns the first folder that has all four files, or else the first, to download them into."""
    return next(
        (folder for folder in folders if all(files.find(folder, name) for name in _NAMES)), folders[0]
    )


def _read(paths: list[Path]) -> Dataset:
    return Dataset(_read_pair(*paths[:2]), _read_pair(*paths[2:]), classes=10)


def _read_pair(image_path: Path, label_path: Path) -> Labelled:
    images, labels = _read_array(image_path, axes=3), _read_array(label_path, axes=1)
    if images.shape[1:] != (28, 28):
        raise files.damaged(image_path, f"its images are {images.shape[1:]}, not 28 x 28")
    if len(labels) != len(images):
        raise files.damaged(label_path, f"it has {len(labels)} labels for {len(images)} images")
    if labels.max(initial=0) > 9:
        raise files.damaged(label_path, f"it holds the label {labels.max()}")
    return Labelled(images[..., None], labels.astype(np.int32))


def _read_array(path: Path, axes: int) -> np.ndarray:
    content = files.read_unpacked(path)
    header = 4 + 4 * axes
    if len(content) < header or content[:4] != bytes([0, 0, 8, axes]):
        raise files.damaged(path, "it does not start with the expected IDX header")
    shape = struct.unpack(f">{axes}I", content[4:header])
    if len(content) - header != math.prod(shape):
        raise files.damaged(path, f"it has {len(content) - header} of {math.prod(shape)} bytes")
    return np.frombuffer(content, np.uint8, offset=header).reshape(shape)
