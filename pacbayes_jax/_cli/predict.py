"""`pacbayes predict`: from a folder and new examples to CSV, in the user's own labels or units."""

import csv
import io
import logging
from collections.abc import Iterable, Sequence

import numpy as np

from pacbayes_jax._api.fixed_network import probabilities_of
from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._cli.flags import PredictFlags
from pacbayes_jax._methods.given.outputs import read_outputs
from pacbayes_jax._methods.predictors import NetworkPredictor
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._methods.rates.rule import Rule, scores_of
from pacbayes_jax._report.formats import as_spreadsheet_text
from pacbayes_jax._runs.config.fields import space_of
from pacbayes_jax._runs.given import new_outputs
from pacbayes_jax._runs.opening import NO_RECORD, stored_arrays, stored_predictor, trained_run
from pacbayes_jax._runs.store.stored import StoredRun
from pacbayes_jax.bounds._statement import in_words, paragraph, qualifications, rounded_up

_log = logging.getLogger(__name__)

Columns = dict[str, Iterable[object]]


def predict(flags: PredictFlags) -> str:
    run = trained_run(flags.workdir, flags.supplied, "Predicting with")
    if flags.probabilities and not run.record.sample.measure.has_classes:
        raise InputError("Only a classifier has probabilities. Leave --probabilities out.")
    if space_of(run.config) == "predictor":
        return _by_given_predictor(run, flags)
    predictor, statements = stored_predictor(run, stored_arrays(run)), run.record.statements
    network = next((each for each in statements if each.predictor == "network"), None)
    is_trained = isinstance(predictor, NetworkPredictor)
    name = flags.predictor or (
        "network" if network else "stochastic" if is_trained else statements[0].predictor
    )
    if flags.probabilities and statements and statements[0].predictor == "particle":
        raise InputError("A function-space run gives labels alone. Leave --probabilities out.")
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

    classes, (answers, rule) = predictor.inputs.classes, predictor.answers(outputs, name)
    if run.record.sample.measure.kind == "own":
        by_output = enumerate(outputs.reshape(len(outputs), -1).T)
        columns: Columns = {f"output {index}": map("{:.8g}".format, each) for index, each in by_output}
    else:
        columns = _columns(answers, rule, classes, probabilities_of(outputs) if flags.probabilities else None)
    return _as_csv(new.names or map(str, range(len(x))), columns, is_certified=not doubts)


def _by_given_predictor(run: StoredRun, flags: PredictFlags) -> str:
    settings, evidence, inputs = run.settings(), run.record.evidence, run.record.sample.inputs
    assert isinstance(evidence, RatesEvidence) and evidence.predictor and inputs
    if flags.predictor or flags.seed is not None:
        raise InputError("This folder has one fixed predictor. Leave --predictor and --seed out.")
    outputs = new_outputs(settings, flags.source, inputs.names, evidence.predictor)
    if inputs.classes and outputs.ndim == 1 and not settings.method.needs_scores:
        columns: Columns = {"label": map(as_spreadsheet_text, map(str, outputs.tolist()))}
    else:
        found = read_outputs(outputs, evidence.predictor, inputs.classes, settings.method)
        scores, rule = scores_of(found, evidence.predictor.gives_logits), evidence.point.rule
        shown = scores.probabilities if flags.probabilities else None
        columns = _columns(rule.answers(scores), rule, inputs.classes, shown)
    if flags.probabilities and len(columns) == 1:
        raise InputError("This predictor was certified by its labels alone. Leave --probabilities out.")
    _log.info("%s\n", in_words(run.record.statements))
    return _as_csv(map(str, range(len(outputs))), columns, is_certified=True)


def _columns(answers: np.ndarray, rule: Rule, classes: Sequence[str], chances: np.ndarray | None) -> Columns:
    if not classes:
        ends = zip(("low", "high"), rule.interval(answers), strict=True) if rule.kind == "interval" else ()
        return {"prediction": answers.tolist()} | {name: end.tolist() for name, end in ends}
    labels = [*map(as_spreadsheet_text, classes), ""]  # The last is for abstaining, whose number is -1.
    by_class = () if chances is None else zip(classes, chances.T, strict=True)
    return {"label": map(labels.__getitem__, answers.tolist())} | {
        f"probability of {name}": map("{:.8g}".format, each) for name, each in by_class
    }


def _as_csv(names: Iterable[str], columns: Columns, is_certified: bool) -> str:
    (first, answers), *others = columns.items()
    heading = first if is_certified else f"{first} (not certified)"
    columns = {"example": map(as_spreadsheet_text, names), heading: answers, **dict(others)}
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue().removesuffix("\n")
