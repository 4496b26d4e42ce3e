"""Adds to a finished ONNX model: a table's encoding in front, and the certified decision behind."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ANSWERS = ("label", "low", "high")


class Addition:
    """New nodes, whose names start with a prefix so that they meet none of the model's."""

    def __init__(self, model: onnx.ModelProto, stem: str) -> None:
        self.model, self.nodes = model, list[onnx.NodeProto]()
        self._prefix = f"{stem}{len(model.graph.node)}/"

    def node(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        """An input is a name, or a constant."""
        name = f"{self._prefix}{kind}_{len(self.nodes)}"
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [output or name], name, **attributes))
        return output or name

    def prepend(self, inputs: Sequence[onnx.ValueInfoProto]) -> None:
        graph = self.model.graph
        nodes = [
            *self.nodes,
            *map(onnx.NodeProto.FromString, (each.SerializeToString() for each in graph.node)),
        ]
        del graph.node[:], graph.input[:]
        graph.node.extend(nodes)
        graph.input.extend(inputs)

    def append(self, kind: int, *outputs: str) -> None:
        self.model.graph.node.extend(self.nodes)
        self.model.graph.output.extend(
            helper.make_tensor_value_info(name, kind, ["batch"]) for name in outputs
        )

    def _constant(self, value: Any) -> str:
        name = f"{self._prefix}constant_{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def take_raw_rows(
    model: onnx.ModelProto,
    numbers: Mapping[str, tuple[float, float]],
    limit: float | None,
    categories: Mapping[str, Mapping[str, int]],
    features: int,
) -> dict[str, str]:
    """Gives the model one input for each column, and returns the columns by their inputs' names.

    `numbers` has each column's mean and spread, and `categories` the place of each spelling in its one-hot
    block. The encoder's `features`, if any, come first.
    """
    added, graph, column_axis = Addition(model, "encoding"), model.graph, np.array([1])
    taken = {
        "",
        "features",
        *_ANSWERS,
        *(name for node in graph.node for name in (*node.input, *node.output)),
    }
    names = {column: f"column {column}" if column in taken else column for column in (*numbers, *categories)}
    inputs = [helper.make_tensor_value_info("features", TensorProto.FLOAT, ["batch", features])] * bool(
        features
    )
    blocks = [each.name for each in inputs]
    if numbers:
        mean, spread = np.array(list(numbers.values())).T
        raw = added.node(
            "Concat", *(added.node("Unsqueeze", names[each], column_axis) for each in numbers), axis=1
        )
        scaled = added.node("Div", added.node("Sub", raw, mean), spread)
        filled = added.node("Where", added.node("IsNaN", scaled), 0.0, scaled)
        clipped = added.node("Clip", filled, -limit, limit) if limit else filled
        blocks.append(added.node("Cast", clipped, to=TensorProto.FLOAT))
    for column, places in categories.items():
        table: Any = {
            "keys_strings": list(places),
            "values_int64s": list(places.values()),
            "default_int64": -1,
        }
        place = added.node("LabelEncoder", names[column], domain="ai.onnx.ml", **table)
        is_own = added.node(
            "Equal", added.node("Unsqueeze", place, column_axis), np.arange(max(places.values()) + 1)
        )
        blocks.append(added.node("Cast", is_own, to=TensorProto.FLOAT))
    added.node("Concat", *blocks, axis=1, output=graph.input[0].name)
    for column, name in names.items():
        kind = TensorProto.DOUBLE if column in numbers else TensorProto.STRING
        inputs.append(helper.make_tensor_value_info(name, kind, ["batch"]))
    added.prepend(inputs)
    if categories:
        model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 2))
    return {name: column for column, name in names.items()}


def take_missing_values(model: onnx.ModelProto) -> None:
    """Gives the model the input `x` of encoded rows, in which NaN stands for a missing number as 0 does."""
    added, [encoded] = Addition(model, "encoding"), model.graph.input
    added.node("Where", added.node("IsNaN", "x"), np.float32(0), "x", output=encoded.name)
    added.prepend([helper.make_value_info("x", encoded.type)])


def give_interval(model: onnx.ModelProto, output: str, half_width: float) -> None:
    added = _after(model)
    prediction = added.node("Reshape", added.node("Cast", output, to=TensorProto.DOUBLE), np.array([-1]))
    added.node("Sub", prediction, half_width, output="low")
    added.node("Add", prediction, half_width, output="high")
    added.append(TensorProto.DOUBLE, "low", "high")


def give_label(
    model: onnx.ModelProto,
    output: str,
    columns: Sequence[str],
    are_logits: bool,
    threshold: float | None,
    flagged: tuple[str, str] | None,
) -> None:
    """`output` has a score for each of the classes in `columns`.

    `flagged` is the positive class and the other, if the threshold is on the positive one's score.
    Otherwise a threshold is on the highest score, below which the label is empty.
    """
    added = _after(model)
    # Converters from scikit-learn end by making a dictionary of each row of scores.
    output = next(
        (n.input[0] for n in model.graph.node if n.op_type == "ZipMap" and output in n.output), output
    )
    scores = added.node(
        "Reshape", added.node("Cast", output, to=TensorProto.DOUBLE), np.array([-1, len(columns)])
    )
    place, labels = added.node("ArgMax", scores, axis=1, keepdims=0), [*columns, ""]
    if threshold is not None:
        scores = added.node("Softmax", scores, axis=1) if are_logits else scores
        if flagged:
            score = added.node("Gather", scores, np.array(columns.index(flagged[0])), axis=1)
            place, labels = np.array(0), list(flagged)  # type: ignore[assignment]
        elif next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < 18:
            score = added.node("ReduceMax", scores, axes=[1], keepdims=0)
        else:
            score = added.node("ReduceMax", scores, np.array([1]), keepdims=0)
        is_enough = added.node("Greater", score, np.nextafter(threshold, -np.inf))  # Old opsets lack ">=".
        place = added.node("Where", is_enough, place, np.array(len(labels) - 1))
    added.node("Gather", np.array(labels, object), place, output="label")
    added.append(TensorProto.STRING, "label")


def _after(model: onnx.ModelProto) -> Addition:
    """Withdraws any answers that the model gave before, since the certified ones take their place."""
    graph = model.graph
    for output in [each for each in graph.output if each.name in _ANSWERS or each.name == "output_label"]:
        graph.output.remove(output)
    for names in (names for node in graph.node for names in (node.input, node.output)):
        names[:] = [f"{name}{len(graph.node)}" if name in _ANSWERS else name for name in names]
    return Addition(model, "decision")
