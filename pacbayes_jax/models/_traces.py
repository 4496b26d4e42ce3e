"""A network whose function is a trace of a user's module on one example."""

from collections.abc import Mapping
from typing import Any

import jax

from pacbayes_jax._base.tracing import Traced
from pacbayes_jax.certificates._distributions import Weights

Traces = Mapping[str | None, Traced]  # Of one example, by the precision of its matrix products.


def from_traces(traces: Traces, template: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the fields of a network that follow from its traces."""

    def apply(weights: Mapping[str, jax.Array], x: jax.Array) -> jax.Array:
        trace = traces["highest" if jax.config.values["jax_default_matmul_precision"] else None]
        return jax.vmap(trace, (None, 0))(dict(weights), x)

    def apply_to_one(weights: Weights, products: Mapping[str, Any], x: jax.Array) -> jax.Array:
        places = {sorted(template).index(name): product for name, product in products.items()}
        return traces["highest"].run(places, dict(weights), x)

    return {"apply": apply, "apply_to_one": apply_to_one, "trace": traces["highest"], "template": template}
