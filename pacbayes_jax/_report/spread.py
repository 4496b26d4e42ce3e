"""A figure's mean and deviation over replicates."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pacbayes_jax.bounds._statement import decimals, rounded_up


class Spread(NamedTuple):
    """`deviation` is the sample standard deviation, and needs two replicates. No `digits` shows any size."""

    mean: float | None
    deviation: float | None
    is_bound: bool = False
    digits: int | None = 4

    def __str__(self) -> str:
        if self.mean is None:
            return ""
        form = ".7g" if self.digits is None else f".{self.digits}f"
        mean = rounded_up(self.mean, 10.0 ** (4 - (self.digits or 0))) if self.is_bound else self.mean
        return f"{mean:{form}}" + ("" if self.deviation is None else f" ± {self.deviation:{form}}")


def spread(values: Sequence[float | None], is_bound: bool = False, scale: float = 1.0) -> Spread:
    """`scale` is the largest value that a loss can take."""
    known = [value for value in values if value is not None]
    deviation = statistics.stdev(known) if len(known) > 1 else None
    return Spread(statistics.fmean(known) if known else None, deviation, is_bound, decimals(scale))
