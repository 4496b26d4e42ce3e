"""Rows that depend on each other stop every entry point before training, and ordinary rows do not."""

import json

import guarantee_support
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from flax import linen
from guarantee_support import QUICK, edit_json, fit, one_line, verify_fit
from scipy.signal import lfilter
from scipy.spatial.distance import cdist
from support import pacbayes
from table_support import table_arguments

import pacbayes_jax
from pacbayes_jax import gp

RNG = np.random.default_rng(0)
STOPPED = "seem to depend on each other"


def table(x, outcome, **columns):
    return pd.DataFrame(np.round(x, 3)).add_prefix("f").assign(**columns, outcome=outcome)


def oversampled(x):
    y = RNG.random(len(x)) < 0.05
    rows = RNG.permutation(np.r_[: len(x), RNG.choice(np.flatnonzero(y), len(x))])
    return table(x[rows], y[rows])


def visits(name):
    who = RNG.permutation(np.arange(600) // 6)
    x = RNG.normal(size=(100, 4))[who] + 0.2 * RNG.normal(size=(600, 4))
    return table(x, RNG.integers(2, size=100)[who], **{name: [f"P{each:03}" for each in who]})


def series(times):
    drift = lfilter([0.1], [1, -0.99], RNG.normal(size=(len(times), 5)), axis=0)
    return table(drift[:, :4], drift[:, 4] > 0, time=times)


HOURS = pd.date_range("2024-01-01", periods=1500, freq="h")
WHO = RNG.integers(100, size=600)
COPIES = oversampled(RNG.normal(size=(600, 4)))
PATIENTS = visits("patient_id")
HOURLY = series(HOURS)
DEPENDENT = {
    "oversampled": (COPIES, "exact copies"),
    "oversampled, then numbered": (COPIES.assign(id=np.arange(1200)), "exact copies"),
    "oversampled, coarse": (oversampled(RNG.integers(3, size=(2000, 6))), "exact copies"),
    "oversampled, one column": (
        oversampled(1000 * RNG.normal(size=(600, 1))).eval("f0 = f0 / 7"),
        "exact copies",
    ),
    "one row oversampled": (
        table(RNG.normal(size=(300, 3))[np.minimum(np.arange(600), 299)], np.arange(600) >= 299),
        "exact copies",
    ),
    "rare counts oversampled beside common ones": (
        table(
            np.r_[RNG.poisson(0.2, (5000, 4)), RNG.poisson(9, (60, 4)).repeat(5, 0)], np.arange(5300) >= 5000
        ),
        "exact copies",
    ),
    "five patients": (PATIENTS.assign(patient_id=np.arange(600) % 5), "'patient_id'"),
    "patients by small numbers": (
        table(RNG.normal(size=(600, 2)), RNG.integers(2, size=100)[WHO], k=WHO),
        "'k'",
    ),
    "patients": (PATIENTS, "'patient_id'.*data.group"),
    "patients under no telling name": (visits("k"), "'k'.*data.group"),
    "hourly": (HOURLY, "time series"),
    "hourly, shuffled": (HOURLY.sample(frac=1, random_state=0), "time series"),
    "hourly, latest first": (series(HOURS[::-1].strftime("%d/%m/%Y %I:%M %p")), "time series"),
    "counted in steps": (series(np.arange(1500)), "time series"),
}


@pytest.mark.parametrize("name", DEPENDENT)
def test_fit_stops_with_the_evidence_and_both_cures(name):
    frame, evidence = DEPENDENT[name]
    with pytest.raises(ValueError, match=rf"(?s){STOPPED}.*{evidence}.*groups=.*independent=True"):
        fit("mlp", frame.drop(columns="outcome"), frame.outcome)


@pytest.mark.parametrize("command", ["train", "sweep", "gp"])
@pytest.mark.parametrize(("frame", "ignored"), [(COPIES, ""), (PATIENTS, "patient_id"), (HOURLY, "time")])
def test_every_command_stops_before_it_writes_and_ignoring_is_no_cure(
    tmp_path, capsys, command, frame, ignored
):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fields = {"path": tmp_path / "rows.csv", "label": "outcome", "ignore": ignored}
    flags = [f"--config.data.{name}={value}" for name, value in fields.items()]
    flags += ["--sweep=prior.scale=0.01,0.03"] * (command == "sweep")
    assert pacbayes(command, "--config=table", f"--workdir={tmp_path / 'run'}", *flags) == 2
    assert STOPPED in capsys.readouterr().err
    assert not list(tmp_path.glob("run/*.json"))


def test_the_other_python_entry_points_stop_too():
    x, y = COPIES.drop(columns="outcome").to_numpy(), COPIES.outcome
    by_index = HOURLY.set_index("time")
    for call in (
        lambda: pacbayes_jax.Trainer("mlp", x, y, **QUICK),
        lambda: pacbayes_jax.sweep("mlp", x, y, {"prior_scale": [0.01, 0.03]}, **QUICK),
        lambda: gp.certify("fc", x, y),
        lambda: gp.certify("fc", by_index.drop(columns="outcome"), by_index.outcome),
        lambda: fit("mlp", by_index.drop(columns="outcome"), by_index.outcome),
        lambda: fit("mlp", x, y, groups=np.arange(len(x))),
    ):
        with pytest.raises(ValueError, match=STOPPED):
            call()


def test_oversampled_texts_stop():
    texts = np.array([f"order {number} never came" for number in RNG.integers(10**8, size=200)])
    rows = np.r_[:200, RNG.integers(20, size=150)]
    with pytest.raises(ValueError, match="exact copies"):
        fit(
            "mlp",
            list(texts[rows]),
            rows < 20,
            encoder=lambda batch: np.array([[len(each)] for each in batch]),
        )


def ordinary():
    x, days = RNG.normal(size=(1000, 3)), np.sort(RNG.integers(2000, size=1000))
    coarse, joined = RNG.integers(4, size=(1000, 4)), pd.Timestamp("2018-01-01") + pd.to_timedelta(days, "D")
    codes = pd.get_dummies(pd.DataFrame(RNG.integers(6, size=(1000, 2))).astype(str), dtype=int)
    return {
        "one repeated row": table(x, x[:, 0] > 0).iloc[np.arange(1000) % 999],
        "coarse columns": table(coarse, RNG.integers(2, size=1000)),
        "coarse columns that decide the label": table(coarse, coarse.sum(axis=1) > 6),
        "one-hot codes": table(codes.to_numpy(), RNG.integers(2, size=1000)),
        "sorted by joining date": table(x, x[:, 0] + days / 500 > 2, joined=joined, tenure=2000 - days),
        "labelled by joining date": table(x, days > 900, joined=joined),
        "sorted by label": table(x, x[:, 0] > 0, joined=RNG.permutation(joined)).sort_values("outcome"),
        "shops": table(x, x[:, 0] > 0, shop_id=RNG.integers(50, size=1000)),
    }


@pytest.mark.parametrize(
    ("name", "frame"), ordinary().items(), ids=lambda each: each if isinstance(each, str) else ""
)
def test_ordinary_rows_pass(tmp_path, name, frame):
    frame.to_csv(tmp_path / "rows.csv", index=False)
    fields = {"path": tmp_path / "rows.csv", "label": "outcome"}
    flags = [f"--config.data.{name}={value}" for name, value in fields.items()]
    flags += ["--config.kernel.name=rbf", "--config.gp.likelihood=probit", "--dry_run"]
    assert pacbayes("gp", "--config=table", f"--workdir={tmp_path / 'run'}", *flags) == 0


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_each_cure_lets_the_run_go_on_and_a_declaration_is_an_assumption():
    x, y = PATIENTS.drop(columns="outcome"), PATIENTS.outcome
    grouped, declared = (
        fit("mlp", x, y, groups="patient_id", hidden=(4,)),
        fit("mlp", x, y, independent=True, hidden=(4,)),
    )
    assert (grouped.network.n, declared.network.n) == (50, 300)
    assert "declared independent" not in one_line(grouped)
    assert "declared independent" in one_line(declared) and "declared independent" in one_line(
        declared.network
    )
    swept = pacbayes_jax.sweep(
        "mlp", x, y, {"prior_scale": [0.01, 0.03]}, independent=True, hidden=(4,), **QUICK
    )
    assert "declared independent" in one_line(swept.network)
    found = gp.certify("fc", COPIES.iloc[:200, :4], COPIES.outcome[:200], independent=True, progress=False)
    assert "declared independent" in found.assumptions[0]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["train", "gp"])
def test_a_stored_run_opens_but_is_verified_only_with_the_declaration(tmp_path, capsys, command):
    run = tmp_path / "run"
    COPIES[:300].to_csv(tmp_path / "rows.csv", index=False)
    arguments = table_arguments(run, tmp_path / "rows.csv", command=command)
    kept = [each for each in arguments if command == "train" or ".data." in each or "--config." not in each]
    assert pacbayes(*kept, "--config.data.independent=true") == 0
    assert "declared independent" in one_line(capsys.readouterr().out)
    assert pacbayes("verify", f"--workdir={run}") == 0

    # This is what the folder would hold had it been made with no stop.
    edit_json(run / "config.json", lambda config: config["data"].pop("independent"))
    edit_json(run / "result.json", lambda result: result["assumptions"].pop(0))
    assert "declared" not in json.dumps(pacbayes_jax.load(run).assumptions)
    capsys.readouterr()
    assert pacbayes("verify", f"--workdir={run}") == 2
    assert STOPPED in capsys.readouterr().err
    assert pacbayes("verify", f"--workdir={run}", "--config.data.independent=true") == 0
    assert "declared independent" in one_line(capsys.readouterr().out)


@pytest.mark.slow
def test_a_shipped_set_with_honest_repeats_declares_them_itself(tmp_path, capsys, real_data):
    fields = {"data.name": "uci/skin", "data.path": "", "data.label": "", "data.dir": real_data("uci")}
    assert pacbayes(*table_arguments(tmp_path, "", fields | {"data.train_size": 500})) == 0
    assert "declared independent" in one_line(capsys.readouterr().out)


TRAINED = np.float32(RNG.normal(size=(3, 16)))


def starting_from(values, noise=0.0):
    def init(key, shape, dtype):
        return values + noise * linen.initializers.normal(1.0)(key, shape, dtype)

    return linen.Sequential([linen.Dense(16, kernel_init=init), linen.Dense(2)])


@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_parameter_whose_many_values_ignore_the_seed_stops_the_run(noise):
    with pytest.raises(ValueError, match=r"'layers_0/kernel' start from many distinct.*pretrained=True"):
        fit(starting_from(TRAINED, noise))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:These arrays")
def test_an_identity_matrix_and_declared_weights_do_not():
    assert fit(starting_from(jnp.eye(3, 16), 0.01)).network.bound < 0.5
    model = starting_from(TRAINED)
    bound = model.bind(model.init(jax.random.key(0), jnp.zeros((1, 3))))
    assert "pretrained weights" in one_line(fit(bound, pretrained=True))


@pytest.mark.slow
def test_a_stored_run_with_such_a_parameter_needs_the_declaration_too(tmp_path, monkeypatch, capsys):
    with monkeypatch.context() as earlier, pytest.warns(UserWarning, match="neither constant"):
        earlier.setattr("pacbayes_jax.models._unseeded.look_trained", lambda network: [])
        fit(guarantee_support.trained_start).save(tmp_path)
    assert verify_fit(tmp_path, "trained_start") == 2
    assert "many distinct values" in capsys.readouterr().err
    assert verify_fit(tmp_path, "trained_start", flags=["--config.model.pretrained=true"]) == 0


def bell(a, b):
    return np.exp(-cdist(a, b, "sqeuclidean") / 2)


def test_rows_sorted_by_site_are_shuffled_before_some_learn_a_prior():
    def sample(n):
        y, is_easy = RNG.choice([-1, 1], n), np.sort(RNG.random(n) < 0.5)
        easy = np.c_[20 + 3 * y, np.zeros((n, 4))] + 0.05 * RNG.normal(size=(n, 5))
        return np.where(is_easy[:, None], easy, 2 * RNG.normal(size=(n, 5))), y

    (x, y), (x_test, y_test) = sample(300), sample(1000)
    found = gp.certify(bell, x, y, prior_fraction=0.6, x_test=x_test, y_test=y_test, progress=False)
    assert 0.2 < found.test_error < found.bound
    assert gp.certify(bell(x, x), x, y, prior_fraction=0.6, progress=False).bound == pytest.approx(
        found.bound, rel=1e-3
    )
