"""A result in plain words. Bounds are rounded up and confidences down, so that what is printed is true."""

import textwrap
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from pacbayes_jax._experiment.evaluation import AVERAGED_MINIBATCHES
from pacbayes_jax._nets.estimates import ENSEMBLE_SIZE


def summary(result: dict[str, Any]) -> str:
    seconds, published = result["seconds"], result.get("as_published")
    if published:
        result = result | {"certificate": published["true_certificate"]}
    sections = [
        _as_published(published) if published else "",
        certificate_text(result["certificate"]),
        holdout_text(result["holdout"], result["certificate"]),
        qualifications(result),
        baseline_text(result),
        _test_errors(result["test_error"], result["data"]["test_size"]),
        f"Time on {result['device']}: {seconds['train']:.1f} s to train, "
        f"{seconds['certify']:.1f} s for the bounds.",
    ]
    return "\n\n".join(filter(None, sections))


def qualifications(*results: dict[str, Any]) -> str:
    return "\n\n".join(map(paragraph, qualification_lines(*results)))


def qualification_lines(*results: dict[str, Any]) -> list[str]:
    """Whatever shows a bound shows these beside it."""
    lines = [f"Assumption: {each}" for result in results for each in result.get("assumptions") or ()]
    lines += [f"Note: {note}" for result in results for note in result["data"]["notes"]]
    return list(dict.fromkeys(lines))


def statements(result: dict[str, Any]) -> str:
    """Says what a trained run guarantees, with everything that qualifies it."""
    certificate = result["certificate"]
    sections = (
        certificate_text(certificate) if certificate else "",
        holdout_text(result["holdout"], certificate),
        qualifications(result),
    )
    return "\n\n".join(filter(None, sections))


def _as_published(published: dict[str, Any]) -> str:
    statement = (
        "The released procedure reports its training objective as the bound. That is "
        f"{published['last_objective']:.4f} on the last minibatch, and the figure above on average over "
        f"{AVERAGED_MINIBATCHES}. It trains the "
        f"prior on the bound examples, so its KL of {published['kl_to_moved_prior']:,.1f} nats guarantees "
        "nothing. What does hold for the same posterior, against the initial prior, follows."
    )
    return f"NOT A CERTIFICATE: {published['mean_objective']:.4f}\n\n{paragraph(statement)}"


def certificate_text(certificate: dict[str, Any] | None) -> str:
    if certificate is None:
        return "No PAC-Bayes certificate: sgd trains a plain network, which has no posterior to certify."
    bound, upper = rounded_up(certificate["bound"]), rounded_up(certificate["empirical_risk_upper"])
    empirical = round(Decimal(certificate["empirical_risk"]), 4)
    level = confidence(certificate["delta"], certificate["delta_mc"])
    statement = (
        f"With probability at least {level}, the stochastic network, which draws fresh weights for each "
        f"prediction, misclassifies at most {bound:.2%} of new examples. This assumes that they and the "
        f"{certificate['n']:,} bound examples are drawn independently from one distribution, and that "
        f"{_menu(certificate['num_priors'])}."
    )
    return f"""\
Risk certificate: {bound}

{paragraph(statement)}

    {empirical}  empirical error on the bound examples
  + {upper - empirical}  Monte Carlo slack ({certificate["mc_terms"]:,} independent weight draws)
  + {bound - upper}  complexity (KL = {certificate["kl"]:,.1f} nats)
  = {bound}  certificate"""


def holdout_text(holdout: dict[str, Any] | None, certificate: dict[str, Any] | None) -> str:
    if holdout is None:
        return "" if certificate else "No hold-out bound either: set prior.fraction to hold examples out."
    bound = rounded_up(holdout["bound"])
    statement = (
        f"With probability at least {confidence(holdout['delta'])}, "
        f"{'the mean network of the prior' if certificate else 'the network'} misclassifies at most "
        f"{bound:.2%} of new examples. It erred on {holdout['errors']:,} of {holdout['n']:,} "
        "that it never saw."
    )
    if certificate:
        tighter = "the hold-out bound" if holdout["bound"] < certificate["bound"] else "the certificate"
        statement += f" This is a separate statement, under the same assumptions; {tighter} is tighter."
    else:
        statement += (
            " This assumes that all are drawn independently from one distribution, and that "
            f"{_menu(holdout['num_priors'], 'network')}."
        )
    return f"Hold-out bound: {bound}\n\n{paragraph(statement)}"


def baseline_text(result: dict[str, Any]) -> str:
    baseline = result["majority_class_error"]
    text = f"Always guessing the majority class errs on {baseline:.4f}. A bound must beat that to be of use"
    bound = result["certificate"] or result["holdout"]
    if bound is None:
        return paragraph(f"{text}.")
    subject = "the certificate" if result["certificate"] else "the hold-out bound"
    return paragraph(f"{text}, and {subject} {'does' if bound['bound'] < baseline else 'does NOT'}.")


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


def rounded_up(bound: float) -> Decimal:
    return Decimal(repr(bound)).quantize(Decimal("0.0001"), ROUND_CEILING)


def confidence(*deltas: float) -> str:
    percent = 100 * (Decimal(1) - sum(Decimal(repr(delta)) for delta in deltas))
    rounded = min(percent.quantize(Decimal("1e-8"), ROUND_FLOOR), Decimal("99.99999999"))
    return f"{rounded.normalize():f}%"


def paragraph(text: str) -> str:
    return textwrap.fill(text, width=100, break_on_hyphens=False, break_long_words=False)
