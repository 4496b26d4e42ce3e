"""What an encoder is given, and what it is asked for."""

import abc
import hashlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

PICTURES, TEXTS, ARRAYS = "pictures", "texts", "arrays"
TOLERANCE = 1e-3  # How far a batch's size or another device may move features, relative to the largest.

# Folders record the features of these probes, so never change one.
_PROBE_TEXTS = (
    "Thank you!",
    "The quick brown fox has not paid for 42 of the items, and I would like to know why it was so bad.",
)
_PROBE_SIZES = ((48, 48), (40, 56))


class Raw(NamedTuple):
    """Examples as an encoder takes them: RGB pictures, texts or arrays. `load` reads one, by its row."""

    kind: str
    digests: Sequence[bytes]
    load: Callable[[int], Any]
    name: Callable[[int], str]


class Encoded(NamedTuple):
    """A row of float32 features for each example, and whether its text was cut short."""

    features: np.ndarray
    is_cut: np.ndarray


class Encoder(abc.ABC):
    """`key` changes with the weights and the preprocessing, as far as they can be seen from outside."""

    name: str
    key: str
    is_opaque: bool  # Whether it may read weights that `key` does not cover.

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """Returns what a run records of it."""

    @abc.abstractmethod
    def encode(self, kind: str, examples: Iterable[Any]) -> Encoded:
        """Takes the examples one by one, so that few decoded pictures are in memory at a time."""

    def state(self) -> dict[str, str]:
        """Returns a hash of each variable that it reads, which may change at any time."""
        return {}

    def recipe(self, kind: str) -> dict[str, Any]:
        """Says how its features are taken, such as by which pooling, where that is not its own affair."""
        return {}

    def release(self) -> None:  # noqa: B027  Few encoders hold any.
        """Gives up its share of an accelerator's memory, until it next encodes."""

    def known_share(self, texts: Iterable[str]) -> float:
        """Returns the share of a text's characters that it has tokens for, on average, if that is known."""
        return 1.0

    def window(self, kind: str) -> int:
        """Returns how many examples one call should get. Each window ends in a write to the cache."""
        return 64


def raw_texts(texts: Sequence[str]) -> Raw:
    digests = [hashlib.sha256(b"text " + text.encode()).digest() for text in texts]
    return Raw(TEXTS, digests, texts.__getitem__, lambda row: f"the text {texts[row][:60]!r}")


def raw_arrays(x: np.ndarray) -> Raw:
    layout = f"array {x.dtype.str} {x.shape[1:]} ".encode()
    digests = [hashlib.sha256(layout + each.tobytes()).digest() for each in x]
    return Raw(ARRAYS, digests, x.__getitem__, lambda row: "one of the examples")


def pixels_digest(picture: Image.Image) -> bytes:
    return hashlib.sha256(f"pixels {picture.mode} {picture.size} ".encode() + picture.tobytes()).digest()


def probes_like(raw: Raw, seed: int = 0) -> Raw:
    """Makes up two examples of the same kind. Their features identify an encoder, and reveal no data."""
    if raw.kind == TEXTS:
        return raw_texts([text + f" {seed}" * bool(seed) for text in _PROBE_TEXTS])
    random = np.random.RandomState(seed)
    if raw.kind == PICTURES:
        coarse = random.randint(0, 256, (2, 4, 4, 3)).astype(np.uint8)
        pictures = [
            Image.fromarray(each.repeat(height // 4, axis=0).repeat(width // 4, axis=1))
            for each, (height, width) in zip(coarse, _PROBE_SIZES, strict=True)
        ]
        return Raw(PICTURES, list(map(pixels_digest, pictures)), lambda row: pictures[row].copy(), str)
    example = raw.load(0)
    largest = {"f": 1, "i": 2, "u": 256}[example.dtype.kind]
    return raw_arrays(random.uniform(0, largest, (2, *example.shape)).astype(example.dtype))


def differing_rows(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Says of each example whether its two sets of features differ by more than rounding."""
    if ours.shape != theirs.shape:
        return np.ones(len(ours), bool)
    return ~(np.abs(ours - theirs).max(axis=1) <= TOLERANCE * np.abs(theirs).max(axis=1))


def resized(picture: Image.Image, size: int) -> Image.Image:
    return picture.resize((size, size), Image.Resampling.BICUBIC) if size else picture


def in_parts(rows: Sequence[int], size: int) -> list[Sequence[int]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
