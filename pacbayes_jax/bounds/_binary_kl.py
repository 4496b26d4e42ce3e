"""The KL divergence between two coins, and its inverse."""

import math

# `_binary_kl` is good to about 1e-14. These margins cover that, and its underflow.
_RELATIVE_MARGIN = 1e-12
_ABSOLUTE_MARGIN = 1e-300


def kl_inverse(q: float, c: float) -> float:
    """The largest p with kl(q || p) <= c, rounded up: never below the exact root.

    kl(q || p) = q ln(q / p) + (1 - q) ln((1 - q) / (1 - p)).

    Raises:
        ValueError: if q is outside [0, 1], or c is negative or NaN.
    """
    q, c = float(q), float(c)
    if not 0 <= q <= 1:
        raise ValueError(f"q must lie in [0, 1], got {q}")
    if not c >= 0:
        raise ValueError(f"c must be at least 0, got {c}")
    if c == 0:
        return q
    surely_above = c * (1 + _RELATIVE_MARGIN) + _ABSOLUTE_MARGIN
    low, high = q, 1.0
    while low < (middle := (low + high) / 2) < high:
        if _binary_kl(q, middle) > surely_above:
            high = middle
        else:
            low = middle
    return high


def _binary_kl(q: float, p: float) -> float:
    """kl(q || p) for q < p < 1, as two non-negative terms, so that nothing cancels when p is near q."""
    return _poisson_kl(q, p, p - q) + _poisson_kl(1 - q, 1 - p, q - p)


def _poisson_kl(a: float, b: float, gap: float) -> float:
    """a ln(a / b) + gap, where gap = b - a is given because 1 - q and 1 - p have lost its digits."""
    if abs(gap) < a / 4:
        u = gap / a
        return a * math.fsum((-u) ** k / k for k in range(2, 32))
    if a <= b * 1e-30:  # b / a could overflow, and the logarithm's term is below the margin.
        return gap
    return gap - a * math.log(b / a)
