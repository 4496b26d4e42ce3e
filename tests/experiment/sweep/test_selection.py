"""The cost of a search, on made-up runs, against the formula solved by SciPy."""

import dataclasses
import math
from pathlib import Path

import pytest
from scipy import optimize, special, stats

from pacbayes_jax._runs.config.fields import DEFAULTS
from pacbayes_jax._runs.config.identity import run_id
from pacbayes_jax._runs.store import records
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.correction import in_pool
from pacbayes_jax._runs.sweep.selection import losers, pools, sole_winner, sweep_result
from pacbayes_jax.bounds import RiskEstimate, holdout_bound
from pacbayes_jax.bounds._inequalities import certificate_of

N, TERMS, KL = 1000, 2000, 30.0


def made_up(errors, fields, round=0, fingerprint=None):
    """`errors` is a count, "diverged" or "pending"."""
    fields = DEFAULTS | fields
    result = {"certificate": None, "holdout": None}
    result |= {"majority_class_error": 0.9, "assumptions": []}
    result |= {
        "data": {"name": "", "fingerprint": fingerprint or fields["data.name"], "test_size": 0, "notes": []}
    }
    result |= {"seconds": None, "diverged": {"stage": "train", "step": 1} if errors == "diverged" else None}
    declared = fields["certificate.num_priors"]
    if isinstance(errors, int) and fields["objective"] == "sgd":
        result["holdout"] = dataclasses.asdict(holdout_bound(errors, N, delta=0.035))
    elif isinstance(errors, int):
        estimate = RiskEstimate(TERMS, 1, errors, errors)
        result["certificate"] = dataclasses.asdict(
            certificate_of(estimate, KL, N, delta=0.025, delta_mc=0.01, num_priors=declared)
        )
    return Entry(run_id(fields), fields, round, None if errors == "pending" else records.read(result), Path())


def reference_bound(errors, priors, candidates):
    def inverse(q, c):
        return optimize.brentq(
            lambda p: special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - c, q, 1 - 1e-12
        )

    upper = inverse(errors / TERMS, math.log(candidates / 0.01) / TERMS)
    return inverse(upper, (KL + math.log(2 * math.sqrt(N) * priors / 0.025)) / N)


def assert_charged(best, run, errors, priors, candidates):
    certificate = best["certificate"]
    assert (best["run"], certificate["num_priors"], certificate["num_candidates"]) == (
        run.id,
        priors,
        candidates,
    )
    assert certificate["bound"] == pytest.approx(reference_bound(errors, priors, candidates), rel=1e-9)


GRID = [
    made_up(300, {"prior.scale": 0.1}),
    made_up(200, {"prior.scale": 0.1, "train.learning_rate": 0.1}),
    made_up("diverged", {"prior.scale": 0.2}),
    made_up("pending", {"prior.scale": 0.3}),
    made_up(250, {"prior.scale": 0.1, "objective": "bbb"}),
]


def test_the_menu_counts_failed_and_pending_priors_but_no_posterior_setting():
    overall, quadratic, bbb = sweep_result(GRID, ["objective"])["best"]
    assert_charged(overall, GRID[1], 200, priors=3, candidates=5)
    assert_charged(quadratic, GRID[1], 200, priors=3, candidates=4)
    assert_charged(bbb, GRID[4], 250, priors=1, candidates=1)
    assert (overall["scope"], bbb["scope"], bbb["cell"]) == ("overall", "cell", {"objective": "bbb"})


def test_seeds_are_replicates_so_a_lucky_one_does_not_win():
    counts = {(0.1, 0): 10, (0.1, 1): 900, (0.2, 0): 300, (0.2, 1): 310, (0.3, 0): 0, (0.3, 1): "diverged"}
    runs = [made_up(errors, {"prior.scale": scale, "seed": seed}) for (scale, seed), errors in counts.items()]
    first, second = sweep_result(runs, [])["best"]
    assert_charged(first, runs[2], 300, priors=6, candidates=6)
    assert_charged(second, runs[3], 310, priors=6, candidates=6)


def test_a_sweep_stands_for_its_first_seed_even_if_another_did_better():
    runs = [made_up(errors, {"seed": seed}) for seed, errors in enumerate((300, 100))]
    assert sole_winner(pools(runs, []), Path())[1] is runs[0]


@pytest.mark.parametrize("fate", ["diverged", "pending"])
def test_a_menu_is_paid_for_even_if_the_run_that_declared_it_has_no_bound(fate):
    runs = [made_up(300, {}), made_up(fate, {"prior.scale": 0.2, "certificate.num_priors": 10})]
    [best] = sweep_result(runs, [])["best"]
    assert_charged(best, runs[0], 300, priors=10, candidates=2)


def test_a_run_that_was_chosen_adaptively_stays_so_in_a_new_pool():
    run = made_up(300, {})
    run = run._replace(record=run.record.noting(adaptive=True))
    [best] = sweep_result([run], [])["best"]
    assert best["adaptive"] is True


def test_a_run_with_no_rank_says_that_it_pays_for_no_search():
    run = made_up(300, {"objective": "pb_quad_as_published"})
    [pool] = pools([run], [])
    shown = in_pool(pool, run.id, run.record)
    assert shown.adaptive and "pays nothing" in shown.sample.notes[0]


@pytest.mark.parametrize(
    ("declared", "added", "priors", "adaptive"),
    [
        (1, {"prior.scale": 0.3}, 3, True),
        (10, {"prior.scale": 0.3}, 10, False),
        (1, {"prior.scale": 0.1, "train.learning_rate": 0.1}, 2, False),
    ],
)
def test_a_grid_that_grew_past_its_menu_is_labelled(declared, added, priors, adaptive):
    menu = {"certificate.num_priors": declared}
    runs = [made_up(300, menu | {"prior.scale": scale}) for scale in (0.1, 0.2)]
    runs.append(made_up(100, menu | added, round=1))
    [best] = sweep_result(runs, [])["best"]
    assert_charged(best, runs[2], 100, priors, candidates=6)  # The second round has a sixth of the level.
    assert best["adaptive"] is adaptive


def test_a_cell_that_joined_later_pays_for_the_whole_task():
    runs = [made_up(300, {"prior.scale": scale}) for scale in (0.1, 0.2)]
    runs.append(made_up(400, {"objective": "bbb", "prior.scale": 0.2}, round=1))
    assert_charged(sweep_result(runs, ["objective"])["best"][-1], runs[2], 400, priors=2, candidates=6)


def test_different_data_sets_never_compete():
    runs = [made_up(100, {"data.name": "digits"}), made_up(300, {}), made_up(200, {"data.binary": True})]
    best = sweep_result(runs, [])["best"]
    for each, run, errors in zip(best, runs, (100, 300, 200), strict=True):
        assert_charged(each, run, errors, priors=1, candidates=1)


@pytest.mark.parametrize(("fingerprint", "priors", "adaptive"), [("first", 3, True), ("other", 1, False)])
def test_a_copy_of_a_file_is_the_sample_that_was_searched_already(fingerprint, priors, adaptive):
    runs = [
        made_up(300, {"data.path": "first.csv", "prior.scale": scale}, 0, "first") for scale in (0.1, 0.2)
    ]
    runs.append(made_up(100, {"data.path": "second.csv", "prior.scale": 0.3}, 1, fingerprint))
    later = sweep_result(runs, [])["best"][-1]
    assert (later["certificate"]["num_priors"], later["adaptive"]) == (priors, adaptive)


def test_a_hold_out_bound_pays_for_every_network():
    sgd = {"objective": "sgd", "prior.fraction": 0.5}
    runs = [
        made_up(errors, sgd | {"train.learning_rate": rate})
        for errors, rate in ((50, 0.1), (40, 0.2), (60, 0.3))
    ]
    result = sweep_result(runs, [])
    [best] = result["best_holdout"]
    assert (result["best"], best["run"]) == ([], runs[1].id)
    assert best["holdout"]["bound"] == pytest.approx(stats.beta.isf(0.035 / 3, 41, N - 40), rel=1e-6)


@pytest.mark.parametrize(
    ("certified", "round"),
    [([(8,), (9,)], 0), ([(8,)], 1)],
    ids=["one grid", "after a screening"],
)
def test_plain_networks_and_priors_share_one_count(certified, round):
    learnt = {"prior.fraction": 0.5}
    runs = [made_up(50, learnt | {"objective": "sgd", "model.hidden": each}) for each in ((8,), (9,))]
    runs += [made_up(300, learnt | {"model.hidden": each}, round) for each in certified]
    result = sweep_result([*runs, made_up(300, {"data.name": "digits"})], [])
    [best, other_task], [plain] = result["best"], result["best_holdout"]
    assert best["certificate"]["num_priors"] == plain["holdout"]["num_priors"] == 4
    assert other_task["certificate"]["num_priors"] == 1
    assert not (best["adaptive"] or plain["adaptive"])


def test_only_runs_that_cannot_win_anywhere_are_losers():
    unbounded = made_up("diverged", {"objective": "sgd"})
    assert losers([*GRID, unbounded], ["objective"]) == [GRID[0], GRID[2]]
    assert losers(GRID, []) == [GRID[0], GRID[2], GRID[4]]
