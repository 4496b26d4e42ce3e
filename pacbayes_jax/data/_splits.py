"""Divides a data set into the prior's examples, the bound examples and a test set."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._cautions import sample_warnings
from pacbayes_jax.data._dataset import Cells, Dataset, Labelled, Table
from pacbayes_jax.data._labels import lookalike_warnings
from pacbayes_jax.data._preprocessing import TableEncoder
from pacbayes_jax.data._tables import texts
from pacbayes_jax.data._tables.columns import Column, Schema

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
    them, until the features are added and `encoder` describes them.
    """

    prior: Labelled[np.ndarray]
    bound_set: Labelled[np.ndarray]
    test: Labelled[np.ndarray]
    prior_indices: np.ndarray
    bound_indices: np.ndarray
    classes: int
    preprocessing: dict[str, np.ndarray]
    notes: tuple[str, ...]
    schema: Schema | None = None
    groups: Groups | None = None
    unencoded: tuple[Any, ...] | None = None
    text_column: str = ""
    encoder: dict[str, Any] | None = None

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
) -> Splits:
    """Cuts one random permutation, which depends on nothing but the seed and the number of examples.

    With groups, the permutation is of the groups, every size counts them, and each brings all of its rows.
    """
    groups = dataset.groups
    unit, count = ("examples", len(dataset.train.y)) if groups is None else ("groups", int(groups.max()) + 1)
    # RandomState, unlike Generator, promises the same permutation in every NumPy release.
    order = np.random.RandomState(seed).permutation(count)
    order, tested = np.split(order, [count - (0 if dataset.test else round(test_fraction * count))])

    notes = (
        *dataset.notes,
        *lookalike_warnings(dataset.class_names),
        *sample_warnings(dataset.train, groups),
    )
    if train_size > len(order):
        raise InputError(
            f"data.train_size is {train_size:,}, but there are only {len(order):,} training {unit}. "
            f"Lower it, or set it to 0 for all of them. {' '.join(notes)}".strip()
        )
    if train_size and shuffle:
        order = order[:train_size]
    elif 0 < train_size < len(order):
        _refuse_sorted(dataset.train.y)
        _refuse_interleaved(groups)
        order = order[order <= np.sort(order)[train_size - 1]]
        notes += ("data.shuffle is false, so every bound also assumes that the data's own order is random.",)

    is_table, column = isinstance(dataset.train.x, Table | Cells), ""
    if has_encoder and isinstance(dataset.train.x, Cells):
        column = texts.declared_column(text, dataset.train.x, list(dataset.roles))
        is_table = dataset.train.x.names != (column,)  # Text alone has nothing to be fitted.
    elif text:
        raise InputError("data.text is set, but the data are no table with a column of text. Remove it.")
    prior_size = _prior_size(len(order), prior_fraction, is_table, unit)
    chosen, of_parts = [order[:prior_size], order[prior_size:], tested], None
    if groups is not None:
        rows, numbers = zip(*(_rows_of(part, groups) for part in chosen), strict=True)
        chosen, of_parts = list(rows), Groups(*numbers)
    prior_indices, bound_indices, test_indices = chosen
    test = dataset.test or dataset.train.take(test_indices)
    parts = [dataset.train.take(prior_indices), dataset.train.take(bound_indices), test]

    inputs = _inputs(dataset, parts, column, is_table=is_table, has_encoder=has_encoder)
    prior, bound, test = inputs.parts
    return Splits(
        prior,
        bound,
        test,
        prior_indices,
        bound_indices,
        dataset.classes,
        inputs.preprocessing,
        notes + inputs.notes,
        inputs.schema,
        of_parts,
        inputs.unencoded,
        inputs.text_column,
    )


class _Inputs(NamedTuple):
    parts: list[Labelled[Any]]
    preprocessing: dict[str, np.ndarray]
    notes: tuple[str, ...]
    schema: Schema | None
    unencoded: tuple[Any, ...] | None
    text_column: str


def _inputs(
    dataset: Dataset, parts: list[Labelled[Any]], column: str, *, is_table: bool, has_encoder: bool
) -> _Inputs:
    """Turns each part into a network's inputs. Whatever is fitted gets only the first part, the prior's."""
    notes: tuple[str, ...] = ()
    preprocessing, schema, beside, unencoded = {}, None, None, None
    if dataset.encoded_for_gaps and not _has_gaps(parts[0].x):
        notes += (_GAPS_ELSEWHERE,)
    if isinstance(dataset.train.x, Cells):
        column = column or (texts.found_column(parts[0].x) if has_encoder else "")
        typed = replace(parts[0].x, categorical=parts[0].x.categorical | {column})
        schema = beside = Schema.fit(typed) if is_table else Schema((Column(column, None),))
        parts = [Labelled(schema.typed(x), y) for x, y in parts]
        if column:
            found, others = zip(*(texts.without_text(x, schema, column) for x, _ in parts), strict=True)
            unencoded, beside = (
                tuple(np.array(each, object) for each in found),
                texts.schema_beside(schema, column),
            )
            parts = [Labelled(x, y) for x, (_, y) in zip(others, parts, strict=True)]
        notes += tuple(beside.warnings(parts[0].x, dataset.repeated, dataset.train.x.is_frame))
    if is_table:
        encoder = TableEncoder.fit(parts[0].x, _OUTLIER_LIMIT if dataset.is_users else None)
        if beside:
            later = np.concatenate([part.x.categories for part in parts[1:]])
            notes += tuple(beside.unknown_categories(later, encoder.vocabularies))
        parts = [Labelled(encoder.encode(x), y) for x, y in parts]
        preprocessing = encoder.arrays()
    if has_encoder and not (column and is_table):
        unencoded = unencoded or tuple(x for x, _ in parts)
        parts = [Labelled(np.empty((len(y), 0), np.float32), y) for _, y in parts]
    return _Inputs(parts, preprocessing, notes, schema, unencoded, column)


def _rows_of(chosen: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the chosen groups, group by group, and each row's group's place among those."""
    places = np.full(groups.max() + 1, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(places[groups] >= 0)
    rows = rows[np.argsort(places[groups[rows]], kind="stable")]
    return rows, places[groups[rows]]


def _has_gaps(x: Table | Cells) -> bool:
    return bool((np.isnan(x.numbers) if isinstance(x, Table) else x.texts == "").any())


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


def _refuse_interleaved(groups: np.ndarray | None) -> None:
    if groups is not None and (np.diff(groups) < 0).any():
        raise InputError(
            "The rows of these groups are mixed, so the first groups tend to be the large ones. They are no "
            "random sample, and would give a false certificate. Set data.shuffle=true."
        )


def _refuse_sorted(labels: np.ndarray) -> None:
    if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)):
        raise InputError(
            "These data are sorted by label, so their first examples are no random sample and would give "
            "a false certificate. Set data.shuffle=true."
        )
