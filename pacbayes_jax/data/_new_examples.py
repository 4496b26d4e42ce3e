"""New rows, arrays or pictures, from a file or from Python, prepared exactly as a run's own examples were."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax.data import _array_files as array_files
from pacbayes_jax.data._arrays import are_pictures, are_texts, as_array, network_inputs
from pacbayes_jax.data._input_format import InputFormat, Unknown
from pacbayes_jax.data._packing import packed
from pacbayes_jax.data._pictures.decoding import WHOLE_RANGE, pictures_of, raw_pictures
from pacbayes_jax.data._pictures.folder import listing_of
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._tables.frames import as_frame
from pacbayes_jax.data._tables.headings import with_columns
from pacbayes_jax.data._tables.new_rows import new_rows
from pacbayes_jax.models._encoders.interface import PICTURES, Raw, raw_arrays, raw_texts

_log = logging.getLogger(__name__)

_PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FAR_LARGER = 20  # Times the largest value that the run saw. Unscaled pixels are 255 times.
_BY_CHANCE = 1e-3  # How often a column of honest rows may be taken for one of another kind.


class NewExamples(NamedTuple):
    """`x` has the network's inputs or, where an encoder gets `raw`, the columns that go beside its features.

    `doubts` say why the run's bounds do not cover these examples.
    """

    x: np.ndarray | None = None
    raw: Raw | None = None
    names: list[str] | None = None  # Those of pictures' files.
    doubts: tuple[str, ...] = ()


def prepared(given: Any, inputs: InputFormat, preprocessing: Mapping[str, np.ndarray]) -> NewExamples:
    """`given` is a path, or a batch in memory. The others are what the run has stored."""
    encoder, source = inputs.encoder, str(given) if isinstance(given, Path) else "x"
    if inputs.packing:
        arrays = array_files.read_arrays(given) if isinstance(given, Path) else given
        return NewExamples(packed(arrays, inputs.packing, source))
    is_pictures = isinstance(given, Path) and (given.is_dir() or given.suffix.lower() in _PICTURES)
    if isinstance(given, Path) and array_files.holds_arrays(given):
        given = array_files.examples_in(given, by_column=bool(inputs.columns or inputs.names))
    if encoder and encoder.takes == PICTURES:
        return _for_picture_encoder(given, source, inputs.white_level or WHOLE_RANGE)
    text_column = encoder.column if encoder else None
    if text_column and isinstance(given, str):
        raise InputError("x is one text, but must be a batch. Put it in a list.")
    if text_column and are_texts(given):
        given = as_frame(given, text_column)

    if encoder and (example := encoder.example):  # What the run had before the encoder.
        inputs = dataclasses.replace(
            inputs, shape=tuple(example["shape"]), type=example["type"], largest=example["largest"]
        )
    if is_pictures:
        new = _pixels(given, inputs)
    elif preprocessing or text_column:
        new = _encoded(given, source, inputs, Transform.stored(inputs, preprocessing))
    else:
        x = _plain_numbers(given, inputs) if isinstance(given, Path) else given
        new = NewExamples(_like_inputs(x, inputs, source))
    if not encoder or new.raw:
        return new
    assert new.x is not None
    # Bytes that came divided by 255 become bytes again, since that is what the encoder got.
    is_scaled = inputs.type == "uint8" and new.x.dtype != np.uint8
    return new._replace(x=None, raw=raw_arrays(np.rint(new.x * 255).astype(np.uint8) if is_scaled else new.x))


def _encoded(given: Any, source: str, inputs: InputFormat, transform: Transform) -> NewExamples:
    cells, transform = new_rows(given, source, transform, inputs)
    found = transform.encode(cells)
    for note in found.notes:
        _log.warning("%s", note)
    raw = None if found.texts is None else raw_texts(found.texts.tolist())
    doubts = _strange_columns(found.unknown, len(cells), inputs.unknown) if inputs.unknown else ()
    return NewExamples(found.x, raw, doubts=doubts)


def _strange_columns(counts: Mapping[str, int], rows: int, usual: Unknown) -> tuple[str, ...]:
    """Names the columns whose values are unknown far more often than they were among the bound examples."""
    doubts = []
    for name, share in usual.shares.items():
        count, before = counts[name], round(share * usual.rows)
        is_far = count / rows - share > max(0.05, share * (1 - share))
        if is_far and _chance_of_so_many(count, rows, before, usual.rows) < _BY_CHANCE:
            doubts.append(
                f"in column {name!r}, {count / rows:.0%} of these rows have a value that is unknown, missing "
                f"or out of range, against {share:.0%} of the bound examples, so they are another kind of "
                "data"
            )
    return tuple(doubts)


def _chance_of_so_many(count: int, rows: int, before: int, rows_before: int) -> float:
    from scipy import stats  # Slow to import.

    return stats.hypergeom.sf(count - 1, rows + rows_before, count + before, rows)


def _plain_numbers(path: Path, inputs: InputFormat) -> np.ndarray:
    """Reads a table's file for a run that took rows of numbers as they are."""
    if len(inputs.shape) != 1:
        raise InputError(f"This run takes arrays of shape {inputs.shape}. Give a .npz, a .npy or images.")
    unscaled = {"mean": np.zeros(inputs.shape), "spread": np.ones(inputs.shape)}
    cells, transform = new_rows(path, str(path), Transform.stored(inputs, unscaled), inputs)
    numbers = transform.raw(cells)[0]
    if len(missing := np.argwhere(np.isnan(numbers))):
        raise InputError(
            f"Example {missing[0, 0]} of {path} lacks input {missing[0, 1]}, counting both from 0, and this "
            "run cannot take missing values. Fill it in, or remove the row."
        )
    return numbers


def _for_picture_encoder(given: Any, source: str, white_level: int) -> NewExamples:
    names = None
    if isinstance(given, Path):
        paths, notes = listing_of(given)
        for note in notes:
            _log.warning("%s", note)
        names, given = list(paths), list(paths.values())
    elif not are_pictures(given):
        are_bytes = getattr(given, "dtype", None) == np.uint8
        if not (are_bytes and given.ndim >= 3 and given.shape[3:] in ((), (3,), (4,))):
            raise InputError(
                f"This run takes pictures, so {source} must be a list of pathlib.Path objects or of Pillow "
                "pictures, or a uint8 array of examples x height x width x channels."
            )
        given = list(map(Image.fromarray, np.asarray(given)))
    pictures = pictures_of(list(given), names is not None, white_level)
    return NewExamples(raw=raw_pictures(pictures), names=names)


def _pixels(path: Path, inputs: InputFormat) -> NewExamples:
    """Reads pictures for a run that took arrays of bytes."""
    height, width, channels = [*inputs.shape, 1, 0][:3]
    if inputs.type != "uint8" or len(inputs.shape) not in (2, 3) or channels not in _MODES:
        raise InputError(
            "This run was not trained on pixels from 0 to 255, so it takes no folder or image file. Give its "
            "kind of rows or arrays."
        )
    paths, pictures = listing_of(path)[0], []
    for each in paths.values():
        try:
            with Image.open(each) as picture:
                if picture.size != (width, height) or picture.mode.startswith(("I", "F")):
                    raise InputError(
                        f"{each} has {picture.width} x {picture.height} pixels in mode {picture.mode}. "
                        f"Convert it to {width} x {height}, with 8 bits a channel."
                    )
                pictures.append(np.asarray(picture.convert(_MODES[channels])).reshape(inputs.shape))
        except OSError as error:
            raise InputError(f"Cannot read {each} as an image: {error}. Remove or replace it.") from error
    return NewExamples(np.stack(pictures), names=list(paths))


def _like_inputs(x: Any, inputs: InputFormat, source: str) -> np.ndarray:
    """Returns `x` with the columns, shape and type that `inputs` records of a run's examples."""
    x = as_array(with_columns(x, inputs.names, source), source)
    shape, kind = inputs.shape, np.dtype(inputs.type)
    if x.ndim and [size for size in x.shape[1:] if size != 1] == [size for size in shape if size != 1]:
        x = x.reshape(len(x), *shape)
    if x.shape[1:] != shape:
        raise InputError(f"{source} has shape {x.shape}, but must hold a batch of examples of shape {shape}.")
    checked, largest = network_inputs(x, source), inputs.largest
    if kind == np.uint8:
        return checked if x.dtype == np.uint8 else _like_bytes(x, largest, source)
    if kind == np.int32:
        if np.any(x % 1) or np.abs(x).max() >= 2**31:
            raise InputError(f"{source} must hold whole numbers of 32 bits, as the run's examples did.")
        return x.astype(kind)
    if x.dtype == np.uint8:
        raise InputError(f"{source} holds bytes, but the run had floats. Scale them as its examples were.")
    if largest and np.median(np.abs(checked).reshape(len(x), -1).max(axis=1)) > _FAR_LARGER * largest:
        warn(
            f"{source} holds values up to {np.abs(checked).max():g}, where the run's examples reached "
            f"{largest:g}. The certificate covers only examples that are scaled as those were."
        )
    return checked.astype(kind)


def _like_bytes(x: np.ndarray, largest: float | None, source: str) -> np.ndarray:
    """Reads numbers as bytes, or as bytes that are already divided by 255, and refuses if that is unclear."""
    low, high, is_whole = x.min(), x.max(), not np.any(x % 1)
    if is_whole and low >= 0 and high <= 255:
        if x.dtype.kind == "f" and high == 1 and largest in (None, 255):
            raise InputError(
                f"{source} holds only 0.0 and 1.0, and the run had bytes, so 1.0 may mean 1 or 255. "
                "Give the values as uint8, as the run's examples were."
            )
        return x.astype(np.uint8)
    if low >= 0 and high <= 1 and 255 * high <= 2 * (largest or 255):
        return x.astype(np.float32)
    raise InputError(
        f"{source} must hold bytes, as the run's examples did: whole numbers from 0 to 255, or such numbers "
        "divided by 255."
    )
