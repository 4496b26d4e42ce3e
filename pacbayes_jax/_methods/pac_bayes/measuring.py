"""From a trained posterior to its bounds, and to the estimates beside them."""

import dataclasses
import math
import time
from collections import Counter
from typing import Any

import jax
import numpy as np

from pacbayes_jax import certificates
from pacbayes_jax._methods.evidence import Search
from pacbayes_jax._methods.interface import Outcome
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence, TestErrors, in_units
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound, holdout_limit
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem, Stream
from pacbayes_jax._methods.pac_bayes.weights import laid_out
from pacbayes_jax.bounds import Certificate, HoldoutBound
from pacbayes_jax.bounds._groups import summed_by_group
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._monte_carlo import term_size
from pacbayes_jax.certificates._network import Examples, losses_of, outputs_of, past_fixed_layers
from pacbayes_jax.training._driver import Trained

TEST_PREDICTIONS = 50_000


def measured(problem: NetworkProblem, trained: Trained, shows_progress: bool, candidate: int = 0) -> Outcome:
    method, inputs, started = problem.method, problem.sample.inputs, time.monotonic()
    assert inputs
    shows_progress = shows_progress and problem.settings.runtime.progress
    certificate = _certificate(problem, trained, shows_progress, candidate) if trained.weights.scale else None
    published, moved = None, Weights()
    if method.moves_prior and certificate:
        from pacbayes_jax._methods.pac_bayes.as_published import reported

        (published, moved), certificate = reported(trained, certificate), None
    fixed, holdout, network = _fixed_network(problem, trained, shows_progress)
    rates, outputs = None, Weights()
    if problem.asks_rates:
        from pacbayes_jax._methods.pac_bayes.network_rates import measured_rates

        rates, outputs = measured_rates(problem, fixed)
    seconds = {"train": trained.seconds, "certify": time.monotonic() - started}
    code = None
    if problem.network.trace or method.has_own_kl:
        from pacbayes_jax.models._behaviour import signature

        code = signature(problem.network, trained.weights, inputs.shape, inputs.type, inputs.largest)
    evidence = NetworkEvidence(
        certificate,
        holdout,
        network,
        published,
        test_errors(problem, trained.weights),
        code,
        problem.network.initialisation,
        kl_checked=not method.has_own_kl,
        prior_scales=learnt_scales(problem, trained.stage.run.prior),
        rates=rates,
    )
    return Outcome(
        evidence, laid_out(trained.stage.run.prior, trained.weights, fixed, moved) | outputs, seconds
    )


def tallies(
    problem: NetworkProblem, losses: np.ndarray, y: np.ndarray, groups: np.ndarray | None, per_class: bool
) -> dict[str | None, ClassBound]:
    """Counts the errors overall and in each class, whose n counts the examples or groups that have it."""
    members: dict[str | None, Any] = {None: slice(None)}
    if per_class:
        ends = np.cumsum(np.bincount(y, minlength=problem.outputs))[:-1]
        members |= zip(problem.classes, np.split(np.argsort(y, kind="stable"), ends), strict=True)
    measure, found = problem.sample.measure, {}
    for name, rows in members.items():
        errors, n = summed_by_group(losses[rows], None if groups is None else groups[rows])
        found[name] = ClassBound(measure.scale, errors if measure.has_classes else errors * measure.scale, n)
    return found


def learnt_scales(problem: NetworkProblem, prior: Distribution) -> dict[str, float] | None:
    if not problem.method.prior.learn_scales:
        return None
    return {name: float(np.max(scale)) for name, scale in prior.scale.items()}


def holdout_of(problem: NetworkProblem, errors: float) -> HoldoutBound:
    levels = problem.settings.certificate
    return holdout_limit(errors, problem.n, problem.sample, levels.whole, levels.num_priors)


def test_errors(problem: NetworkProblem, weights: Distribution) -> TestErrors:
    """No certificate depends on these estimates."""
    network, (x, y), sample = problem.network, problem.test_set, problem.sample
    if not len(y):
        return TestErrors()
    errors = TestErrors(mean=problem.test_error(_losses(problem, weights, weights.loc, x, y)[0]))
    if not weights.scale:
        return errors
    terms = math.ceil(TEST_PREDICTIONS / term_size(network, weights))
    key, groups, loss = problem.stream(Stream.TEST), problem.splits.test_groups, problem.task.loss
    estimate = certificates.estimate_risk(key, network, weights, x, y, groups=groups, loss=loss, terms=terms)
    if sample.measure.has_classes:
        from pacbayes_jax.certificates._predictors import ensemble_probabilities

        votes = ensemble_probabilities(problem.stream(Stream.ENSEMBLE), network, weights, x)
        errors = errors._replace(ensemble=problem.test_error(problem.task.losses(votes, y)))
    return errors._replace(stochastic=sample.measure.scale * estimate.mean)


def _certificate(
    problem: NetworkProblem, trained: Trained, shows_progress: bool, candidate: int
) -> Certificate:
    """The key follows from the seed alone, so a resumed run repeats its draw and gets no second chance."""
    levels = problem.settings.certificate
    later_key = jax.random.fold_in(problem.stream(Stream.LATER_CERTIFICATES), candidate)
    certificate = certificates.certify(
        later_key if candidate else problem.stream(Stream.CERTIFICATE),
        problem.as_certified,
        trained.weights,
        trained.stage.run.prior,
        *problem.bound_set,
        groups=problem.splits.bound_groups,
        loss=problem.task.loss,
        delta=levels.delta,
        delta_mc=levels.delta_mc,
        num_priors=levels.num_priors * problem.scale_choices,
        num_candidates=levels.num_candidates,
        terms=levels.mc_terms,
        progress=shows_progress,
    )
    certificate = dataclasses.replace(certificate, scale_choices=problem.scale_choices)
    return in_units(certificate, problem.sample.measure.scale)


def _fixed_network(
    problem: NetworkProblem, trained: Trained, shows_progress: bool
) -> tuple[Weights, HoldoutBound | None, FixedBound | None]:
    """Returns the fixed network's weights, a learnt prior's hold-out bound, and the network's bounds."""
    method, levels, splits = problem.method, problem.settings.certificate, problem.splits
    unseen = trained.weights if method.is_plain else trained.stage.run.prior  # It saw no bound example.
    weights = unseen.loc
    holdout, network = None, FixedBound(method.network_method, 1.0, 0, problem.n, levels.whole)
    if method.prior.fraction > 0 or network.method == "holdout":
        losses, answers = _losses(problem, trained.weights, weights, *splits.bound_set)
    if method.prior.fraction > 0:
        holdout = holdout_of(
            problem, tallies(problem, losses, splits.bound_set.y, splits.bound_groups, False)[None].errors
        )
    if network.method == "none":
        return {}, holdout, None
    if network.method == "draw":
        from pacbayes_jax._methods.pac_bayes.drawing import drawn_network

        weights, choice, log_ratio = drawn_network(problem, trained, shows_progress)
        network = dataclasses.replace(
            network, draw=choice, log_ratio=log_ratio, scale_choices=problem.scale_choices
        )
        losses, answers = _losses(problem, trained.weights, weights, *splits.bound_set)
    test_losses, test_answers = losses[:0], answers[:0]
    if len(splits.test.y):
        test_losses, test_answers = _losses(problem, trained.weights, weights, *splits.test)
    counts = tallies(problem, losses, splits.bound_set.y, splits.bound_groups, levels.per_class)
    for name, tested in tallies(
        problem, test_losses, splits.test.y, splits.test_groups, levels.per_class
    ).items():
        counts[name] = counts[name]._replace(test_error=tested.errors / tested.n if tested.n else None)
    if problem.sample.measure.has_classes:
        confusion = {
            "bound_set": _confusion(problem, splits.bound_set.y, answers),
            "test": _confusion(problem, splits.test.y, test_answers),
        }
        network = dataclasses.replace(network, confusion=confusion)
    search = Search(levels.num_priors, levels.num_candidates)
    return weights, holdout, network.with_tallies(counts).paying_for(search, problem.sample)


def _losses(
    problem: NetworkProblem, trained: Distribution, weights: Weights, x: Any, y: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns a fixed network's losses and, for a classifier, the classes that it answers."""
    changing = trained.scale or problem.network.trainable
    network, (x, _) = past_fixed_layers(problem.network, weights, changing, Examples(x, None))
    if not problem.sample.measure.has_classes:
        return losses_of(network, weights, x, y, problem.task.losses), np.empty(0)
    logits = outputs_of(network, weights, x)
    return problem.task.losses(logits, y), logits.argmax(axis=1)


def _confusion(problem: NetworkProblem, labels: np.ndarray, answers: np.ndarray) -> dict[str, dict[str, int]]:
    counts: dict[str, dict[str, int]] = {}
    for (true, answered), count in sorted(
        Counter(zip(labels.tolist(), answers.tolist(), strict=True)).items()
    ):
        counts.setdefault(problem.classes[true], {})[problem.classes[answered]] = count
    return counts
