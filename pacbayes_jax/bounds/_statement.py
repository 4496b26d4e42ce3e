"""A bound with everything that qualifies it. Bounds are shown rounded up, and confidences rounded down."""

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

LOW_CONFIDENCE = 0.9  # Anything less is pointed out.


@dataclass(frozen=True, repr=False)
class Statement:
    """What a result guarantees. Printing it gives the whole statement in plain words.

    Attributes:
        name: The kind of bound, such as "risk certificate".
        bound: The upper limit on the predictor's error, or on its mean `loss` in that loss's own units.
        predictor: The predictor that it covers: "stochastic", "network" (the run's fixed network),
            "given" (one that you already had), "prior mean", "mean", "particle" or "posterior draw".
        deltas: The chances of failure, which add up. There are none if the figure is only an estimate.
        claim: The statement itself, as it goes on after "With probability at least ...".
        assumptions: What it assumes beyond independent examples, in whole sentences.
        notes: The warnings and the search that bear on it, in whole sentences.
        detail: The terms that the bound is made of, laid out for printing.
        pays_for_search: False if it was chosen by a search that no correction makes up for.
        loss: What is bounded, in words. It is empty for the share of examples that are misclassified.
        scale: The largest value that the loss can take.
        terms: The numbers behind the bound, in a few words.
        test_error: The same predictor's error on the test examples, which is an estimate, or None.
    """

    name: str
    bound: float
    predictor: str
    deltas: tuple[float, ...]
    claim: str
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    detail: str = ""
    pays_for_search: bool = True
    loss: str = ""
    scale: float = 1.0
    terms: str = ""
    test_error: float | None = None

    @property
    def confidence(self) -> float | None:
        """The probability with which the bound holds, or None if it is no guarantee."""
        return float(_left_by(self.deltas)) if self.deltas and self.pays_for_search else None

    def __repr__(self) -> str:
        return in_words([self])

    def _repr_html_(self) -> str:
        return as_html([self])


def in_words(statements: Sequence[Statement]) -> str:
    """Prints statements about the same examples, followed by the qualifications that they share."""
    sections = []
    for each in leading_with_network(statements):
        sections += [title(each), paragraph(sentence(each)), each.detail]
    return "\n\n".join(filter(None, [*sections, *map(paragraph, qualifications(statements))]))


def as_html(statements: Sequence[Statement]) -> str:
    parts = []
    for each in leading_with_network(statements):
        parts += [("h4", title(each)), ("p", sentence(each)), ("pre", each.detail)]
    parts += [("p", line) for line in qualifications(statements)]
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for tag, text in parts if text)


def leading_with_network(statements: Iterable[Statement]) -> list[Statement]:
    """Puts first what a reader is most likely to rely on."""
    return sorted(statements, key=lambda each: each.predictor != "network")


def qualifications(statements: Iterable[Statement]) -> list[str]:
    listed = list(statements)
    assumptions = [text for each in listed for text in each.assumptions]
    return labelled(assumptions, [text for each in listed for text in each.notes])


def labelled(assumptions: Iterable[str], notes: Iterable[str]) -> list[str]:
    lines = [*(f"Assumption: {text}" for text in assumptions), *(f"Note: {text}" for text in notes)]
    return list(dict.fromkeys(lines))


def rounded_up(bound: float, scale: float = 1.0) -> Decimal:
    return Decimal(repr(bound)).quantize(Decimal(1).scaleb(-decimals(scale)), ROUND_CEILING, Context(prec=99))


def decimals(scale: float) -> int:
    """Returns how many decimals to show of a loss that is at most `scale`."""
    return max(0, 4 - math.floor(math.log10(scale)))


def percentage(*deltas: float) -> str:
    """Returns the confidence that these chances of failure leave."""
    rounded = min((100 * _left_by(deltas)).quantize(Decimal("1e-8"), ROUND_FLOOR), Decimal("99.99999999"))
    return f"{rounded.normalize():f}%"


def guessing_notes(name: str, bound: float, guessing: float) -> tuple[str, ...]:
    """Warns of a bound that is no lower than the error of always answering the commonest class."""
    note = f"The {name} does NOT beat always guessing the commonest class, which errs on {guessing:.2%}."
    return (note,) if bound >= guessing else ()


def paragraph(text: str, indent: int = 0) -> str:
    filled = textwrap.fill(text, width=100 - indent, break_on_hyphens=False, break_long_words=False)
    return textwrap.indent(filled, " " * indent)


def _left_by(deltas: Iterable[float]) -> Decimal:
    """Reads 15 digits of each, since the rest is the error of a float sum such as 0.05 + 0.01."""
    return Decimal(1) - sum(Decimal(f"{delta:.15g}") for delta in deltas)


def title(statement: Statement) -> str:
    name = statement.name[0].upper() + statement.name[1:]
    doubt = "" if statement.pays_for_search else " (NOT GUARANTEED)"
    return f"{name}{doubt}: {rounded_up(statement.bound, statement.scale):f}"


def sentence(statement: Statement) -> str:
    if not statement.deltas:
        return statement.claim
    return f"With probability at least {percentage(*statement.deltas)}, {statement.claim}"
