"""Dates and times as people write them, as days since 1970. A cell's value depends on no other cell."""

import contextlib
import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._texts import as_numpy, by_value

# The orders of day and month that a column may have. "auto" takes a date only if that does not matter.
ORDERS = {"auto": ("%d %m", "%m %d"), "day_first": ("%d %m",), "month_first": ("%m %d",)}

_MOMENT = (
    r"(?i)^(?P<day>.*?)(?:(?:^|T|,? +\+?)(?P<hours>\d\d?):(?P<minutes>[0-5]\d)"
    r"(?::(?P<seconds>\d\d(?:\.\d+)?))?\pZ?(?P<half>[ap]m)? ?"
    r"(?:Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<zone_hours>\d\d):?(?P<zone_minutes>\d\d)?)?)?$"
)
_MAY_BE_A_MOMENT = re.compile(r"(?i)\d[-/:]\d|\d\. ?\d+\. ?\d|[a-z]{3}.*\d\d|\d days?")
# Version numbers such as 1.2.10 are no dates.
_NUMERIC_DAY = re.compile(
    r"\d+([-/])\d+\1\d+|\d\d?\. ?\d\d?\. ?\d{4}|(?:\d\d){1,2}\.\d\d\.\d\d|\d{4}[-/]\d\d"
)
_WEEKDAY_OR_ORDINAL = re.compile(r"(?i)^(?:mon|tue|wed|thu|fri|sat|sun)\w*|(?<=\d)(?:st|nd|rd|th)\b")
_AFTER_THE_THIRD_LETTER = re.compile(r"(?i)(?<=[a-z]{3})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)\b")
_WITH_MONTH_NAME = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y", "%d%b%Y", "%b %Y")


def days(texts: pa.Array, order: str) -> np.ndarray:
    """Returns NaN for a text that is no date or time, or that the `order` leaves in doubt."""
    parts = pc.extract_regex(texts, _MOMENT)
    hours, minutes, seconds, zone_hours, zone_minutes = (
        np.nan_to_num(numerals.values(parts.field(name), "."))
        for name in ("hours", "minutes", "seconds", "zone_hours", "zone_minutes")
    )
    half, sign = (as_numpy(pc.ascii_lower(parts.field(name))) for name in ("half", "sign"))
    hours = np.where(half == "", hours, hours % 12 + 12 * (half == "pm"))
    zone = np.where(sign == "-", -60, 60) * (60 * zone_hours + zone_minutes)
    whole = by_value(lambda text: _day(text, order), parts.field("day"), float)
    found = whole + (3600 * hours + 60 * minutes + seconds - zone) / 86400
    return np.where(as_numpy(parts.is_valid()) & ~numerals.is_missing(texts), found, np.nan)


def _day(text: str, order: str) -> float:
    if span := re.fullmatch(r"(-?\d+) days?,?|", text):  # A time of day alone, or a span of time.
        return float(span[1] or 0)
    if len(text) > 40:
        return np.nan
    words = _AFTER_THE_THIRD_LETTER.sub("", _WEEKDAY_OR_ORDINAL.sub("", text))
    words = re.sub(r"[-/.,\s]+", " ", words).strip()
    formats: tuple[str, ...] = _WITH_MONTH_NAME
    if _NUMERIC_DAY.fullmatch(text):
        formats = (
            "%Y %m %d",
            "%Y %m",
            *(f"{each} {year}" for each in ORDERS[order] for year in ("%Y", "%y")),
        )
    readings = set()
    for each in formats:
        with contextlib.suppress(ValueError):
            readings.add((datetime.datetime.strptime(words, each) - datetime.datetime(1970, 1, 1)).days)
    return readings.pop() if len(readings) == 1 else np.nan


def fitting_orders(texts: pa.Array) -> list[str]:
    """Lists the orders in which every text is a date or time. "auto" stands for any."""
    if not (len(texts) and _MAY_BE_A_MOMENT.search(texts[0].as_py()[:80])):
        return []  # Nearly every other column is ruled out here, to save time.
    fitting = [order for order in ORDERS if _reads_all(texts[:5], order) and _reads_all(texts, order)]
    if "auto" in fitting and len(fitting) != 2:
        return ["auto"]
    return [order for order in fitting if order != "auto"]


def _reads_all(texts: pa.Array, order: str) -> bool:
    return not np.isnan(days(texts, order)).any()
