"""A trained run's result in plain words."""

from decimal import Decimal
from typing import Any

from pacbayes_jax._experiment.methods.interface import Record, baseline, qualified
from pacbayes_jax._experiment.methods.weights.estimates import AVERAGED_MINIBATCHES
from pacbayes_jax.bounds._statement import Statement, in_words, paragraph, rounded_up
from pacbayes_jax.certificates._predictors import ENSEMBLE_SIZE

_PLAIN = "No PAC-Bayes certificate: sgd trains a plain network, which has no posterior to certify."


def claims(result: Record) -> list[Statement]:
    certificate, holdout = result["certificate"], result["holdout"]
    return ([_certificate(certificate)] if certificate else []) + (
        [_holdout(holdout, certificate)] if holdout else []
    )


def summary(result: Record) -> str:
    seconds, published = result["seconds"], result.get("as_published")
    if published:
        result = result | {"certificate": published["true_certificate"]}
    statements = [qualified(each, result) for each in claims(result)]
    sections = [
        _as_published(published) if published else "",
        "" if result["certificate"] else _PLAIN,
        in_words(statements) or "No hold-out bound either: set prior.fraction to hold examples out.",
        baseline(result, statements),
        _test_errors(result["test_error"], result["data"]["test_size"]),
        *(paragraph(f"Note: {note}") for note in result["data"]["notes"] if not statements),
        f"Time on {result['device']}: {seconds['train']:.1f} s to train, "
        f"{seconds['certify']:.1f} s for the bounds.",
    ]
    return "\n\n".join(filter(None, sections))


def _certificate(certificate: dict[str, Any]) -> Statement:
    bound, upper = rounded_up(certificate["bound"]), rounded_up(certificate["empirical_risk_upper"])
    empirical = round(Decimal(certificate["empirical_risk"]), 4)
    claim = (
        f"the stochastic network, which draws fresh weights for each prediction, misclassifies at most "
        f"{bound:.2%} of new examples. This assumes that they and the {certificate['n']:,} bound examples "
        f"are drawn independently from one distribution, and that {_menu(certificate['num_priors'])}."
    )
    detail = f"""\
    {empirical}  empirical error on the bound examples
  + {upper - empirical}  Monte Carlo slack ({certificate["mc_terms"]:,} independent weight draws)
  + {bound - upper}  complexity (KL = {certificate["kl"]:,.1f} nats)
  = {bound}  certificate"""
    deltas = (certificate["delta"], certificate["delta_mc"])
    return Statement("risk certificate", certificate["bound"], "stochastic", deltas, claim, detail=detail)


def _holdout(holdout: dict[str, Any], certificate: dict[str, Any] | None) -> Statement:
    claim = (
        f"{'the mean network of the prior' if certificate else 'the network'} misclassifies at most "
        f"{rounded_up(holdout['bound']):.2%} of new examples. It erred on {holdout['errors']:,} of "
        f"{holdout['n']:,} that it never saw."
    )
    if certificate:
        tighter = "the hold-out bound" if holdout["bound"] < certificate["bound"] else "the certificate"
        claim += f" This is a separate statement, under the same assumptions; {tighter} is tighter."
    else:
        claim += (
            " This assumes that all are drawn independently from one distribution, and that "
            f"{_menu(holdout['num_priors'], 'network')}."
        )
    return Statement(
        "hold-out bound",
        holdout["bound"],
        "prior mean" if certificate else "mean",
        (holdout["delta"],),
        claim,
    )


def _as_published(published: dict[str, Any]) -> str:
    statement = (
        "The released procedure reports its training objective as the bound. That is "
        f"{published['last_objective']:.4f} on the last minibatch, and the figure above on average over "
        f"{AVERAGED_MINIBATCHES}. It trains the "
        f"prior on the bound examples, so its KL of {published['kl_to_moved_prior']:,.1f} nats guarantees "
        "nothing. What does hold for the same posterior, against the initial prior, follows."
    )
    return f"NOT A CERTIFICATE: {published['mean_objective']:.4f}\n\n{paragraph(statement)}"


def _test_errors(errors: dict[str, float | None], test_size: int) -> str:
    if not test_size:
        return "No test error: no examples were kept for testing."
    labels = {
        "stochastic": "stochastic network",
        "mean": "plain network" if errors["stochastic"] is None else "mean network",
        "ensemble": f"ensemble of {ENSEMBLE_SIZE} draws",
    }
    rows = [f"    {errors[name]:.4f}  {label}" for name, label in labels.items() if errors[name] is not None]
    return "\n".join([f"Errors on {test_size:,} test examples (estimates, not guarantees):", *rows])


def _menu(size: int, subject: str = "prior") -> str:
    if size == 1:
        return f"the {subject} was not chosen by comparing runs on them"
    return f"the {subject} is one of {size:,} fixed in advance"
