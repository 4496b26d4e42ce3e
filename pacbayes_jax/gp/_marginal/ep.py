"""Expectation propagation with parallel, damped updates. Its ln P is an estimate."""

import math

import numpy as np
from scipy import special

from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.gp._marginal.gaussian import NO_PRECISION, Approximation, Sites, hazard, with_sites
from pacbayes_jax.gp._marginal.orthant import Orthant

MOST_SWEEPS = 300
_DAMPING = 0.7
_TOLERANCE = 5e-3  # Of each marginal's moments, in its own deviations. ln P errs by its square.


def expectation_propagation(problem: Orthant, shows_progress: bool) -> Approximation:
    m = len(problem.scale)
    work, counts = problem.new_work(), ~problem.is_repeat  # EP would count a repeated constraint twice.
    sites = _matching(np.zeros(m), np.ones(m), counts)
    damping, last_step, last_value = _DAMPING, np.zeros(m), math.inf
    with progress_bar(label="EP sweeps", shown=shows_progress) as bar:
        for sweep in range(1, MOST_SWEEPS + 1):
            gaussian = with_sites(problem, sites, work)
            mean, variance = gaussian.cavities()
            if not np.all((variance > 0) & np.isfinite(mean)):
                return Approximation(gaussian, math.nan, sweep, converged=False)
            value = gaussian.log_integral + float(_corrections(mean, variance, sites)[counts].sum())
            wanted = _matching(mean, variance, counts)

            ours, theirs = _marginals(mean, variance, sites), _marginals(mean, variance, wanted)
            step = (theirs[0] - ours[0]) / ours[1]
            mismatch = max(np.abs(step).max(), np.abs(np.log(theirs[1] / ours[1])).max())
            bar.set_postfix_str(f"ln P {value:.2f}", refresh=False)
            bar.update()
            # Many weak sites can each be nearly right while their sum is not, so ln P must settle too.
            if mismatch < _TOLERANCE and abs(value - last_value) < damping * (1e-4 + 1e-5 * abs(value)):
                return Approximation(gaussian, value, sweep, converged=True)
            # Sites that say nearly the same thing overshoot together, and the next step turns back.
            overshot = step @ last_step < -0.6 * (last_step @ last_step)
            damping = damping * 0.6 if overshot else min(_DAMPING, damping * 1.2)
            sites, last_step, last_value = _between(sites, wanted, damping), step, value
    return Approximation(gaussian, value, MOST_SWEEPS, converged=False)


def _corrections(mean: np.ndarray, variance: np.ndarray, sites: Sites) -> np.ndarray:
    """Returns, for each cavity, ln(its mass above 0 / its integral against the site)."""
    spread = 1 + sites.precision * variance
    log_integral = -(np.log(spread) + sites.precision * (mean - sites.mean) ** 2 / spread) / 2
    return special.log_ndtr(mean / np.sqrt(variance)) - log_integral


def _matching(mean: np.ndarray, variance: np.ndarray, counts: np.ndarray) -> Sites:
    """Returns the sites that give each cavity the mean and variance of its positive part."""
    deviation = np.sqrt(variance)
    z = np.maximum(mean / deviation, -100)  # Further out, the variance below would round to nothing.
    gap = z + hazard(z)
    lost = hazard(z) * gap
    precision = np.where(counts, lost / ((1 - lost) * variance), 0)
    return Sites(np.maximum(precision, NO_PRECISION), deviation * (z + 1 / gap))


def _marginals(mean: np.ndarray, variance: np.ndarray, sites: Sites) -> tuple[np.ndarray, np.ndarray]:
    """Returns the mean and deviation of the product of each cavity and its site."""
    precision = 1 / variance + sites.precision
    return (mean / variance + sites.precision * sites.mean) / precision, 1 / np.sqrt(precision)


def _between(old: Sites, new: Sites, share: float) -> Sites:
    kept, added = (1 - share) * old.precision, share * new.precision
    return Sites(kept + added, (kept * old.mean + added * new.mean) / (kept + added))
