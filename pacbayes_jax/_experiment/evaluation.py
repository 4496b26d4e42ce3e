"""What is measured of a network: its certificate, hold-out bound and test errors, and training's metrics."""

import functools

import jax
import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._experiment.stages import Stage
from pacbayes_jax._nets import estimates, monte_carlo, step
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, Network, Weights, scale_factors
from pacbayes_jax._nets.recipe import Recipe
from pacbayes_jax._nets.training_noise import noise_pool
from pacbayes_jax._progress import progress_bar
from pacbayes_jax.bounds import _certificate, kl_inverse
from pacbayes_jax.bounds._divergence import Distribution, total_kl

TEST_PREDICTIONS = 50_000
LOGGED_PREDICTIONS = 5000
AVERAGED_MINIBATCHES = 200


def prior_around(centre: Weights, config: ConfigDict, network: Network) -> Distribution:
    scale = np.float32(config.prior.scale)
    factors = scale_factors(config.prior.scale_factors, network.trainable)
    return Distribution(
        centre,
        {name: np.full(centre[name].shape, scale * np.float32(factor)) for name, factor in factors.items()},
    )


def certificate(
    config: ConfigDict,
    recipe: Recipe,
    posterior: Distribution,
    prior: Distribution,
    bound: Examples,
    shows_progress: bool = True,
    draw: tuple[int, int] = (0, 1),
) -> _certificate.Certificate:
    """The key follows from the seed alone, so a resumed run repeats its draw and gets no second chance.

    `draw` says which candidate this is, of how many.
    """
    network, family, settings = recipe.network, recipe.family, config.certificate
    later_key = jax.random.fold_in(stream_key(config.seed, Stream.LATER_CERTIFICATES), draw[0])
    tally = monte_carlo.tally_errors(
        later_key if draw[0] else stream_key(config.seed, Stream.CERTIFICATE),
        network,
        family,
        posterior,
        bound,
        terms=settings.mc_terms or monte_carlo.default_terms(network, family),
        progress=functools.partial(
            progress_bar, label="certify", shown=shows_progress and config.runtime.progress
        ),
    )
    return _certificate.certify(
        tally,
        total_kl(family.exact_kl, posterior, prior),
        n=len(bound.y),
        delta=settings.delta,
        delta_mc=settings.delta_mc,
        num_priors=settings.num_priors,
        num_candidates=draw[1],
    )


def holdout(
    config: ConfigDict, network: Network, weights: Weights, bound: Examples
) -> _certificate.HoldoutBound:
    """For weights that never saw `bound`, at the confidence of a certificate so that the two compare."""
    errors = monte_carlo.count_errors(monte_carlo.logits_of(network, weights, bound), bound.y)
    settings = config.certificate
    return _certificate.holdout_bound(
        errors, len(bound.y), delta=settings.delta + settings.delta_mc, num_priors=settings.num_priors
    )


def errors_on_test_set(
    config: ConfigDict, recipe: Recipe, weights: Distribution, test: Examples
) -> dict[str, float | None]:
    errors: dict[str, float | None] = dict.fromkeys(("stochastic", "mean", "ensemble"))
    if len(test.y):
        errors["mean"] = estimates.plain_error(recipe.network, dict(weights.loc), test)
    if len(test.y) and weights.scale:
        subject = (recipe.network, recipe.family, weights, test)
        test_key, ensemble_key = (
            stream_key(config.seed, stream) for stream in (Stream.TEST, Stream.ENSEMBLE)
        )
        errors["stochastic"] = estimates.stochastic_error(test_key, *subject, TEST_PREDICTIONS)
        errors["ensemble"] = estimates.ensemble_error(ensemble_key, *subject)
    return errors


def metrics(config: ConfigDict, stage: Stage, state: step.State, test: Examples) -> dict[str, float | None]:
    """One row of metrics.jsonl."""
    recipe, weights = stage.recipe, step.posterior(stage.recipe, stage.run, state)
    is_stochastic = recipe.objective.is_stochastic
    if not len(test.y):
        test_error = None
    elif is_stochastic:
        test_error = _rough_error(stream_key(config.seed, Stream.TEST), recipe, weights, test)
    else:
        test_error = estimates.plain_error(recipe.network, dict(weights.loc), test)
    return {
        "objective": float(state.metrics.objective),
        "loss": float(state.metrics.loss),
        "kl_per_n": float(state.metrics.kl) / len(stage.data.y) if is_stochastic else None,
        "lambda": float(state.lam) if recipe.objective.learns_lambda else None,
        "bound_estimate": _bound_estimate(config, stage, weights) if is_stochastic else None,
        "test_error": test_error,
    }


def mean_objective(stage: Stage, state: step.State) -> float:
    """The training objective at these weights, averaged over the minibatches that would come next."""
    pool = noise_pool(stage.recipe.family, stage.run.centre)

    def objective(ahead: int) -> float:
        later = state._replace(step=state.step + np.int32(ahead))
        return float(step.advance(stage.recipe, stage.run, later, stage.data, pool, 1).metrics.objective)

    return float(np.mean([objective(ahead) for ahead in range(AVERAGED_MINIBATCHES)]))


def _bound_estimate(config: ConfigDict, stage: Stage, weights: Distribution) -> float | None:
    """The certificate's formula on a rough error, with no Monte Carlo slack. It guarantees nothing."""
    try:
        kl = total_kl(
            stage.recipe.family.exact_kl,
            weights,
            prior_around(stage.run.centre, config, stage.recipe.network),
        )
    except ValueError:  # The last update blew up, which the next step will report.
        return None
    error = _rough_error(stream_key(config.seed, Stream.BOUND_ESTIMATE), stage.recipe, weights, stage.data)
    return kl_inverse(error, (kl + float(stage.run.hyper.confidence_nats)) / len(stage.data.y))


def _rough_error(key: jax.Array, recipe: Recipe, weights: Distribution, data: Examples) -> float:
    if stride := len(data.y) // LOGGED_PREDICTIONS:  # A whole pass would cost more than many steps.
        data = Examples(*(array[: stride * LOGGED_PREDICTIONS : stride] for array in data))
    return estimates.stochastic_error(key, recipe.network, recipe.family, weights, data, LOGGED_PREDICTIONS)
