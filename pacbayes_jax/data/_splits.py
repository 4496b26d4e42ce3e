"""Divides a data set into the prior's examples, the bound examples and a test set."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._cautions import lookalike_warnings, standardised_notes
from pacbayes_jax.data._dataset import Dataset, Labelled, Table
from pacbayes_jax.data._dependence import signs_in
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._input_format import EncoderRecord, TargetScaling

if TYPE_CHECKING:
    from pacbayes_jax.data._preprocessing import Transform


class PartGroups(NamedTuple):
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
    groups: PartGroups | None
    transform: "Transform | None" = None
    unknown: dict[str, float] = field(default_factory=dict)
    unencoded: tuple[Any, ...] | None = None
    encoder: EncoderRecord | None = None
    target_scaling: TargetScaling = field(default_factory=TargetScaling)

    @property
    def preprocessing(self) -> dict[str, np.ndarray]:
        return self.transform.arrays() if self.transform else {}

    @property
    def text_column(self) -> str:
        return self.transform.text if self.transform else ""

    @property
    def bound_groups(self) -> np.ndarray | None:
        return self.groups.bound_set if self.groups else None

    @property
    def test_groups(self) -> np.ndarray | None:
        return self.groups.test if self.groups else None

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
    scales_targets: bool = False,
) -> Splits:
    """Cuts one random permutation, which depends on nothing but the seed and the number of examples.

    With groups, the permutation is of the groups, every size counts them, and each brings all of its rows.
    """
    groups, examples, cells = dataset.groups, dataset.train.x, dataset.cells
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
        _refuse_ordered(dataset.strata, groups)
        order = order[order <= np.sort(order)[train_size - 1]]
        notes.append(
            "data.shuffle is false, so every bound also assumes that the data's own order is random."
        )

    is_fitted = is_table = bool(cells) or isinstance(examples, Table)
    if has_encoder and cells:
        from pacbayes_jax.data._tables.fitting import declared_column  # Arrays need no code for tables.

        text = declared_column(text, cells, list(dataset.roles))
        is_fitted = cells.names != (text,)  # Text alone has nothing to be fitted.
    elif text:
        raise InputError("data.text is set, but the data are no table with a column of text. Remove it.")
    prior_size = _prior_size(len(order), prior_fraction, is_fitted or scales_targets, unit)
    chosen, of_parts = [order[:prior_size], order[prior_size:], tested], None
    if groups is not None:
        rows, numbers = zip(*(_rows_of(part, groups) for part in chosen), strict=True)
        chosen, of_parts = list(rows), PartGroups(*numbers)
    signs = signs_in(dataset)
    notes += [sign.text for sign in signs]

    test_set = (dataset.test, slice(None)) if dataset.test else (dataset.train, chosen[2])
    parts = [(dataset.train, chosen[0]), (dataset.train, chosen[1]), test_set]
    inputs: Iterable[Any] = (part.x[rows] for part, rows in parts)
    targets = [part.y[rows] for part, rows in parts]
    fitted: dict[str, Any] = {}  # The fields of Splits that only some kinds of data have.
    if is_table:
        from pacbayes_jax.data._reading import Reading
        from pacbayes_jax.data._tables.fitting import encoded_table

        reading = Reading(date_order=date_order, rules=rules, has_text=has_encoder)
        inputs, fitted, on_columns = encoded_table(dataset, iter(inputs), text, reading, signs)
        notes += on_columns
    if has_encoder and not fitted.get("unencoded"):
        fitted["unencoded"], inputs = tuple(inputs), [np.empty((len(y), 0), np.float32) for y in targets]
    if scales_targets:
        from pacbayes_jax.data._quantities import standardised

        fitted["target_scaling"], targets = standardised(targets)
    targets = [y.astype(np.float32) if y.dtype == float else y for y in targets]
    prior, bound, test = map(Labelled, inputs, targets)
    return Splits(
        prior, bound, test, chosen[0], chosen[1], dataset.classes, tuple(notes), signs, of_parts, **fitted
    )


def _rows_of(chosen: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the rows of the chosen groups, group by group, and each row's group's place among those."""
    places = np.full(groups.max() + 1, -1, np.int32)
    places[chosen] = np.arange(len(chosen))
    rows = np.flatnonzero(places[groups] >= 0)
    rows = rows[np.argsort(places[groups[rows]], kind="stable")]
    return rows, places[groups[rows]]


def _prior_size(total: int, fraction: float, is_fitted: bool, unit: str) -> int:
    size = round(fraction * total)
    if fraction > 0 and size == 0:
        raise InputError(f"prior.fraction={fraction} of {total} {unit} is none. Raise it, or set it to 0.")
    if is_fitted:
        # A table's encoding and a target's scaling are fitted, so even a data-free prior needs rows.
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
