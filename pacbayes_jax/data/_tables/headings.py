"""Finds columns by their names or positions."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._arrays import column_names
from pacbayes_jax.data._texts import listed

POSITION = re.compile(r"-?\d+")


def distinct_names(names: Iterable[str], source: object) -> tuple[str, ...]:
    counts = Counter(names)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise InputError(f"There are two columns named {repeated[0]!r} in {source}. Rename one.")
    return tuple(counts)


def matches(wanted: Sequence[str], names: Sequence[str]) -> list[list[int]]:
    """Returns the positions of each wanted name: its exact matches, or else those up to case and spaces."""

    def folded(name: str) -> str:
        return unicodedata.normalize("NFC", " ".join(name.split())).casefold()

    exact: dict[str, list[int]] = {}
    alike: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        exact.setdefault(name, []).append(index)
        alike.setdefault(folded(name), []).append(index)
    return [exact.get(word) or alike.get(folded(word), []) for word in wanted]


def positions(wanted: Sequence[str], names: Sequence[str], field: str) -> list[int]:
    """Finds the columns that a setting gives by their names or positions."""

    def chosen(word: str, found: list[int]) -> int:
        if len(found) == 1:
            return found[0]
        if not found and POSITION.fullmatch(word) and -len(names) <= int(word) < len(names):
            return int(word) % len(names)
        raise InputError(
            f"{field} names {word!r}, which is {'several columns' if found else 'no column'}. Give one's "
            f"name, or its position (0 is the first, -1 the last). The columns are: {listed(names, 40)}."
        )

    return list(map(chosen, wanted, matches(wanted, names)))


def position(word: str, names: Sequence[str], field: str) -> int:
    return positions([word], names, field)[0]


def required_columns(wanted: Sequence[str], names: Sequence[str], source: object) -> list[int]:
    """Finds a run's input columns among those of other examples."""
    found = matches(wanted, names)
    uses = Counter(index for places in found for index in places)
    pairs = zip(wanted, found, strict=True)
    if lacking := [name for name, places in pairs if len(places) != 1 or uses[places[0]] > 1]:
        raise InputError(
            f"{source} lacks the column {listed(lacking, 10)}. It must name, once, every column that the "
            "run took as an input."
        )
    return [places[0] for places in found]


def with_columns(x: Any, wanted: Sequence[str] | None, source: str) -> Any:
    """Picks a table's columns by name. If either side has no names, they count by position."""
    names = column_names(x)
    if wanted is None or names is None or names == list(wanted):
        return x
    chosen = required_columns(wanted, names, source)
    return x.iloc[:, chosen] if hasattr(x, "iloc") else x.select([names[index] for index in chosen])


def cut_column(x: Any, place: int) -> tuple[Any, Any]:
    """Returns a pandas, Polars or Arrow table without one of its columns, and that column."""
    names = column_names(x) or []
    kept = [index for index in range(len(names)) if index != place]
    if hasattr(x, "iloc"):
        return x.iloc[:, kept], x.iloc[:, place]
    return x.select([names[index] for index in kept]), x[names[place]]
