"""What certificate.html is made of. Every string here is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from pacbayes_jax.bounds._statement import rounded_up

_SHOWN_ROWS = 30
_MOST_ROWS = 1000

# A string, which is a paragraph, or a NamedTuple for which the template has a macro of the same name.
Block = Any


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class Predictor(NamedTuple):
    """What a statement covers, for a reader who is no expert."""

    name: str
    description: str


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
    parts: Sequence[tuple[str, Decimal]]
    bound: Decimal


def division(caption: str, totals: dict[str, float]) -> Division:
    """`totals` holds the running total after each part. All but the first are limits, and round up."""
    measured, *limits = totals.values()
    steps = [Decimal(0), round(Decimal(measured), 4), *map(rounded_up, limits)]
    return Division(caption, [(name, steps[i + 1] - steps[i]) for i, name in enumerate(totals)], steps[-1])


def is_long(rows: int) -> bool:
    """Says whether a shortened table folds some rows away, so that their order matters."""
    return rows > _SHOWN_ROWS


def at_most(bound: float) -> str:
    return f"{rounded_up(bound):.2%}"


def at_least(error_bound: float) -> str:
    """Returns the share that an upper limit on the error leaves right, rounded down."""
    return f"{1 - rounded_up(error_bound):.2%}"


def estimate(share: float | None) -> str:
    return "untested" if share is None else f"{share:.2%}"


def count(value: float) -> str:
    """A count of errors has a fraction where the units are groups."""
    return f"{value:,.0f}" if value == round(value) else f"{value:,.2f}"
