"""Checks a function-space run, by computing its kernel and ln P again."""

import secrets

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.function_space.evidence import KernelEvidence
from pacbayes_jax._methods.function_space.preparing import KernelProblem, kernel_for
from pacbayes_jax._methods.function_space.running import workspace_of
from pacbayes_jax.bounds._realizable import function_space_bound
from pacbayes_jax.gp import _learnt_prior
from pacbayes_jax.gp._kernels.gram import Kernel
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.models._initialisers import DRAWINGS

_NOISY_SHORTFALL = 3.0  # Particles that end more nats than this below EP are too noisy to refute a limit.


def checked(problem: KernelProblem) -> KernelEvidence:
    """Returns the stated evidence, once it has been confirmed."""
    evidence = problem.finished and problem.finished.evidence
    assert isinstance(evidence, KernelEvidence)
    stated, process, audit, size = evidence.certificate, problem.method.gp, problem.audit, problem.prior_size
    audit.require(process.method == "smc", "The result is called rigorous, but its method is not smc.")
    m = len(problem.train.x) - size
    expected = function_space_bound(
        stated.log_estimate, m, rigorous=True, is_learnt=size > 0, **problem.levels
    )
    audit.require_equal(
        stated, {"prior_size": size, "jitter": process.jitter, "likelihood": process.likelihood}, "result"
    )
    audit.require_equal(stated, expected, "result")
    audit.passed.append("The arithmetic gives the stated bound.")

    problem.check_memory()
    limit, doubts = stated.log_marginal, []
    for drawing in DRAWINGS[:1] if evidence.knows_drawing or not stated.draws else DRAWINGS:
        fresh, by_ep = _fresh_estimates(problem, kernel_for(problem.settings, problem.train.x, drawing))
        if limit <= fresh:
            break
        if max(limit, fresh + _NOISY_SHORTFALL) <= by_ep:
            doubts.append(f"Fresh particles put ln P at {fresh:,.1f}, and EP puts it at {by_ep:,.1f}.")
    if doubts and limit > fresh:
        raise InputError(
            f"The run could be neither confirmed nor refuted. {doubts[0]} The stated lower limit of "
            f"{limit:,.1f} lies between them, and the particles are too noisy on this kernel to decide. A "
            "run with more draws, jitter or particles is easier to check."
        )
    # An unbiased estimate gives no upper limit on ln P, so this check has no stated level.
    found = f"Fresh particles put ln P at {fresh:,.1f}"
    stated_limit = f"the stated lower limit of {limit:,.1f}"
    audit.require(limit <= fresh, f"{found}, below {stated_limit}.")
    learnt = f"The prior was learnt again, on its {size:,} examples alone. " if size else ""
    audit.passed.append(f"{learnt}{found}, above {stated_limit}.")
    return evidence


def _fresh_estimates(problem: KernelProblem, kernel: Kernel) -> tuple[float, float]:
    """Estimates ln P with new particles, and by EP. Its matrices are freed before the next kernel's."""
    workspace, process, (x, labels) = workspace_of(problem), problem.method.gp, problem.train
    gram, progress = kernel.gram(x, x[:0], workspace), workspace.shows_progress
    orthant = _learnt_prior.problem_of(
        gram, labels, problem.prior_size, process.likelihood, process.jitter, progress
    ).orthant
    guide = methods.approximate(orthant, "smc", progress)
    fresh = methods.unbiased(guide, max(process.particles, methods.PARTICLES), secrets.randbits(32), progress)
    return fresh, guide.log_marginal
