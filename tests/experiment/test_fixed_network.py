"""A run's fixed network: what it states, what a sweep charges for it, and what `verify` catches."""

import json
import math
import shutil

import numpy as np
import pytest
from scipy import stats
from support import (
    pacbayes,
    read_json,
    reference_logits,
    saved,
    small_arguments,
    small_run,
    sweep_arguments,
)

import pacbayes_jax
from pacbayes_jax._methods.evidence import GroupCounts, Measure, Sample
from pacbayes_jax._methods.interface import arrays_fingerprint
from pacbayes_jax._methods.pac_bayes.fixed_network import holdout_limit
from pacbayes_jax.bounds import kl_inverse
from pacbayes_jax.bounds._draw_plans import PLANS

pytestmark = pytest.mark.slow

DATA_FREE = {"prior.fraction": 0.0, "prior.scale": 0.2, "model.init_gain": 3.0, "train.learning_rate": 0.1}
PER_CLASS = {"certificate.per_class": True}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    small_run(folder / "draw", DATA_FREE | PER_CLASS)
    small_run(folder / "holdout", PER_CLASS)
    return folder


def mistakes(workdir):
    """Returns the labels of the bound examples, and which of them the saved network gets wrong."""
    from sklearn.datasets import load_digits

    digits, rows = load_digits(), saved(workdir)["bound_indices"]
    y = digits.target[rows]
    return y, reference_logits(saved(workdir, "network/"), digits.data[rows] / 16).argmax(axis=1) != y


def draw_limit(network, errors, n, shares):
    nats = network["log_ratio"] + network["log_choices"] + math.log(2 * math.sqrt(n) * shares / 0.035)
    return kl_inverse(errors / n, max(nats, 0) / n)


def test_a_draw_states_what_follows_from_its_saved_weights(runs):
    network, (y, wrong) = read_json(runs / "draw/result.json")["network"], mistakes(runs / "draw")
    arrays = {name: np.float64(array) for name, array in saved(runs / "draw").items()}
    log_ratio = sum(
        sign * stats.norm.logpdf(weights, arrays[f"{side}/loc/{name}"], arrays[f"{side}/scale/{name}"]).sum()
        for name, weights in saved(runs / "draw", "network/").items()
        for sign, side in ((1, "posterior"), (-1, "prior"))
    )
    assert network["log_ratio"] == pytest.approx(log_ratio, abs=1e-3)
    assert network["log_choices"] >= network["draw"]["blocks"] * math.log(network["draw"]["candidates"])
    assert (network["method"], network["errors"], network["n"]) == ("draw", wrong.sum(), 400)
    assert network["bound"] == pytest.approx(draw_limit(network, wrong.sum(), 400, 11))
    for label, stated in network["per_class"].items():
        own = wrong[y == int(label)]
        assert stated["bound"] == pytest.approx(draw_limit(network, own.sum(), len(own), 11))


def test_the_search_beats_the_stochastic_network(tmp_path):
    # Rounding decides the draws' noise. On a smaller run, their luck outweighs the search.
    network = {"data.train_size": 0, "model.hidden": (64,), "model.init_gain": 2.0, "prior.scale": 0.1}
    steps = {"train.steps": 2000, "train.batch_size": 128, "train.learning_rate": 0.01, "train.p_min": 0.01}
    others = {"certificate.mc_terms": 20_000, "runtime.log_every": 2000}
    result = small_run(tmp_path, DATA_FREE | network | steps | others)
    assert result["network"]["bound"] < result["certificate"]["bound"] - 0.02


def test_a_holdout_network_is_the_priors_mean_and_its_classes_share_the_level(runs):
    result, (y, wrong) = read_json(runs / "holdout/result.json"), mistakes(runs / "holdout")
    for name, array in saved(runs / "holdout", "prior/loc/").items():
        assert array.tobytes() == saved(runs / "holdout", "network/")[name].tobytes()
    network = result["network"]
    for stated, own in [
        (network, wrong),
        *((network["per_class"][str(k)], wrong[y == k]) for k in range(10)),
    ]:
        limit = 1 if own.all() else stats.beta.isf(0.035 / 11, own.sum() + 1, (~own).sum())
        assert stated["bound"] == pytest.approx(limit)
    assert result["holdout"]["bound"] == pytest.approx(stats.beta.isf(0.035, wrong.sum() + 1, (~wrong).sum()))
    assert sum(row.get(name, 0) for name, row in network["confusion"]["bound_set"].items()) == (~wrong).sum()


def test_the_stochastic_certificate_is_the_same_without_a_fixed_network(runs, tmp_path):
    result = small_run(tmp_path, DATA_FREE | {"network.method": "none"})
    assert result["network"] is None and not saved(tmp_path, "network/")
    assert result["certificate"] == read_json(runs / "draw/result.json")["certificate"]


@pytest.mark.parametrize("name", ["draw", "holdout"])
def test_the_summary_fits_a_screen_and_leads_with_the_fixed_network(runs, name, capsys):
    assert pacbayes(*small_arguments(runs / name, PER_CLASS | (DATA_FREE if name == "draw" else {}))) == 0
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) <= 40 and max(map(len, lines[:-1])) <= 100
    assert "the fixed network" in lines[2]
    assert pacbayes("verify", f"--workdir={runs / name}") == 0


def mean_for_draw(result, arrays):
    arrays.update(
        {name.replace("posterior/loc", "network"): arrays[name] for name in arrays if "r/loc" in name}
    )


def nudged(result, arrays):
    arrays["network/layers/0/bias"] = arrays["network/layers/0/bias"] + np.float32(1e-6)


def changed(path, change):
    def edit(result, arrays):
        *parents, key = path.split(".")
        record = result["network"]
        for parent in parents:
            record = record[parent]
        record[key] = change(record[key])

    return edit


@pytest.mark.parametrize(
    ("name", "edit", "complaint"),
    [
        ("draw", mean_for_draw, "is not the draw"),
        ("draw", nudged, "is not the draw"),
        ("draw", changed("draw.chosen", lambda chosen: [chosen[0] ^ 1, *chosen[1:]]), "is not the draw"),
        ("draw", changed("draw.candidates", lambda _: 2**30), "none of those"),
        ("draw", changed("log_ratio", lambda nats: nats - 0.01), "log_ratio"),
        ("draw", changed("log_choices", lambda _: 0.0), "log_choices"),
        ("draw", changed("errors", lambda errors: errors - 1), "errors are"),
        ("draw", changed("bound", lambda bound: bound - 1e-6), "network.bound"),
        ("draw", changed("method", lambda _: "holdout"), "network.method"),
        ("holdout", mean_for_draw, "learnt without"),
        ("holdout", changed("delta", lambda _: 0.5), "network.delta"),
        ("holdout", changed("per_class", lambda _: None), "config asks"),
        ("holdout", changed("per_class", lambda classes: dict(list(classes.items())[1:])), "not the data's"),
        ("holdout", changed("per_class.3.n", lambda n: n + 1), "class '3' are out of"),
        ("holdout", changed("per_class.8.errors", lambda errors: errors - 1), "class '8' are"),
        ("holdout", changed("per_class.3.bound", lambda bound: bound / 2), "per_class.3.bound"),
    ],
)
def test_verify_refutes_an_edited_fixed_network(runs, tmp_path, capsys, name, edit, complaint):
    folder = shutil.copytree(runs / name, tmp_path / "run")
    result, arrays = read_json(folder / "result.json"), saved(folder)
    edit(result, arrays)
    np.savez(folder / "weights.npz", **arrays)
    (folder / "result.json").write_text(
        json.dumps(result | {"weights_fingerprint": arrays_fingerprint(arrays)})
    )
    assert pacbayes("verify", f"--workdir={folder}") == 1
    assert complaint in capsys.readouterr().err


def test_a_lone_run_pays_for_the_search_that_it_declares(tmp_path):
    declared = {"certificate.num_priors": 5, "certificate.num_candidates": 7}
    network = small_run(tmp_path, DATA_FREE | declared)["network"]
    draws = network["draw"]["blocks"] * math.log(network["draw"]["candidates"])
    assert network["log_choices"] == pytest.approx(draws + math.log(len(PLANS) * 7))
    assert network["bound"] == pytest.approx(draw_limit(network, mistakes(tmp_path)[1].sum(), 400, 5))


@pytest.mark.parametrize("errors", [12, 12.0, 12.5])
def test_groups_never_get_the_binomial_limit_even_if_their_errors_sum_to_a_whole_number(errors):
    grouped = Sample("", "", 0, Measure(), 0.5, groups=GroupCounts(None, 0, 200, 0))
    limit = holdout_limit(errors, 200, grouped, 0.035, 1).bound
    assert limit == pytest.approx(kl_inverse(errors / 200, math.log(1 / 0.035) / 200))


def test_a_sweep_pays_for_its_priors_and_its_runs(tmp_path):
    grid = {"prior.scale": "0.1,0.2", "train.learning_rate": "0.03,0.1,0.2"}
    assert pacbayes(*sweep_arguments(tmp_path / "sweep", grid, DATA_FREE)) == 0
    [best] = read_json(tmp_path / "sweep/result.json")["best"]
    alone, network = (
        read_json(tmp_path / "sweep/runs" / best["run"] / "result.json")["network"],
        best["network"],
    )
    assert network["log_choices"] == pytest.approx(alone["log_choices"] + math.log(6))
    assert network["bound"] == pytest.approx(draw_limit(network, alone["errors"], 400, 2))
    winner = pacbayes_jax.load(tmp_path / "sweep").best
    assert winner.network.bound == network["bound"] > alone["bound"]
    winner.save(tmp_path / "winner")
    assert pacbayes("verify", f"--workdir={tmp_path / 'winner'}") == 0


def test_two_methods_on_one_prior_are_both_paid_for(tmp_path):
    assert pacbayes(*sweep_arguments(tmp_path, {"network.method": "holdout,draw"})) == 0
    networks = [run.network for run in pacbayes_jax.load(tmp_path).runs.values()]
    [held_out] = [each for each in networks if each.method == "holdout"]
    assert held_out.bound == pytest.approx(
        stats.beta.isf(0.035 / 2, held_out.errors + 1, 200 - held_out.errors)
    )
    assert len(list((tmp_path / "priors").iterdir())) == 1


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"prior.fraction": 0.0, "network.method": "holdout"}, "Raise prior.fraction"),
        ({"objective": "sgd", "network.method": "draw"}, "needs a certified posterior"),
        ({"network.method": "none"} | PER_CLASS, "this run has none"),
        ({"network.method": "mean"}, "auto, holdout, draw, none"),
        ({"train.class_weight": "even"}, "balanced, or empty"),
    ],
)
def test_settings_that_cannot_work_are_refused(tmp_path, capsys, fields, cause):
    assert pacbayes(*small_arguments(tmp_path / "run", fields)) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "run").exists()


def imbalanced():
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(2000, 2)))
    return x, np.where(x[:, 0] + rng.normal(size=2000) > 2, "sick", "well")


QUICK = {"hidden": (), "prior_steps": 200, "steps": 0, "mc_terms": 500, "progress": False}


@pytest.mark.parametrize(("rare", "words"), [(2, "as is 1 more."), (3, "as are 2 more.")])
def test_other_rare_classes_are_counted(rare, words):
    x, y = imbalanced()
    y = np.where(np.arange(len(y)) < 10 * rare, np.arange(len(y)) % rare, 9)
    assert words in " ".join(str(pacbayes_jax.fit("mlp", x, y, **QUICK)).split())


def test_class_weights_raise_the_sensitivity_that_a_warning_points_to():
    assert "'sick' is rare" in " ".join(str(pacbayes_jax.fit("mlp", *imbalanced(), **QUICK)).split())
    plain, balanced = (
        pacbayes_jax.fit("mlp", *imbalanced(), per_class=True, class_weight=weight, **QUICK)
        for weight in (None, "balanced")
    )
    missed = balanced.network.per_class["sick"].bound
    assert missed < 0.45 < plain.network.per_class["sick"].bound
    assert f"sensitivity at least {math.floor(1e4 * (1 - missed)) / 100:.2f}%: the share of 'sick'" in str(
        balanced
    )


def test_class_weights_do_not_carry_the_bound_labels_into_the_prior(tmp_path):
    (x, y), settings = imbalanced(), {"class_weight": "balanced", **QUICK}
    before = pacbayes_jax.fit("mlp", x, y, workdir=tmp_path, **settings).prior.loc
    y[saved(tmp_path)["bound_indices"]] = "sick"
    after = pacbayes_jax.fit("mlp", x, y, **settings).prior.loc
    assert all(np.array_equal(before[name], after[name]) for name in before)


def test_a_class_with_no_bound_example_is_named_and_gets_the_bound_1():
    with pytest.warns(UserWarning, match="No bound example has the class 'dead'"):
        fitted = pacbayes_jax.fit(
            "mlp", *imbalanced(), classes=["well", "sick", "dead"], per_class=True, **QUICK
        )
    assert (fitted.network.per_class["dead"].bound, fitted.network.per_class["dead"].n) == (1, 0)
