"""`pacbayes predict`: from a folder and new examples to CSV, in the user's own label names."""

import csv
import io
import logging

from pacbayes_jax._cli.flags import PredictFlags
from pacbayes_jax._cli.trained_run import trained_run
from pacbayes_jax._experiment.methods.weights.fitted import Fitted, Labelling, label_file
from pacbayes_jax._experiment.methods.weights.network_result import probabilities_of
from pacbayes_jax._experiment.report.formats import as_spreadsheet_text
from pacbayes_jax.bounds._statement import in_words, paragraph, qualifications, rounded_up

_log = logging.getLogger(__name__)


def predict(flags: PredictFlags) -> str:
    run = trained_run(flags.workdir, flags.supplied, "Predicting with")
    fitted = Fitted(run.stored_config, run.result, run)
    network = fitted.network
    predictor = flags.predictor or ("network" if network else "stochastic")
    found = label_file(fitted, flags.source, predictor, flags.seed, flags.supplied["runtime.progress"])

    if found.doubts:
        _log.info("%s\n", "\n".join(map(paragraph, qualifications(fitted.statements))))
    else:
        _log.info("%s\n", in_words(found.statements))
    for doubt in found.doubts:
        _log.warning("These predictions are NOT CERTIFIED: %s.", doubt)
    if network and network.statement.pays_for_search and network.statement not in found.statements:
        _log.info("--predictor=network uses the fixed network, whose bound is %s.", rounded_up(network.bound))
    if flags.probabilities:
        _log.info("The probabilities are the network's own estimates. No bound covers them.")
    return _as_csv(found, flags.probabilities)


def _as_csv(found: Labelling, with_probabilities: bool) -> str:
    header = ["example", "label (not certified)" if found.doubts else "label"]
    labels = list(map(as_spreadsheet_text, found.classes))
    columns = [map(as_spreadsheet_text, found.names), map(labels.__getitem__, found.logits.argmax(axis=1))]
    if with_probabilities:
        header += [f"probability of {name}" for name in found.classes]
        columns += [map("{:.8g}".format, column) for column in probabilities_of(found.logits).T]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue().removesuffix("\n")
