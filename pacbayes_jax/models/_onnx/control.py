"""Rules for loops of a fixed length, and for branches."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax import lax
from onnx import helper

from pacbayes_jax.models._onnx.graph import Graph, Rule, Tensor, declared


def _scan(graph: Graph, *inputs: Tensor, jaxpr: Any, length: int, reverse: bool, **counts: Any) -> list[str]:
    if "ft_in" in counts:  # Later releases of JAX describe the inputs as a tree.
        fixed, carried, _ = (len(list(part)) for part in counts["ft_in"].unpack())
    else:
        fixed, carried = counts["num_consts"], counts["num_carry"]
    body = graph.inner()
    changing = [Tensor(each.shape, each.dtype, body.new_name("step")) for each in jaxpr.in_avals[fixed:]]
    outputs = body.walk(jaxpr, [*inputs[:fixed], *changing])
    results = [declared(body.node("Identity", each), each.dtype) for each in outputs]
    # ONNX takes the number of steps from what is scanned, which in JAX may be nothing.
    counter = declared(body.new_name("step"), np.int32)
    arguments = [*(declared(each.name, each.dtype) for each in changing), counter]
    scanned = len(arguments) - carried
    directions = {"scan_input_directions": scanned, "scan_output_directions": len(outputs) - carried}
    return graph.node_with_outputs(
        len(outputs),
        "Scan",
        *inputs[fixed:],
        np.arange(length, dtype=np.int32),
        body=helper.make_graph(body.nodes, body.new_name("body"), arguments, results),
        num_scan_inputs=scanned,
        **{name: [int(reverse)] * count for name, count in directions.items() if count},
    )


def _branch(graph: Graph, which: Tensor, *inputs: Tensor, branches: Sequence[Any], **_: Any) -> list[Tensor]:
    if which.value is not None:
        return graph.walk(branches[int(which.value)], inputs)
    results = zip(*(graph.walk(each, inputs) for each in branches), strict=True)
    return [graph.call(lax.select_n, which, *cases) for cases in results]


RULES: dict[str, Rule] = {"scan": _scan, "cond": _branch}
