"""`pacbayes predict`: from a folder and new examples to CSV, in the user's own label names."""

import csv
import io
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from pacbayes_jax._data import new_examples
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import datasets, parts, stored
from pacbayes_jax._experiment.config import Fields
from pacbayes_jax._experiment.folder import Folder
from pacbayes_jax._experiment.report.formats import as_spreadsheet_text
from pacbayes_jax._experiment.summary import qualifications, statements
from pacbayes_jax._experiment.sweep.standing import standing
from pacbayes_jax._nets.behaviour import Match
from pacbayes_jax._nets.prediction import predicted_classes

_log = logging.getLogger(__name__)


def predict(workdir: Path, source: Path, supplied: Fields, predictor: str, seed: int | None) -> str:
    run = stored.read_run(_run_folder(workdir), supplied)
    if run.config.space == "functions":
        raise InputError(
            f"{run.path} holds a function-space bound, which keeps no predictor. Give a trained run."
        )
    arrays, inputs = run.arrays(), _inputs(run)
    if not stored.weights_are_intact(run.result, arrays):
        raise InputError(f"{run.path / 'weights.npz'} is not the file that was certified. Restore it.")
    names, x = new_examples.read(source, inputs, stored.group(arrays, "fixed/preprocessing/"))
    network, _ = parts.network_for(run.config, parts.example_like(x), tuple(inputs["classes"]), run.result)
    weights, family = stored.distribution(arrays, "posterior"), parts.family_named(run.config.noise)
    expected = jax.eval_shape(network.init, jax.random.key(0))
    if {name: array.shape for name, array in expected.items()} != {
        n: np.shape(a) for n, a in weights.loc.items()
    }:
        raise InputError(
            f"The weights in {run.path} are not those of {run.config.model.name}. Name the run's model."
        )
    match = run.code_match(network, family, weights)
    if match is Match.DIFFERENT:
        raise InputError(
            f"The model or noise that you named gives other outputs than the one certified in {run.path}, so "
            "its code has been edited or is another's. Restore the code, or train again."
        )
    classes = predicted_classes(network, family, weights, x, predictor, seed)

    result = standing(run.path, run.result)
    has_bound = (result["certificate"] and predictor == "stochastic") or (
        not weights.scale and result["holdout"]
    )
    reasons = {
        f"this run has no bound for the {predictor} predictor": not has_bound,
        "its bound does not pay for the search that chose it": result.get("adaptive"),
        "the code has been edited since it was certified; pacbayes verify can check it": match
        is Match.EDITED,
    }
    is_covered = not any(reasons.values())
    _log.info("%s\n", statements(result) if is_covered else qualifications(result))
    for reason in filter(reasons.get, reasons):
        _log.warning("These predictions are NOT CERTIFIED: %s.", reason)
    if match is None:
        _log.warning("This folder has no record of its model's code, so an edit to that would go unnoticed.")
    labels = list(map(as_spreadsheet_text, inputs["classes"]))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["example", "label" if is_covered else "label (not certified)"])
    writer.writerows(zip(map(as_spreadsheet_text, names), (labels[each] for each in classes), strict=True))
    return text.getvalue().removesuffix("\n")


def _run_folder(workdir: Path) -> Path:
    """A sweep stands for its winner."""
    if not (workdir / "sweep.json").exists():
        return workdir
    result = Folder(workdir).read_json("result.json") or {}
    winners = [best["run"] for best in result.get("best", []) if best["scope"] == "overall"]
    if len(winners) != 1:
        raise InputError(
            f"The sweep in {workdir} has {len(winners)} overall winners. Give one run's folder, "
            f"such as {workdir / 'runs' / (winners[0] if winners else 'ID')}."
        )
    _log.info("Predicting with the winner, run %s", winners[0])
    return workdir / "runs" / winners[0]


def _inputs(run: stored.StoredRun) -> dict[str, Any]:
    if "inputs" in run.result:
        return run.result["inputs"]
    dataset = datasets.load_dataset(run.config)  # The earliest folders do not describe their inputs.
    return datasets.describe_inputs(
        dataset,
        datasets.split_by(run.config, dataset, run.config.prior.fraction),
        datasets.class_names(dataset),
    )
