"""Fills the page's template in. Whatever a user named stays text, and cannot disturb its neighbours."""

import re
from typing import Any

import jinja2
from markupsafe import Markup, escape

# Controls, marks that turn the direction of writing round, and the bytes of a file's name that are no UTF-8.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT_WORDS = re.compile(rf"{_RIGHT_TO_LEFT}(?:[ \u200c\u200d]*{_RIGHT_TO_LEFT})*")


def rendered(**content: Any) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"prose": _prose, "kind": lambda block: type(block).__name__}
    page = environment.get_template("certificate.html").render(content)
    return _INVISIBLE.sub(lambda found: ascii(found[0]).strip("'"), page).encode()


def _prose(text: str) -> Markup:
    """Isolates names in Arabic or Hebrew, which would otherwise swap the numbers that stand beside them."""
    return Markup(_RIGHT_TO_LEFT_WORDS.sub(r"<bdi>\g<0></bdi>", str(escape(text))))
