"""Picks a network's arrays by regular expressions on their names."""

import re
from collections.abc import Sequence

from pacbayes_jax._base.errors import InputError


def matching(pattern: str, names: Sequence[str], setting: str = "trainable") -> tuple[str, ...]:
    try:
        found = tuple(name for name in names if re.search(pattern, name))
    except re.error as error:
        raise InputError(f"{setting} is {pattern!r}, which is no regular expression: {error}.") from error
    if not found:
        listed = ", ".join(names)
        raise InputError(f"{setting} is {pattern!r}, which matches no parameter. They are: {listed}.")
    return found


def scale_factors(rules: str, names: Sequence[str]) -> dict[str, float]:
    """Returns each random array's factor on the prior's scale. The last rule that matches wins."""
    factors = dict.fromkeys(names, 1.0)
    for rule in rules.split():
        pattern, equals, number = rule.rpartition("=")
        try:
            factor = float(number if equals else "")
        except ValueError:
            factor = -1
        if not (factor == 0 or 1e-6 <= factor <= 1e6):
            raise InputError(
                f"prior.scale_factors has {rule!r}. Write PATTERN=FACTOR, with spaces between rules, and "
                "a factor of 0 or from 1e-06 to 1e+06."
            )
        factors |= dict.fromkeys(matching(pattern, names, "A pattern of prior.scale_factors"), factor)
    if not any(factors.values()):
        raise InputError("prior.scale_factors leaves no parameter random. Give one a factor above 0.")
    return {name: factor for name, factor in factors.items() if factor}
