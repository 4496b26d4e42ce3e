"""Divides a data set into the prior's examples, the bound examples and a test set."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._cautions import standardised_notes
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._dependence import signs_in
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._labels import lookalike_warnings
from pacbayes_jax.data._preprocessing import Transform
from pacbayes_jax.data._tables import texts
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.column_notes import column_notes
from pacbayes_jax.data._tables.columns import Typing
from pacbayes_jax.data._tables.sheet import is_filled

_OUTLIER_LIMIT = 10.0  # Deviations. One wild number in a user's file would otherwise blow training up.
_GAPS_ELSEWHERE = (
    "The DataFrame was standardised because it has missing values, but none is in the prior's rows, so other "
    "rows decided that. The bound assumes that it was decided in advance: pass encode=True."
)


class Groups(NamedTuple):
    """The group of each row of each part. Each part numbers its groups from 0, and keeps them adjacent."""

    prior: np.ndarray
    bound_set: np.ndarray
    test: np.ndarray


@dataclass(frozen=True)
class Splits:
    """Network inputs. The indices point into the data set's training examples, in their original order.

    For an encoder, `unencoded` holds each part's pictures, texts or arrays, and `x` only the columns beside
    them, until the features are added and `encoder` describes them. `unknown` has, for each of a table's
    columns, the share of the bound examples whose value the transform does not know.
    """

    prior: Labelled[np.ndarray]
    bound_set: Labelled[np.ndarray]
    test: Labelled[np.ndarray]
    prior_indices: np.ndarray
    bound_indices: np.ndarray
    classes: int
    notes: tuple[str, ...]
    signs: tuple[Sign, ...]
    groups: Groups | None
    transform: Transform | None = None
    unknown: dict[str, float] = field(default_factory=dict)
    unencoded: tuple[Any, ...] | None = None
    encoder: dict[str, Any] | None = None

    @property
    def preprocessing(self) -> dict[str, np.ndarray]:
        return self.transform.arrays() if self.transform else {}

    @property
    def text_column(self) -> str:
        return self.transform.text if self.transform else ""

    def relabelled(self, numbers: np.ndarray, classes: int) -> "Splits":
        """Gives class i the number `numbers[i]`, in a longer list of classes."""
        prior, bound, test = (Labelled(x, numbers[y]) for x, y in (self.prior, self.bound_set, self.test))
        return replace(self, prior=prior, bound_set=bound, test=test, classes=classes)


def split(
    dataset: Dataset,
    *,
    seed: int,
    train_size: int,
    shuffle: bool,
    test_fraction: float,
    prior_fraction: float,
    has_encoder: bool = False,
    text: str = "",
    date_order: str = "auto",
    rules: int = 2,
) -> Splits:
    """Cuts one random permutation, which depends on nothing but the seed and the number of examples.

    With groups, the permutation is of the groups, every size counts them, and each brings all of its rows.
    """
    groups, examples = dataset.groups, dataset.train.x
    unit, count = ("examples", len(dataset.train.y)) if groups is None else ("groups", int(groups.max()) + 1)
    # RandomState, unlike Generator, promises the same permutation in every NumPy release.
    order = np.random.RandomState(seed).permutation(count)
    order, tested = np.split(order, [count - (0 if dataset.test else round(test_fraction * count))])

    notes = [*dataset.notes, *lookalike_warnings(dataset.class_names), *standardised_notes(examples)]
    if train_size > len(order):
        raise InputError(
            f"data.train_size is {train_size:,}, but there are only {len(order):,} training {unit}. "
            f"Lower it, or set it to 0 for all of them. {' '.join(notes)}".strip()
        )
    if train_size and shuffle:
        order = order[:train_size]
    elif 0 < train_size < len(order):
        _refuse_ordered(dataset.train.y, groups)
        order = order[order <= np.sort(order)[train_size - 1]]
        notes.append(
            "data.shuffle is false, so every bound also assumes that the data's own order is random."
        )

    is_fitted = isinstance(examples, Table | Cells)
    if has_encoder and isinstance(examples, Cells):
        text = texts.declared_column(text, examples, list(dataset.roles))
        is_fitted = examples.names != (text,)  # Text alone has nothing to be fitted.
    elif text:
        raise InputError("data.text is set, but the data are no table with a column of text. Remove it.")
    prior_size = _prior_size(len(order), prior_fraction, is_fitted, unit)
    chosen, of_parts = [order[:prior_size], order[prior_size:], tested], None
    if groups is not None:
        rows, numbers = zip(*(_rows_of(part, groups) for part in chosen), strict=True)
        chosen, of_parts = list(rows), Groups(*numbers)
    signs = signs_in(dataset)
    notes += [sign.text for sign in signs]

    def part(index: int) -> Labelled:
        return dataset.test if index == 2 and dataset.test else dataset.train.take(chosen[index])

    transform, unknown, unencoded = None, {}, None
    if isinstance(examples, Table | Cells):
        typing = Typing(date_order, converts=rules > 1)
        transform, found = _fitted(dataset, part(0).x, text, has_encoder, typing, signs)
        encoded, labels = zip(*((transform.encode(x), y) for x, y in map(part, range(3))), strict=True)
        parts = [Labelled(each.x, y) for each, y in zip(encoded, labels, strict=True)]
        unknown = {name: count / len(labels[1]) for name, count in encoded[1].unknown.items()}
        notes += found + encoded[1].notes * isinstance(examples, Cells)
        pa.default_memory_pool().release_unused()  # Training cannot reuse what Arrow keeps.
        unencoded = tuple(each.texts for each in encoded) if transform.text else None
    else:
        parts = list(map(part, range(3)))
    if has_encoder and not unencoded:
        unencoded = tuple(x for x, _ in parts)
        parts = [Labelled(np.empty((len(y), 0), np.float32), y) for _, y in parts]
    prior, bound, test = parts
    return Splits(
        prior,
        bound,
        test,
        chosen[0],
        chosen[1],
        dataset.classes,
        tuple(notes),
        signs,
        of_parts,
        transform,
        unknown,
        unencoded,
    )


def _fitted(
    dataset: Dataset,
    rows: Table | Cells,
    text: str,
    has_encoder: bool,
    typing: Typing,
    signs: tuple[Sign, ...],
) -> tuple[Transform, list[str]]:
    """Returns the transform, and notes on it. `rows` must be the prior's."""
    if isinstance(rows, Cells) and has_encoder:
        text = text or texts.found_column(rows, typing)
    transform = Transform.fit(rows, text, _OUTLIER_LIMIT if dataset.is_users else None, typing, dataset.names)
    notes = [_GAPS_ELSEWHERE] if dataset.encoded_for_gaps and not _has_gaps(rows) else []
    if isinstance(rows, Cells):
        # To ignore a repeated identifier is no cure, so it gets no such advice.
        notes += column_notes(rows, transform.columns, {text, *(sign.column for sign in signs)})
    return transform, notes


def _rows_of(chosen: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the chosen groups, group by group, and each row's group's place among those."""
    places = np.full(groups.max() + 1, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(places[groups] >= 0)
    rows = rows[np.argsort(places[groups[rows]], kind="stable")]
    return rows, places[groups[rows]]


def _has_gaps(x: Table | Cells) -> bool:
    return (
        bool(np.isnan(x.numbers).any())
        if isinstance(x, Table)
        else not all(map(np.all, map(is_filled, x.columns)))
    )


def _prior_size(total: int, fraction: float, is_table: bool, unit: str) -> int:
    size = round(fraction * total)
    if fraction > 0 and size == 0:
        raise InputError(f"prior.fraction={fraction} of {total} {unit} is none. Raise it, or set it to 0.")
    if is_table:
        # A table's preprocessing is fitted, so even a data-free prior needs rows of its own.
        size = max(size, min(max(total // 20, 20), 500))
    if size >= total and unit == "groups":
        raise InputError(
            f"There are too few groups: of {total} training groups the prior takes {size}, which leaves none "
            "for the bound. Add groups, raise data.train_size, or lower prior.fraction or data.test_fraction."
        )
    if size >= total:
        raise InputError(
            f"Of {total} training examples the prior takes {size}, which leaves none for the bound. "
            "Raise data.train_size, or lower prior.fraction or data.test_fraction."
        )
    return size


def _refuse_ordered(labels: np.ndarray, groups: np.ndarray | None) -> None:
    if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)):
        cause = "These data are sorted by label, so their first examples"
    elif groups is not None and (np.diff(groups) < 0).any():
        cause = "The rows of these groups are mixed, so the first groups tend to be the large ones. They"
    else:
        return
    raise InputError(
        f"{cause} are no random sample, and would give a false certificate. Set data.shuffle=true."
    )
