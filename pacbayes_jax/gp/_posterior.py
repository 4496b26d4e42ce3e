"""The process given the examples: a few vectors for each node of the tree, and what they say of new ones."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy import special

from pacbayes_jax._base.errors import InputError
from pacbayes_jax.gp._kernels.gram import Gram, padded
from pacbayes_jax.gp._marginal.gaussian import COLUMNS_AT_ONCE, factorise
from pacbayes_jax.gp._marginal.orthant import Noise, new_lower
from pacbayes_jax.gp._tiles import Matrix, blocks, selected

_COLUMN_STEP = 64  # A device compiles once for each number of columns.


class Node(NamedTuple):
    """One two-class process, on the examples below its node. Those that learnt the prior come first.

    Its variables are z = scale (f + e), which are positive where the label is fitted. EP's sites on them have
    the `precision` and the `mean`. `particle` holds z at the bound examples, and is empty without SMC.
    """

    scale: np.ndarray
    precision: np.ndarray
    mean: np.ndarray
    particle: np.ndarray


class Posterior(NamedTuple):
    tree: np.ndarray
    labels: np.ndarray  # Each example's class.
    nodes: list[Node]
    prior_size: int
    noise: Noise

    def arrays(self) -> dict[str, np.ndarray]:
        of_nodes = {
            f"nodes/{index}/{name}": array
            for index, node in enumerate(self.nodes)
            for name, array in node._asdict().items()
        }
        return {"tree": self.tree, "labels": self.labels, **of_nodes}

    @classmethod
    def stored(cls, arrays: Mapping[str, np.ndarray], prior_size: int, noise: Noise) -> "Posterior":
        tree = arrays["tree"]
        nodes = [Node(*(arrays[f"nodes/{i}/{name}"] for name in Node._fields)) for i in range(len(tree))]
        return cls(tree, arrays["labels"], nodes, prior_size, noise)


class Regression:
    """One node's process, given the particle's values or else EP's sites. A learnt prior is its own sites."""

    def __init__(self, kernel: Matrix, posterior: Posterior, index: int, of_particle: bool) -> None:
        node, self._noise = posterior.nodes[index], posterior.noise
        self._rows = np.flatnonzero(posterior.tree[index, posterior.labels])
        self._learnt = learnt = int(np.searchsorted(self._rows, posterior.prior_size))
        if not len(self._rows):
            return
        values, spread = node.mean.copy(), 1 / node.precision
        if of_particle:
            values[learnt:], spread[learnt:] = node.particle, 0
        kernel, total = selected(kernel, self._rows), 1 / node.scale**2
        self._scale = 1 / np.sqrt(kernel.diagonal() + self._noise.within(total) + spread * total)
        self._factor = new_lower(len(self._rows))
        self._factor.fill(kernel, self._scale, np.ones(len(self._rows)))
        factorise(self._factor)
        self._whitened = self._factor.solve_columns((values / node.scale)[:, None], self._scale)[:, 0]

    def at(self, cross: np.ndarray, variance: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Returns the mean and the deviation of f + e at the `chosen` columns of the kernel."""
        mean, by_prior, by_rest = np.zeros((3, len(chosen)))
        for part in blocks(len(chosen) if len(self._rows) else 0, COLUMNS_AT_ONCE):
            count = part.stop - part.start
            columns = cross[np.ix_(self._rows, padded(chosen[part], count + -count % _COLUMN_STEP))]
            whitened = self._factor.solve_columns(columns, self._scale)[:, :count]
            mean[part] = np.einsum("i,ij->j", self._whitened, whitened)
            halves = np.split(whitened, [self._learnt])
            by_prior[part], by_rest[part] = (np.einsum("ij,ij->j", half, half) for half in halves)
        prior = np.maximum(variance[chosen] - by_prior, 0)
        return np.array([mean, np.sqrt(np.maximum(prior - by_rest, 0) + self._noise.variance(prior))])


def errors_on_tests(
    gram: Gram, posterior: Posterior, labels: np.ndarray, of_particle: bool
) -> tuple[float | None, float | None]:
    """Returns the expected test error of the draws, and that of their mean. An output of 0 is a mistake."""
    if not len(labels):
        return None, None
    require_finite(gram.cross, gram.test_variance, "test")
    chance, is_right = np.ones(len(labels)), np.ones(len(labels), bool)
    for index, sides in enumerate(posterior.tree):
        below = np.flatnonzero(sides[labels])
        mean, deviation = Regression(gram.train, posterior, index, of_particle).at(
            gram.cross, gram.test_variance, below
        )
        mean *= sides[labels[below]]
        margins = np.divide(mean, deviation, out=np.full(len(below), -np.inf), where=deviation > 0)
        chance[below] *= special.ndtr(margins)
        is_right[below] &= margins > 0
    return float(np.mean(1 - chance)), float(np.mean(~is_right))


def require_finite(cross: np.ndarray, variance: np.ndarray, kind: str, first: int = 0) -> None:
    if not (is_sound := np.isfinite(cross.sum(axis=0) + variance)).all():
        row = first + is_sound.argmin()
        raise InputError(f"The kernel holds NaN or infinity for {kind} example {row}. Check it.")
