"""What the procedure released with "PAC-Bayes with Backprop" reports, which is no certificate."""

import numpy as np

from pacbayes_jax._methods.pac_bayes.evidence import AsPublished
from pacbayes_jax._methods.pac_bayes.statements import AVERAGED_MINIBATCHES
from pacbayes_jax.bounds import Certificate
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.training._as_published import moved_prior
from pacbayes_jax.training._driver import Trained
from pacbayes_jax.training._noise import noise_pool
from pacbayes_jax.training._recipe import step_once


def reported(trained: Trained, true_certificate: Certificate) -> tuple[AsPublished, Weights]:
    """Also returns where training left the prior. The objective is averaged over the next minibatches."""
    stage, state, pool = trained.stage, trained.state, noise_pool(trained.stage.run.prior)

    def objective(ahead: int) -> float:
        later = state._replace(step=state.step + np.int32(ahead))
        return float(step_once(stage.recipe, stage.run, later, stage.data, pool).metrics.objective)

    prior, last = moved_prior(stage.run.prior, state), float(state.metrics.objective)
    mean = float(np.mean(list(map(objective, range(AVERAGED_MINIBATCHES)))))
    return AsPublished(last, mean, trained.weights.kl(prior), true_certificate), prior.loc
