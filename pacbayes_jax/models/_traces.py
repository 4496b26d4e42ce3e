"""A network whose function is a trace of a user's module on one example."""

from collections.abc import Mapping
from typing import Any

import jax

from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Network

Traces = Mapping[str | None, Traced]  # Of one example, by the precision of its matrix products.


def traced_network(traces: Traces, template: Mapping[str, Any], **fields: Any) -> Network:
    """`fields` are those of a `Network` that do not follow from its traces."""

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        trace = traces["highest" if jax.config.values["jax_default_matmul_precision"] else None]
        return jax.vmap(trace, (None, 0))(dict(weights), x)

    def apply_to_one(weights: Weights, products: Mapping[str, Any], x: jax.Array) -> jax.Array:
        places = {sorted(template).index(name): product for name, product in products.items()}
        return traces["highest"].run(places, dict(weights), x)

    return Network(
        apply=apply, apply_to_one=apply_to_one, trace=traces["highest"], template=template, **fields
    )
