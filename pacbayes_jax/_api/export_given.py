"""Writes a copy of a user's certified ONNX file, with its operating point and its statement built in."""

import json
from pathlib import Path
from typing import Any

from pacbayes_jax._api.export_ends import with_answers
from pacbayes_jax._api.export_metadata import of_statement
from pacbayes_jax._base.errors import InputError, blaming_user
from pacbayes_jax._methods.given.onnx_file import OnnxFile
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax.data._class_names import class_number
from pacbayes_jax.models._onnx import runtime

# What a copy of one of our files still says of the network that it was made from.
_OUTDATED = ("network", "rates", "weights_fingerprint")


def certified_copy(run: StoredRun, output: Path) -> tuple[Any, dict[str, str]]:
    """Returns the model and its metadata."""
    settings, evidence, inputs = run.settings().method, run.record.evidence, run.record.sample.inputs
    assert isinstance(evidence, RatesEvidence) and evidence.predictor and inputs
    if not (path := settings.predictor.file):
        raise InputError(
            "Only an ONNX file can be exported, and this predictor is none. Use pacbayes predict."
        )
    if output.resolve() == Path(path).resolve():
        raise InputError(f"--output is the certified file, {path}, which verify needs. Give another name.")
    file, rule, described = OnnxFile(Path(path)), evidence.point.rule, evidence.predictor
    if file.hash != described.hash:
        raise InputError(f"{path} is not the file that was certified, whose hash is another. Restore it.")
    if rule.kind != "best":
        scores, classes = file.output(needs_scores=True), inputs.classes
        columns = tuple(classes[class_number(name, classes) or 0] for name in described.classes)
        if file.width(scores) == 1 and rule.positive is not None:
            columns = (classes[rule.positive],)
        with_answers(file.model, scores, rule, classes, columns, described.gives_logits)
        with blaming_user(f"Cannot add the threshold to {path}", "Save the model with opset 11 or later."):
            runtime.session(file.model.SerializeToString())
    kept = {key: value for key, value in file.metadata.items() if key not in _OUTDATED}
    return file.model, kept | of_statement(run.record, "given") | {"certified_file": json.dumps(file.hash)}
