"""The search works in float32 on the device, and must agree with the exact draws that it chooses among."""

import jax
import numpy as np
import pytest
from scipy import stats

from pacbayes_jax.bounds._draw_plans import Choice, Plan, log_choices
from pacbayes_jax.certificates import GAUSSIAN, LAPLACE, Distribution
from pacbayes_jax.certificates._bases import Basis
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.certificates._search import DrawSearch, Goal
from pacbayes_jax.models import shipped

KERNEL, BIAS = "layers/0/kernel", "layers/0/bias"
KINDS = pytest.mark.parametrize(
    ("family", "is_rotated"), [(GAUSSIAN, False), (GAUSSIAN, True), (LAPLACE, False)]
)


def search_of(family, is_rotated):
    """The surrogate is the first logit, so the gradient is known whatever the noise."""
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.normal(1, size=(40, 11))), rng.integers(3, size=40)
    network = shipped("mlp", x, hidden=(), outputs=3)
    prior = Distribution.around(jax.device_get(network.init(jax.random.key(0))), 0.5, family)
    loc = {name: np.float32(each + 0.2 * rng.normal(size=each.shape)) for name, each in prior.loc.items()}
    scale = {name: np.float32(rng.uniform(0.1, 0.5, each.shape)) for name, each in loc.items()}
    sides = (np.float32(stats.ortho_group.rvs(side, random_state=rng)) for side in (11, 3))
    draws = Draws(Distribution(loc, scale, family, {KERNEL: Basis(*sides)} if is_rotated else {}), prior)
    first_logit = jax.tree_util.Partial(lambda logits, labels: logits[:, 0])
    goal = Goal(
        examples_of(x, y), None, 40, lambda error, nats: error + abs(nats) / 1000, surrogate=first_logit
    )
    return DrawSearch(network, draws, goal), x, y


@KINDS
@pytest.mark.parametrize("plan", [Plan(1, 64), Plan(8, 64), Plan(128, 2**14)])
def test_the_searchs_own_figure_is_that_of_the_exact_draw(family, is_rotated, plan):
    search, x, y = search_of(family, is_rotated)
    figure, choice = search.run(plan)
    assert choice.is_offered
    noise = search.draws.noise(choice)
    weights = search.draws.weights(noise)
    error = np.mean((x @ weights[KERNEL] + weights[BIAS]).argmax(axis=1) != y)
    assert figure == pytest.approx(
        error + abs(search.draws.log_ratio(noise) + log_choices(plan)) / 1000, abs=1e-4
    )


@KINDS
def test_each_block_gets_the_candidate_farthest_down_the_gradient(family, is_rotated):
    search, x, _ = search_of(family, is_rotated)
    draws, plan = search.draws, Plan(4, 64)
    gradient = draws.flat({KERNEL: np.outer(x.mean(axis=0), [1, 0, 0]), BIAS: np.array([1, 0, 0])})
    distance, ratio = draws.rotated(draws.distance, np.transpose), draws.ratio
    of_log_ratio = (
        distance if family is GAUSSIAN else np.sign(distance) * (1 - np.exp(-np.abs(distance) / ratio))
    )
    slope = search.price * draws.scale * draws.rotated(gradient, np.transpose) + 1.3 * ratio * of_log_ratio
    terms = np.array([slope * draws.noise(Choice(plan, (candidate,) * 4)) for candidate in range(64)])
    assert search.run(plan)[1].chosen == tuple(terms[:, block::4].sum(axis=1).argmin() for block in range(4))
