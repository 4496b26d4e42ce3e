"""The rates and the operating point of a run's hold-out network."""

import numpy as np

from pacbayes_jax._base.errors import InputError, warn
from pacbayes_jax._methods.interface import Arrays
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax._methods.pac_bayes.weights import fixed_weights
from pacbayes_jax._methods.rates.evidence import RatesEvidence
from pacbayes_jax._methods.rates.measuring import Question
from pacbayes_jax._methods.rates.rechecking import check_outputs, check_rates
from pacbayes_jax._methods.rates.rule import Scores, scores_of
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import outputs_of
from pacbayes_jax.data._input_format import InputFormat

_OUTPUTS = "bound_outputs"


def check_question(problem: NetworkProblem) -> None:
    """Refuses, before any training, rates that the run could not give."""
    if problem.method.network_method != "holdout":
        raise InputError(
            "Rates, subgroups and thresholds need a network that never saw the bound examples. Set "
            "prior.fraction above 0, and network.method=auto."
        )
    if problem.settings.certificate.per_class:
        raise InputError("The rates include the sensitivity and specificity. Turn certificate.per_class off.")
    question, rank_by = Question.of(problem, problem.method.rates), problem.settings.sweep.rank_by
    question.check_size()
    if rank_by and rank_by not in (offered := question.figure_names):
        raise InputError(f"sweep.rank_by is {rank_by!r}, but this run's limits are: {', '.join(offered)}.")


def measured_rates(problem: NetworkProblem, weights: Weights) -> tuple[RatesEvidence, Arrays]:
    inputs, test_x = problem.sample.inputs, problem.test_set.x
    outputs = outputs_of(problem.network, weights, problem.bound_set.x)
    tested = network_scores(outputs_of(problem.network, weights, test_x), inputs) if len(test_x) else None
    found = Question.of(problem, problem.method.rates).evidence(network_scores(outputs, inputs), tested)
    if found.point.shortfall:
        warn(f"The requirement is NOT MET. {found.point.shortfall}")
    return found, {_OUTPUTS: outputs}


def recheck_rates(problem: NetworkProblem, stated: RatesEvidence | None, arrays: Arrays) -> None:
    audit = problem.audit
    audit.require(stated and problem.asks_rates, "The run's rates are not those that its config asks for.")
    audit.require(problem.method.network_method == "holdout", "Rates are stated, but nothing was held out.")
    assert stated
    outputs = outputs_of(problem.network, fixed_weights(arrays), problem.bound_set.x)
    check_outputs(audit, arrays[_OUTPUTS], outputs, problem.rounding)
    check_rates(
        problem, problem.method.rates, stated, network_scores(arrays[_OUTPUTS], problem.sample.inputs)
    )


def network_scores(outputs: np.ndarray, inputs: InputFormat | None) -> Scores:
    """A regression's predictions are in the target's units."""
    if scaling := inputs and inputs.target_scaling:
        return Scores(scaling.centre + scaling.spread * outputs.astype(np.float64).ravel())
    return scores_of(outputs, are_logits=True)
