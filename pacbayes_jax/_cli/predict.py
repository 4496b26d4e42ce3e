"""`pacbayes predict`: from a folder and new examples to CSV, in the user's own labels or units."""

import csv
import io
import logging
from collections.abc import Iterable

import numpy as np

from pacbayes_jax._api.fixed_network import probabilities_of
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._cli.flags import PredictFlags
from pacbayes_jax._methods.predictors import NetworkPredictor, Predictor
from pacbayes_jax._report.formats import as_spreadsheet_text
from pacbayes_jax._runs.opening import NO_RECORD, stored_arrays, stored_predictor, trained_run
from pacbayes_jax.bounds._statement import in_words, paragraph, qualifications, rounded_up

_log = logging.getLogger(__name__)


def predict(flags: PredictFlags) -> str:
    run = trained_run(flags.workdir, flags.supplied, "Predicting with")
    if flags.probabilities and not run.record.sample.measure.has_classes:
        raise InputError("Only a classifier has probabilities. Leave --probabilities out.")
    predictor, statements = stored_predictor(run, stored_arrays(run)), run.record.statements
    network = next((each for each in statements if each.predictor == "network"), None)
    is_trained = isinstance(predictor, NetworkPredictor)
    name = flags.predictor or ("network" if network else "stochastic" if is_trained else "own")
    x, new = predictor.prepared(flags.source, flags.supplied["runtime.progress"])
    outputs = predictor.outputs(x, name, flags.seed)
    if predictor.match is None:
        warn(NO_RECORD)

    # A plain run has one network, whatever the predictor is called.
    is_plain = isinstance(predictor, NetworkPredictor) and not predictor.posterior.scale
    covering = [each for each in statements if is_plain or each.predictor == name]
    doubts = [
        *([] if covering else [f"this run has no bound for the {name} predictor"]),
        *predictor.doubts,
        *new.doubts,
    ]
    _log.info("%s\n", "\n".join(map(paragraph, qualifications(statements))) if doubts else in_words(covering))
    for doubt in doubts:
        _log.warning("These predictions are NOT CERTIFIED: %s.", doubt)
    if network and network.pays_for_search and network not in covering:
        _log.info(
            "--predictor=network uses the fixed network, whose bound is %s.",
            rounded_up(network.bound, network.scale),
        )
    if flags.probabilities:
        _log.info("The probabilities are the network's own estimates. No bound covers them.")

    (first, answers), *others = _columns(predictor, outputs, flags.probabilities).items()
    names = map(as_spreadsheet_text, new.names or map(str, range(len(x))))
    columns = {"example": names, f"{first} (not certified)" if doubts else first: answers, **dict(others)}
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().removesuffix("\n")


def _columns(
    predictor: Predictor, outputs: np.ndarray, with_probabilities: bool
) -> dict[str, Iterable[object]]:
    if predictor.inputs.target_scaling:
        return {"prediction": predictor.in_target_units(outputs).tolist()}
    if not predictor.record.sample.measure.has_classes:
        return {
            f"output {index}": map("{:.8g}".format, each)
            for index, each in enumerate(outputs.reshape(len(outputs), -1).T)
        }
    classes = predictor.inputs.classes
    labels = list(map(as_spreadsheet_text, classes))
    chances = zip(classes, probabilities_of(outputs).T, strict=True) if with_probabilities else ()
    return {"label": map(labels.__getitem__, outputs.argmax(axis=1))} | {
        f"probability of {name}": map("{:.8g}".format, each) for name, each in chances
    }
