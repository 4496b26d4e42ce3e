"""What a user's model and noise do, recorded so that other code cannot pass for them."""

from typing import Any

import flax
import jax
import jax.numpy as jnp
import numpy as np

from pacbayes_jax._base.tracing import Traced, call_compiled
from pacbayes_jax.certificates._distributions import FAMILIES, Distribution
from pacbayes_jax.certificates._network import Network, outputs_of

_ADAPTER = 1  # Raise it when a change to this package alters the operations that a module is traced to.
_PROBES = 16
_MOST_OUTPUTS = 16


def signature(
    network: Network, weights: Distribution, shape: tuple[int, ...], kind: str, largest: float | None
) -> dict[str, Any] | None:
    """Returns None if no code is the user's. The probes are made up, so no example can be read from it."""
    family = weights.family
    is_shipped = family in FAMILIES.values()
    form = getattr(weights, "form", None)  # That of a user's own posterior.
    if network.trace is None and is_shipped and not form:
        return None
    traces, quartiles = [network.trace], []
    if not is_shipped:
        key = jax.random.key(0, impl="threefry2x32")
        traces.append(Traced(lambda key: family.sample(key, (2**16,), jnp.float32), key))
        quartiles = np.quantile(call_compiled(traces[-1], key), (0.25, 0.5, 0.75)).tolist()
    traces += [form.sample, form.kl] if form else []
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


def returns_probabilities(network: Network, like: np.ndarray) -> bool:
    """Logits take both signs under random weights. Only the shape and type of `like` are read."""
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
    positive, signed = rng.uniform(0, 1, size).T, rng.uniform(-1, 1, size).T
    values = np.where(np.arange(_PROBES) < _PROBES // 2, positive, signed)
    return (values * factors).T.astype(kind)
