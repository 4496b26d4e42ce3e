"""Turns a table into network inputs. Being fitted, it may see the prior's rows only."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from pacbayes_jax.data._dataset import Table

MOST_CATEGORIES = 100  # The commonest are kept, so that free text cannot make the inputs explode.


@dataclass(frozen=True)
class TableEncoder:
    """Numbers are standardised, and 0 where missing. Categories are one-hot, and all 0 where unseen."""

    mean: np.ndarray
    spread: np.ndarray
    vocabularies: tuple[np.ndarray, ...]
    limit: float | None = None  # Of a standardised number's size.

    @classmethod
    def fit(cls, table: Table, limit: float | None = None) -> "TableEncoder":
        numbers = np.ma.masked_invalid(table.numbers)
        mean, spread = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0)
        # A constant column's computed spread is rounding error, not always 0.
        is_constant = spread <= 1e-12 * np.abs(mean)
        vocabularies = tuple(
            np.array(sorted(name for name, _ in Counter(column.tolist()).most_common(MOST_CATEGORIES)))
            for column in table.categories.T
        )
        return cls(mean, np.where(is_constant, 1, spread), vocabularies, limit)

    def encode(self, table: Table) -> np.ndarray:
        standardised = np.nan_to_num((table.numbers - self.mean) / self.spread)
        if self.limit:
            standardised = standardised.clip(-self.limit, self.limit)
        one_hot = map(_one_hot, table.categories.T, self.vocabularies)
        return np.hstack([standardised, *one_hot], dtype=np.float32)

    def arrays(self) -> dict[str, np.ndarray]:
        """Returns everything that was fitted, by name."""
        vocabularies = {f"vocabulary/{i}": vocabulary for i, vocabulary in enumerate(self.vocabularies)}
        limit = {"limit": np.array(self.limit)} if self.limit else {}
        return {"mean": self.mean, "spread": self.spread, **limit, **vocabularies}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "TableEncoder":
        count = sum(name.startswith("vocabulary/") for name in arrays)
        vocabularies = tuple(arrays[f"vocabulary/{i}"] for i in range(count))
        return cls(arrays["mean"], arrays["spread"], vocabularies, float(arrays.get("limit", 0)) or None)


def _one_hot(column: np.ndarray, vocabulary: np.ndarray) -> np.ndarray:
    places = {name: index for index, name in enumerate(vocabulary.tolist())}
    return np.array([places.get(name, -1) for name in column.tolist()])[:, None] == np.arange(len(places))
