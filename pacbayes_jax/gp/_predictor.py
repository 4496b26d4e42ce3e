"""Labels new examples by the function that a bound covers, or by the posterior's mean."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.memory import require_memory
from pacbayes_jax.gp._kernels.gram import Kernel, Workspace
from pacbayes_jax.gp._posterior import Posterior, Regression, require_finite
from pacbayes_jax.gp._tiles import Matrix, blocks, places, triangle_size

PREDICTORS = ("particle", "mean")

_BATCH = 1024
_ROUNDING = 1e-5  # Allows for a kernel in float32, on another device.


def kernel_signature(kernel: Matrix) -> np.ndarray:
    """Returns the lower tiles times a fixed vector of signs, which changes if any part of the matrix does."""
    signs = np.random.RandomState(0).choice([-1.0, 1.0], len(kernel))
    product = np.zeros(len(kernel))
    for i, j, rows, columns in places(len(kernel)):
        tile = kernel[rows, columns]
        product[rows] += np.einsum("ij,j->i", np.tril(tile) if i == j else tile, signs[columns])
    return product


def is_same_kernel(signature: np.ndarray, stored: np.ndarray) -> bool:
    return signature.shape == stored.shape and bool(
        np.abs(signature - stored).max() <= _ROUNDING * np.abs(stored).max()
    )


@dataclasses.dataclass
class KernelPredictor:
    """`x` holds the examples as the kernel takes them. The first call factorises each node's matrix."""

    kernel: Kernel
    x: np.ndarray
    posterior: Posterior
    signature: np.ndarray
    workspace: Workspace
    _factorised: dict[str, list[Regression]] = dataclasses.field(default_factory=dict)

    def classes(
        self,
        new: np.ndarray,
        predictor: str,
        seed: int | None,
        convert: Callable[..., np.ndarray] = np.asarray,
    ) -> np.ndarray:
        """Sends each example down the tree, and returns its class's number. `convert` takes each batch."""
        if predictor not in PREDICTORS:
            raise InputError(f"The predictor is {predictor!r}, but must be one of: {', '.join(PREDICTORS)}.")
        if seed is not None and not 0 <= seed < 2**32:
            raise InputError(f"The seed is {seed}, but must be a whole number from 0 to 2^32 - 1.")
        nodes, tree, rng = self._nodes(predictor), self.posterior.tree, np.random.default_rng(seed)
        found = np.empty(len(new), int)
        for batch in blocks(len(new), _BATCH):
            examples = convert(new[batch])
            cross, variance = self.kernel.across(self.x, examples, self.workspace)
            require_finite(cross, variance, "new", batch.start)
            answers = np.zeros(len(examples), int)  # For now, any one of the classes that are still possible.
            for sides, node in zip(tree, nodes, strict=True):
                here = np.flatnonzero(sides[answers])
                mean, deviation = node.at(cross, variance, here)
                noise = rng.standard_normal(len(here)) if predictor == "particle" else 0
                answers[here] = np.where(mean + deviation * noise > 0, sides.argmax(), sides.argmin())
            found[batch] = answers
            del cross  # Before the next is made.
        return found

    def _nodes(self, predictor: str) -> list[Regression]:
        if predictor not in self._factorised:
            self._factorised.clear()
            m, sizes = len(self.x), [len(node.scale) for node in self.posterior.nodes]
            numbers = sum(map(triangle_size, [m, *sizes])) + 3 * m * _BATCH
            require_memory(8 * numbers, f"Predicting from {m:,} examples", "Use a machine with more")
            matrix = self.kernel.gram(self.x, self.x[:0], self.workspace).train
            if not is_same_kernel(kernel_signature(matrix), self.signature):
                raise InputError(
                    "The kernel gives other values than the one that was certified, so its code or a library "
                    "has changed. Restore them, or compute the bound again."
                )
            self._factorised[predictor] = [
                Regression(matrix, self.posterior, index, predictor == "particle")
                for index in range(len(sizes))
            ]
        return self._factorised[predictor]
