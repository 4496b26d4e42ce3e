"""What certificate.html is made of. Every string here is plain text, which the template escapes."""

import itertools
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pacbayes_jax._methods.task import Measure
from pacbayes_jax.bounds._statement import rounded_up

_SHOWN_ROWS = 30
_MOST_ROWS = 1000
_A_SHARE = Measure()

# A string, which is a paragraph, or a NamedTuple for which the template has a macro of the same name.
Block = Any


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Predictor(NamedTuple):
    """What a statement covers, for a reader who is no expert."""

    name: str
    description: str


PREDICTORS = {
    "network": Predictor(
        "The fixed network",
        "One set of weights, which always gives the same answer for the same input. It is the network that "
        "can be deployed, and that pacbayes export writes.",
    ),
    "stochastic": Predictor(
        "The stochastic network",
        "A cloud of networks, from which a new one is drawn for each prediction. The statement covers no "
        "single one of them, nor their average.",
    ),
    "prior mean": Predictor(
        "The prior's mean network",
        "The network that was trained on the examples set aside, and on no others.",
    ),
    "mean": Predictor("The plain network", "An ordinary network, which never saw the bound examples."),
    "posterior draw": Predictor(
        "A draw from the Gaussian process",
        "A Gaussian process is what a network becomes when its layers are infinitely wide. This covers one "
        "function, picked at random among those that label every bound example rightly. It does not cover a "
        "trained network.",
    ),
    "own": Predictor(
        "The method's predictor",
        "It is what the author's own method gives, and that method's code says what it is.",
    ),
}


class Alarm(NamedTuple):
    title: str
    text: str


class Account(NamedTuple):
    """What a kind of bound has to say of one finished run.

    Attributes:
        rows: The rows in the parts "bound_set" and "test", for a result that has no class counts.
        alarms: What a reader must know before anything else.
        guarantees: Sections that add to the statements, and stand next to them.
        evidence: Sections that explain them.
        terms: The words of the trade that the statements use, with their meanings.
    """

    rows: dict[str, int]
    alarms: Sequence[Alarm] = ()
    guarantees: Sequence[Section] = ()
    evidence: Sequence[Section] = ()
    terms: Mapping[str, str] = {}


class Command(NamedTuple):
    text: str


class Table(NamedTuple):
    """The first `text_columns` hold words, and the others numbers. `folded` rows are shown on request."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    is_prominent: bool = False
    folded: Sequence[Sequence[str]] = ()
    left_out: int = 0

    def shortened(self) -> "Table":
        return self._replace(
            rows=self.rows[:_SHOWN_ROWS],
            folded=self.rows[_SHOWN_ROWS:_MOST_ROWS],
            left_out=max(0, len(self.rows) - _MOST_ROWS),
        )


class Division(NamedTuple):
    """A bound and its parts, which add up to it as they are shown."""

    caption: str
    parts: Sequence[tuple[str, str, Decimal]]  # Each has a name, a figure and a share of the bound.
    bound: str


def division(caption: str, totals: dict[str, float], measure: Measure) -> Division:
    """`totals` holds the running total after each part. All but the first are limits, and round up."""
    measured, *limits = totals.values()
    steps = [
        Decimal(0),
        Decimal(measure.estimate(measured)),
        *(rounded_up(each, measure.scale) for each in limits),
    ]
    form, sizes = (
        ".2%" if measure.has_classes else "f",
        [high - low for low, high in itertools.pairwise(steps)],
    )
    parts = [
        (name, f"{size:{form}}", size / (steps[-1] or 1)) for name, size in zip(totals, sizes, strict=True)
    ]
    return Division(caption, parts, f"{steps[-1]:{form}}")


def is_long(rows: int) -> bool:
    """Says whether a shortened table folds some rows away, so that their order matters."""
    return rows > _SHOWN_ROWS


def at_most(bound: float) -> str:
    return f"{rounded_up(bound):.2%}"


def at_least(error_bound: float) -> str:
    """Returns the share that an upper limit on the error leaves right, rounded down."""
    return f"{1 - rounded_up(error_bound):.2%}"


def estimate(error: float | None, measure: Measure = _A_SHARE) -> str:
    if error is None:
        return "untested"
    return f"{error:.2%}" if measure.has_classes else measure.estimate(error)


def count(value: float) -> str:
    """A count of errors has a fraction where the units are groups."""
    return f"{value:,.0f}" if value == round(value) else f"{value:,.2f}"
