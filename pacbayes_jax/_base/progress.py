"""Progress bars, on standard error, and lengths of time in words."""

import sys
from typing import Any

from tqdm import tqdm


def progress_bar(iterable: Any = None, *, label: str, shown: bool, **options: Any) -> tqdm:
    """Redraws rarely when standard error is a log file."""
    interval = 0.2 if sys.stderr.isatty() else 15
    layout = "{l_bar}{bar}| {n_fmt}/{total_fmt} [{elapsed}, {remaining} left{postfix}]"
    if iterable is None and "total" not in options:
        layout = "{desc}: {n_fmt} [{elapsed}{postfix}]"
    return tqdm(
        iterable,
        desc=label,
        disable=not shown,
        mininterval=interval,
        maxinterval=4 * interval,
        miniters=1,
        bar_format=layout,
        **options,
    )


def duration(seconds: float) -> str:
    for unit, length in (("days", 86_400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
