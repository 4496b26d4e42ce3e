"""What a Python call's DataFrame, texts and groups say before any setting is known."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import are_texts, column_names
from pacbayes_jax.data._dataset import UNNAMED, Grouping
from pacbayes_jax.data._groups import grouping_from
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.headings import cut_column, position


def taken_apart(x: Any, y: Any, groups: Any) -> tuple[Any, Grouping]:
    """Returns the inputs, with texts as a DataFrame, and the groups."""
    x, groups, column = without_group_column(x, groups)
    x = frames.as_frame(x, "text") if are_texts(x) else x
    targets = np.atleast_1d(next(iter(y.values())) if isinstance(y, Mapping) else y)
    return x, Grouping() if groups is None else grouping_from(groups, len(targets), column, "the data")


def traits_of(x: Any) -> tuple[bool, bool, str]:
    """Says whether a DataFrame needs encoding, and whether for its gaps alone, and names its categories."""
    numbers = frames.numbers_of(x, "the data")
    needs_encoding = numbers is None or bool(np.isnan(numbers).any())
    categorical = ",".join(frames.categorical_columns(x))
    return needs_encoding, needs_encoding and frames.has_only_numbers(x), categorical


def without_group_column(x: Any, groups: Any) -> tuple[Any, Any, str]:
    """Returns the inputs, the groups and their name. A column that holds the groups is no input."""
    names = column_names(x)
    if isinstance(groups, str | int):
        if names is None:
            raise InputError(
                f"groups is {groups!r}, but x is no DataFrame, and has no such column. Give one group for "
                "each example."
            )
        place = position(str(groups), names, "groups")
        return *cut_column(x, place), names[place]
    if names and hasattr(groups, "equals") and names.count(name := str(getattr(groups, "name", None))) == 1:
        others, column = cut_column(x, names.index(name))
        if type(column) is type(groups) and column.to_list() == groups.to_list():
            return others, column, name
    return x, groups, UNNAMED
