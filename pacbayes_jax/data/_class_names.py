"""Finds a class by its name, however a user or a program has spelt that."""

import unicodedata
from collections.abc import Sequence

POSITIVE = ("1", "true", "yes", "positive")  # The usual names of the positive one of two classes.


def class_number(name: str, classes: Sequence[str]) -> int | None:
    """Finds a class however a program has spelt it: 1.0 and True are 1, and letter case counts last."""

    def meaning(text: str) -> object:
        word = unicodedata.normalize("NFC", text).strip().casefold()
        try:
            return float({"false": "0", "true": "1"}.get(word, word).replace(",", "."))
        except ValueError:
            return word if len(word) > 1 else text  # Single letters are often codes, in which case matters.

    if name in classes:
        return classes.index(name)
    return next((index for index, each in enumerate(classes) if meaning(each) == meaning(name)), None)


def usual_positive(classes: Sequence[str]) -> int | None:
    named = [index for index, name in enumerate(classes) if name.casefold() in POSITIVE]
    return named[0] if len(classes) == 2 and len(named) == 1 else None
