"""`pacbayes certify`: from its flags to settings, and from those to a folder."""

from pathlib import Path
from typing import Any

from absl import flags

from pacbayes_jax._api.certifying import certified, levels_for
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._cli.flags import parse_flags
from pacbayes_jax._methods.given.method import GivenPredictor
from pacbayes_jax._methods.given.settings import Location
from pacbayes_jax._methods.rates.settings import Rates
from pacbayes_jax._methods.settings import Data, Settings
from pacbayes_jax._methods.summary import summary
from pacbayes_jax._runs.given import original_run, scored_in_file
from pacbayes_jax._runs.store.folder import PAGE

_OF_THE_DATA = (
    "label",
    "group",
    "by",
    "task",
    "classes",
    "ignore",
    "header",
    "decimal",
    "separator",
    "date_order",
)
_TEXTS = ("input", "prediction", "score", "model", "copy_of", "positive", "at_least", *_OF_THE_DATA)


def certify(arguments: list[str]) -> str:
    workdir, given = parse_flags(arguments, _define)
    if sum(bool(getattr(given, name)) for name in ("prediction", "score", "model")) != 1:
        raise InputError("Give exactly one of --prediction=COLUMN, --score=COLUMN and --model=FILE.onnx.")
    data = {name: value for name in (*_OF_THE_DATA, "max_error") if (value := getattr(given, name))}
    data |= {"name": "table", "path": _full(given.input, "--input"), "independent": given.independent}
    choices = given.num_predictors
    if given.copy_of:
        of_run, choices = _as_in_run(given, data)
        data |= of_run
    elif not (given.input and given.label):
        raise InputError(
            "--input and --label are needed: a file of examples, and the column of their labels."
        )
    is_bare_score = given.score and not (given.at_least or given.threshold) and given.task != "regression"
    rates = Rates(given.positive, given.at_least, 0.5 if is_bare_score else given.threshold)
    name = Path(given.model).name or given.prediction or given.score
    files = {"file": _full(given.model, "--model"), "copy_of": _full(given.copy_of, "--copy_of")}
    method = GivenPredictor(Location(name, prediction=given.prediction, score=given.score, **files), rates)
    if given.prediction and method.needs_scores:
        raise InputError("A threshold needs scores, not labels. Give their column as --score.")
    settings = Settings(method, certificate=levels_for(given.confidence, choices), data=Data(**data))
    record, _ = certified(settings, scored_in_file(settings), workdir)
    return f"{summary(record)}\n\nResults are in {workdir}, and the page is report/{PAGE}"


def _define(values: flags.FlagValues) -> None:
    for name in _TEXTS:
        flags.DEFINE_string(name, "", "See pacbayes certify --help.", flag_values=values)
    for name, default in {"confidence": 0.95, "threshold": 0.0, "max_error": 0.0}.items():
        flags.DEFINE_float(name, default, "See pacbayes certify --help.", flag_values=values)
    flags.DEFINE_integer("num_predictors", 1, "How many are compared.", flag_values=values)
    flags.DEFINE_boolean("independent", False, "The rows are independent.", flag_values=values)


def _as_in_run(given: Any, data: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """Returns the run's own data settings. A copy of a sweep's winner pays for that search too."""
    if not given.model:
        raise InputError("--copy_of needs --model, the ONNX file of the copy.")
    if named := sorted(data.keys() - {"name", "path", "independent", "by"}):
        raise InputError(f"With --copy_of, the data are read as that run read them. Leave --{named[0]} out.")
    run = original_run(Path(given.copy_of).expanduser())
    assert run.record.evidence
    fields = {name: run.config[f"data.{name}"] for name in ("task", "max_error", "group", "independent")}
    fields |= {"name": run.config["data.name"].replace("arrays", "table")}
    fields |= {"path": data["path"] or run.config["data.path"]}
    return fields, given.num_predictors * run.record.evidence.search.num_priors


def _full(path: str, flag: str) -> str:
    return path and str(local_path(path, flag).resolve())
