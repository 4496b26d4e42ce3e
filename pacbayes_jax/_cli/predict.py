"""`pacbayes predict`: from a folder and new examples to CSV, in the user's own label names."""

import csv
import io
import logging
from pathlib import Path

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods import method_for
from pacbayes_jax._experiment.methods.weights.fitted import Fitted, label_file
from pacbayes_jax._experiment.report.formats import as_spreadsheet_text
from pacbayes_jax._experiment.store.manifest import SweepFolder
from pacbayes_jax._experiment.store.stored import read_run
from pacbayes_jax._experiment.sweep import selection
from pacbayes_jax._experiment.sweep.standing import standing
from pacbayes_jax.bounds._statement import in_words, paragraph, qualifications

_log = logging.getLogger(__name__)


def predict(workdir: Path, source: Path, supplied: Fields, predictor: str, seed: int | None) -> str:
    if (workdir / "sweep.json").exists():
        if not (workdir / "result.json").exists():
            raise InputError(f"The sweep in {workdir} has not finished. Resume it, or give one run's folder.")
        _, winner = selection.sole_winner(selection.pools(SweepFolder(workdir).entries(), ()), workdir)
        _log.info("Predicting with the winner, run %s", winner.id)
        workdir = winner.folder
    run = read_run(workdir, supplied)
    fitted = method_for(run.stored_config).opened(run._replace(result=standing(workdir, run.result)))
    if not isinstance(fitted, Fitted):
        raise InputError(f"{workdir} holds a bound that keeps no predictor. Give a trained run.")
    names, labels, doubts = label_file(fitted, source, predictor, seed)

    shown = (
        "\n".join(map(paragraph, qualifications(fitted.statements)))
        if doubts
        else in_words(fitted.statements)
    )
    _log.info("%s\n", shown)
    for doubt in doubts:
        _log.warning("These predictions are NOT CERTIFIED: %s.", doubt)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(["example", "label (not certified)" if doubts else "label"])
    writer.writerows(zip(map(as_spreadsheet_text, names), map(as_spreadsheet_text, labels), strict=True))
    return text.getvalue().removesuffix("\n")
