"""Expectation propagation with parallel, damped updates. Its ln P is an estimate."""

import contextlib
import math
from pathlib import Path

import numpy as np
from scipy import special

from pacbayes_jax._base.progress import progress_bar
from pacbayes_jax.gp import _tiles
from pacbayes_jax.gp._marginal.cavity_means import settled_means
from pacbayes_jax.gp._marginal.checkpoint import Checkpoint, EpState
from pacbayes_jax.gp._marginal.gaussian import (
    COLUMNS_AT_ONCE,
    NO_PRECISION,
    Approximation,
    Gaussian,
    NotConverged,
    Sites,
    hazard,
    predict,
    with_sites,
)
from pacbayes_jax.gp._marginal.orthant import Orthant

MOST_SWEEPS = 300
_TOLERANCE = 5e-3  # Of each marginal's moments, in its own deviations. ln P errs by its square.
# A smaller problem only supplies a start, so it is solved roughly, and given up early.
_ROUGH_TOLERANCE = 0.1
_MOST_ROUGH_SWEEPS = 20
_SMALLEST_START = 200


def expectation_propagation(
    problem: Orthant, shows_progress: bool, checkpoint_file: Path | None = None
) -> Approximation:
    """Resumes from `checkpoint_file` if that is this problem's, and keeps it up to date."""
    checkpoint = Checkpoint(checkpoint_file, problem)
    state = checkpoint.load() or _start(problem)
    if state.is_warm:
        with contextlib.suppress(NotConverged):
            approximation = _iterate(problem, state, checkpoint, shows_progress)
            if approximation.converged:
                return approximation
            del approximation  # There is no room for two factors.
        state = _cold_start(problem)  # The first examples may be unlike the rest, and mislead.
    return _iterate(problem, state, checkpoint, shows_progress)


def _iterate(
    problem: Orthant, state: EpState, checkpoint: Checkpoint, shows_progress: bool, is_rough: bool = False
) -> Approximation:
    work, counts = problem.new_work(), ~problem.is_repeat  # EP would count a repeated constraint twice.
    with progress_bar(label="EP sweeps", shown=shows_progress, initial=state.sweep - 1) as bar:
        while True:
            checkpoint.save(state)
            sweep, sites, is_warm, damping, last_step, last_value = state
            gaussian = with_sites(problem, sites, work)
            mean, variance = gaussian.cavities()
            if not np.all((variance > 0) & np.isfinite(mean)):
                return Approximation(gaussian, math.nan, sweep, converged=False)
            value = gaussian.log_integral + float(_corrections(mean, variance, sites)[counts].sum())
            wanted = _matching(mean, variance, counts)

            ours, theirs = _marginals(mean, variance, sites), _marginals(mean, variance, wanted)
            step = (theirs[0] - ours[0]) / ours[1]
            mismatch = float(max(np.abs(step).max(), np.abs(np.log(theirs[1] / ours[1])).max()))
            bar.set_postfix_str(f"ln P {value:.2f}", refresh=False)
            bar.update()
            # Many weak sites can each be nearly right while their sum is not, so ln P must settle too.
            is_settled = abs(value - last_value) < damping * (1e-4 + 1e-5 * abs(value))
            converged = mismatch < _ROUGH_TOLERANCE if is_rough else mismatch < _TOLERANCE and is_settled
            if converged or sweep >= (_MOST_ROUGH_SWEEPS if is_rough else MOST_SWEEPS):
                return Approximation(gaussian, value, sweep, converged)
            # Sites that say nearly the same thing overshoot together, and the next step turns back.
            overshot = step @ last_step < -0.6 * (last_step @ last_step)
            damping = damping * 0.6 if overshot else min(1.0, damping * 1.2)
            wanted = _matching(settled_means(gaussian, problem.centre), variance, counts)
            state = EpState(sweep + 1, _between(sites, wanted, damping), is_warm, damping, step, value)


def _start(problem: Orthant) -> EpState:
    """Starts a large problem from about its first half, whose sweeps cost an eighth as much.

    That half is solved here, and never taken from another run, so a result does not depend on what else ran.
    """
    m, spans = len(problem.scale), _tiles.spans(len(problem.scale))
    if len(spans) > 2 or m >= 2 * _SMALLEST_START:
        # Whole tiles need no new compiled code.
        smaller = problem.prefix(spans[len(spans) // 2].start if len(spans) > 2 else m // 2)
        with contextlib.suppress(NotConverged):
            rough = _iterate(smaller, _start(smaller), Checkpoint(None, smaller), False, is_rough=True)
            if rough.converged:
                sites = _extended(problem, rough.gaussian)
                return EpState(1, sites, True, 1.0, np.zeros(m), math.inf)
    return _cold_start(problem)


def _cold_start(problem: Orthant) -> EpState:
    m = len(problem.scale)
    sites = _matching(problem.centre, np.ones(m), ~problem.is_repeat)
    return EpState(1, sites, False, 1.0, np.zeros(m), math.inf)


def _extended(problem: Orthant, known: Gaussian) -> Sites:
    """Returns sites for all the examples, from the cavities that the posterior on the first implies."""
    size, cavities = len(known.kept), [known.cavities()]
    smaller, variances = problem.prefix(size), problem.kernel.diagonal()
    for start in range(size, len(problem.scale), COLUMNS_AT_ONCE):
        new = slice(start, min(start + COLUMNS_AT_ONCE, len(problem.scale)))
        mean, variance = predict(smaller, known, problem.kernel[:size, new], variances[new])
        cavities.append((problem.centre[new] + mean * problem.scale[new], variance * problem.scale[new] ** 2))
    mean, variance = np.concatenate(cavities, axis=1)
    return _matching(mean, variance, ~problem.is_repeat)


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
