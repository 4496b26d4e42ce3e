"""How a user's file is to be read, and what that makes of each of its columns."""

from collections.abc import Sequence
from typing import NamedTuple

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.data._dataset import Targets
from pacbayes_jax.data._tables.headings import POSITION, position, positions


class Reading(NamedTuple):
    """All but the last two are the fields of `data` in a config."""

    label: str = ""
    ignore: str = ""
    categorical: str = ""
    group: str = ""
    header: str = "auto"
    decimal: str = "auto"
    date_order: str = "auto"
    separator: str = ""
    encode: bool = True
    classes: tuple[str, ...] = ()
    targets: Targets = Targets.CLASSES
    rules: int = 2  # Under the first, which some stored runs keep, dates and units stay categories.
    has_text: bool = False  # An encoder follows, so a cell may hold many lines, and a column may stand alone.
    is_new: bool = False  # Each row gets an answer, which is joined to it by position, so empty rows count.

    @property
    def heading(self) -> str:
        """A name that the header holds, if any is known."""
        return "" if POSITION.fullmatch(self.label) else self.label.strip()

    @property
    def mark(self) -> str:
        return {"auto": "", "point": ".", "comma": ","}[self.decimal]

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        """Says of each column whether it is an input, the label, the group or ignored."""
        label = names[position(self.label, names, "data.label")]
        roles = dict.fromkeys(names, "input") | dict.fromkeys(
            chosen(self.ignore, names, "data.ignore"), "ignored"
        )
        if self.group:
            roles[names[position(self.group, names, "data.group")]] = "group"
        if roles[label] == "group":
            raise InputError(
                f"data.group and data.label both name {label!r}. The group is the unit that several rows "
                "come from, such as a patient. Name that column, or leave data.group out."
            )
        return roles | {label: "label"}


def chosen(text: str, names: Sequence[str], field: str) -> list[str]:
    """Returns the columns that a setting lists, by their names or positions."""
    words = [text] if text in names else [word.strip() for word in text.split(",") if word.strip()]
    return [names[index] for index in positions(words, names, field)]


def having(role: str, roles: dict[str, str]) -> list[str]:
    return [name for name in roles if roles[name] == role]
