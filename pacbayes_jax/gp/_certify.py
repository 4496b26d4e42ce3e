"""Computes the function-space bound from a kernel and labelled examples."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from pacbayes_jax._base.compiling import forget_old_traces
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.paths import local_path
from pacbayes_jax.bounds._realizable import FunctionSpaceBound, check_levels, function_space_bound
from pacbayes_jax.bounds._statement import guessing_notes
from pacbayes_jax.data import _arrays as arrays
from pacbayes_jax.data import _cautions as cautions
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.data._dependence import independence, signs_in
from pacbayes_jax.data._tables.frames import index_columns
from pacbayes_jax.data._tables.headings import with_columns
from pacbayes_jax.gp import _learnt_prior, _memory
from pacbayes_jax.gp._kernels.cache import example_digests
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Gram, Workspace
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.gp._marginal.gaussian import Gaussian, predict
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._marginal.orthant import JITTER, Conflict, signs


@dataclasses.dataclass(frozen=True)
class KernelCertificate(FunctionSpaceBound):
    """The function-space bound, how it was computed, and some estimates that are no part of it.

    Attributes:
        bound: The upper limit on the error of one function drawn from the posterior.
        rigorous: Whether the bound holds with probability 1 - delta - gamma - delta_mc. If not, it is an
            estimate. `certify` always gives a rigorous one.
        m: The number of examples, without those that learnt the prior.
        log_marginal: The value of ln P that the bound used. In a rigorous bound it is a lower limit.
        log_estimate: The estimate of ln P that the method returned.
        delta: The chance of an unlucky sample.
        gamma: The chance of an unlucky draw from the posterior.
        delta_mc: The chance of an unlucky estimate of ln P.
        num_priors: The number of kernels, settings or seeds that the bound pays for.
        method: How ln P was computed: "smc", "ep" or "laplace".
        likelihood: "step" or "probit".
        jitter: The noise's variance, as a multiple of each K(x, x).
        converged: Whether expectation propagation (EP), or Laplace's method, converged.
        iterations: The number of iterations that it took.
        log_approximation: Its estimate of ln P.
        draws: The number of weight draws of a sampled kernel, or None for any other.
        sampling_error: The relative standard error of a sampled kernel, or None for any other.
        test_error: The estimated error of the posterior's draws on the test examples, or None without any.
        mean_test_error: The same for the posterior's mean, which the bound does not cover.
        assumptions: What the bound assumes beyond independent examples, in whole sentences.
        notes: The warnings that bear on it, in whole sentences.
        prior_size: The number of examples that learnt the prior.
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


def certify(
    kernel_or_module: Any,
    x: Any,
    y: Any,
    *,
    seed: int = 0,
    prior_fraction: float = 0.0,
    independent: bool = False,
    likelihood: str = "step",
    delta: float = 0.01,
    gamma: float = 0.01,
    delta_mc: float = 0.01,
    num_priors: int = 1,
    jitter: float = JITTER,
    particles: int = methods.PARTICLES,
    depth: int = 4,
    sigma_w: float = 1.0,
    sigma_b: float = 1.0,
    draws: int = 0,
    x_test: Any = None,
    y_test: Any = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> KernelCertificate:
    """Proves a bound on the error of a function drawn from the Gaussian process, given that it fits (x, y).

    The bound is true only if the examples are independent, and if neither the kernel nor the scaling of `x`
    was fitted to them. Time grows as the cube of their number, m, and memory as its square.

    Args:
        kernel_or_module: A shipped kernel's name, such as "cnn"; a function from two batches to the matrix
            between them, such as a neural-tangents `kernel_fn`; a Flax module, whose weights are ignored and
            drawn afresh; a function from `rngs` to an NNX module; or the matrix itself, of shape (m, m).
        x: The m examples, along the first axis. They are used as they are, so divide pixels by 255 yourself.
            A shipped convolutional kernel takes the shape (m, height, width, channels).
        y: The labels, of shape (m,), as 0 and 1 or as -1 and +1.
        seed: Decides the particles, the weight draws of a sampled kernel, and the prior's examples.
        prior_fraction: The share of the examples that learns the prior, which usually tightens the bound.
            The seed picks them at random.
        independent: Your word that the examples are independent draws, though they look dependent, as copies,
            a repeated identifier or a time series do. Without it those are refused.
        likelihood: "step", or "probit" for labels that may contradict each other.
        delta: The chance of an unlucky sample.
        gamma: The chance of an unlucky draw from the posterior.
        delta_mc: The chance of an unlucky estimate of ln P, where P is the prior's chance of fitting `y`.
        num_priors: The number of calls, with any kernels, settings or seeds, that you may choose among.
        jitter: The variance of the noise that is added to each prediction, as a multiple of K(x, x).
        particles: The number of particles of sequential Monte Carlo, which estimates P.
        depth: The number of hidden layers of "fc", "cnn" or "cnn_max_pool", or of blocks of "resnet".
        sigma_w: The weights' standard deviation times the square root of their fan-in, in a shipped network
            or in the last dense layer of a module.
        sigma_b: The standard deviation of the biases in those layers.
        draws: The number of weight draws of a sampled kernel. 0 keeps a kernel analytic where it can be,
            and otherwise chooses enough for m examples.
        x_test: Examples like those of `x`, on which to estimate the error. A DataFrame's columns are
            matched by name.
        y_test: The labels of `x_test`, one for each example.
        cache_dir: A local folder in which kernels are kept, and from which a killed call resumes.
        progress: Whether to show progress bars on standard error.

    Returns:
        The certificate, whose `.bound` holds with probability 1 - delta - gamma - delta_mc.

    Raises:
        ValueError: The input is bad, or the job cannot fit in memory. The message says how.
        RuntimeError: The computation lost all precision, or the cache cannot be written.
    """
    inference = Inference("smc", likelihood, jitter, particles, seed, prior_fraction)
    inference.check()
    check_levels(delta, gamma, delta_mc, num_priors)
    cache = None if cache_dir is None else local_path(cache_dir, "cache_dir")
    names, index = arrays.column_names(x), index_columns(x)
    x_test = with_columns(x_test, names, "x_test")
    x, labels = _examples(x, y, "")
    if (x_test is None) != (y_test is None):
        raise InputError("Give both x_test and y_test, or neither.")
    x_test, test_labels = (x[:0], labels[:0]) if x_test is None else _examples(x_test, y_test, "_test")
    if x_test.shape[1:] != x.shape[1:]:
        raise InputError(f"An example has shape {x.shape[1:]} in x, but {x_test.shape[1:]} in x_test.")
    check_examples(x, labels, likelihood)
    sample = Labelled(x, (labels > 0).astype(np.int32))
    found = signs_in(Dataset(sample, None, 2, is_users=True, names=names, unread=index))
    assumptions = independence(found, independent, takes_groups=False)
    notes = [*(sign.text for sign in found), *cautions.standardised_notes(x)]
    prior_size = _learnt_prior.prior_size(len(x), prior_fraction)
    is_matrix = hasattr(kernel_or_module, "__array__")
    needed = _memory.peak_bytes(len(x), len(x_test), x[0].size, particles, is_matrix, prior_size)
    needed += 8 * len(x) ** 2 * bool(is_matrix and prior_size)  # For its shuffled copy.
    _memory.require(needed, len(x))
    # The prior takes the first examples, and the others must be a random sample whatever the given order.
    order = np.random.RandomState(seed).permutation(len(x)) if prior_size else np.arange(len(x))
    x, labels = (x[order], labels[order]) if prior_size else (x, labels)

    forget_old_traces()
    if is_matrix:
        if len(x_test):
            raise InputError("A matrix says nothing of x_test. Give the kernel's function, or no test set.")
        is_shuffled = prior_size and np.shape(kernel_or_module) == (len(x), len(x))
        matrix = np.asarray(kernel_or_module)[np.ix_(order, order)] if is_shuffled else kernel_or_module
        gram = Gram(matrix, np.empty((len(x), 0)), np.empty(0))
    else:
        settings = KernelSettings(depth=depth, sigma_w=sigma_w, sigma_b=sigma_b, draws=draws, seed=int(seed))
        kernel = kernel_for(kernel_or_module, settings, x)
        _memory.require(needed + kernel.working_bytes(len(x) + len(x_test)), len(x))
        assumptions += kernel.check(x)
        gram = kernel.gram(x, x_test, Workspace(cache, progress))
    levels = {"delta": delta, "gamma": gamma, "delta_mc": delta_mc, "num_priors": num_priors}
    for caution in (*assumptions, *notes):
        warn(caution)
    with naming_rows(order):
        certificate = certificate_from(gram, labels, test_labels, inference, levels, progress)
    guessing = float(min(np.mean(labels > 0), np.mean(labels < 0)))
    notes += guessing_notes("rigorous bound", certificate.bound, guessing)
    for note in methods.shortfall_notes(certificate.log_estimate, certificate.log_approximation):
        warn(note)
        notes.append(note)
    return dataclasses.replace(certificate, assumptions=tuple(assumptions), notes=tuple(notes))


@contextlib.contextmanager
def naming_rows(rows: np.ndarray) -> Iterator[None]:
    """Reports a conflict by the examples' original rows, which `rows` lists."""
    try:
        yield
    except Conflict as conflict:
        *places, why = conflict.args
        raise Conflict(*sorted(rows[places]), why) from None


def check_examples(x: np.ndarray, labels: np.ndarray, likelihood: str) -> None:
    """Refuses identical inputs with opposite labels, before any kernel is computed."""
    if len(x) < 2:
        raise InputError(f"The bound needs at least two examples, but has {len(x)}. Give it more.")
    first_rows: dict[bytes, int] = {}
    for row, digest in enumerate(example_digests(x) if likelihood == "step" else ()):
        first = first_rows.setdefault(digest.tobytes(), row)
        if labels[first] != labels[row]:
            raise Conflict(first, row, "are identical inputs with opposite labels")


def certificate_from(
    gram: Gram,
    labels: np.ndarray,
    test_labels: np.ndarray,
    inference: Inference,
    levels: dict[str, Any],
    shows_progress: bool,
    ep_checkpoint: Path | None = None,
) -> KernelCertificate:
    size = _learnt_prior.prior_size(len(labels), inference.prior_fraction)
    likelihood, jitter = inference.likelihood, inference.jitter
    problem = _learnt_prior.problem_of(gram, labels, size, likelihood, jitter, shows_progress)
    approximation = methods.approximate(problem.orthant, inference.method, shows_progress, ep_checkpoint)
    test_error, mean_test_error = _test_errors(problem, approximation.gaussian, test_labels)
    value, rigorous = approximation.log_marginal, inference.method == "smc"
    if rigorous:
        value = methods.unbiased(approximation, inference.particles, inference.seed, shows_progress)
    bound = function_space_bound(value, len(labels) - size, rigorous=rigorous, is_learnt=size > 0, **levels)
    return KernelCertificate(
        **dataclasses.asdict(bound),
        prior_size=size,
        method=inference.method,
        likelihood=likelihood,
        jitter=jitter,
        converged=approximation.converged,
        iterations=approximation.iterations,
        log_approximation=approximation.log_marginal,
        draws=gram.draws,
        sampling_error=gram.sampling_error,
        test_error=test_error,
        mean_test_error=mean_test_error,
    )


def _test_errors(
    problem: _learnt_prior.Conditioned, gaussian: Gaussian, labels: np.ndarray
) -> tuple[float | None, float | None]:
    """Returns the test errors of the Gaussian's draws and of its mean. An output of 0 is a mistake."""
    if not len(labels):
        return None, None
    orthant, gram, prior_mean = problem
    is_sound = np.isfinite(gram.cross.sum(axis=0) + gram.test_variance)
    if not is_sound.all():
        raise InputError(f"The kernel holds NaN or infinity for test example {is_sound.argmin()}. Check it.")
    mean, variance = predict(orthant, gaussian, gram.cross, gram.test_variance)
    mean += prior_mean
    margins = np.divide(labels * mean, np.sqrt(variance), out=np.full(len(mean), -np.inf), where=variance > 0)
    return float(special.ndtr(-margins).mean()), float(np.mean(margins <= 0))


def _examples(x: Any, y: Any, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    x, labels = arrays.as_array(x, f"x{suffix}"), signs(y)
    if x.dtype.kind not in "biuf" or x.ndim < 1 or len(x) != len(labels) or not x.size:
        raise InputError(
            f"x{suffix} must hold numbers, and one example for each of the {len(labels):,} labels. "
            f"It has type {x.dtype} and shape {x.shape}."
        )
    is_finite = np.isfinite(x).reshape(len(x), -1).all(axis=1)
    if not is_finite.all():
        raise InputError(f"x{suffix} holds NaN or infinity, first in row {is_finite.argmin()}. Replace them.")
    return x[:, None] if x.ndim == 1 else x, labels
