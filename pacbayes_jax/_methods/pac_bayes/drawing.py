"""Picks a fixed network among the draws of a posterior."""

from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.bounds._draw_plans import Choice
from pacbayes_jax.bounds._groups import example_weights
from pacbayes_jax.bounds._inequalities import draw_bound
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.certificates._search import Goal, best_draw
from pacbayes_jax.training._driver import Trained


def search_goal(problem: NetworkProblem) -> Goal:
    levels, n, (x, y) = problem.settings.certificate, problem.n, problem.bound_set
    choices = levels.num_priors * problem.scale_choices * levels.num_candidates
    return Goal(
        examples_of(x, y),
        example_weights(y, problem.splits.bound_groups, bool(problem.method.train.class_weight)),
        n,
        lambda error, nats: draw_bound(error * n, n, nats, delta=levels.whole, num_priors=choices),
        problem.task.losses,
        None if problem.sample.measure.has_classes else problem.task._posterior_loss,
    )


def drawn_network(
    problem: NetworkProblem, trained: Trained, shows_progress: bool
) -> tuple[Weights, Choice, float]:
    """Returns the best draw's weights, how to draw it again, and its log-ratio D."""
    draws = Draws(trained.weights, trained.stage.run.prior)
    trained_on = trained.stage.steps * trained.stage.recipe.batch_size
    choice = best_draw(problem.network, draws, search_goal(problem), trained_on, shows_progress)
    noise = draws.noise(choice)
    return draws.weights(noise), choice, draws.log_ratio(noise)
