"""What each search for dependence reports."""

from typing import NamedTuple


class Sign(NamedTuple):
    """The evidence in sentences, whether it `stops` the run or is only noted, and the column at fault."""

    text: str
    stops: bool
    column: str = ""
