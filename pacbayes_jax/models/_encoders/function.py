"""A user's own function as an encoder."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np

from pacbayes_jax._base.code_hashes import source_hash
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax.models._encoders.interface import ARRAYS, PICTURES, TEXTS, Encoded, Encoder, resized
from pacbayes_jax.models._encoders.state import state_of

_GIVEN = {PICTURES: "a list of RGB pictures from Pillow", TEXTS: "a list of texts", ARRAYS: "an array"}
_BATCH_PIXELS = 2**25  # A batch of pictures ends once it has this many.


class UsersFunction(Encoder):
    """`code` is a hash of the files that define it, or is empty if it was handed over from Python."""

    is_opaque = True

    def __init__(self, name: str, function: Callable[[Any], Any], code: str, size: int) -> None:
        if not callable(function):
            raise InputError(
                f"Cannot use a {type(function).__name__} as an encoder. Give a Hugging Face model's name, "
                "its folder, or a function from a batch of examples to their features."
            )
        self.name, self._function, self._code, self._size = str(name), function, code, size
        self._source = source_hash(function)
        self.key = f"{self.name} {self._source} {code} size={size}"

    def identity(self) -> dict[str, Any]:
        hashes = {"hash": self._source, "code": self._code or None}
        return {"name": self.name, "revision": None, **hashes, "is_function": True}

    def state(self) -> dict[str, str]:
        return state_of(self._function)

    def encode(self, kind: str, examples: Iterable[Any]) -> Encoded:
        if kind == PICTURES:
            batches: Iterable[Any] = _bounded_batches(resized(each, self._size) for each in examples)
        else:
            batches = [np.stack(list(examples)) if kind == ARRAYS else list(examples)]
        parts = [self._called(batch, kind) for batch in batches]
        if len({part.shape[1] for part in parts}) > 1:
            raise InputError(f"The encoder {self.name} must give every example the same number of features.")
        features = np.concatenate(parts)
        return Encoded(features, np.zeros(len(features), bool))

    def _called(self, batch: Any, kind: str) -> np.ndarray:
        size = len(batch)
        cure = f"It gets {_GIVEN[kind]}, and must return an array with a row of numbers for each."
        with blaming_user(f"The encoder {self.name} failed", cure), jax.default_matmul_precision("highest"):
            features = np.asarray(self._function(batch)).astype(np.float32)
        if features.shape[:1] != (size,) or not features.size:
            raise InputError(
                f"For {size} examples the encoder {self.name} gave shape {features.shape}. {cure}"
            )
        return features.reshape(size, -1)


def _bounded_batches(pictures: Iterable[Any]) -> Iterator[list[Any]]:
    batch: list[Any] = []
    for picture in pictures:
        batch.append(picture)
        if sum(each.width * each.height for each in batch) >= _BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch
