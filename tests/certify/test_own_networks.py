"""Rates and operating points for our own hold-out networks, and for copies of them."""

import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from certify_support import as_given, patients
from onnxruntime import quantization
from support import pacbayes, read_json

import pacbayes_jax

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]

TABLE = patients()
X, Y = TABLE.drop(columns="status"), TABLE.status
QUICK = {"hidden": (8,), "prior_steps": 200, "steps": 5, "mc_terms": 50, "progress": False}
RATES = {"positive": "sick", "at_least": {"sensitivity": 0.9}, "by": "sex"}
FIELDS = {"data.label": "status", "data.by": "sex", "rates.positive": "sick", "model.hidden": "(16,)"}
FIELDS |= {"prior.steps": 200, "train.steps": 5, "certificate.mc_terms": 50}


def train(folder, table=TABLE, command="train", *flags, **fields):
    table.to_csv(folder / "rows.csv", index=False)
    fields = FIELDS | {"data.path": folder / "rows.csv"} | fields
    flags = [*flags, *(f"--config.{path}={value}" for path, value in fields.items())]
    assert pacbayes(command, "--config=table", f"--workdir={folder / 'run'}", *flags) == 0
    assert pacbayes("export", f"--workdir={folder / 'run'}", f"--output={folder / 'model.onnx'}") == 0
    return folder


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tmp_path_factory.mktemp("trained"), **{"rates.at_least": "sensitivity=0.9"})


def answers(path, table, *outputs):
    session = onnxruntime.InferenceSession(path)
    return session.run(outputs, {each.name: table[each.name].to_numpy() for each in session.get_inputs()})


def test_fit_gives_what_certify_does_on_the_held_out_rows(tmp_path):
    fitted = pacbayes_jax.fit("mlp", X, Y, **QUICK, **RATES)
    network, rows = fitted.network, fitted.network.held_out
    scores = network.predict_proba(X)[:, 0]
    expected = pacbayes_jax.certify(
        as_given, scores[rows], Y[rows], confidence=0.965, **RATES | {"by": X.sex[rows]}
    )
    assert (network.threshold, fitted.bound, network.bound) == (
        expected.threshold,
        *[pytest.approx(expected.bound)] * 2,
    )
    assert network.subgroups["F"] == pytest.approx(expected.subgroups["F"])
    assert np.array_equal(network.predict(X), np.where(scores >= network.threshold, "sick", "well"))
    with pytest.raises(ValueError, match="these very examples"):
        pacbayes_jax.certify(network, X, Y, by="sex")
    fitted.save(tmp_path / "run")
    TABLE.to_parquet(tmp_path / "rows.parquet")
    assert (
        pacbayes("verify", f"--workdir={tmp_path / 'run'}", f"--config.data.path={tmp_path / 'rows.parquet'}")
        == 0
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prior_fraction": 0}, "never saw the bound examples"),
        ({"at_least": {"sensitivity": 0.999}}, "too few"),
        ({"per_class": True}, "Turn certificate.per_class off"),
        ({"by": "hospital"}, "no column"),
        ({"rank_by": "width"}, "this run's limits are"),
    ],
)
def test_what_cannot_work_is_refused_before_training(options, message):
    with pytest.raises(ValueError, match=message):
        pacbayes_jax.fit("mlp", X, Y, **QUICK | RATES | options | {"prior_steps": 10**9})


def test_the_test_rows_choose_no_threshold():
    options = QUICK | RATES | {"test_fraction": 0.2}
    is_tested = np.isin(np.arange(1500), np.random.RandomState(0).permutation(1500)[1200:])
    first, second = (pacbayes_jax.fit("mlp", X, y, **options).network for y in (Y, Y.mask(is_tested, "well")))
    assert (first.threshold, first.limits) == (second.threshold, second.limits)
    assert first.test_error != second.test_error


def test_a_requirement_that_the_network_misses_is_said_and_keeps_the_run():
    with pytest.warns(UserWarning, match="NOT MET"):
        fitted = pacbayes_jax.fit(
            "mlp", X, Y.sample(frac=1, random_state=0), **QUICK, positive="sick", at_least={"precision": 0.9}
        )
    assert fitted.network.limits["precision"] < 0.5 and "NOT MET" in str(fitted)


def test_the_threshold_reaches_predict_the_file_and_the_page(trained, capsys):
    folder, network = f"--workdir={trained / 'run'}", pacbayes_jax.load(trained / "run").network
    new = pd.DataFrame({"age": [np.nan, 1e9], "spread": np.nan, "sex": [" F", "X"], "ward": [None, "N/A"]})
    new = pd.concat([pd.read_csv(trained / "rows.csv"), new])
    new.to_csv(trained / "new.csv", index=False)
    assert pacbayes("predict", folder, f"--input={trained / 'new.csv'}") == 0
    labels = pd.read_csv(io.StringIO(capsys.readouterr().out)).label.tolist()
    own, logits = answers(trained / "model.onnx", new, "label", "logits")
    assert own.tolist() == labels == network.predict(new).tolist()
    assert np.isfinite(logits).all() and (network.classes[logits.argmax(1)] != own).any()
    metadata = onnxruntime.InferenceSession(trained / "model.onnx").get_modelmeta().custom_metadata_map
    assert (
        json.loads(metadata["rates"])["rule"]["threshold"] == network.threshold and "network" not in metadata
    )
    assert pacbayes("verify", folder) == pacbayes("report", folder) == 0
    first_screen = (
        (trained / "run" / "report" / "certificate.html").read_text().split("Assumptions and warnings")[0]
    )
    assert "90.00%" in first_screen and "model.onnx" in first_screen and "stochastic" not in first_screen


def test_a_quantised_copy_is_certified_on_the_held_out_rows_alone(trained, tmp_path, capsys):
    quantization.quantize_dynamic(trained / "model.onnx", tmp_path / "small.onnx")
    flags = [
        "certify",
        f"--model={tmp_path / 'small.onnx'}",
        f"--workdir={tmp_path / 'run'}",
        "--positive=sick",
    ]
    assert pacbayes(*flags, f"--input={trained / 'rows.csv'}", "--label=status") == 2
    assert "--copy_of" in capsys.readouterr().err
    assert pacbayes(*flags, f"--copy_of={trained / 'run'}", "--by=sex", "--at_least=sensitivity=0.9") == 0
    found, original = pacbayes_jax.load(tmp_path / "run"), pacbayes_jax.load(trained / "run").network
    assert read_json(tmp_path / "run" / "result.json")["rates"]["n"] == original.n
    assert found.bound == pytest.approx(original.bound, abs=0.03) and "one example at a time" in " ".join(
        found.notes
    )
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0
    assert pacbayes("export", f"--workdir={tmp_path / 'run'}", f"--output={tmp_path / 'shipped.onnx'}") == 0
    alone = [answers(tmp_path / "shipped.onnx", X[row : row + 1], "label")[0][0] for row in range(50)]
    assert alone == found.predict(X[:50]).tolist()


def test_a_regressions_interval_with_groups(tmp_path):
    table = TABLE.assign(
        status=TABLE.age * 100 + np.random.default_rng(1).normal(0, 50, 1500), patient=np.arange(1500) // 2
    )
    fields = {"data.task": "regression", "data.max_error": 500, "data.group": "patient", "rates.positive": ""}
    train(tmp_path, table, **fields, **{"rates.at_least": "coverage=0.9"})
    network = pacbayes_jax.load(tmp_path / "run").network
    low, high = network.interval(table)
    assert np.allclose(answers(tmp_path / "model.onnx", table, "low", "high"), [low, high])
    assert 80 < network.threshold < 200 and np.mean((low <= table.status) & (table.status <= high)) > 0.9
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0


def test_a_sweep_pays_for_its_search_and_ranks_by_any_limit(tmp_path, capsys):
    grid, fields = "--sweep=prior.learning_rate=1e-5,0.003,0.03", {"rates.at_least": "sensitivity=0.8"}
    for rank_by, figure in (("", "specificity"), ("worst_precision", "worst_precision")):
        train(tmp_path, TABLE, "sweep", grid, **fields, **{"sweep.rank_by": rank_by})
        assert f"Best by the limit on {figure}" in capsys.readouterr().out
        found = pacbayes_jax.load(tmp_path / "run")
        assert (
            found.table.set_index("run")[figure].idxmax()
            == read_json(tmp_path / "run" / "result.json")["best"][0]["run"]
        )
    network, rows = found.network, found.network.held_out
    options = {"by": X.sex[rows], "confidence": 0.965, "positive": "sick", "at_least": {"sensitivity": 0.8}}
    expected = pacbayes_jax.certify(
        as_given, network.predict_proba(X)[rows, 0], Y[rows], num_predictors=4, **options
    )
    assert network.threshold == expected.threshold and network.limits == pytest.approx(expected.limits)
    assert answers(tmp_path / "model.onnx", X, "label")[0].tolist() == network.predict(X).tolist()
    assert pacbayes("verify", f"--workdir={tmp_path / 'run'}") == 0

    def page():
        assert pacbayes("report", f"--workdir={tmp_path / 'run'}") == 0
        return (tmp_path / "run" / "report" / "certificate.html").read_text()

    assert "model.onnx" in page()
    manifest = read_json(tmp_path / "run" / "sweep.json")
    for run in manifest[
        "runs"
    ].values():  # A larger search moves the threshold, so the file is another predictor.
        run["fields"]["certificate.num_priors"] = 1000
    (tmp_path / "run" / "sweep.json").write_text(json.dumps(manifest))
    assert "model.onnx" not in page()
