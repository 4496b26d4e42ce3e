"""A finished run in a few lines, which lead with the one bound to quote."""

from pacbayes_jax._methods.evidence import Record, Sample
from pacbayes_jax.bounds._statement import (
    Statement,
    labelled,
    leading_with_network,
    paragraph,
    percentage,
    qualifications,
    sentence,
    title,
)

_PREDICTORS = {
    "network": "the fixed network",
    "stochastic": "the stochastic network",
    "prior mean": "the prior's mean network",
    "mean": "the plain network",
    "particle": "the particle",
    "posterior draw": "a draw from the Gaussian process",
    "given": "the predictor",
    "own": "the method's predictor",
}
_STAGES = {"kernel": "for the kernel", "train": "to train", "certify": "for the bounds"}


def summary(record: Record, with_time: bool = True) -> str:
    if record.evidence is None:
        return str(record.failure)
    sample, statements = record.sample, leading_with_network(record.statements)
    before, after = record.evidence.remarks(sample)
    sections = [before]
    for lead in statements[:1]:
        advice = " This is the bound to quote." if lead.confidence is not None and not before else ""
        sections += [
            paragraph(f"{title(lead)} for {_PREDICTORS[lead.predictor]}.{advice}"),
            paragraph(sentence(lead)),
            lead.detail,
        ]
    comparisons = [*(_test_error(each, sample) for each in statements[:1]), _baseline(sample), after]
    sections.append(paragraph(" ".join(filter(None, comparisons))))
    sections += [paragraph(_in_brief(each, sample)) for each in statements[1:]]
    lines = qualifications(statements) if statements else labelled((), sample.notes)
    sections.append("\n".join(map(paragraph, lines)))
    if with_time and record.seconds:
        times = [
            f"{seconds:.1f} s {_STAGES[stage]}" for stage in _STAGES if (seconds := record.seconds.get(stage))
        ]
        sections.append(f"Time on {record.device}: {', '.join(times)}.")
    return "\n\n".join(filter(None, sections))


def _test_error(statement: Statement, sample: Sample) -> str:
    if statement.test_error is None:
        return (
            "" if sample.test_size or statement.predictor == "given" else "No examples were kept for testing."
        )
    error = sample.measure.estimate(statement.test_error)
    return (
        f"Its error on {sample.test_size:,} test examples is {error}{sample.over_groups}, "
        "which is only an estimate."
    )


def _baseline(sample: Sample) -> str:
    if sample.baseline is None:
        return ""
    guess = "predicting the median errs by"
    if sample.measure.has_classes:
        guess = "guessing the majority class errs on"
    return f"Always {guess} {sample.measure.estimate(sample.baseline)}{sample.over_groups}."


def _in_brief(statement: Statement, sample: Sample) -> str:
    level = "" if statement.confidence is None else f", at {percentage(*statement.deltas)}"
    error = statement.test_error
    tested = "" if error is None else f", test error {sample.measure.estimate(error)}"
    predictor = _PREDICTORS[statement.predictor]
    return (
        f"{title(statement)} for {predictor} ({statement.terms}{tested}). It is a separate statement{level}."
    )
