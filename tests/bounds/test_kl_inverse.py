import math
import subprocess
import sys

import mpmath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pacbayes_jax.bounds import kl_inverse

RATES = st.one_of(
    st.floats(0, 1),
    st.floats(-300, 0).map(lambda exponent: 10**exponent),
    st.floats(-16, 0).map(lambda exponent: 1 - 10**exponent),
)
BUDGETS = st.one_of(
    st.floats(0, 5), st.floats(-40, 3).map(lambda exponent: 10**exponent), st.floats(min_value=0)
)


def exact_kl(q, p):
    with mpmath.workdps(700):  # Enough to subtract the smallest float from 1.
        q, p = mpmath.mpf(q), mpmath.mpf(p)
        return (q * mpmath.log(q / p) if q else 0) + (1 - q) * mpmath.log((1 - q) / (1 - p))


def assert_just_above_the_root(q, c):
    p = kl_inverse(q, c)
    assert q <= p <= 1
    # kl(q || .) increases on [q, 1], so these place the exact root between `lower` and p.
    assert p in (1, q) or exact_kl(q, p) >= c
    assert p > q or c == 0 or q == 1
    lower = p * (1 - 1e-11) - 1e-290
    assert lower <= q or exact_kl(q, lower) <= c


@settings(max_examples=1500)
@given(RATES, BUDGETS)
def test_is_never_below_the_root_and_close_to_it(q, c):
    assert_just_above_the_root(q, c)


@pytest.mark.parametrize("q", [0, 5e-324, 1e-300, 1e-9, 0.014, 0.5, 1 - 1e-9, 1 - 2**-53, 1])
@pytest.mark.parametrize("c", [0, 5e-324, 1e-30, 1e-12, 0.1, 36, 1e300, math.inf])
def test_edges(q, c):
    assert_just_above_the_root(q, c)


def test_closed_forms():
    assert kl_inverse(0, 0.3) == pytest.approx(-math.expm1(-0.3), rel=1e-11)
    assert kl_inverse(0.5, 0.2) == pytest.approx((1 + math.sqrt(-math.expm1(-0.4))) / 2, rel=1e-11)
    assert kl_inverse(0.25, 0) == 0.25
    assert kl_inverse(0.25, 1e9) == 1


@pytest.mark.parametrize(("q", "c"), [(-0.1, 1), (1.1, 1), (math.nan, 1), (0.5, -1e-9), (0.5, math.nan)])
def test_refuses_values_out_of_range(q, c):
    with pytest.raises(ValueError, match="must"):
        kl_inverse(q, c)


def test_imports_without_jax():
    code = "import sys, pacbayes_jax.bounds; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
