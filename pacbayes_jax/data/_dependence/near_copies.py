"""Finds pictures that come from one source: by their names, by their pixels, or by both."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pacbayes_jax.data._dataset import Pictures
from pacbayes_jax.data._dependence.sign import row_hashes
from pacbayes_jax.data._dependence.similarity import near_copies, thumbnails_of
from pacbayes_jax.data._groups import FEWEST_GROUPS
from pacbayes_jax.data._pictures.folder import found_in

Pairs = list[tuple[int, int]]

_MASK = r"(?:masks?|seg|segmentation|gt|labels?)"
_SUFFIX = r"[ _.-]+[A-Za-z]+[ _-]?\d*"
_EXPORTED, _PERSON = r"([^/]+)\.rf\.", r"(?i)(?<![a-z])(?:patient|subject|participant|person)[ _-]?\d+"
# The parts of a path that may show its picture's source. Each can serve as data.group.
_PATTERNS = (
    *(_EXPORTED, _PERSON, r"(.*)/", r"([^/]+)\.\w+$"),  # The last two are the folder and the name.
    *(r"([^/]*?\d+)[^/]*$", r"(\d+)\D*\.\w+$"),  # The name up to its first number, and its last number.
    *(r"([^/]+?)[ _-][^/]*$", r"([^/]+)[ _-][^/]*$"),  # Up to its first separator, and its last.
    *(rf"([^/]+?)(?:{end})?\.\w+$" for end in (_SUFFIX, f"[ _.-]{_MASK}")),
)


def picture_signs(x: Pictures | np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> Iterator[str]:
    """Yields the first evidence that it finds. Exact copies and pairs within a group do not count."""
    paths: list[str] = []
    if isinstance(x, Pictures):
        contents, thumbnails = x.digests, np.stack([each.thumbnail for each in x.sources])
        if all(isinstance(each.given, Path) for each in x.sources):
            folder = os.path.commonpath([each.given.parent for each in x.sources])
            paths = [each.given.relative_to(folder).as_posix() for each in x.sources]
    elif (small := thumbnails_of(x)) is not None:
        contents, thumbnails = x, small
    else:
        return
    kept = np.sort(np.unique(row_hashes(contents), return_index=True)[1])
    paths, groups = [paths[row] for row in kept if paths], kept if groups is None else groups[kept]
    for finding, pairs in _findings(thumbnails[kept], paths, y[kept], groups):
        first, second = (paths[row] if paths else f"example {kept[row]}" for row in sorted(pairs[0]))
        yield f"{finding}, such as {first} and {second}.{_hint(paths, pairs) if paths else ''}"
        return


def _findings(
    thumbnails: np.ndarray, paths: list[str], y: np.ndarray, groups: np.ndarray
) -> Iterator[tuple[str, Pairs]]:
    if paths and (pairs := [pair for keys in _named_sources(paths) for pair in _pairs(keys, y, groups)]):
        yield f"The names of {len(dict(pairs)):,} pictures show the same source as another's", pairs
    for rows in (np.flatnonzero(y == label) for label in np.unique(y)):
        count, pairs = near_copies(thumbnails[rows], groups[rows])
        if count > len(rows) ** 0.5 / 2:
            finding = f"About {count:,.0f} or more of a class's {len(rows):,} pictures are near copies"
            yield finding, [(rows[a], rows[b]) for a, b in pairs]
    for keys in (found_in(paths, pattern) for pattern in _PATTERNS if paths):
        pairs = _pairs(keys, y, groups)
        # A few folders or names that hold alike pictures are kinds, such as breeds, and not sources.
        if len({keys[row] for row, _ in pairs}) >= FEWEST_GROUPS and _are_alike(pairs, thumbnails, y):
            yield "Pictures that share a folder or part of a name are far more alike than others", pairs


def _named_sources(paths: list[str]) -> Iterator[list[str]]:
    """Reads each picture's source from its name, in each way that is evidence whatever the pixels are."""
    yield from (found_in(paths, _EXPORTED), found_in(paths, _PERSON))
    stems = [os.path.splitext(path)[0].lower() for path in paths]
    # Without the words for their roles, images/7, masks/7 and 7_mask are the same.
    bare = [re.sub(rf"(?:(?<![a-z])(?:{_MASK}|images?|imgs?)(?![a-z])|[\W_])+", " ", f" {s} ") for s in stems]
    roles = set(zip(bare, map(bool, found_in(stems, rf"(?<![a-z]){_MASK}(?![a-z])")), strict=True))
    yield [key if {(key, True), (key, False)} <= roles else "" for key in bare]
    # So are img7_flipped and img7, if both are there.
    cut, whole = [re.sub(rf"(?<=[\d)]){_SUFFIX}$", "", stem) for stem in stems], set(stems)
    originals = {key for key, stem in zip(cut, stems, strict=True) if key != stem and key in whole}
    yield [min({key, stem} & originals, default="") for key, stem in zip(cut, stems, strict=True)]


def _pairs(keys: list[str], y: np.ndarray, groups: np.ndarray) -> Pairs:
    """Pairs pictures of one class and key, if a class has more pairs than half the root of its size."""
    rows = {each: row for row, each in enumerate(zip(y.tolist(), keys, groups.tolist(), strict=True))}
    sources = Counter(label for label, _ in {each[:2] for each in rows})  # An only key is the class's name.
    previous: dict[tuple[int, str], int] = {}
    pairs = []
    for (label, key, _), row in rows.items():
        if key and sources[label] > 1 and (label, key) in previous:
            pairs.append((row, previous[label, key]))
        previous[label, key] = row
    counts = np.bincount(y[[row for row, _ in pairs]], minlength=y.max() + 1)
    return pairs if (counts > np.bincount(y) ** 0.5 / 2).any() else []


def _are_alike(pairs: Pairs, thumbnails: np.ndarray, y: np.ndarray) -> bool:
    """Says whether a picture is far more often nearer to its partner than to a random one of its class."""
    random = np.random.default_rng(0)
    rows, partners = random.permutation(pairs)[:500].T
    strangers = [random.choice(np.flatnonzero(y == label)) for label in y[rows]]
    near, far = np.abs(thumbnails[[partners, strangers]] - thumbnails[rows].astype(float)).sum(axis=(2, 3, 4))
    return bool(np.mean(near < far) > 0.5 + max(0.25, 2 / len(rows) ** 0.5))  # Four standard errors.


def _hint(paths: list[str], pairs: Pairs) -> str:
    """Suggests the pattern with the most groups, of those that fit every path and keep the pairs together."""
    best, most = "", FEWEST_GROUPS - 1
    for pattern in _PATTERNS:
        keys = found_in(paths, pattern)
        if all(keys) and len(set(keys)) > most and np.mean([keys[a] == keys[b] for a, b in pairs]) > 0.9:
            best, most = pattern, len(set(keys))
    return best and f" As data.group, the pattern '{best}' makes {most:,} groups of their paths."
