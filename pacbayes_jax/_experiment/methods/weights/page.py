"""A trained run's own sections of certificate.html."""

from pathlib import Path

from pacbayes_jax._experiment.methods.interface import Record, over_groups
from pacbayes_jax._experiment.methods.weights import fixed_network
from pacbayes_jax._experiment.methods.weights.wording import positive_and_negative, recall_of
from pacbayes_jax._experiment.report.blocks import (
    Account,
    Alarm,
    Block,
    Predictor,
    Section,
    Table,
    at_least,
    at_most,
    count,
    division,
    estimate,
    is_long,
)
from pacbayes_jax._experiment.report.charts import Charts, chart
from pacbayes_jax._experiment.report.confusion import confusion
from pacbayes_jax._experiment.store.metrics import read_metrics
from pacbayes_jax.bounds._statement import percentage

PREDICTORS = {
    "network": Predictor(
        "The fixed network",
        "One set of weights, which always gives the same answer for the same input. It is the network that "
        "can be deployed, and that pacbayes export writes.",
    ),
    "stochastic": Predictor(
        "The stochastic network",
        "A cloud of networks, from which a new one is drawn for each prediction. The statement covers no "
        "single one of them, nor their average.",
    ),
    "prior mean": Predictor(
        "The prior's mean network",
        "The network that was trained on the examples set aside, and on no others.",
    ),
    "mean": Predictor("The plain network", "An ordinary network, which never saw the bound examples."),
}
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


def account(result: Record, folder: Path) -> Account:
    network = fixed_network.stated(result)
    stated = result["certificate"] or result["holdout"] or {}
    return Account(
        {"bound_set": stated.get("n", 0), "test": result["data"]["test_size"]},
        _alarms(result),
        guarantees=[Section(_marked("Each class", result), _per_class(result, network) if network else [])],
        evidence=[
            Section(_marked("How each bound divides", result), _divisions(result, network)),
            Section("Test errors", _test_errors(result, network)),
            Section("The fixed network's confusion matrix", _confusions(result, network) if network else []),
            Section("Training curves", _curves(folder, result)),
        ],
        terms=_TERMS if result["certificate"] else {},
    )


def _marked(title: str, result: Record) -> str:
    return f"{title} (NOT GUARANTEED)" if result.get("adaptive") else title


def _alarms(result: Record) -> list[Alarm]:
    if published := result.get("as_published"):
        text = (
            f"This run repeats a published procedure, which reports {published['mean_objective']:.4f} as its "
            "bound. That procedure trains its prior on the bound examples, so the figure guarantees nothing."
        )
        return [Alarm("NOT A CERTIFICATE", text)]
    if not (result["certificate"] or result["holdout"]):
        text = (
            "This is a plain network that trained on every example, so none is left to bound its error by. "
            "Set prior.fraction to hold examples out."
        )
        return [Alarm("NO CERTIFICATE", text)]
    return []


def _per_class(result: Record, network: Record) -> list[Block]:
    classes, is_grouped = network["per_class"], fixed_network.is_grouped(result)
    if not classes:
        return [
            "No class has a bound of its own, so the error on a rare class may be far above the overall one. "
            "certificate.per_class asks for such bounds."
        ]
    level = (
        "Had the run paid for its search, these would hold together with the fixed network's overall bound."
        if result.get("adaptive")
        else "These and the fixed network's overall bound all hold together, with probability at least "
        f"{percentage(network['delta'])}."
    )
    blocks: list[Block] = [f"{level} The test errors are only estimates."]
    if len(classes) == 2:
        blocks.append(
            _sensitivity_and_specificity(classes, is_grouped, is_prominent=not result.get("adaptive"))
        )
    blocks.append(_class_bounds(classes, is_grouped))
    if is_grouped:
        blocks.append(
            "Each group that has the class counts once, with the share of those rows that it errs on."
        )
    if absent := sum(not each["n"] for each in classes.values()):
        blocks.append(f"Nothing can be said of a class with no bound example ({absent:,} here).")
    return blocks


def _sensitivity_and_specificity(classes: Record, is_grouped: bool, is_prominent: bool) -> Table:
    rows = [
        (f"{measure}: {recall_of(name, is_grouped)}", f"at least {at_least(classes[name]['bound'])}")
        for measure, name in zip(("Sensitivity", "Specificity"), positive_and_negative(classes), strict=True)
    ]
    return Table("", (), rows, is_prominent=is_prominent)


def _class_bounds(classes: Record, is_grouped: bool) -> Table:
    listed, units = list(classes.items()), "Bound groups" if is_grouped else "Bound examples"
    caption = "The fixed network, class by class" + ", on average over the groups that have it" * is_grouped
    if is_long(len(listed)):
        listed.sort(key=lambda pair: -pair[1]["bound"])
        caption += ", the worst first"
    rows = [
        (name, at_most(each["bound"]), count(each["errors"]), count(each["n"]), estimate(each["test_error"]))
        for name, each in listed
    ]
    return Table(caption, ("Class", "Error at most", "Errors", units, "Test error"), rows).shortened()


def _divisions(result: Record, network: Record | None) -> list[Block]:
    certificate, holdout, blocks = result["certificate"], result["holdout"], list[Block]()
    is_holdout = network and network["method"] == "holdout"
    if network:
        blocks.append(_holdout_division("network", network) if is_holdout else _draw_division(network))
    if certificate:
        blocks.append(_stochastic_division(certificate))
    if holdout and not is_holdout:
        blocks.append(_holdout_division("prior mean" if certificate else "mean", holdout))
    lead = (
        f"A bound is a measured error{over_groups(result)}, plus margins that also pay for any search. "
        "More bound examples make the margins smaller."
    )
    return [lead, *blocks] if blocks else []


def _draw_division(network: Record) -> Block:
    margin = (
        f"Margin for having learnt from them ({network['log_ratio']:,.1f} nats), for the choice among draws "
        f"({network['log_choices']:,.1f} nats), and for chance"
    )
    totals = {_MEASURED: network["errors"] / network["n"], margin: network["bound"]}
    return division(PREDICTORS["network"].name, totals)


def _stochastic_division(certificate: Record) -> Block:
    sampling = f"Margin for measuring that with {certificate['mc_terms']:,} random draws"
    learning = f"Margin for having learnt from them (KL = {certificate['kl']:,.1f} nats), and for chance"
    totals = {
        _MEASURED: certificate["empirical_risk"],
        sampling: certificate["empirical_risk_upper"],
        learning: certificate["bound"],
    }
    return division(PREDICTORS["stochastic"].name, totals)


def _holdout_division(predictor: str, stated: Record) -> Block:
    totals = {_MEASURED: stated["errors"] / stated["n"], "Margin for chance in the sample": stated["bound"]}
    return division(PREDICTORS[predictor].name, totals)


def _test_errors(result: Record, network: Record | None) -> list[Block]:
    errors = result["test_error"]
    named = {PREDICTORS["network"].name: network["test_error"] if network else None}
    if errors["stochastic"] is not None:
        named |= {
            PREDICTORS["stochastic"].name: errors["stochastic"],
            "The network at the cloud's centre, which no statement covers": errors["mean"],
            "A vote among several draws, which no statement covers": errors["ensemble"],
        }
    elif not network:
        named[PREDICTORS["mean"].name] = errors["mean"]
    rows = [(name, estimate(error)) for name, error in named.items() if error is not None]
    if not rows:
        return ["No examples were kept for testing."]
    return [Table(f"Estimates{over_groups(result)}, not guarantees", ("Predictor", "Test error"), rows)]


def _confusions(result: Record, network: Record) -> list[Block]:
    if not network["confusion"]:
        return ["The folder has no confusion matrix."]
    blocks: list[Block] = [
        "These count rows by their true class, downward, and by the class that the network gave them, "
        "across. Right answers lie on the diagonal. They are counts, not guarantees."
        + " The network learnt from the bound examples, so those flatter it." * (network["method"] == "draw")
        + " The bounds count groups, not rows, so they do not limit these shares."
        * fixed_network.is_grouped(result)
    ]
    for part, caption in {"bound_set": "Bound examples", "test": "Test examples"}.items():
        if counts := network["confusion"][part]:
            blocks += confusion(caption, result["inputs"]["classes"], counts)
    return blocks


def _curves(folder: Path, result: Record) -> list[Block]:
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
    if result["certificate"]:
        lead += " They follow the stochastic network, unless they name the prior."
    return [lead, Charts(charts)]
