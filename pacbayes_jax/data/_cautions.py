"""Signs in a sample that a certificate's assumptions may fail. They change no example and no number."""

from collections.abc import Iterator, Sequence

import numpy as np

from pacbayes_jax.data._dataset import Cells, Labelled, Table
from pacbayes_jax.data._labels import listed
from pacbayes_jax.data._pictures.decoding import Pictures

_CHUNK_ROWS = 4096


def sample_warnings(examples: Labelled, groups: np.ndarray | None = None) -> list[str]:
    return [*_copies(examples, groups), *_standardised(examples.x)]


def classes_assumption(names: Sequence[str]) -> str:
    which = f"those {len(names):,} classes: {listed(names)}" if names else "the classes that occur there"
    return (
        f"The list of classes was read from the data, so the bound covers only examples of {which}. To cover "
        "others, declare the classes in advance."
    )


def unseen_classes_warning(labels: np.ndarray, groups: np.ndarray | None = None) -> list[str]:
    """Warns of classes with one example. By Good and Turing, their share estimates that of unseen ones."""
    unit, total = ("example", len(labels)) if groups is None else ("group", groups.max() + 1)
    if groups is not None:
        labels = np.unique(labels * np.int64(total) + groups) // total
    singletons = int(np.count_nonzero(np.bincount(labels) == 1))
    if not singletons:
        return []
    return [
        f"Classes with a single {unit} ({singletons:,} here) suggest that there are unseen classes, in "
        f"about {min(singletons / total, 1):.2%} of new {unit}s. The bound does not cover those. Declare "
        "all the classes, as data.classes or fit's classes."
    ]


def _copies(examples: Labelled, groups: np.ndarray | None) -> list[str]:
    total = len(examples.y)
    hashes = np.fromiter(_row_hashes(examples), np.int64, total)
    distinct = len(np.unique(hashes))
    if distinct == total:
        return []
    if groups is not None:  # The rows of one group may depend on each other in any way.
        across = len(set(zip(hashes.tolist(), groups.tolist(), strict=True))) - distinct
        return [
            f"{_are_copies(across, total)} of one in another group. Independent "
            "groups share rows by chance when the inputs take few values, and then the bound holds. If a "
            "group was duplicated or recorded under two names, the bound may be false. None was dropped."
        ] * bool(across)
    return [
        f"{_are_copies(total - distinct, total)} of another, so {distinct:,} are "
        "distinct. Independent examples repeat by chance when the inputs take few values, and then the bound "
        "holds. If rows were duplicated, oversampled or recorded twice, they are not independent, and the "
        "bound may be false. None was dropped."
    ]


def _are_copies(count: int, total: int) -> str:
    return f"{count:,} of the {total:,} examples {'is an exact copy' if count == 1 else 'are exact copies'}"


def _row_hashes(examples: Labelled) -> Iterator[int]:
    for start in range(0, len(examples.y), _CHUNK_ROWS):
        x, y = examples.x[start : start + _CHUNK_ROWS], examples.y[start : start + _CHUNK_ROWS]
        parts = (
            (x.texts,)
            if isinstance(x, Cells)
            else (x.numbers, x.categories)
            if isinstance(x, Table)
            else (x.digests if isinstance(x, Pictures) else x,)
        )
        rows = (
            map(np.ndarray.tobytes, part) if part.dtype.kind in "biuf" else map(tuple, part.tolist())
            for part in parts
        )
        yield from map(hash, zip(map(str, y.tolist()), *rows, strict=True))


def _standardised(x: object) -> list[str]:
    """Warns of columns with a mean of exactly 0 and a deviation of exactly 1, which is never by chance."""
    numbers = x.numbers if isinstance(x, Table) else x
    if not isinstance(numbers, np.ndarray) or numbers.dtype.kind != "f" or numbers.ndim != 2:
        return []
    centred = numbers[:, np.abs(numbers.mean(axis=0, dtype=np.float64)) < 1e-6]
    variance = centred.var(axis=0, dtype=np.float64)
    is_unit = np.isclose(variance, 1, rtol=1e-5) | np.isclose(variance, 1 - 1 / len(numbers), rtol=1e-5)
    is_continuous = np.any(centred % 1, axis=0)  # A balanced column of -1 and 1 is no sign of scaling.
    if not (count := np.count_nonzero(is_unit & is_continuous)):
        return []
    return [
        f"{count:,} of the columns have a mean of exactly 0 and a deviation of exactly 1, so they seem to "
        "have been standardised on these examples. The prior has then seen them, and the bound may be false. "
        "Scale by constants, or by statistics of other examples."
    ]
