"""Says whether a user's code is the code that was certified, from the signatures of `_behaviour`."""

import enum
from collections.abc import Mapping
from typing import Any

import numpy as np


class Match(enum.Enum):
    SAME = enum.auto()
    EDITED = enum.auto()  # It is other code, which the probes cannot tell from the original.
    DIFFERENT = enum.auto()


def compare(stored: Mapping[str, Any], found: Mapping[str, Any], rounding: float) -> Match:
    """Operations can be compared only if the same libraries traced them. Outputs always can."""
    then, now = np.array(stored["outputs"]), np.array(found["outputs"])
    noise = np.array(stored["noise_quartiles"])
    is_comparable = stored["traced_by"] == found["traced_by"]
    is_edited = is_comparable and stored["operations"] != found["operations"]
    if then.shape != now.shape or (
        noise.size and not np.allclose(noise, found["noise_quartiles"], rtol=0, atol=0.05 * np.ptp(noise))
    ):
        return Match.DIFFERENT
    sizes = np.maximum(np.abs(then).max(axis=1), np.median(np.abs(then)))
    changed = np.count_nonzero(np.abs(now - then).max(axis=1) > max(1e-3, 2 * rounding) * sizes)
    # On another processor, rounding may tip a discrete choice inside the model for a probe or two.
    if changed > (0 if is_edited else len(then) // 8):
        return Match.DIFFERENT
    return Match.EDITED if is_edited or (changed and not is_comparable) else Match.SAME
