"""One independent stream of random keys per purpose, so that a certificate never reuses a training key."""

import enum

import jax


@enum.unique
class Stream(enum.IntEnum):
    """The numbers decide what a seed means. Never change one."""

    INITIALISATION = 0
    PRIOR_TRAINING = 1
    TRAINING = 2
    NOISE_POOL = 3
    CERTIFICATE = 4
    TEST = 5
    ENSEMBLE = 6
    BOUND_ESTIMATE = 7
    LATER_CERTIFICATES = 8
    PREDICTION = 9


def stream_key(seed: int, stream: Stream) -> jax.Array:
    """The stream's root key. Split a key or fold into it, never both: they yield the same children."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream.value)
