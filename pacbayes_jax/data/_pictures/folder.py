"""A folder of pictures as a data set. Its subfolders give the classes, or else its metadata.csv does."""

import contextlib
import mimetypes
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Dataset, Grouping, Labelled, Targets, refuse_few
from pacbayes_jax.data._files import unreadable
from pacbayes_jax.data._groups import grouping_of
from pacbayes_jax.data._pictures.decoding import pictures_of
from pacbayes_jax.data._pictures.metadata import METADATA, labels_in, metadata_of, refuse_other_labels
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.headings import matches
from pacbayes_jax.data._texts import listed, texts_of

_SYSTEM_FILES = ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "$recycle.bin")
_SIDECARS = (".md", ".yaml", ".yml", ".xmp", ".aae", ".log")  # Python's table of types lacks these.
_SPLIT = re.compile(r"(?<![a-z])(?:train|test|val|dev)(?=(?:ing|id|idation)?(?:set|data)?(?![a-z]))")
# Folders that may lie within every class.
_NO_CLASS = re.compile(rf"{_SPLIT.pattern}|^(?:images|masks)$|^(?:patient|subject)\W?_?\d")
_TYPES = mimetypes.MimeTypes()  # Python's own table, which no file on this machine changes.
_LAYOUT = f"must hold a subfolder for each of two or more classes, or a {METADATA} that labels its pictures."


def read_folder(folder: Path, reading: Reading, shows_progress: bool, white_level: int = 0) -> Dataset:
    (paths, notes), label, group, rules = listing_of(folder), reading.label, reading.group, reading.rules
    names, declared = list(paths), tuple(unicodedata.normalize("NFC", name) for name in reading.classes)
    # Under the first rules, the subfolders were the classes whatever they looked like.
    fault, cells = _why_not_classes(folder, names, declared) if rules > 1 else "", None
    if reading.targets is not Targets.CLASSES:
        fault = f"Subfolders give only classes. List each picture's target in {folder / METADATA}."
    if (folder / METADATA).is_file() and (label or fault):
        y, classes, on_targets, cells = labels_in(
            metadata_of(folder, names), reading._replace(classes=declared)
        )
        notes += on_targets
    elif label or fault:
        raise InputError(fault or f"data.label names a column of {METADATA}, but {folder} has none.")
    else:
        tops = [name.partition("/")[0] for name in names]
        classes = _classes(folder, sorted(set(tops)), declared)
        y = np.array(list(map(classes.index, tops)), np.int32)
        with contextlib.suppress(InputError):  # A file that is not needed may be laid out in any way.
            cells = metadata_of(folder, names)
        if cells and not declared and rules > 1:
            refuse_other_labels(cells, y)
        if (folder / METADATA).is_file():
            notes.append(f"The subfolders give the classes. To take them from {METADATA}, set data.label.")
        subfolders = {_name(each) for each in folder.iterdir() if each.is_dir() and not _is_hidden(each.name)}
        if empty := sorted(subfolders - set(classes)):
            notes.append(f"The subfolder {listed(empty)} holds no picture, so it is not among the classes.")
    refuse_few(folder, len(names), "pictures")
    if not group and (nested := [name.rpartition("/")[0] for name in names if name.count("/") > 1]):
        notes.append(
            f"Some pictures lie in deeper folders, such as {nested[0]!r}. If each holds pictures of one "
            "person or object, the bound may be false: set data.group to '(.*)/'."
        )
    grouping = _grouping(folder, names, cells, group) if group else Grouping()
    examples = Labelled(pictures_of(list(paths.values()), shows_progress, white_level), y)
    unread = dict(zip(cells.names, cells.columns, strict=True)) if cells else {}
    dataset = Dataset(examples, None, len(classes), tuple(notes), classes, is_users=True, unread=unread)
    return replace(dataset, labels_are_text=True).grouped(grouping)


def _why_not_classes(folder: Path, names: list[str], declared: Sequence[str]) -> str:
    """Says why the subfolders cannot be the classes, or else nothing."""
    if loose := [name for name in names if "/" not in name]:
        return f"{folder / loose[0]} is in no subfolder, so it has no class. The folder {_LAYOUT}"
    tops = Counter(name.partition("/")[0] for name in names)
    if len(set(tops) | set(declared)) < 2:
        return f"The only subfolder of {folder} is {listed(list(tops))}. The folder {_LAYOUT}"
    if not set(tops) <= set(declared) and (splits := _splits(names, tops)):
        return (
            f"{folder} seems to hold the splits {listed(splits)}, not classes. Name one of them as data.path"
            ", since a run makes its own splits. If they are classes, declare them as data.classes."
        )
    return ""


def _splits(names: list[str], tops: Counter[str]) -> list[str]:
    """Finds top folders that are named as splits, or that share the names of their subfolders."""
    named = {top: word[0] for top in tops if (word := _SPLIT.search(top.lower()))}
    if len(set(named.values())) > 1 and 2 * len(named) >= len(tops):
        return list(named)
    inner = [(name.partition("/")[0], set(name.casefold().split("/")[1:-1])) for name in names]
    owners = Counter(each for _, each in {(top, each) for top, folders in inner for each in folders})
    shared = {each for each, count in owners.items() if count > 1 and not _NO_CLASS.search(each)}
    if len(shared) > max(10, len(names) / len(tops) / 20) and all(found_in(list(shared), r"\d")):
        return []  # Many small, numbered folders are people or objects, counted afresh in each class.
    within = Counter(top for top, folders in inner if folders & shared)
    splits = [top for top in tops if 2 * within[top] > tops[top]]
    return splits if len(splits) > 1 and len(shared) > 1 else []


def _grouping(folder: Path, names: list[str], cells: Cells | None, group: str) -> Grouping:
    if cells and (found := matches([group], cells.names)[0]):
        texts = cells.columns[found[0]]
    elif all(keys := found_in(names, group)):
        texts = texts_of(keys)
    else:
        raise InputError(
            f"data.group, {group!r}, finds nothing in {names[keys.index('')]}. Give a regular expression "
            f"that finds the group in each path, or a column of a {METADATA} that lists them all."
        )
    return grouping_of(texts, group, f"{folder}, by {group!r},", lambda row: str(folder / names[row]))


def found_in(paths: Sequence[str], pattern: str) -> list[str]:
    """Returns the pattern's first capture in each path, or else its whole match, or else nothing."""
    try:
        found = map(re.compile(pattern).search, paths)
    except re.error as error:
        raise InputError(f"data.group is not a regular expression: {error}. Correct it.") from error
    return [next(filter(None, each.groups() or [each[0]]), "") if each else "" for each in found]


def listing_of(folder: Path) -> tuple[dict[str, Path], list[str]]:
    """Returns the pictures by their paths within the folder, and a note on any other files.

    The order, and so the splits, are the same wherever the folder is copied to. A file stands for itself.
    """
    if not folder.is_dir():
        return {folder.name: folder}, []
    found = sorted(_files_below(folder, ()), key=lambda each: (each[0].split("/"), each[1]))
    others = [name for name, _ in found if _is_other_kind(name) and name != METADATA]
    paths: dict[str, Path] = {}
    for name, path in found:
        if not _is_other_kind(name) and paths.setdefault(name, path) != path:
            raise InputError(f"{path} and another file have names that look the same. Rename one.")
    if not paths:
        raise InputError(f"{folder} holds no pictures.")
    note = f"Files that are no pictures, by their extensions, were left out: {listed(others, 5)}."
    return paths, [note] * bool(others)


def _files_below(folder: Path, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} links back to a folder that holds it. Remove the link.")
    try:
        entries = [each for each in folder.iterdir() if not _is_hidden(each.name)]
    except OSError as error:
        raise unreadable(folder, error) from error
    for entry in entries:
        if os.path.isdir(entry):
            for name, path in _files_below(entry, (*above, real)):
                yield f"{_name(entry)}/{name}", path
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
    classes = declared or found
    if unknown := sorted(set(found) - set(classes)):
        raise InputError(
            f"The subfolder {unknown[0]!r} of {folder} is not among the declared classes, which are "
            f"{listed(classes)}. Rename it, or declare it too."
        )
    if len(set(classes)) < len(classes):
        raise InputError(f"The declared classes are {listed(classes)}. List each once.")
    spellings: dict[str, str] = {}
    for name in classes:
        if len(name) > 1 and (other := spellings.setdefault(name.casefold(), name)) != name:
            raise InputError(
                f"The classes {name!r} and {other!r} of {folder} differ only in case. Merge them."
            )
    return tuple(sorted(classes, key=int) if not declared and all(map(str.isdecimal, classes)) else classes)
