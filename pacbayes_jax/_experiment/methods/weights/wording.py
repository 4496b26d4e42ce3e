"""A trained run's result in plain words."""

import dataclasses
from decimal import Decimal
from typing import Any

from pacbayes_jax._experiment.methods.interface import Record, baseline, over_groups, qualified
from pacbayes_jax._experiment.methods.weights import fixed_network
from pacbayes_jax._experiment.methods.weights.estimates import AVERAGED_MINIBATCHES
from pacbayes_jax.bounds._statement import Statement, in_words, leading_with_network, paragraph, rounded_up
from pacbayes_jax.certificates._predictors import ENSEMBLE_SIZE

_MOST_CLASSES = 12
_POSITIVE = ("1", "true", "yes", "positive")  # Failing one of these, the rarer class is the positive one.
_PLAIN = "No PAC-Bayes certificate: sgd trains a plain network, which has no posterior to certify."
_CLASSES_IN_GROUPS = (
    "Each class's bound is on an average over the groups that have that class. Such a group counts once, "
    "however many of those rows it has, so the error on all the rows of a class together may be far higher."
)


def claims(result: Record) -> list[Statement]:
    """Lists the stochastic network's statement first, since a sweep ranks its runs by that."""
    certificate, holdout, network = result["certificate"], result["holdout"], fixed_network.stated(result)
    found = [_certificate(result)] if certificate else []
    if network:
        found.append(_network(result, network))
    if holdout and not (network and network["method"] == "holdout"):
        found.append(_holdout(result, holdout, "prior mean" if certificate else "mean"))
    return found


def summary(result: Record) -> str:
    seconds, published = result["seconds"], result.get("as_published")
    if published:
        result = result | {"certificate": published["true_certificate"]}
    statements = leading_with_network(qualified(each, result) for each in claims(result))
    sections = [
        _as_published(published) if published else "",
        "" if result["certificate"] else _PLAIN,
        in_words(statements) or "No hold-out bound either: set prior.fraction to hold examples out.",
        baseline(result, statements),
        _test_errors(result),
        *(paragraph(f"Note: {note}") for note in result["data"]["notes"] if not statements),
        f"Time on {result['device']}: {seconds['train']:.1f} s to train, "
        f"{seconds['certify']:.1f} s for the bounds.",
    ]
    return "\n\n".join(filter(None, sections))


def _certificate(result: Record) -> Statement:
    certificate = result["certificate"]
    bound, upper = rounded_up(certificate["bound"]), rounded_up(certificate["empirical_risk_upper"])
    empirical = round(Decimal(certificate["empirical_risk"]), 4)
    claim = (
        "the stochastic network, which draws fresh weights for each prediction, "
        f"{_errs_at_most(result, certificate)} {_assumed(result, certificate, 'prior')}"
    )
    detail = f"""\
    {empirical}  empirical error on the bound examples{over_groups(result)}
  + {upper - empirical}  Monte Carlo slack ({certificate["mc_terms"]:,} independent weight draws)
  + {bound - upper}  complexity (KL = {certificate["kl"]:,.1f} nats)
  = {bound}  certificate"""
    deltas = (certificate["delta"], certificate["delta_mc"])
    return Statement("risk certificate", certificate["bound"], "stochastic", deltas, claim, detail=detail)


def _network(result: Record, network: Record) -> Statement:
    is_grouped = fixed_network.is_grouped(result)
    return dataclasses.replace(
        _holdout(result, network, "network") if network["method"] == "holdout" else _draw(result, network),
        detail=_per_class(network, is_grouped),
        notes=(_CLASSES_IN_GROUPS,) if is_grouped and network["per_class"] else (),
    )


def _draw(result: Record, network: Record) -> Statement:
    claim = (
        f"the fixed network, one draw from the posterior, {_errs_at_most(result, network)} It erred on "
        f"{_errors(result, network)}, and its draw and its choice cost "
        f"{network['log_ratio'] + network['log_choices']:,.1f} nats. {_assumed(result, network, 'prior')}"
    )
    return Statement("fixed-network certificate", network["bound"], "network", (network["delta"],), claim)


def _holdout(result: Record, holdout: Record, predictor: str) -> Statement:
    has_prior = bool(result["certificate"])
    subject = {
        "network": "the fixed network, which is the prior's mean," if has_prior else "the fixed network",
        "prior mean": "the mean network of the prior",
        "mean": "the network",
    }[predictor]
    claim = (
        f"{subject} {_errs_at_most(result, holdout)} It erred on {_errors(result, holdout)} that it never "
        f"saw. {_assumed(result, holdout, 'prior' if has_prior else 'network')}"
    )
    return Statement("hold-out bound", holdout["bound"], predictor, (holdout["delta"],), claim)


def _errs_at_most(result: Record, stated: Record) -> str:
    bound = rounded_up(stated["bound"])
    if fixed_network.is_grouped(result):
        return f"misclassifies at most {bound:.2%} of a new group's rows, on average over groups."
    return f"misclassifies at most {bound:.2%} of new examples."


def _errors(result: Record, stated: Record) -> str:
    if fixed_network.is_grouped(result):
        return (
            f"{stated['errors'] / stated['n']:.2%} of a group's rows, on average over {stated['n']:,} groups"
        )
    return f"{stated['errors']:,} of {stated['n']:,}"


def _assumed(result: Record, stated: Record, subject: str) -> str:
    sample = f"{stated['n']:,} bound examples"
    if groups := result["data"].get("groups"):
        sample = f"{stated['n']:,} bound groups" + (f" (by {groups['column']!r})" if groups["column"] else "")
    new = "new groups" if groups else "they" if "mc_terms" in stated else "new examples"
    return (
        f"This assumes that {new} and the {sample} are drawn independently from one distribution, and that "
        f"{_menu(stated['num_priors'], subject)}."
    )


def positive_and_negative(per_class: Record) -> list[str]:
    """Orders two classes as those whose recalls are the sensitivity and the specificity."""
    later_first = list(per_class)[::-1]  # It settles a tie.
    return sorted(later_first, key=lambda name: (name.casefold() not in _POSITIVE, per_class[name]["n"]))


def recall_of(name: str, is_grouped: bool) -> str:
    """Says what a sensitivity or a specificity is the share of."""
    if not is_grouped:
        return f"the share of {name!r} that it gets right"
    return f"the share of a group's {name!r} rows that it gets right, on average over groups that have any"


def _per_class(network: Record, is_grouped: bool) -> str:
    bounds = {name: rounded_up(each["bound"]) for name, each in (network["per_class"] or {}).items()}
    if len(bounds) == 2:
        names = positive_and_negative(network["per_class"])
        rows = [
            paragraph(f"{measure} at least {1 - bounds[name]:.2%}: {recall_of(name, is_grouped)}", indent=4)
            for measure, name in zip(("sensitivity", "specificity"), names, strict=True)
        ]
        return "\n".join(["With the same probability, and all together:", *rows])
    worst = sorted(bounds, key=bounds.__getitem__, reverse=True)[:_MOST_CLASSES]
    shown = ", ".join(f"{bounds[name]:.2%} of {name!r}" for name in worst)
    rest = f", and no more of the {len(bounds) - len(worst):,} other classes, which result.json lists"
    averaged = ", on average over the groups that have each class," * is_grouped
    text = f"With the same probability, and all together, it misclassifies{averaged} at most {shown}"
    return paragraph(f"{text}{rest * (len(worst) < len(bounds))}.") if bounds else ""


def _as_published(published: dict[str, Any]) -> str:
    statement = (
        "The released procedure reports its training objective as the bound. That is "
        f"{published['last_objective']:.4f} on the last minibatch, and the figure above on average over "
        f"{AVERAGED_MINIBATCHES}. It trains the "
        f"prior on the bound examples, so its KL of {published['kl_to_moved_prior']:,.1f} nats guarantees "
        "nothing. What does hold for the same posterior, against the initial prior, follows."
    )
    return f"NOT A CERTIFICATE: {published['mean_objective']:.4f}\n\n{paragraph(statement)}"


def _test_errors(result: Record) -> str:
    errors, test_size = dict(result["test_error"]), result["data"]["test_size"]
    is_plain = errors["stochastic"] is None
    errors["network"] = None if is_plain else (fixed_network.stated(result) or {}).get("test_error")
    if not test_size:
        return "No test error: no examples were kept for testing."
    labels = {
        "network": "fixed network",
        "stochastic": "stochastic network",
        "mean": "plain network" if is_plain else "mean network",
        "ensemble": f"ensemble of {ENSEMBLE_SIZE} draws",
    }
    rows = [f"    {errors[name]:.4f}  {label}" for name, label in labels.items() if errors[name] is not None]
    heading = f"Errors on {test_size:,} test examples{over_groups(result)} (estimates, not guarantees):"
    return "\n".join([heading, *rows])


def _menu(size: int, subject: str = "prior") -> str:
    if size == 1:
        return f"the {subject} was not chosen by comparing runs on them"
    return f"the {subject} is one of {size:,} fixed in advance"
