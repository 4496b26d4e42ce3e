"""A figure's mean and deviation over replicates."""

import statistics
from collections.abc import Sequence
from typing import NamedTuple

from pacbayes_jax.bounds._statement import rounded_up


class Spread(NamedTuple):
    """`deviation` is the sample standard deviation, and needs two replicates."""

    mean: float | None
    deviation: float | None
    is_bound: bool = False
    digits: int = 4

    def __str__(self) -> str:
        if self.mean is None:
            return ""
        mean = rounded_up(self.mean) if self.is_bound else f"{self.mean:.{self.digits}f}"
        return f"{mean}" + ("" if self.deviation is None else f" ± {self.deviation:.{self.digits}f}")


def spread(values: Sequence[float | None], is_bound: bool = False) -> Spread:
    known = [value for value in values if value is not None]
    return Spread(
        statistics.fmean(known) if known else None,
        statistics.stdev(known) if len(known) > 1 else None,
        is_bound,
    )
