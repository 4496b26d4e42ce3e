"""New pictures, texts or arrays, prepared for an encoder exactly as a run's own examples were."""

import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data import _new_examples as new_examples
from pacbayes_jax.data._dataset import Table
from pacbayes_jax.data._pictures.decoding import are_pictures, pictures_of
from pacbayes_jax.data._pictures.folder import listing_of
from pacbayes_jax.data._preprocessing import TableEncoder
from pacbayes_jax.data._tables import texts
from pacbayes_jax.data._tables.columns import Schema
from pacbayes_jax.models._encoders.interface import PICTURES, TEXTS, Raw, raw_arrays, raw_texts

_log = logging.getLogger(__name__)

Record = Mapping[str, Any]


class NewRaw(NamedTuple):
    """What the encoder gets, and the encoded columns that go beside its features."""

    raw: Raw
    beside: np.ndarray | None = None


def read(path: Path, inputs: Record, preprocessing: Record) -> tuple[list[str], NewRaw]:
    """Returns each example's name, which is its file's or its number from 0, and the examples."""
    takes = inputs["encoder"]["takes"]
    if takes == TEXTS:
        if path.is_dir():
            raise InputError(f"{path} is a folder, but this run takes a table with a column of text.")
        new = _texts(inputs, preprocessing, lambda schema: new_examples.table_in_file(path, inputs, schema))
    elif takes != PICTURES:
        names, x = new_examples.read(path, _before_encoding(inputs), preprocessing)
        return names, _arrays(x, inputs)
    elif path.suffix.lower() in (".npz", ".npy"):
        new = _pictures(new_examples.array_in_file(path), str(path))
    else:
        paths, notes = listing_of(path) if path.is_dir() else ({path.name: path}, [])
        for note in notes:
            _log.warning("%s", note)
        return list(paths), NewRaw(pictures_of(list(paths.values()), shows_progress=True).raw())
    return list(map(str, range(len(new.raw.digests)))), new


def prepare(x: Any, inputs: Record, preprocessing: Record) -> NewRaw:
    takes = inputs["encoder"]["takes"]
    if takes == PICTURES:
        return _pictures(x, "x")
    if takes != TEXTS:
        return _arrays(new_examples.prepare(x, _before_encoding(inputs), preprocessing), inputs)
    if isinstance(x, str):
        raise InputError("x is one text, but must be a batch. Put it in a list.")
    x = texts.as_frame(x, inputs["encoder"]["column"]) if texts.are_texts(x) else x
    return _texts(inputs, preprocessing, lambda schema: new_examples.table_in_memory(x, inputs, schema))


def _before_encoding(inputs: Record) -> Record:
    return {**inputs, **inputs["encoder"]["example"]}


def _arrays(x: np.ndarray, inputs: Record) -> NewRaw:
    """Bytes that came divided by 255 become bytes again, since that is what the encoder got."""
    is_scaled = inputs["encoder"]["example"]["type"] == "uint8" and x.dtype != np.uint8
    return NewRaw(raw_arrays(np.rint(x * 255).astype(np.uint8) if is_scaled else x))


def _pictures(x: Any, source: str) -> NewRaw:
    if not are_pictures(x):
        if not (getattr(x, "dtype", None) == np.uint8 and x.ndim > 2 and x.shape[3:] in ((), (3,), (4,))):
            raise InputError(
                f"This run takes pictures, so {source} must be a list of pathlib.Path objects or of Pillow "
                "pictures, or a uint8 array of examples x height x width x channels."
            )
        x = list(map(Image.fromarray, np.asarray(x)))
    return NewRaw(pictures_of(list(x)).raw())


def _texts(inputs: Record, preprocessing: Record, table_of: Callable[[Schema], Table]) -> NewRaw:
    schema, name = Schema.from_json(inputs["columns"]), inputs["encoder"]["column"]
    found, others = texts.without_text(table_of(schema), schema, name)
    if not preprocessing:
        return NewRaw(raw_texts(found))
    encoder = TableEncoder.from_arrays(preprocessing)
    return NewRaw(raw_texts(found), new_examples.encoded(others, texts.schema_beside(schema, name), encoder))
