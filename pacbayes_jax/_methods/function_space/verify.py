"""Checks a function-space run, by computing its kernel and repeating its particles."""

import secrets

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._methods.audit import OTHER_PROCESSOR
from pacbayes_jax._methods.function_space.evidence import KernelEvidence
from pacbayes_jax._methods.function_space.predicting import stored_posterior
from pacbayes_jax._methods.function_space.preparing import (
    KernelProblem,
    as_inputs,
    inference_of,
    kernel_for,
    workspace_of,
)
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax.gp._certificate import KernelCertificate, restated
from pacbayes_jax.gp._kernels.gram import Kernel
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.gp._posterior import Node, Posterior
from pacbayes_jax.gp._predictor import is_same_kernel, kernel_signature
from pacbayes_jax.gp._solving import solved
from pacbayes_jax.gp._tree import is_tree
from pacbayes_jax.models._initialisers import DRAWINGS

_NOISY_SHORTFALL = 3.0  # Particles that end more nats than this below EP are too noisy to refute a limit.
_SAME_RUN = 1e-9  # In nats. Particles that went another way never end this close.
_ROUNDED_RUN = 1e-3  # In nats. How far another processor may move ln Z, with the same particles.
_SAME_VALUE = 1e-6  # Of the prior's deviation.


def checked(problem: KernelProblem, arrays: Arrays) -> KernelEvidence:
    """Returns the stated evidence, once it has been confirmed."""
    evidence = problem.finished and problem.finished.evidence
    assert isinstance(evidence, KernelEvidence)
    stated, process, audit, size = evidence.certificate, problem.method.gp, problem.audit, problem.prior_size
    audit.require(process.method == "smc", "The result is called rigorous, but its method is not smc.")
    sizes = {"m": len(problem.train.x) - size, "prior_size": size, "num_classes": problem.classes}
    noise = {"jitter": process.jitter, "likelihood": process.likelihood}
    audit.require_equal(stated, restated(stated, **sizes, **noise, **problem.levels), "result")
    audit.passed.append("The arithmetic gives the stated bound.")

    problem.check_memory()
    if stated.posterior_bound is None:
        _check_limit(problem, evidence)
    elif not _repeats(problem, stated, arrays):
        _check_limit(problem, evidence)
        raise InputError(
            "The particle could be neither confirmed nor refuted. Fresh particles support Theorem 1's bound, "
            "but the run's own went another way here, as another processor's rounding can make them. Verify "
            "it on the kind of machine that made it, or compute the bound again on this one."
        )
    if size:
        audit.passed.append(f"The prior was learnt again, on its {size:,} examples alone.")
    return evidence


def _repeats(problem: KernelProblem, stated: KernelCertificate, arrays: Arrays) -> bool:
    """Runs SMC again from the stored sites, with no EP on the bound examples. False means undecided."""
    audit, stored, labels = problem.audit, stored_posterior(stated, arrays), problem.train.y
    audit.require(np.array_equal(stored.labels, labels), "The stored labels are not those of the data.")
    audit.require(is_tree(stored.tree, problem.classes), "The stored tree is no tree of the classes.")
    for node in stored.nodes:
        is_sound = np.all(node.precision > 0) and np.isfinite(np.concatenate(node)).all()
        audit.require(is_sound, "The stored sites are no Gaussians.")
        audit.require(np.all(node.particle > -_SAME_VALUE), "The stored particle misfits a bound example.")

    # An encoder's features are rounded differently in each batch, which would steer the particles elsewhere.
    examples, has_encoder = arrays["examples"], problem.splits.encoder is not None
    is_data = examples.shape == problem.examples.shape and _are_close(
        examples, problem.examples, OTHER_PROCESSOR * np.abs(problem.examples).max() * has_encoder
    )
    audit.require(is_data or has_encoder, "The stored examples are not those of the data.")
    if not is_data:
        return False
    x, workspace = as_inputs(examples), workspace_of(problem.settings)
    matrix = problem.kernel.gram(x, x[:0], workspace).train
    inference = inference_of(problem.settings)
    again = solved(matrix, labels, problem.classes, inference, workspace.shows_progress, repeating=stored)
    gap = abs(again.log_estimate - stated.log_estimate)
    if not _is_same(again.posterior, stored):
        audit.require(gap > _SAME_RUN, "The stored function is not the one that the run's particles give.")
        return False
    audit.require(
        gap < _ROUNDED_RUN,
        f"The run's particles put ln P at {again.log_estimate:,.3f}, and not at {stated.log_estimate:,.3f}.",
    )
    audit.require(
        is_same_kernel(kernel_signature(matrix), arrays["kernel_signature"]),
        "The stored signature is not the kernel's.",
    )
    audit.passed.append(
        f"The particles were drawn again from the seed, and gave the stated ln P of "
        f"{again.log_estimate:,.1f} and the stored function, which fits all {stated.m:,} bound examples."
    )
    return True


def _is_same(found: Posterior, stored: Posterior) -> bool:
    def is_same_node(ours: Node, theirs: Node) -> bool:
        return (
            list(map(len, ours)) == list(map(len, theirs))
            and np.allclose(np.array(ours[:3]), np.array(theirs[:3]), rtol=OTHER_PROCESSOR, atol=0)
            and _are_close(ours.particle, theirs.particle, _SAME_VALUE)
        )

    return np.array_equal(found.tree, stored.tree) and all(map(is_same_node, found.nodes, stored.nodes))


def _are_close(ours: np.ndarray, theirs: np.ndarray, tolerance: float) -> bool:
    return np.array_equal(ours, theirs) or bool(np.abs(ours - 1.0 * theirs).max() <= tolerance)


def _check_limit(problem: KernelProblem, evidence: KernelEvidence) -> None:
    """Sets Theorem 1's lower limit on ln P against fresh particles."""
    limit, doubts = evidence.certificate.log_marginal, []
    for drawing in DRAWINGS[:1] if evidence.knows_drawing or not evidence.certificate.draws else DRAWINGS:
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
    problem.audit.require(limit <= fresh, f"{found}, below {stated_limit}.")
    problem.audit.passed.append(f"{found}, above {stated_limit}.")


def _fresh_estimates(problem: KernelProblem, kernel: Kernel) -> tuple[float, float]:
    """Estimates ln P with new particles, and by EP. Its matrices are freed before the next kernel's."""
    workspace, (x, labels) = workspace_of(problem.settings), problem.train
    particles = max(problem.method.gp.particles, methods.PARTICLES)
    inference = inference_of(problem.settings)._replace(particles=particles, seed=secrets.randbits(32))
    matrix = kernel.gram(x, x[:0], workspace).train
    found = solved(matrix, labels, problem.classes, inference, workspace.shows_progress)
    return found.log_estimate, found.log_approximation
