"""Computes the function-space bound from a kernel and labelled examples."""

import dataclasses
import functools
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from pacbayes_jax._base.compiling import forget_old_traces
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._base.paths import local_path
from pacbayes_jax.bounds._realizable import check_levels
from pacbayes_jax.bounds._statement import guessing_notes
from pacbayes_jax.data import _arrays as arrays
from pacbayes_jax.data import _cautions as cautions
from pacbayes_jax.data._dataset import Dataset, Labelled
from pacbayes_jax.data._dependence import independence, signs_in
from pacbayes_jax.data._tables.frames import index_columns
from pacbayes_jax.data._tables.headings import with_columns
from pacbayes_jax.gp import _learnt_prior, _memory
from pacbayes_jax.gp._certificate import KernelCertificate, certificate_from, predicting
from pacbayes_jax.gp._kernels.cache import example_digests
from pacbayes_jax.gp._kernels.choice import KernelSettings, kernel_for
from pacbayes_jax.gp._kernels.gram import Gram, Workspace
from pacbayes_jax.gp._labels import class_numbers, classes_of, label_array
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.gp._marginal.methods import Inference
from pacbayes_jax.gp._marginal.orthant import JITTER, Conflict
from pacbayes_jax.gp._predictor import KernelPredictor, kernel_signature
from pacbayes_jax.gp._solving import naming_rows, solved


def certify(
    kernel_or_module: Any,
    x: Any,
    y: Any,
    *,
    classes: Sequence[Any] | None = None,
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
    kind: str = "nngp",
    depth: int = 4,
    sigma_w: float = 1.0,
    sigma_b: float = 1.0,
    draws: int = 0,
    x_test: Any = None,
    y_test: Any = None,
    cache_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> KernelCertificate:
    """Draws a function that fits (x, y) from a Gaussian process, and proves a bound on its error.

    The bound is true only if the examples are independent, and if neither the kernel nor the scaling of `x`
    was fitted to them. Time grows as the cube of their number, m, and memory as its square.

    Args:
        kernel_or_module: A shipped kernel's name, such as "cnn"; a function from two batches to the matrix
            between them, such as a neural-tangents `kernel_fn`; a Flax module, whose weights are ignored and
            drawn afresh; a function from `rngs` to an NNX module; or the matrix itself, of shape (m, m),
            which cannot predict.
        x: The m examples, along the first axis. They are used as they are, so divide pixels by 255 yourself.
            A shipped convolutional kernel takes the shape (m, height, width, channels).
        y: The labels, of shape (m,), of any type and any number of classes.
        classes: The list of classes, declared in advance. Without it they are 0 and 1, or -1 and +1, or else
            the labels of `y`, and the bound then covers only those.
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
        kind: "nngp", or "ntk" for the neural tangent kernel of "fc", "cnn", "resnet" or a `kernel_fn`.
        depth: The number of hidden layers of "fc", "cnn" or "cnn_max_pool", or of blocks of "resnet".
        sigma_w: The weights' standard deviation times the square root of their fan-in, in a shipped network
            or in the last dense layer of a module. For "rbf" and the fixed features, the inverse width.
        sigma_b: The standard deviation of the biases in those layers.
        draws: The number of weight draws of a sampled kernel. 0 keeps a kernel analytic where it can be,
            and otherwise chooses enough for m examples.
        x_test: Examples like those of `x`, on which to estimate the error. A DataFrame's columns are
            matched by name.
        y_test: The labels of `x_test`, one for each example.
        cache_dir: A local folder in which kernels are kept, and from which a killed call resumes.
        progress: Whether to show progress bars on standard error.

    Returns:
        The certificate, whose `.bound` holds for its `.predict` with probability 1 - delta - gamma -
        delta_mc.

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
    x, y = _examples(x, y, "")
    spelt, of_classes = classes_of(y, classes)
    labels = class_numbers(y, spelt, "y")
    if (x_test is None) != (y_test is None):
        raise InputError("Give both x_test and y_test, or neither.")
    x_test, y_test = (x[:0], y[:0]) if x_test is None else _examples(x_test, y_test, "_test")
    _require_alike(x, x_test, "x_test")
    test_labels = class_numbers(y_test, spelt, "y_test")
    check_examples(x, labels, likelihood)
    found = signs_in(Dataset(Labelled(x, labels), None, len(spelt), is_users=True, names=names, unread=index))
    assumptions = [*independence(found, independent, takes_groups=False), *of_classes]
    notes = [*(sign.text for sign in found), *cautions.standardised_notes(x)]
    notes += cautions.unseen_classes_warning(labels) if of_classes else []
    prior_size = _learnt_prior.prior_size(len(x), prior_fraction)
    is_matrix = hasattr(kernel_or_module, "__array__")
    needed = _memory.peak_bytes(len(x), len(x_test), x[0].size, particles, is_matrix, prior_size)
    needed += 8 * len(x) ** 2 * bool(is_matrix and prior_size)  # For its shuffled copy.
    _memory.require(needed, len(x))
    # The prior takes the first examples, and the others must be a random sample whatever the given order.
    order = np.random.RandomState(seed).permutation(len(x)) if prior_size else np.arange(len(x))
    x, labels = x[order], labels[order]  # The predictor keeps this copy.

    forget_old_traces()
    if is_matrix:
        if len(x_test):
            raise InputError("A matrix says nothing of x_test. Give the kernel's function, or no test set.")
        if kind != "nngp":
            raise InputError("A matrix is used as it is. Leave kind out.")
        is_shuffled = prior_size and np.shape(kernel_or_module) == (len(x), len(x))
        matrix = np.asarray(kernel_or_module)[np.ix_(order, order)] if is_shuffled else kernel_or_module
        gram = Gram(matrix, np.empty((len(x), 0)), np.empty(0))
    else:
        settings = KernelSettings(depth, sigma_w, sigma_b, draws=draws, seed=int(seed), kind=kind)
        kernel = kernel_for(kernel_or_module, settings, x)
        _memory.require(needed + kernel.working_bytes(len(x) + len(x_test)), len(x))
        assumptions += kernel.check(x)
        gram = kernel.gram(x, x_test, Workspace(cache, progress))
    levels = {"delta": delta, "gamma": gamma, "delta_mc": delta_mc, "num_priors": num_priors}
    for caution in (*assumptions, *notes):
        warn(caution)
    with naming_rows(order):
        solution = solved(gram.train, labels, len(spelt), inference, progress)
    certificate = certificate_from(gram, solution, test_labels, inference, levels)
    guessing = float(1 - np.bincount(labels).max() / len(labels))
    notes += guessing_notes("rigorous bound", certificate.bound, guessing)
    for note in methods.shortfall_notes(certificate.log_estimate, certificate.log_approximation):
        warn(note)
        notes.append(note)
    certificate = dataclasses.replace(certificate, assumptions=tuple(assumptions), notes=tuple(notes))
    if is_matrix:
        return certificate
    signature = kernel_signature(gram.train)
    predictor = KernelPredictor(kernel, x, solution.posterior, signature, Workspace(cache, progress))
    return predicting(certificate, functools.partial(_predicted, predictor, spelt, names))


def check_examples(x: np.ndarray, labels: np.ndarray, likelihood: str) -> None:
    """Refuses identical inputs with opposite labels, before any kernel is computed."""
    if len(x) < 2:
        raise InputError(f"The bound needs at least two examples, but has {len(x)}. Give it more.")
    first_rows: dict[bytes, int] = {}
    for row, digest in enumerate(example_digests(x) if likelihood == "step" else ()):
        first = first_rows.setdefault(digest.tobytes(), row)
        if labels[first] != labels[row]:
            raise Conflict(first, row, "are identical inputs with opposite labels")


def _predicted(
    predictor: KernelPredictor, classes: np.ndarray, names: Any, x: Any, name: str, seed: int | None
) -> np.ndarray:
    x = _numbers(with_columns(x, names, "x"), "x")
    _require_alike(predictor.x, x, "the new examples")
    return classes[predictor.classes(x, name, seed)]


def _require_alike(x: np.ndarray, others: np.ndarray, name: str) -> None:
    if others.shape[1:] != x.shape[1:]:
        raise InputError(f"An example has shape {x.shape[1:]} in x, but {others.shape[1:]} in {name}.")


def _examples(x: Any, y: Any, suffix: str) -> tuple[np.ndarray, np.ndarray]:
    x, labels = _numbers(x, f"x{suffix}"), label_array(y, f"y{suffix}")
    if len(x) != len(labels):
        raise InputError(
            f"x{suffix} must hold one example for each of the {len(labels):,} labels, but has {len(x):,}."
        )
    return x, labels


def _numbers(given: Any, name: str) -> np.ndarray:
    x = arrays.as_array(given, name)
    if x.dtype.kind not in "biuf" or x.ndim < 1 or not x.size:
        raise InputError(f"{name} must hold numbers, but has type {x.dtype} and shape {x.shape}.")
    within = tuple(range(1, x.ndim))
    if not (is_finite := np.isfinite(x.min(axis=within)) & np.isfinite(x.max(axis=within))).all():
        raise InputError(f"{name} holds NaN or infinity, first in row {is_finite.argmin()}. Replace them.")
    return x[:, None] if x.ndim == 1 else x
