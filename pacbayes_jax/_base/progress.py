"""Progress bars, on standard error."""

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
