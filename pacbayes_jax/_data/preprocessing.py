"""Turns a table into network inputs. Being fitted, it may see the prior's rows only."""

from dataclasses import dataclass

import numpy as np

from pacbayes_jax._data.dataset import Table


@dataclass(frozen=True)
class TableEncoder:
    """Numbers are standardised, and 0 where missing. Categories are one-hot, and all 0 where unseen."""

    mean: np.ndarray
    spread: np.ndarray
    vocabularies: tuple[np.ndarray, ...]

    @classmethod
    def fit(cls, table: Table) -> "TableEncoder":
        numbers = np.ma.masked_invalid(table.numbers)
        mean, spread = numbers.mean(axis=0).filled(0), numbers.std(axis=0).filled(0)
        # A constant column's computed spread is rounding error, not always 0.
        is_constant = spread <= 1e-12 * np.abs(mean)
        vocabularies = tuple(np.array(sorted(set(column))) for column in table.categories.T)
        return cls(mean, np.where(is_constant, 1, spread), vocabularies)

    def encode(self, table: Table) -> np.ndarray:
        standardised = np.nan_to_num((table.numbers - self.mean) / self.spread)
        one_hot = [table.categories[:, [i]] == vocabulary for i, vocabulary in enumerate(self.vocabularies)]
        return np.hstack([standardised, *one_hot], dtype=np.float32)

    def arrays(self) -> dict[str, np.ndarray]:
        """Everything that was fitted, by name."""
        vocabularies = {f"vocabulary/{i}": vocabulary for i, vocabulary in enumerate(self.vocabularies)}
        return {"mean": self.mean, "spread": self.spread, **vocabularies}
