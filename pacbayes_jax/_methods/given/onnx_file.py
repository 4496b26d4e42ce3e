"""An ONNX file as a predictor: of one array, or of one input for each of a table's columns."""

import functools
import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._methods.given.calling import BATCH, Model, in_batches, length_of
from pacbayes_jax.data._arrays import column_names
from pacbayes_jax.data._reading import Reading
from pacbayes_jax.data._tables import frames
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.data._tables.columns import fitted_columns, numbers_in
from pacbayes_jax.data._tables.headings import required_columns
from pacbayes_jax.data._texts import as_numpy
from pacbayes_jax.models._onnx import runtime

_PLAIN = Reading()


def onnx_model(
    path: Path, needs_scores: bool, reading: Reading = _PLAIN, columns: list[str] | None = None
) -> Model:
    """`columns` are those of a table that a file of one input takes, unless it names them itself."""
    file = OnnxFile(path, reading, columns)
    return Model(
        functools.partial(file.run, file.output(needs_scores)),
        path.name,
        tuple(json.loads(file.metadata.get("classes", "[]"))),
        file.hash,
        file.metadata.get("trained_on", file.metadata.get("data_fingerprint")),
        file.mixes_rows,
        file.feed,
        tuple(file.columns or ()),
        None if file.columns else _size_of(file.inputs[0]),
    )


class OnnxFile:
    def __init__(self, path: Path, reading: Reading = _PLAIN, columns: list[str] | None = None) -> None:
        if path.suffix.lower() != ".onnx":
            raise InputError(
                f"The predictor {path} is no .onnx file, and no pickle is ever loaded. Convert the model to "
                "ONNX, write its predictions into a column, or load it yourself and call certify in Python."
            )
        onnx = runtime.required("onnx")
        with blaming_user(f"Cannot load {path}", "Give an ONNX file that ONNX Runtime can run."):
            digest = hashlib.sha256(content := path.read_bytes())
            self.model = onnx.load_from_string(content)
            beside = list(filter(onnx.external_data_helper.uses_external_data, self.model.graph.initializer))
            onnx.load_external_data_for_model(self.model, str(path.parent))
            for weights in beside:  # Those in a file beside it are part of the predictor too.
                digest.update(weights.raw_data)
            self._session = runtime.session(self.model.SerializeToString())
        self.hash, self.inputs = f"sha256:{digest.hexdigest()}", self._session.get_inputs()
        self.metadata, self._reading = self._session.get_modelmeta().custom_metadata_map, reading
        self._types = {
            each.name: onnx.helper.tensor_dtype_to_np_dtype(each.type.tensor_type.elem_type)
            for each in self.model.graph.input
        }
        # Dynamic quantisation takes its scale from the whole batch.
        self.mixes_rows = any(node.op_type.startswith("DynamicQuantize") for node in self.model.graph.node)
        self._by_column = json.loads(self.metadata.get("inputs", "{}"))
        if len(self.inputs) > 1 and not self._by_column:
            self._by_column = {each.name: each.name for each in self.inputs}
        self.columns = (
            list(self._by_column.values()) or json.loads(self.metadata.get("columns", "0")) or columns
        )

    def output(self, needs_scores: bool) -> str:
        """Names the file's own labels or, if scores are needed or it has no labels, its scores."""
        outputs = self._session.get_outputs()
        is_label = {each.name: "float" not in each.type and "double" not in each.type for each in outputs}
        return min(is_label, key=lambda name: is_label[name] == needs_scores)

    def width(self, output: str) -> int | None:
        """Returns the number of scores for each example, if the file declares it."""
        [declared] = (each for each in self._session.get_outputs() if each.name == output)
        return _size_of(declared)

    def run(self, output: str, feed: dict[str, np.ndarray]) -> np.ndarray:
        def call(batch: dict[str, np.ndarray]) -> np.ndarray:
            [found] = self._session.run([output], batch)
            # Converters from scikit-learn give a dictionary of scores for each example.
            found = [list(row.values()) for row in found] if isinstance(found, list) else found
            return np.reshape(found, (length_of(batch), -1))

        return in_batches(call, feed, 1 if self.inputs[0].shape[:1] == [1] else BATCH)

    def feed(self, x: Any) -> dict[str, np.ndarray]:
        """`x` is a table, an array, or a dictionary of arrays by the inputs' names."""
        if isinstance(x, Cells) or column_names(x) is not None:
            x = self._from_table(x if isinstance(x, Cells) else frames.cells_of(x, "x"))
        elif len(self.inputs) == 1 and not (isinstance(x, Mapping) and len(x) > 1):
            x = {self.inputs[0].name: next(iter(x.values())) if isinstance(x, Mapping) else x}
        elif not isinstance(x, Mapping):  # Rows whose columns have no names.
            x = dict(zip(self._by_column, np.asarray(x).T, strict=False))
        return {each.name: self._fitting(each, x) for each in self.inputs}

    def _fitting(self, wanted: Any, arrays: Mapping[str, Any]) -> np.ndarray:
        if wanted.name not in arrays:
            raise InputError(f"The ONNX file has the input {wanted.name!r}, which the examples lack.")
        array, sizes = np.asarray(arrays[wanted.name]), wanted.shape[1:]
        sizes = sizes if all(isinstance(size, int) for size in sizes) else array.shape[1:]
        if np.prod(array.shape[1:]) != np.prod(sizes):
            raise InputError(
                f"The ONNX file's input {wanted.name!r} takes examples of shape {tuple(sizes)}, but got "
                f"{array.shape[1:]}. Of a table, list the columns that are no inputs as --ignore."
            )
        with blaming_user(f"The ONNX file's input {wanted.name!r} takes {wanted.type}", "Convert x to that."):
            kind = self._types[wanted.name]
            return array.astype(kind, casting="unsafe" if _is_exact(array, kind) else "same_kind").reshape(
                -1, *sizes
            )

    def _from_table(self, cells: Cells) -> dict[str, np.ndarray]:
        encoding = json.loads(self.metadata.get("encoding", "{}"))
        if encoding and not self._by_column:
            raise InputError("This ONNX file takes encoded rows. Export it again, without --encoded.")
        if self.columns:
            cells = cells.with_columns(required_columns(self.columns, cells.names, cells.source))
        names = list(self._by_column) or [self.inputs[0].name] * len(cells.names)
        numeric = cells.with_columns(
            place for place, name in enumerate(names) if self._types[name].kind != "O"
        )
        orders = {each["name"]: each.get("date_order") for each in encoding.get("numbers", ())}
        order = next((each for each in orders.values() if each in ("day_first", "month_first")), None)
        reading = self._reading._replace(date_order=order or self._reading.date_order)
        numbers = {
            column.name: numbers_in(
                numeric, place, column._replace(decimal=column.decimal or "."), "Correct it."
            )
            for place, column in enumerate(fitted_columns(replace(numeric, categorical=frozenset()), reading))
        }
        columns = [
            numbers.get(name, as_numpy(texts)) for name, texts in zip(cells.names, cells.columns, strict=True)
        ]
        return (
            dict(zip(names, columns, strict=True))
            if self._by_column
            else {names[0]: np.column_stack(columns)}
        )


def _size_of(declared: Any) -> int | None:
    """Returns the numbers in one example of an input or an output, if that is fixed."""
    is_fixed = declared.type.startswith("tensor") and all(
        isinstance(size, int) for size in declared.shape[1:]
    )
    return int(np.prod(declared.shape[1:])) if is_fixed else None


def _is_exact(array: np.ndarray, kind: np.dtype) -> bool:
    """A table's whole numbers are read as floats."""
    return array.dtype == object or (kind.kind in "iub" and np.array_equal(array.astype(kind), array))
