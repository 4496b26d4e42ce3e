"""`certify` in Python: its numbers against SciPy, each kind of predictor, and bad input."""

import numpy as np
import pandas as pd
import pytest
from certify_support import as_given, patients, sample
from scipy import sparse, special, stats
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC
from support import pacbayes

import pacbayes_jax
from pacbayes_jax import certify

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SCORES, Y = sample(0, 2000)
X = np.column_stack([special.logit(SCORES), np.random.default_rng(1).normal(size=2000)])


def lower(right, delta):
    return stats.beta.ppf(delta, right.sum(), len(right) - right.sum() + 1)


def test_the_limits_are_the_binomial_ones_at_shared_levels():
    is_flagged, by = SCORES >= 0.5, np.where(X[:, 1] > 0, "north", "south")
    for rows, delta, subgroups in ((slice(None), 0.01, None), (by == "north", 0.05 / 2 / 5 / 2, by)):
        found = certify(as_given, is_flagged, Y, by=subgroups)
        limits = found.subgroups["north"] if found.subgroups else found.limits | {"error": found.bound}
        flagged, y = is_flagged[rows], Y[rows] == 1
        assert limits == pytest.approx(
            {
                "error": 1 - lower(flagged == y, delta),
                "sensitivity": lower(flagged[y], delta),
                "specificity": lower(~flagged[~y], delta),
                "precision": lower(y[flagged], delta),
                "npv": lower(~y[~flagged], delta),
            }
        )
    assert found.threshold is None and "never saw these examples" in str(found)


@pytest.mark.parametrize("names", [["False", "True"], ["007", "1.10"]])
def test_subgroups_are_printed_as_they_are_spelt(names):
    printed = str(certify(as_given, SCORES > 0.5, Y, by=np.resize(names, 2000)))
    assert all(f"\n{name} " in printed for name in names)


def test_the_threshold_is_the_last_that_passes_and_specificity_pays_nothing_for_it():
    found = certify(as_given, SCORES, Y, at_least={"sensitivity": 0.9})
    positives = SCORES[Y == 1]
    assert (
        lower(positives >= found.threshold, 0.025) >= 0.9 > lower(positives >= found.threshold + 0.001, 0.025)
    )
    assert found.limits["sensitivity"] == 0.9 and "sensitivity at least 90.00%" in str(found)
    assert found.limits["specificity"] == pytest.approx(lower(SCORES[Y == 0] < found.threshold, 0.005))
    assert found.limits["precision"] < lower(Y[found.threshold <= SCORES], 0.005 / 2000)
    assert found.predict(np.array([found.threshold, found.threshold - 1e-9])).tolist() == [1, 0]
    assert (
        certify(as_given, SCORES, Y, at_least={"sensitivity": 0.9}, num_predictors=9).threshold
        < found.threshold
    )


@pytest.mark.parametrize("size", [2, 3, 9, 30])
def test_a_handful_of_rows_gets_true_if_wide_limits(size):
    y = np.arange(size) % 2
    table = pd.DataFrame({"date": pd.date_range("2024-01-01", periods=size), "a": y, "id": range(size)})
    found = certify(lambda x: x.a, table, y, by=pd.cut(np.zeros(size), [-1, 1]))
    assert found.bound == pytest.approx(1 - 0.005 ** (1 / size)) and list(found.subgroups) == ["(-1, 1]"]


def test_the_positive_class_may_come_first():
    names = np.array(["well", "sick"])[Y]
    plain = certify(as_given, SCORES, Y, at_least={"precision": 0.7})
    named = certify(as_given, SCORES, names, positive="sick", at_least={"precision": 0.7})
    assert (named.threshold, named.limits) == (plain.threshold, plain.limits)
    assert named.predict([0.99, 0.01]).tolist() == ["sick", "well"]


def test_a_model_its_probabilities_and_its_logits_agree():
    model = LogisticRegression().fit(X[:500], Y[:500])
    forms = [
        model,
        model.predict_proba,
        lambda x: model.predict_proba(x)[:, 1:],
        lambda x: np.column_stack([np.zeros(len(x)), model.decision_function(x)]) + 3,
    ]
    found = [certify(each, X[500:], Y[500:], at_least={"sensitivity": 0.8}) for each in forms]
    assert len({(each.threshold, each.bound) for each in found}) == 1
    assert (
        certify(model, sparse.csr_array(X[500:]), Y[500:]).bound == certify(forms[3], X[500:], Y[500:]).bound
    )
    model.fit(X[:50], 1 - Y[:50])
    with pytest.raises(ValueError, match="has changed since"):
        found[0].predict(X)


def test_a_pipeline_takes_a_frame_with_named_groups_and_subgroups():
    table, unseen = patients(), patients(seed=1)
    columns = make_column_transformer(
        (SimpleImputer(), ["age", "spread"]), (OneHotEncoder(), ["sex", "ward"])
    )
    model = make_pipeline(columns, LogisticRegression(max_iter=500)).fit(
        table.drop(columns="status"), table.status
    )
    x = unseen.drop(columns="status").assign(patient_id=np.arange(1500) // 3)
    with pytest.raises(ValueError, match="seem to depend"):
        certify(model, x, unseen.status)
    found = certify(
        model, x, unseen.status, "patient_id", "ward", positive="sick", at_least={"sensitivity": 0.8}
    )
    assert list(found.subgroups) == ["(missing)", "a", "b", "c"] and "500 bound groups" in " ".join(
        str(found).split()
    )
    expected = np.where(model.predict_proba(x.iloc[:, :4])[:, 0] >= found.threshold, "sick", "well")
    assert np.array_equal(found.predict(x.iloc[:, ::-1]), expected)


def test_many_classes_and_one_that_no_example_has():
    rng = np.random.default_rng(0)
    y = rng.choice([0, 1, 3], 900)
    logits = 3 * np.eye(4)[y] + rng.normal(size=(900, 4))
    found = certify(as_given, logits, y)
    assert found.bound == pytest.approx(1 - lower(logits.argmax(1) == y, 0.05)) and not found.limits
    assert np.array_equal(found.predict(logits), logits.argmax(1))
    assert certify(as_given, logits.argmax(1), y).bound == found.bound
    abstaining = certify(as_given, logits, y, at_least={"accuracy": 0.96})
    is_sure = special.softmax(logits, 1).max(1) >= abstaining.threshold
    assert abstaining.predict(logits).tolist() == np.where(is_sure, logits.argmax(1), None).tolist()
    assert 0 < is_sure.mean() < 1 and abstaining.bound == 0.04


def test_a_regression_gets_the_betting_limit_and_an_interval():
    y = X @ [10, 20] + np.random.default_rng(2).normal(0, 3, 2000)
    model = LinearRegression().fit(X[:500], y[:500])
    options, errors = {"task": "regression", "max_error": 10}, np.abs(model.predict(X[500:]) - y[500:])
    found = certify(model, X[500:], y[500:], **options)
    assert found.bound == pytest.approx(
        10 * pacbayes_jax.bounds.betting_limit(errors.clip(0, 10) / 10, delta=0.05)
    )
    found = certify(model, X[500:], y[500:], at_least={"coverage": 0.9}, **options)
    assert lower(errors <= found.threshold, 0.025) >= 0.9 > lower(errors <= found.threshold / 1.02, 0.025)
    low, high = found.interval(X[:3])
    assert np.allclose([low + found.threshold, high - found.threshold], model.predict(X[:3]))


def test_a_predictor_that_reads_its_batch_is_run_alone_and_a_random_one_is_refused():
    found = certify(lambda x: x > np.median(x), SCORES, Y)
    assert found.limits["sensitivity"] == 0 and "one example at a time" in " ".join(found.notes)
    assert "one example at a time" in " ".join(certify(lambda x: x > np.quantile(x, 0.999), SCORES, Y).notes)
    assert certify(lambda x: SCORES > 0.5, X, Y).bound == certify(as_given, SCORES > 0.5, Y).bound
    with pytest.raises(ValueError, match="other outputs each time"):
        certify(lambda x: np.random.default_rng().random(len(x)), X, Y, threshold=0.5)


def test_predicted_names_that_are_given_as_x_are_no_copies():
    y = np.char.add("a long class name ", np.random.default_rng(0).integers(0, 77, 3000).astype(str))
    assert not certify(as_given, y.tolist(), y).notes


def test_ties_and_chance_repeats_are_no_copies_but_oversampled_rows_are():
    assert certify(as_given, (300 * SCORES).round() / 300, Y, threshold=0.5).bound < 0.2
    scores, y = sample(0, 400_000)
    assert certify(lambda x: x > 0, special.logit(scores).astype(np.float32), y).bound < 0.2
    rows = np.r_[np.arange(2000), np.flatnonzero(Y)]
    for x in (X, X[:, :1]):
        with pytest.raises(ValueError, match="exact copies"):
            certify(lambda x: x[:, 0] > 0, x[rows], Y[rows])


@pytest.mark.slow
def test_a_torch_module_runs_in_evaluation_mode_and_keeps_its_own():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(2, 2))
    module[1].load_state_dict({"weight": torch.tensor([[0.0, 0], [1, 0]]), "bias": torch.zeros(2)})
    plain = certify(as_given, SCORES, Y, at_least={"sensitivity": 0.9})
    for x in (X, torch.tensor(X), pd.DataFrame(X)):
        found = certify(module, x, torch.tensor(Y), at_least={"sensitivity": 0.9})
        assert (found.threshold, found.limits) == (plain.threshold, plain.limits) and module[0].training


def test_too_few_examples_say_how_many_it_would_take():
    y = np.arange(1000) < 367
    with pytest.raises(ValueError, match="There are 367 'True' examples, and it would take at least 368"):
        certify(as_given, SCORES[:1000], y, at_least={"sensitivity": 0.99})
    assert 0.99**368 < 0.025 < 0.99**367
    assert (
        certify(as_given, SCORES[:1000], np.arange(1000) < 368, at_least={"sensitivity": 0.99}).threshold > 0
    )
    with pytest.raises(ValueError, match=r"too few.*it would take"):
        certify(as_given, SCORES[:300], Y[:300], at_least={"precision": 0.95})
    with pytest.raises(ValueError, match=r"groups with '1' examples, and it would take"):
        certify(as_given, SCORES, Y, groups=np.arange(2000) // 50, at_least={"sensitivity": 0.95})


REQUIRED = {"at_least": {"sensitivity": 0.9}}


@pytest.mark.parametrize(
    ("predictor", "options", "message"),
    [
        (lambda x: x[:, 0], REQUIRED, "outside the range from 0 to 1"),
        (lambda x: np.where(x[:, 0] > 3, np.nan, 0.5), REQUIRED, "missing, NaN or infinite"),
        (lambda x: special.expit(x[:, 0]), {}, "If they are scores"),
        (lambda x: Y[:-1], {}, "1999,.*2,000 examples, so their length is wrong"),
        (lambda x: np.where(x[:, 0] > 0, "up", "down"), {}, "Spell both in the same way"),
        (lambda x: x[:, 0] > 0, {"by": np.where(Y | (X[:, 1] > 0), "a", "b")}, "'b'.*no positive example"),
        (lambda x: x[:, 0] > 0, {"by": [1, 2]}, "a subgroup for each"),
        (lambda x: x[:, 0] > 0, {"by": X[:, 1]}, "at most 100"),
        (lambda x: x[:, 0] > 0, {"positive": "sick"}, "the classes are '0', '1'"),
        (lambda x: x[:, 0] > 0, {"confidence": 95}, "such as 0.95"),
        (as_given, {"at_least": {"recall": 0.9}}, "The rates are: sensitivity"),
        (as_given, {"at_least": {"sensitivity": 0.9, "precision": 0.9}}, "one rate"),
        (as_given, {"at_least": {"sensitivity": 90}}, "below 1"),
        (as_given, {"at_least": {"coverage": 0.9}}, "for a regression"),
        (LogisticRegression(), {}, "not fitted"),
        (LogisticRegression, {}, "an instance"),
        (LinearSVC().fit(X[:99], Y[:99]), REQUIRED, "needs predict_proba"),
        ("model.pkl", {}, "no pickle"),
        (Y, {}, "lambda x: x"),
    ],
)
def test_bad_input_names_its_cause(predictor, options, message):
    with pytest.raises(ValueError, match=message):
        certify(predictor, X, Y, **options)


def test_a_folder_opens_verifies_and_keeps_its_result(tmp_path, capsys):
    options = {"groups": np.arange(2000) // 2, "by": X[:, 1] > 0, "workdir": tmp_path, **REQUIRED}
    found = certify(as_given, SCORES, Y, **options)
    assert certify(as_given, SCORES, Y, **options).limits == found.limits
    opened = pacbayes_jax.load(tmp_path, as_given)
    assert (str(opened), opened.subgroups) == (str(found), found.subgroups)
    with pytest.warns(UserWarning, match="no record"):
        assert np.array_equal(opened.predict(SCORES), found.predict(SCORES))
    assert pacbayes("verify", f"--workdir={tmp_path}") == 0
    with pytest.raises(ValueError, match="other examples or predictions"):
        certify(as_given, SCORES**2, Y, **options)
    with pytest.raises(ValueError, match="different config"):
        certify(as_given, SCORES, Y, **options | {"confidence": 0.9})

    result = tmp_path / "result.json"
    result.write_text(result.read_text().replace(str(found.threshold), "0.5"))
    assert pacbayes("verify", f"--workdir={tmp_path}") == 1
    assert "threshold is 0.5" in capsys.readouterr().err
