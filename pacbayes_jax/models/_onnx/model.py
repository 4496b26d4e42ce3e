"""One fixed network as an ONNX model, and that model's outputs under ONNX Runtime."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from onnx import helper, numpy_helper

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._base.version import __version__
from pacbayes_jax.certificates._network import Network, scaled
from pacbayes_jax.models._onnx import control, elementwise, indexing, layout, reductions, runtime
from pacbayes_jax.models._onnx.graph import Graph, Tensor, constant, declared

_ARITHMETIC = {
    name: elementwise.rounding(rule) for name, rule in (elementwise.RULES | reductions.RULES).items()
}
_RULES = _ARITHMETIC | control.RULES | indexing.RULES | layout.RULES
_OPSET, _IR_VERSION = 18, 8  # Old enough for the runtimes that people have.
_MOST_BYTES = 2**31 - 2**24  # Protocol Buffers' limit, less room for the nodes and the metadata.
_BATCH = 64


def as_onnx(
    network: Network,
    weights: Mapping[str, Any],
    shape: Sequence[int],
    dtype: Any,
    scaling: tuple[float, float] | None = None,
    name: str = "x",
) -> onnx.ModelProto:
    """Returns a model from the input `name`, a batch of examples of this shape and type, to `logits`.

    With a regression's centre and spread as `scaling`, it gives the `prediction` instead, in float64.
    """
    x = Tensor((*jax.export.symbolic_shape("batch"), *shape), np.dtype(dtype), name)
    graph = Graph(_RULES, x)

    def logits_of(x: jax.Array, *arrays: jax.Array) -> jax.Array:
        outputs = network.apply(dict(zip(weights, arrays, strict=True)), scaled(x))
        return outputs.reshape(x.shape[0]) if scaling else outputs

    cure = "Deploy the network in Flax, with .network.variables."
    with jax.default_matmul_precision("highest"), blaming_user("ONNX cannot express this model", cure):
        logits = graph.call(logits_of, x, *(constant(np.asarray(each)) for each in weights.values()))
    if scaling:
        output = declared("prediction", np.dtype(np.float64), logits.shape)
        graph.constants += map(numpy_helper.from_array, np.array(scaling), ("target/centre", "target/spread"))
        graph.nodes += [
            helper.make_node(
                "Cast", [graph.name_of(logits)], ["target/standardised"], to=onnx.TensorProto.DOUBLE
            ),
            helper.make_node("Mul", ["target/standardised", "target/spread"], ["target/deviation"]),
            helper.make_node("Add", ["target/deviation", "target/centre"], ["prediction"]),
        ]
    else:
        output = declared("logits", logits.dtype, logits.shape)
        graph.nodes.append(helper.make_node("Identity", [graph.name_of(logits)], ["logits"]))
    if (size := sum(each.ByteSize() for each in graph.constants)) > _MOST_BYTES:
        raise InputError(
            f"The network takes {size / 1e9:.1f} GB, and one ONNX file holds at most 2.1 GB. Deploy it in "
            "Flax, with .network.variables."
        )
    ends = [declared(name, x.dtype, x.shape)], [output]
    return helper.make_model(
        helper.make_graph(graph.nodes, "network", *ends, graph.constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="pacbayes_jax",
        producer_version=__version__,
    )


def run(content: bytes, x: np.ndarray | Mapping[str, np.ndarray]) -> np.ndarray:
    """Returns the first output that a file with this content gives on a CPU, a few examples at a time."""
    feed = x if isinstance(x, Mapping) else {"x": x}
    try:
        session, size = runtime.session(content), len(next(iter(feed.values())))
        batches = (
            {name: np.ascontiguousarray(each[start : start + _BATCH]) for name, each in feed.items()}
            for start in range(0, size, _BATCH)
        )
        return np.concatenate([session.run(None, batch)[0] for batch in batches])
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        raise InputError(
            f"ONNX Runtime cannot run the exported model: {error}\nMake the model compute in float32 and "
            "int32 and train again, or deploy it in Flax, with .network.variables."
        ) from error
