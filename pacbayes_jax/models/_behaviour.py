"""What a user's model and noise do, recorded so that other code cannot pass for them."""

import enum
from collections.abc import Mapping
from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.tracing import Traced, call_compiled
from pacbayes_jax.certificates._distributions import FAMILIES, Distribution
from pacbayes_jax.certificates._network import Network, outputs_of
from pacbayes_jax.models._initialisers import shared_values, unseeded_arrays

_ADAPTER = 1  # Raise it when a change to this package alters the operations that a module is traced to.
_PROBES = 16
_MOST_OUTPUTS = 16
_FEW = 10


class Match(enum.Enum):
    SAME = enum.auto()
    EDITED = enum.auto()  # It is other code, which the probes cannot tell from the original.
    DIFFERENT = enum.auto()


def signature(
    network: Network, weights: Distribution, shape: tuple[int, ...], kind: str, largest: float | None
) -> dict[str, Any] | None:
    """Returns None if no code is the user's. The probes are made up, so no example can be read from it."""
    family = weights.family
    is_shipped = family in FAMILIES.values()
    if network.trace is None and is_shipped:
        return None
    traces, quartiles = [network.trace], []
    if not is_shipped:
        key = jax.random.key(0, impl="threefry2x32")
        traces.append(Traced(lambda key: family.sample(key, (2**16,), jnp.float32), key))
        quartiles = np.quantile(call_compiled(traces[-1], key), (0.25, 0.5, 0.75)).tolist()
    outputs = outputs_of(network, weights.loc, _probes(shape, kind, 1 if largest is None else largest))
    return {
        "operations": [trace and trace.digest for trace in traces],
        "traced_by": traced_by(),
        "types": dict(network.types),
        "outputs": np.nan_to_num(outputs).reshape(_PROBES, -1)[:, :_MOST_OUTPUTS].tolist(),
        "noise_quartiles": quartiles,
    }


def traced_by() -> list[Any]:
    return [_ADAPTER, jax.__version__, flax.__version__, jax.config.values["jax_enable_x64"]]


def compare(stored: Mapping[str, Any], found: Mapping[str, Any], rounding: float) -> Match:
    """Operations can be compared only if the same libraries traced them. Outputs always can."""
    then, now = np.array(stored["outputs"]), np.array(found["outputs"])
    noise = np.array(stored["noise_quartiles"])
    is_comparable = stored["traced_by"] == found["traced_by"]
    is_edited = is_comparable and stored["operations"] != found["operations"]
    if then.shape != now.shape or (
        noise.size and not np.allclose(noise, found["noise_quartiles"], rtol=0, atol=0.05 * np.ptp(noise))
    ):
        return Match.DIFFERENT
    sizes = np.maximum(np.abs(then).max(axis=1), np.median(np.abs(then)))
    changed = np.count_nonzero(np.abs(now - then).max(axis=1) > max(1e-3, 2 * rounding) * sizes)
    # On another processor, rounding may tip a discrete choice inside the model for a probe or two.
    if changed > (0 if is_edited else _PROBES // 8):
        return Match.DIFFERENT
    return Match.EDITED if is_edited or (changed and not is_comparable) else Match.SAME


def rounding_of(network: Network) -> float:
    """Says how far another processor may move an output, relative to the outputs' size."""
    return max(1e-5, 4 * network.trace.resolution if network.trace else 0)


def unseeded(network: Network) -> list[str]:
    """Names a user's arrays that are neither constant nor drawn from the seed, unless they are pretrained."""
    if network.trace is None or network.initialisation == "pretrained":
        return []
    first, second = _from_two_seeds(network)
    return unseeded_arrays(first, second, network.trace.constants())


def look_trained(network: Network) -> list[str]:
    """Names the trainable arrays that hold many values which no seed changes. An identity matrix has two."""
    first, second = _from_two_seeds(network)
    unseeded = unseeded_arrays(first, second, ())
    return [
        name
        for name in network.trainable
        if name in unseeded and shared_values(first[name], second[name]) > _FEW
    ]


def _from_two_seeds(network: Network) -> list[Any]:
    return [jax.device_get(network.init(jax.random.key(seed))) for seed in (0, 1)]


def returns_probabilities(network: Network, like: np.ndarray) -> bool:
    """Logits take both signs under random weights. Only the shape and type of `like` are read."""
    if network.trace is None:
        return False
    rng, probes = np.random.default_rng(0), _probes(like.shape[1:], like.dtype.name, 1)
    weights = jax.device_get(network.init(jax.random.key(0)))
    for _ in range(_PROBES):
        drawn = {name: rng.standard_normal(weights[name].shape, np.float32) for name in network.trainable}
        outputs = outputs_of(network, weights | drawn, probes)
        if not np.all((outputs >= 0) & (outputs <= 1)):
            return False
    return True


def _probes(shape: Any, kind: str, largest: float) -> np.ndarray:
    """Inputs from very small to the largest that the run saw. RandomState's stream never changes."""
    rng, size = np.random.RandomState(0), (_PROBES, *shape)
    if kind != "float32":
        return rng.randint(0, int(largest) + 1, size).astype(kind)
    factors = largest * np.resize([1, 0.3, 0.05, 0.003], _PROBES)
    values = np.where(
        np.arange(_PROBES) < _PROBES // 2, rng.uniform(0, 1, size).T, rng.uniform(-1, 1, size).T
    )
    return (values * factors).T.astype(kind)
