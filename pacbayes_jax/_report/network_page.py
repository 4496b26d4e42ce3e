"""A trained run's own sections of certificate.html."""

from collections.abc import Mapping
from pathlib import Path

from pacbayes_jax._methods.evidence import Record, Sample
from pacbayes_jax._methods.metrics import read_metrics
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._methods.pac_bayes.fixed_network import ClassBound, FixedBound
from pacbayes_jax._methods.pac_bayes.statements import positive_and_negative, recall_of
from pacbayes_jax._methods.task import Measure
from pacbayes_jax._report.blocks import (
    PREDICTORS,
    Account,
    Alarm,
    Block,
    Section,
    Table,
    at_least,
    at_most,
    count,
    division,
    estimate,
    is_long,
)
from pacbayes_jax._report.charts import Charts, chart
from pacbayes_jax._report.confusion import confusion
from pacbayes_jax.bounds import Certificate, HoldoutBound
from pacbayes_jax.bounds._statement import percentage

_CURVES = {
    ("prior", "loss"): "Prior: training loss",
    ("prior", "test_error"): "Prior: test error",
    ("train", "loss"): "Training loss",
    ("train", "test_error"): "Test error",
    ("train", "kl_per_n"): "KL / n",
    ("train", "bound_estimate"): "Estimated bound (no certificate)",
}
_TERMS = {
    "Bound examples": "The examples on which the errors are counted.",
    "Prior": "A cloud of networks that was chosen without seeing the bound examples. Its mean is its centre.",
    "Posterior": "That cloud after training, in which it may see them.",
    "KL, in nats": "How far the posterior has moved from the prior. The further, the wider the margin.",
}
_MEASURED = "Error measured on the bound examples"


def account(record: Record, evidence: NetworkEvidence, folder: Path) -> Account:
    network, sample, stated = evidence.network, record.sample, evidence.certificate or evidence.holdout
    mark = " (NOT GUARANTEED)" if record.adaptive else ""
    of_classes = network if sample.measure.has_classes else None
    return Account(
        {"bound_set": stated.n if stated else 0, "test": sample.test_size},
        _alarms(evidence),
        guarantees=[Section(f"Each class{mark}", _per_class(record, of_classes) if of_classes else [])],
        evidence=[
            Section(f"How each bound divides{mark}", _divisions(evidence, sample)),
            Section("Test errors", _test_errors(evidence, sample)),
            Section(
                "The fixed network's confusion matrix", _confusions(sample, of_classes) if of_classes else []
            ),
            Section("Training curves", curves(folder, is_stochastic=bool(evidence.certificate))),
        ],
        terms=_TERMS if evidence.certificate else {},
    )


def _alarms(evidence: NetworkEvidence) -> list[Alarm]:
    if published := evidence.as_published:
        text = (
            f"This run repeats a published procedure, which reports {published.mean_objective:.4f} as its "
            "bound. That procedure trains its prior on the bound examples, so the figure guarantees nothing."
        )
        return [Alarm("NOT A CERTIFICATE", text)]
    if not (evidence.certificate or evidence.holdout):
        text = (
            "This is a plain network that trained on every example, so none is left to bound its error by. "
            "Set prior.fraction to hold examples out."
        )
        return [Alarm("NO CERTIFICATE", text)]
    return []


def _per_class(record: Record, network: FixedBound) -> list[Block]:
    classes, is_grouped = network.per_class, bool(record.sample.groups)
    if not classes:
        return [
            "No class has a bound of its own, so the error on a rare class may be far above the overall one. "
            "certificate.per_class asks for such bounds."
        ]
    level = (
        "Had the run paid for its search, these would hold together with the fixed network's overall bound."
        if record.adaptive
        else "These and the fixed network's overall bound all hold together, with probability at least "
        f"{percentage(network.delta)}."
    )
    blocks: list[Block] = [f"{level} The test errors are only estimates."]
    if len(classes) == 2:
        blocks.append(_sensitivity_and_specificity(classes, is_grouped, is_prominent=not record.adaptive))
    blocks.append(_class_bounds(classes, is_grouped))
    if is_grouped:
        blocks.append(
            "Each group that has the class counts once, with the share of those rows that it errs on."
        )
    if absent := sum(not each.n for each in classes.values()):
        blocks.append(f"Nothing can be said of a class with no bound example ({absent:,} here).")
    return blocks


def _sensitivity_and_specificity(
    classes: Mapping[str, ClassBound], is_grouped: bool, is_prominent: bool
) -> Table:
    rows = [
        (f"{measure}: {recall_of(name, is_grouped)}", f"at least {at_least(classes[name].bound)}")
        for measure, name in zip(("Sensitivity", "Specificity"), positive_and_negative(classes), strict=True)
    ]
    return Table("", (), rows, is_prominent=is_prominent)


def _class_bounds(classes: Mapping[str, ClassBound], is_grouped: bool) -> Table:
    listed, units = list(classes.items()), "Bound groups" if is_grouped else "Bound examples"
    caption = "The fixed network, class by class" + ", on average over the groups that have it" * is_grouped
    if is_long(len(listed)):
        listed.sort(key=lambda pair: -pair[1].bound)
        caption += ", the worst first"
    rows = [
        (name, at_most(each.bound), count(each.errors), count(each.n), estimate(each.test_error))
        for name, each in listed
    ]
    return Table(caption, ("Class", "Error at most", "Errors", units, "Test error"), rows).shortened()


def _divisions(evidence: NetworkEvidence, sample: Sample) -> list[Block]:
    network, measure = evidence.network, sample.measure
    certificate, holdout, blocks = evidence.certificate, evidence.holdout, list[Block]()
    is_holdout = network and network.method == "holdout"
    if network:
        blocks.append(
            _holdout_division("network", network, measure) if is_holdout else _draw_division(network, measure)
        )
    if certificate:
        blocks.append(_stochastic_division(certificate, measure))
    if holdout and not is_holdout:
        blocks.append(_holdout_division("prior mean" if certificate else "mean", holdout, measure))
    lead = (
        f"A bound is a measured error{sample.over_groups}, plus margins that also pay for any search. "
        "More bound examples make the margins smaller."
    )
    return [lead, *blocks] if blocks else []


def _draw_division(network: FixedBound, measure: Measure) -> Block:
    margin = (
        f"Margin for having learnt from them ({network.log_ratio:,.1f} nats), for the choice among draws "
        f"({network.log_choices:,.1f} nats), and for chance"
    )
    totals = {_MEASURED: network.errors / network.n, margin: network.bound}
    return division(PREDICTORS["network"].name, totals, measure)


def _stochastic_division(certificate: Certificate, measure: Measure) -> Block:
    sampling = f"Margin for measuring that with {certificate.mc_terms:,} random draws"
    learning = f"Margin for having learnt from them (KL = {certificate.kl:,.1f} nats), and for chance"
    totals = {
        _MEASURED: certificate.empirical_risk,
        sampling: certificate.empirical_risk_upper,
        learning: certificate.bound,
    }
    return division(PREDICTORS["stochastic"].name, totals, measure)


def _holdout_division(predictor: str, stated: HoldoutBound | FixedBound, measure: Measure) -> Block:
    totals = {_MEASURED: stated.errors / stated.n, "Margin for chance in the sample": stated.bound}
    return division(PREDICTORS[predictor].name, totals, measure)


def _test_errors(evidence: NetworkEvidence, sample: Sample) -> list[Block]:
    errors, network = evidence.test_error, evidence.network
    named = {PREDICTORS["network"].name: network.test_error if network else None}
    if errors.stochastic is not None:
        named |= {
            PREDICTORS["stochastic"].name: errors.stochastic,
            "The network at the cloud's centre, which no statement covers": errors.mean,
            "A vote among several draws, which no statement covers": errors.ensemble,
        }
    elif not network:
        named[PREDICTORS["mean"].name] = errors.mean
    rows = [(name, estimate(error, sample.measure)) for name, error in named.items() if error is not None]
    if not rows:
        return ["No examples were kept for testing."]
    return [Table(f"Estimates{sample.over_groups}, not guarantees", ("Predictor", "Test error"), rows)]


def _confusions(sample: Sample, network: FixedBound) -> list[Block]:
    if not (network.confusion and sample.inputs):
        return ["The folder has no confusion matrix."]
    blocks: list[Block] = [
        "These count rows by their true class, downward, and by the class that the network gave them, "
        "across. Right answers lie on the diagonal. They are counts, not guarantees."
        + " The network learnt from the bound examples, so those flatter it." * (network.method == "draw")
        + " The bounds count groups, not rows, so they do not limit these shares." * bool(sample.groups)
    ]
    for part, caption in {"bound_set": "Bound examples", "test": "Test examples"}.items():
        if counts := network.confusion[part]:
            blocks += confusion(caption, sample.inputs.classes, counts)
    return blocks


def curves(folder: Path, is_stochastic: bool) -> list[Block]:
    rows = read_metrics(folder)
    charts = [
        chart(title, points)
        for (stage, name), title in _CURVES.items()
        if (
            points := [
                (row["step"], row[name])
                for row in rows
                if row["stage"] == stage and row.get(name) is not None
            ]
        )
    ]
    if not charts:
        return ["The folder has no log of the training."]
    lead = "These were logged during training, on samples, and no statement depends on them."
    if is_stochastic:
        lead += " They follow the stochastic network, unless they name the prior."
    return [lead, Charts(charts)]
