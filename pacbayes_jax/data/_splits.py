"""Divides a data set into the prior's examples, the bound examples and a test set."""

from dataclasses import dataclass, replace

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._cautions import sample_warnings
from pacbayes_jax.data._columns import Schema
from pacbayes_jax.data._dataset import Cells, Dataset, Labelled, Table
from pacbayes_jax.data._labels import lookalike_warnings
from pacbayes_jax.data._preprocessing import TableEncoder

_OUTLIER_LIMIT = 10.0  # Deviations. One wild number in a user's file would otherwise blow training up.


@dataclass(frozen=True)
class Splits:
    """Network inputs. The indices point into the data set's training examples, in their original order."""

    prior: Labelled[np.ndarray]
    bound_set: Labelled[np.ndarray]
    test: Labelled[np.ndarray]
    prior_indices: np.ndarray
    bound_indices: np.ndarray
    classes: int
    preprocessing: dict[str, np.ndarray]
    notes: tuple[str, ...]
    schema: Schema | None = None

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
) -> Splits:
    """Cuts one random permutation, which depends on nothing but the seed and the number of examples."""
    # RandomState, unlike Generator, promises the same permutation in every NumPy release.
    order = np.random.RandomState(seed).permutation(len(dataset.train.y))
    test = dataset.test
    if test is None:
        order, test_indices = np.split(order, [len(order) - round(test_fraction * len(order))])
        test = dataset.train.take(test_indices)

    notes = (*dataset.notes, *lookalike_warnings(dataset.class_names), *sample_warnings(dataset.train))
    if train_size > len(order):
        raise InputError(
            f"data.train_size is {train_size:,}, but there are only {len(order):,} training examples. "
            f"Lower it, or set it to 0 for all of them. {' '.join(notes)}".strip()
        )
    if train_size and shuffle:
        order = order[:train_size]
    elif 0 < train_size < len(order):
        _refuse_sorted(dataset.train.y)
        order = order[order <= np.sort(order)[train_size - 1]]
        notes += ("data.shuffle is false, so every bound also assumes that the data's own order is random.",)

    is_table = isinstance(dataset.train.x, Table | Cells)
    prior_size = _prior_size(len(order), prior_fraction, is_table)
    prior_indices, bound_indices = order[:prior_size], order[prior_size:]
    parts = [dataset.train.take(prior_indices), dataset.train.take(bound_indices), test]

    preprocessing, schema = {}, None
    if isinstance(dataset.train.x, Cells):
        schema = Schema.fit(parts[0].x)
        parts = [Labelled(schema.typed(x), y) for x, y in parts]
        notes += tuple(schema.warnings(parts[0].x))
    if is_table:
        encoder = TableEncoder.fit(parts[0].x, _OUTLIER_LIMIT if dataset.is_users else None)
        if schema:
            others = np.concatenate([part.x.categories for part in parts[1:]])
            notes += tuple(schema.unknown_categories(others, encoder.vocabularies))
        parts = [Labelled(encoder.encode(x), y) for x, y in parts]
        preprocessing = encoder.arrays()
    prior, bound, test = parts
    return Splits(
        prior, bound, test, prior_indices, bound_indices, dataset.classes, preprocessing, notes, schema
    )


def _prior_size(total: int, fraction: float, is_table: bool) -> int:
    size = round(fraction * total)
    if fraction > 0 and size == 0:
        raise InputError(f"prior.fraction={fraction} of {total} examples is none. Raise it, or set it to 0.")
    if is_table:
        # A table's preprocessing is fitted, so even a data-free prior needs rows of its own.
        size = max(size, min(max(total // 20, 20), 500))
    if size >= total:
        raise InputError(
            f"Of {total} training examples the prior takes {size}, which leaves none for the bound. "
            "Raise data.train_size, or lower prior.fraction or data.test_fraction."
        )
    return size


def _refuse_sorted(labels: np.ndarray) -> None:
    if np.count_nonzero(np.diff(labels)) < len(np.unique(labels)):
        raise InputError(
            "These data are sorted by label, so their first examples are no random sample and would give "
            "a false certificate. Set data.shuffle=true."
        )
