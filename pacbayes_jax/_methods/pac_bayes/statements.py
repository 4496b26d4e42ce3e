"""A trained run's bounds, in words."""

import dataclasses
import math
from collections.abc import Mapping
from decimal import Decimal
from typing import TYPE_CHECKING

from pacbayes_jax._methods.evidence import Sample
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound
from pacbayes_jax.bounds import Certificate, HoldoutBound
from pacbayes_jax.bounds._statement import Statement, paragraph, rounded_up
from pacbayes_jax.data._class_names import POSITIVE

if TYPE_CHECKING:
    from pacbayes_jax._methods.pac_bayes.evidence import AsPublished, NetworkEvidence

AVERAGED_MINIBATCHES = 200

_MOST_CLASSES = 12
_MOST_SCALES = 8
_PLAIN = (
    "No PAC-Bayes certificate: sgd trains a plain network, and this one saw every example.\n"
    "For a hold-out bound, set prior.fraction."
)
_CLASSES_IN_GROUPS = (
    "Each class's bound is on an average over the groups that have that class. Such a group counts once, "
    "however many of those rows it has, so the error on all the rows of a class together may be far higher."
)


def statements_of(evidence: "NetworkEvidence", sample: Sample) -> list[Statement]:
    certificate, holdout, network = evidence.certificate, evidence.holdout, evidence.network
    found = [_stochastic(certificate, sample, evidence.test_error.stochastic)] if certificate else []
    if evidence.rates:  # They are about the network at its operating point, which is what ships.
        return [*evidence.rates.statements(sample), *found]
    if network:
        found.append(_fixed(network, sample, has_prior=bool(certificate)))
    if not holdout or (network and network.method == "holdout"):
        return found
    if certificate:
        return [*found, _holdout(holdout, sample, "prior mean", has_prior=True)]
    plain = _holdout(holdout, sample, "mean", has_prior=False)
    return [*found, dataclasses.replace(plain, test_error=evidence.test_error.mean)]


def remarks_on(evidence: "NetworkEvidence", sample: Sample) -> tuple[str, str]:
    if evidence.as_published:
        return _not_a_certificate(evidence.as_published), ""
    if evidence.certificate and evidence.prior_scales:
        return "", _learnt_scales(evidence.prior_scales, evidence.certificate.scale_choices)
    if evidence.certificate or evidence.holdout:
        return "", ""
    if (error := evidence.test_error.mean) is None:
        return _PLAIN, ""
    return _PLAIN, f"Its test error is {sample.measure.estimate(error)}, which is only an estimate."


def _learnt_scales(scales: Mapping[str, float], choices: int) -> str:
    shown = [f"{name} {scale:.2g}" for name, scale in list(scales.items())[:_MOST_SCALES]]
    others = f", and {len(scales) - len(shown):,} more in result.json" if len(scales) > len(shown) else ""
    cost = f"{math.log(choices):,.1f} nats"
    return f"The prior's scales were learnt, which cost {cost}: {', '.join(shown)}{others}."


def _stochastic(certificate: Certificate, sample: Sample, test_error: float | None) -> Statement:
    bound = rounded_up(certificate.bound, sample.measure.scale)
    upper = rounded_up(certificate.empirical_risk_upper, sample.measure.scale)
    empirical = Decimal(sample.measure.estimate(certificate.empirical_risk))
    slack, complexity, kl = upper - empirical, bound - upper, f"KL = {certificate.kl:,.1f} nats"
    claim = (
        "the stochastic network, which draws fresh weights for each prediction, "
        f"{sample.errs_at_most(certificate.bound)} "
        f"{sample.assuming(certificate.n, certificate.num_priors, 'prior')}"
    )
    detail = f"""\
    {empirical:f}  empirical error on the bound examples{sample.over_groups}
  + {slack:f}  Monte Carlo slack ({certificate.mc_terms:,} independent weight draws)
  + {complexity:f}  complexity ({kl})
  = {bound:f}  certificate"""
    terms = f"{empirical:f} empirical error + {slack:f} Monte Carlo slack + {complexity:f} complexity, {kl}"
    deltas = (certificate.delta, certificate.delta_mc)
    found = Statement("risk certificate", certificate.bound, "stochastic", deltas, claim)
    return dataclasses.replace(found, detail=detail, terms=terms, test_error=test_error)


def _fixed(network: FixedBound, sample: Sample, has_prior: bool) -> Statement:
    if network.method == "holdout":
        found = _holdout(network, sample, "network", has_prior)
    else:
        claim = (
            f"the fixed network, one draw from the posterior, {sample.errs_at_most(network.bound)} It erred "
            f"{_errors(network, sample)}, and its draw and its choice cost "
            f"{(network.log_ratio or 0) + (network.log_choices or 0):,.1f} nats. "
            f"{sample.assuming(network.n, network.num_priors, 'prior')}"
        )
        found = Statement("fixed-network certificate", network.bound, "network", (network.delta,), claim)
    return dataclasses.replace(
        found,
        detail=_each_class(network.per_class, bool(sample.groups)) if network.per_class else "",
        notes=(_CLASSES_IN_GROUPS,) if sample.groups and network.per_class else (),
        test_error=network.test_error,
    )


def _holdout(stated: HoldoutBound | FixedBound, sample: Sample, predictor: str, has_prior: bool) -> Statement:
    subject = {
        "network": "the fixed network, which is the prior's mean," if has_prior else "the fixed network",
        "prior mean": "the mean network of the prior",
        "mean": "the network",
    }[predictor]
    claim = (
        f"{subject} {sample.errs_at_most(stated.bound)} It erred {_errors(stated, sample)} that it never "
        f"saw. {sample.assuming(stated.n, stated.num_priors, 'prior' if has_prior else 'network')}"
    )
    terms = f"it erred {_errors(stated, sample)}"
    return Statement("hold-out bound", stated.bound, predictor, (stated.delta,), claim, terms=terms)


def positive_and_negative(per_class: Mapping[str, ClassBound]) -> list[str]:
    """Orders two classes as those whose recalls are the sensitivity and the specificity.

    Unless a name says which is positive, the rarer is.
    """
    later_first = list(per_class)[::-1]  # It settles a tie.
    return sorted(later_first, key=lambda name: (name.casefold() not in POSITIVE, per_class[name].n))


def recall_of(name: str, is_grouped: bool) -> str:
    """Says what a sensitivity or a specificity is the share of."""
    if not is_grouped:
        return f"the share of {name!r} that it gets right"
    return f"the share of a group's {name!r} rows that it gets right, on average over groups that have any"


def _errors(stated: HoldoutBound | FixedBound, sample: Sample) -> str:
    mean = stated.errors / stated.n
    if not sample.measure.has_classes:
        units = "groups" if sample.groups else "examples"
        return f"by {sample.measure.estimate(mean)} on average, over {stated.n:,} {units}"
    if sample.groups:
        return f"on {mean:.2%} of a group's rows, on average over {stated.n:,} groups"
    return f"on {stated.errors:,} of {stated.n:,}"


def _each_class(per_class: Mapping[str, ClassBound], is_grouped: bool) -> str:
    bounds = {name: rounded_up(each.bound) for name, each in per_class.items()}
    if len(bounds) == 2:
        measures = zip(("sensitivity", "specificity"), positive_and_negative(per_class), strict=True)
        rows = [
            paragraph(f"{measure} at least {1 - bounds[name]:.2%}: {recall_of(name, is_grouped)}", indent=4)
            for measure, name in measures
        ]
        return "\n".join(["With the same probability, and all together:", *rows])
    worst = sorted(bounds, key=bounds.__getitem__, reverse=True)[:_MOST_CLASSES]
    shown = ", ".join(f"{bounds[name]:.2%} of {name!r}" for name in worst)
    if others := len(bounds) - len(worst):
        shown += f", and no more of the {others:,} other classes, which result.json lists"
    averaged = ", on average over the groups that have each class," if is_grouped else ""
    return paragraph(
        f"With the same probability, and all together, it misclassifies{averaged} at most {shown}."
    )


def _not_a_certificate(published: "AsPublished") -> str:
    true = published.true_certificate
    text = (
        "The released procedure reports its training objective as the bound. That is "
        f"{published.last_objective:.4f} on the last minibatch, and the figure above on average over "
        f"{AVERAGED_MINIBATCHES}. It trains the prior on the bound examples, so its KL of "
        f"{published.kl_to_moved_prior:,.1f} nats guarantees nothing. Against the initial prior the KL is "
        f"{true.kl:,.1f} nats, and the same posterior's true certificate, uncorrected for any search, is "
        f"{rounded_up(true.bound)}."
    )
    return f"NOT A CERTIFICATE: {published.mean_objective:.4f}\n\n{paragraph(text)}"
