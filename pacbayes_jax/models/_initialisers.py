"""Initial weights that follow from the seed alone."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax


class Drawing(NamedTuple):
    """What decides initial weights beside the seed. New runs use the defaults, whatever JAX's settings."""

    is_partitionable: bool = True
    reads_layers: bool = True  # Whether a built NNX module's layers are asked for their fan-in.

    @contextlib.contextmanager
    def in_force(self) -> Iterator[None]:
        with jax.threefry_partitionable(self.is_partitionable), jax.enable_x64(False):
            yield


# Folders of format 1 may have been drawn in any of these ways, and do not say which.
DRAWINGS = tuple(Drawing(splits, reads) for reads in (True, False) for splits in (True, False))
