"""From a kernel's matrix and labels to ln P and a posterior, one node of the tree at a time."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pacbayes_jax.gp import _learnt_prior
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.gp._marginal.gaussian import Sites
from pacbayes_jax.gp._marginal.methods import Estimate, Inference
from pacbayes_jax.gp._marginal.orthant import Conflict, Noise, checked_matrix, orthant_of, part_of
from pacbayes_jax.gp._posterior import Node, Posterior
from pacbayes_jax.gp._tiles import Matrix
from pacbayes_jax.gp._tree import chosen_tree


class Solution(NamedTuple):
    """The nodes are independent, so their logarithms add up."""

    posterior: Posterior
    log_estimate: float
    log_approximation: float
    converged: bool
    iterations: int


def solved(
    kernel: Matrix,
    labels: np.ndarray,
    classes: int,
    inference: Inference,
    shows_progress: bool = False,
    ep_checkpoint: Path | None = None,
    repeating: Posterior | None = None,
) -> Solution:
    """`labels` are class numbers. A learnt prior's examples choose the tree, and otherwise all of them do.

    `repeating` lends whatever a bound leaves free: the sites on the bound examples, and a tree that is paid
    for. Its particles are then drawn again without EP, whose ln P the result lacks.
    """
    size = _learnt_prior.prior_size(len(labels), inference.prior_fraction)
    noise = Noise(inference.likelihood, inference.jitter)
    kernel = checked_matrix(kernel, len(labels), noise.likelihood)
    if repeating and not size:
        tree = repeating.tree
    else:
        tree = chosen_tree(kernel, labels[: size or None], classes, noise.added_to)
    root = orthant_of(kernel, tree[0, labels].astype(float), *noise, is_checked=True)

    def at_node(index: int) -> tuple[Node, Estimate]:
        rows = np.flatnonzero(signs := tree[index, labels])
        learnt = int(np.searchsorted(rows, size))
        with naming_rows(rows):
            whole = part_of(root, rows, signs[rows].astype(float)) if index else root
            prior, problem = _learnt_prior.learnt_on(whole, learnt, shows_progress)
        if repeating:
            node = repeating.nodes[index]
            found = Estimate(Sites(node.precision[learnt:], node.mean[learnt:]))
        else:
            own_file = (
                ep_checkpoint.with_suffix(f".{index}.npz") if ep_checkpoint and index else ep_checkpoint
            )
            found = methods.approximated(problem, inference.method, shows_progress, own_file)
        if inference.method == "smc":
            found = methods.sampled(problem, found, inference, index, shows_progress)
        scale = np.concatenate([whole.scale[:learnt], problem.scale])
        precision, mean = np.concatenate([prior, found.sites], axis=1)
        return Node(scale, precision, mean, found.particle), found

    nodes, estimates = zip(*map(at_node, range(len(tree))), strict=True)
    return Solution(
        Posterior(tree, labels, list(nodes), size, noise),
        log_estimate=sum(each.log_estimate for each in estimates),
        log_approximation=sum(each.log_approximation for each in estimates),
        converged=all(each.converged for each in estimates),
        iterations=max(each.iterations for each in estimates),
    )


@contextlib.contextmanager
def naming_rows(rows: np.ndarray) -> Iterator[None]:
    """Reports a conflict by the examples' original rows, which `rows` lists."""
    try:
        yield
    except Conflict as conflict:
        *places, why = conflict.args
        raise Conflict(*sorted(rows[places]), why) from None
