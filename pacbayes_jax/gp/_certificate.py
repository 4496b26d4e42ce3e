"""What a function-space bound states, from the numbers that were computed."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.bounds._realizable import (
    FunctionSpaceBound,
    function_space_bound,
    log_trees,
    particle_bound,
)
from pacbayes_jax.gp._kernels.gram import Gram
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._posterior import errors_on_tests
from pacbayes_jax.gp._solving import Solution

Predict = Callable[[Any, str, int | None], np.ndarray]


@dataclasses.dataclass(frozen=True)
class KernelCertificate(FunctionSpaceBound):
    """The function-space bound, how it was computed, and some estimates that are no part of it.

    Attributes:
        bound: The upper limit on the error of `predict`. Where `posterior_bound` is None, no predictor was
            kept, and this is Theorem 1's limit instead.
        rigorous: Whether the bound holds with probability 1 - delta - gamma - delta_mc. If not, it is an
            estimate. `certify` always gives a rigorous one.
        m: The number of examples, without those that learnt the prior.
        log_marginal: The value of ln P that Theorem 1 used. In a rigorous bound it is a lower limit.
        log_estimate: The estimate of ln P that the method returned.
        delta: The chance of an unlucky sample.
        gamma: The chance of an unlucky draw from the posterior.
        delta_mc: The chance of an unlucky estimate of ln P.
        num_priors: The number of kernels, settings or seeds that the bound pays for.
        method: How ln P was computed: "smc", "ep" or "laplace".
        likelihood: "step" or "probit".
        jitter: The noise's variance, as a multiple of each K(x, x).
        converged: Whether expectation propagation (EP), or Laplace's method, converged.
        iterations: The number of iterations that it took, at the slowest node of the classes' tree.
        log_approximation: Its estimate of ln P.
        draws: The number of weight draws of a sampled kernel, or None for any other.
        sampling_error: The relative standard error of a sampled kernel, or None for any other.
        test_error: The expected error on the test examples of what `bound` covers, or None without any.
        mean_test_error: The same for the sign of the posterior's mean, which no bound covers.
        assumptions: What the bound assumes beyond independent examples, in whole sentences.
        notes: The warnings that bear on it, in whole sentences.
        prior_size: The number of examples that learnt the prior.
        num_classes: The number of classes.
        posterior_bound: The paper's Theorem 1, a separate statement on an exact draw from the posterior.
        posterior_test_error: The estimated test error of such draws.
    """

    method: str
    likelihood: str
    jitter: float
    converged: bool
    iterations: int
    log_approximation: float
    draws: int | None
    sampling_error: float | None
    test_error: float | None
    mean_test_error: float | None
    assumptions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    prior_size: int = 0
    num_classes: int = 2
    posterior_bound: float | None = None
    posterior_test_error: float | None = None

    def predict(self, x: Any, *, predictor: str = "particle", seed: int | None = None) -> np.ndarray:
        """Labels new examples. The first call factorises the kernel's matrix again, and keeps the factors.

        Args:
            x: A batch of examples like those that were certified. A DataFrame's columns are matched by name.
            predictor: "particle" draws afresh for each example, given the particle, and is what `bound`
                covers. "mean" is the sign of the posterior's mean, which errs less but is not certified.
            seed: Makes the draws repeatable. Calls with one seed share their draws, so leave it out when you
                label examples one call at a time.

        Returns:
            For each example, a label like those of `y`.
        """
        if "_predict" not in vars(self):
            raise InputError(
                "This certificate holds only numbers. The one that gp.certify returns can predict, unless it "
                "was given a matrix in place of a kernel. For a folder, use pacbayes_jax.load(dir).predict."
            )
        return vars(self)["_predict"](x, predictor, seed)

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the numbers alone, since a kernel may be any code."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(self)}


def predicting(certificate: KernelCertificate, predict: Predict) -> KernelCertificate:
    """The predictor is no field, so a certificate still compares, prints and converts as its numbers."""
    vars(certificate)["_predict"] = predict
    return certificate


def certificate_from(
    gram: Gram, solution: Solution, test_labels: np.ndarray, inference: Inference, levels: dict[str, Any]
) -> KernelCertificate:
    posterior, has_particle = solution.posterior, inference.method == "smc"
    size, classes = posterior.prior_size, posterior.tree.shape[1]
    of_draws, of_mean = errors_on_tests(gram, posterior, test_labels, of_particle=False)
    m = len(posterior.labels) - size
    return KernelCertificate(
        **_bounds(solution.log_estimate, m, size, classes, has_particle, has_particle, levels),
        prior_size=size,
        num_classes=classes,
        method=inference.method,
        likelihood=inference.likelihood,
        jitter=inference.jitter,
        converged=solution.converged,
        iterations=solution.iterations,
        log_approximation=solution.log_approximation,
        draws=gram.draws,
        sampling_error=gram.sampling_error,
        test_error=errors_on_tests(gram, posterior, test_labels, True)[0] if has_particle else of_draws,
        mean_test_error=of_mean,
        posterior_test_error=of_draws if has_particle else None,
    )


def restated(found: KernelCertificate, **changes: Any) -> KernelCertificate:
    """Works the bounds out again, with some of the numbers that they follow from changed."""
    found = dataclasses.replace(found, **changes)
    levels = {name: getattr(found, name) for name in ("delta", "gamma", "delta_mc", "num_priors")}
    sizes, has_particle = (found.m, found.prior_size, found.num_classes), found.posterior_bound is not None
    return dataclasses.replace(
        found, **_bounds(found.log_estimate, *sizes, found.rigorous, has_particle, levels)
    )


def _bounds(
    log_estimate: float,
    m: int,
    prior_size: int,
    classes: int,
    rigorous: bool,
    has_particle: bool,
    levels: dict[str, Any],
) -> dict[str, Any]:
    tree_nats = 0.0 if prior_size else log_trees(classes)  # The prior's own examples choose for free.
    theorem = function_space_bound(
        log_estimate, m, rigorous=rigorous, is_learnt=prior_size > 0, tree_nats=tree_nats, **levels
    )
    if not has_particle:
        return dataclasses.asdict(theorem)
    bound = particle_bound(log_estimate, m, tree_nats=tree_nats, **levels)
    return dataclasses.asdict(theorem) | {"bound": bound, "posterior_bound": theorem.bound}
