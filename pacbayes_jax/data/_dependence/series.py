"""Finds a time series: a column of times, in whose order neighbours are far more alike than chance."""

import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np
import pyarrow as pa

from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._dependence.identifiers import words_of
from pacbayes_jax.data._dependence.sign import Sign
from pacbayes_jax.data._tables import dates
from pacbayes_jax.data._texts import as_numpy

_NAMES_A_TIME = re.compile(
    r"t|ts|dt|(?:.* )?(?:date|time|datetime|timestamp|year|month|week|day|hour|minute|second|step"
    r"|frame|period|epoch)s?(?: .*)?"
)
_STRETCHES = 10
_FAR_MORE_ALIKE = 0.7  # How much neighbours differ, as a share of how much other rows of their stretch do.
_DEVIATIONS = 5


def series_signs(
    columns: Mapping[str, pa.Array], inputs: Collection[str], y: np.ndarray, groups: np.ndarray | None
) -> Iterator[Sign]:
    """Chance is what other rows from the same stretch of time give, since a trend leaves rows independent."""
    rows = np.arange(len(y)) if groups is None else np.unique(groups, return_index=True)[1]
    times = {name: time for name, column in columns.items() if (time := _times(name, column)) is not None}
    rng = np.random.default_rng(0)
    for name, when in times.items():
        known = rows[~np.isnan(when[rows])]
        if len(known) < 5 * _STRETCHES:
            continue
        in_order = known[np.argsort(when[known], kind="stable")]
        # Rows of one time may have been sorted by their labels.
        labels = y[known[np.lexsort((rng.random(len(known)), when[known]))]]
        stretches = np.arange(len(known)) * _STRETCHES // len(known)
        shuffled = np.lexsort((rng.random(len(known)), stretches))
        changes, by_chance = (np.count_nonzero(np.diff(each)) for each in (labels, labels[shuffled]))
        is_significant = by_chance - changes > _DEVIATIONS * np.sqrt(by_chance)
        found = ""
        # A label that is a simple function of the time changes only a few times.
        if is_significant and 2 * len(np.unique(y)) < changes < _FAR_MORE_ALIKE * by_chance:
            found = f"the label changes {changes:,} times, where chance gives about {by_chance:,}"
        else:
            measured = {each: _numbers(columns[each]) for each in inputs if each not in times}
            alike = {
                each: verdict
                for each, values in measured.items()
                if values is not None and (verdict := _are_alike(values[in_order], shuffled)) is not None
            }
            if 2 * sum(alike.values()) >= len(alike) > 0:
                column = max(alike, key=alike.__getitem__)
                found = f"neighbours are far more alike than chance in column {column!r}"
        if found:
            yield Sign(
                f"The rows look like a time series: in the order of {name!r}, {found}. Groups must be "
                "stretches of time so long that they hardly depend on each other.",
                True,
            )
            return


def _times(name: str, column: pa.Array) -> np.ndarray | None:
    """Dates count in any order. Numbers count if they are named as times are, and are in order."""
    if column.type == pa.string() and (orders := dates.fitting_orders(numerals.present(column[:200]))):
        return min((dates.days(column, order) for order in orders), key=_roughness)
    if _NAMES_A_TIME.fullmatch(words_of(name)) and (numbers := _numbers(column)) is not None:
        steps = np.diff(numbers[~np.isnan(numbers)])
        rising, falling = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
        return numbers if min(rising, falling) < 0.1 * max(rising, falling) else None
    return None


def _roughness(time: np.ndarray) -> tuple[int, float]:
    """Is least for the right order of day and month."""
    return int(np.isnan(time).sum()), float(np.nansum(np.abs(np.diff(time))))


def _numbers(column: pa.Array) -> np.ndarray | None:
    if column.type != pa.string():
        return as_numpy(column).astype(float)
    sample = numerals.present(column[:200])
    marks = [mark for mark in ".," if len(sample) and numerals.fit_mark(sample, mark).all()]
    return numerals.values(column, marks[0]) if marks else None


def _are_alike(values: np.ndarray, shuffled: np.ndarray) -> bool | None:
    """Returns None for a column that cannot tell: a coarse one, or one that only counts the time."""
    from scipy import stats  # Slow to import.

    ranks = stats.rankdata(values, nan_policy="omit")
    if len(np.unique(ranks[~np.isnan(ranks)])) <= 30:
        return None
    if abs(stats.spearmanr(ranks, np.arange(len(ranks)), nan_policy="omit").statistic) > 0.95:
        return None
    steps, by_chance = (np.diff(each) ** 2 for each in (ranks, ranks[shuffled]))
    if np.isnan(steps).all() or np.isnan(by_chance).all():
        return None
    return bool(np.nanmean(steps) < np.nanmean(by_chance) * min(0.5, 1 - _DEVIATIONS / np.sqrt(len(ranks))))
