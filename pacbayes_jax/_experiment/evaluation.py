"""What is measured after training: the certificate, the hold-out bound and the test errors."""

import functools

import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._experiment.progress import progress_bar
from pacbayes_jax._nets import estimates, monte_carlo
from pacbayes_jax._nets.families import FAMILIES
from pacbayes_jax._nets.keys import Stream, stream_key
from pacbayes_jax._nets.network import Examples, Network, Weights
from pacbayes_jax.bounds import _certificate
from pacbayes_jax.bounds._divergence import Distribution, total_kl

_TEST_PREDICTIONS = 50_000


def prior_around(centre: Weights, config: ConfigDict) -> Distribution:
    scale = np.float32(config.prior.scale)
    return Distribution(centre, {name: np.full(array.shape, scale) for name, array in centre.items()})


def certificate(
    config: ConfigDict, network: Network, posterior: Distribution, prior: Distribution, bound: Examples
) -> _certificate.Certificate:
    """The key follows from the seed alone, so a resumed run repeats its draw and gets no second chance."""
    family, settings = FAMILIES[config.noise], config.certificate
    tally = monte_carlo.tally_errors(
        stream_key(config.seed, Stream.CERTIFICATE),
        network,
        family,
        posterior,
        bound,
        terms=settings.mc_terms or monte_carlo.default_terms(family),
        progress=functools.partial(progress_bar, label="certify", shown=config.runtime.progress),
    )
    return _certificate.certify(
        tally,
        total_kl(family.exact_kl, posterior, prior),
        n=len(bound.y),
        delta=settings.delta,
        delta_mc=settings.delta_mc,
        num_priors=settings.num_priors,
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
    config: ConfigDict, network: Network, weights: Distribution, test: Examples
) -> dict[str, float | None]:
    errors: dict[str, float | None] = dict.fromkeys(("stochastic", "mean", "ensemble"))
    if len(test.y):
        errors["mean"] = estimates.plain_error(network, dict(weights.loc), test)
    if len(test.y) and weights.scale:
        subject = (network, FAMILIES[config.noise], weights, test)
        test_key, ensemble_key = (
            stream_key(config.seed, stream) for stream in (Stream.TEST, Stream.ENSEMBLE)
        )
        errors["stochastic"] = estimates.stochastic_error(test_key, *subject, _TEST_PREDICTIONS)
        errors["ensemble"] = estimates.ensemble_error(ensemble_key, *subject)
    return errors
