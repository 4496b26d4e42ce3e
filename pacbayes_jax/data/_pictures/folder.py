"""A folder of pictures, with one subfolder for each class, as a data set."""

import mimetypes
import os
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.data._pictures.decoding import pictures_of
from pacbayes_jax.data._tables.cells import listed
from pacbayes_jax.data._tables.user_table import FEWEST_ROWS

_SYSTEM_FILES = ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin")
_SIDECARS = (".md", ".yaml", ".yml", ".xmp", ".aae", ".log")  # Python's table of types lacks these.
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "test", "testing"}
_TYPES = mimetypes.MimeTypes()  # Python's own table, which no file on this machine changes.
_LAYOUT = "It must hold one subfolder for each class, with that class's pictures in it."


class Listing(NamedTuple):
    """The pictures below a folder, by their paths within it, and a note on any other files."""

    paths: dict[str, Path]
    notes: list[str]


def read_folder(
    folder: Path,
    declared: Sequence[str],
    shows_progress: bool,
    label: str = "",
    group: str = "",
    white_level: int = 0,
) -> Dataset:
    if label or group or white_level:
        raise InputError(f"{folder} is a folder, whose subfolders give the classes. It names no column.")
    paths, notes = listing_of(folder)
    if loose := [path for name, path in paths.items() if "/" not in name]:
        raise InputError(
            f"{loose[0]} is in no subfolder, so it has no class. Move it out of {folder}. {_LAYOUT}"
        )
    labels = [name.partition("/")[0] for name in paths]
    classes = _classes(folder, sorted(set(labels)), declared)
    nested = [name.rpartition("/")[0] for name in paths if name.count("/") > 1]
    if len(nested) == len(paths) and not declared and len(_SPLITS & set(map(str.lower, classes))) > 1:
        raise InputError(
            f"{folder} seems to hold the splits {listed(classes)}, not classes. Name one of them as data.path"
            ", since a run makes its own splits. If they are classes, declare them as data.classes."
        )
    if len(paths) < FEWEST_ROWS:
        raise InputError(
            f"{folder} has too few pictures: {len(paths)}. Some are set aside for the prior and for testing, "
            f"so it needs {FEWEST_ROWS}, and a useful certificate takes hundreds."
        )
    subfolders = {_name(each) for each in folder.iterdir() if each.is_dir() and not _is_hidden(each.name)}
    if empty := sorted(subfolders - set(classes)):
        notes.append(f"The subfolder {listed(empty)} holds no picture, so it is not among the classes.")
    if nested:
        notes.append(
            f"Some pictures lie in deeper folders, such as {nested[0]!r}. If each of those holds several "
            "pictures of one person or object, they are not independent, and the bound may be false. Keep "
            "one random picture of each, or pass their paths to fit with groups=."
        )
    numbers = {name: number for number, name in enumerate(classes)}
    y = np.array([numbers[label] for label in labels], np.int32)
    examples = Labelled(pictures_of(list(paths.values()), shows_progress), y)
    return Dataset(examples, None, len(classes), tuple(notes), classes, is_users=True, labels_are_text=True)


def listing_of(folder: Path) -> Listing:
    """The order, and so the splits, are the same wherever the folder is copied to."""
    found = sorted(_files_below(folder, ()), key=lambda each: (each[0].split("/"), each[1]))
    others = [name for name, _ in found if _is_other_kind(name)]
    paths: dict[str, Path] = {}
    for name, path in found:
        if not _is_other_kind(name) and paths.setdefault(name, path) != path:
            raise InputError(f"{path} and another file have names that look the same. Rename one.")
    if not paths:
        raise InputError(f"{folder} holds no pictures.")
    note = f"Files that are no pictures, by their extensions, were left out: {listed(others, 5)}."
    return Listing(paths, [note] * bool(others))


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    try:
        entries = [each for each in folder.iterdir() if not _is_hidden(each.name)]
    except OSError as error:
        raise InputError(
            f"Cannot read {folder}: {error.strerror}. Check its name and permissions."
        ) from error
    for entry in entries:
        if os.path.isdir(entry):
            yield from (
                (f"{_name(entry)}/{name}", path) for name, path in _files_below(entry, (*above, real))
            )
        else:
            yield _name(entry), entry


def _name(path: Path) -> str:
    """macOS spells accents in another way, and an old archive's names may not be UTF-8."""
    return unicodedata.normalize("NFC", os.fsencode(path.name).decode(errors="backslashreplace"))


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILES or name.endswith(":Zone.Identifier")


def _is_other_kind(name: str) -> bool:
    """A file of an unknown type may be a picture, so it is tried, and named if it is none."""
    suffix, stem = Path(name.lower()).suffix, Path(name.lower()).stem
    kind = _TYPES.types_map[True].get(suffix, "image/")
    return (
        suffix in _SIDECARS or not kind.startswith("image/") or (not suffix and stem in ("readme", "license"))
    )


def _classes(folder: Path, found: list[str], declared: Sequence[str]) -> tuple[str, ...]:
    """Returns the classes in their declared order. Otherwise they are sorted, by value if all are numbers."""
    classes = [unicodedata.normalize("NFC", name) for name in declared] or found
    if unknown := sorted(set(found) - set(classes)):
        raise InputError(
            f"The subfolder {unknown[0]!r} of {folder} is not among the declared classes, which are "
            f"{listed(classes)}. Rename it, or declare it too."
        )
    if len(set(classes)) < max(2, len(classes)):
        raise InputError(
            f"The classes of {folder} are {listed(classes)}, but two or more are needed. {_LAYOUT}"
        )
    spellings: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"The classes {name!r} and {other!r} of {folder} differ only in case. Merge them."
            )
    return tuple(sorted(classes, key=int) if not declared and all(map(str.isdecimal, classes)) else classes)
