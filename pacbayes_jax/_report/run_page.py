"""One finished run's part of certificate.html. The kind of bound adds its own sections to these."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pacbayes_jax._methods.evidence import Record, Sample
from pacbayes_jax._methods.own_evidence import OwnEvidence
from pacbayes_jax._methods.pac_bayes.evidence import NetworkEvidence
from pacbayes_jax._report import checking, kernel_page, network_page
from pacbayes_jax._report.blocks import PREDICTORS, Account, Alarm, Block, Section, Table, estimate, is_long
from pacbayes_jax._runs.config.fields import DEFAULTS, field_of, space_of
from pacbayes_jax._runs.config.identity import given_fields
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax.bounds._statement import LOW_CONFIDENCE, Statement, leading_with_network, percentage
from pacbayes_jax.data._input_format import InputFormat

_PARTS = {"prior": "Prior", "bound_set": "Bound", "test": "Test"}
_PURPOSES = {
    "prior": "Set aside, to learn a starting point or a table's encoding. No bound is measured on them.",
    "bound_set": "The bounds are measured on these.",
    "test": "Give estimates only, and choose nothing.",
}
_INDEPENDENCE = (
    "The {units} here and the new ones are independent draws from one distribution. No program can check "
    "that. The bounds say nothing of data from another place, time or instrument."
)
_ROWS_OF_ONE_SUBJECT = (
    " Several rows from one person or object are not independent, unless data.group says so."
)
_NO_SEARCH = (
    "No more settings, seeds or models were tried on these examples than the statements declare. Trying "
    "several and showing the best one would make the bounds too good."
)
_NO_COUNTS = "The folder does not count the rows of each class, nor any that were set aside."
_UNPAID = (
    "This run comes from a search that its figures do not pay for, so they are no certificate and may be "
    "false. The warnings below say why."
)


class Card(NamedTuple):
    predictor: str
    name: str
    figure: str
    standing: str
    sentence: str
    description: str
    is_guarantee: bool


class RunPage(NamedTuple):
    title: str
    alarms: Sequence[Alarm]
    cards: Sequence[Card]
    reading: Sequence[str]
    cautions: Sequence[tuple[str, str]]
    sections: Sequence[Section]


def run_page(entry: Entry, title: str = "", has_check: bool = True) -> RunPage:
    record = entry.record
    assert record
    sample, statements, account = (
        record.sample,
        leading_with_network(record.statements),
        _account(record, entry.folder),
    )
    terms = [Table("", (), list(account.terms.items()), text_columns=2)] if account.terms else []
    is_unpaid = not all(each.pays_for_search for each in statements)
    return RunPage(
        title,
        [*[Alarm("NOT GUARANTEED", _UNPAID)] * is_unpaid, *account.alarms],
        [_card(each, sample) for each in statements],
        _reading(sample, statements),
        _cautions(sample, statements),
        [
            *account.guarantees,
            Section("Words on this page", terms),
            Section("The data", _data(sample, account.rows)),
            *account.evidence,
            Section("Fingerprints, versions and settings", _provenance(entry, record)),
            Section("How to check this", checking.of_run(entry) if has_check else []),
        ],
    )


def _account(record: Record, folder: Path) -> Account:
    """Returns the sections that the run's kind of bound adds."""
    evidence, measure = record.evidence, record.sample.measure
    if isinstance(evidence, NetworkEvidence):
        return network_page.account(record, evidence, folder)
    if not isinstance(evidence, OwnEvidence):
        return kernel_page.account(record)
    numbers = [(name, f"{value:,.7g}") for name, value in evidence.numbers.items()]
    numbers.append(("Test error, which is an estimate", estimate(evidence.test_error, measure)))
    sections = [
        Section("The numbers behind the bound", [Table("", ("Name", "Value"), numbers)]),
        Section("Training curves", network_page.curves(folder, False)),
    ]
    return Account({"bound_set": evidence.n, "test": record.sample.test_size}, evidence=sections)


def confidence_of(statement: Statement) -> str:
    if statement.confidence is None:
        return "NOT GUARANTEED" if statement.deltas else "an estimate, NOT GUARANTEED"
    is_low = statement.confidence < LOW_CONFIDENCE
    return f"with {percentage(*statement.deltas)} confidence" + ", which is LOW" * is_low


def _card(statement: Statement, sample: Sample) -> Card:
    predictor, limit = PREDICTORS[statement.predictor], sample.measure.limit(statement.bound)
    figure, sentence = f"Unproven figure: {limit}", statement.claim
    if statement.confidence is not None:
        figure = f"{'Mean loss' if statement.loss else 'Error'} at most {limit}"
        sentence = f"With probability at least {percentage(*statement.deltas)}, {statement.claim}"
    elif statement.deltas:
        sentence = f"Had the run paid for its search, it would state that {statement.claim}"
    return Card(
        predictor.name,
        statement.name,
        figure,
        confidence_of(statement),
        sentence,
        predictor.description,
        statement.confidence is not None,
    )


def _reading(sample: Sample, statements: Sequence[Statement]) -> list[str]:
    guess = (
        "guessing the commonest class errs on"
        if sample.measure.has_classes
        else "predicting the median errs by"
    )
    error = estimate(sample.baseline, sample.measure)
    guessing = (
        [] if sample.baseline is None else [f"For comparison, always {guess} {error}{sample.over_groups}."]
    )
    if any(each.confidence is None for each in statements):
        return guessing
    lines = [
        "The confidence is over the luck of the sample and of the program's random draws: the method gives "
        "a true bound at least that often. A bound is a ceiling, and the error is usually below it."
    ]
    if len(statements) > 1:
        deltas = [delta for each in statements for delta in each.deltas]
        together = f" They hold all at once with {percentage(*deltas)} confidence." * (sum(deltas) < 1)
        lines.append(
            "These are separate statements. Each covers its own predictor and no other, and has its own "
            f"confidence.{together}"
        )
    return [*lines, *guessing]


def _cautions(sample: Sample, statements: Sequence[Statement]) -> list[tuple[str, str]]:
    notes = [*sample.notes, *(note for each in statements for note in each.notes)]
    assumptions = [text for each in statements for text in each.assumptions]
    if sample.groups:
        independence = _INDEPENDENCE.format(units="groups")
    else:
        independence = _INDEPENDENCE.format(units="examples") + _ROWS_OF_ONE_SUBJECT
    assumptions = [independence, *assumptions, _NO_SEARCH] if statements else []
    return list(
        dict.fromkeys([*(("Note", text) for text in notes), *(("Assumption", text) for text in assumptions)])
    )


def _data(sample: Sample, known_rows: dict[str, int]) -> list[Block]:
    inputs, counts, groups = sample.inputs or InputFormat(), sample.class_counts, sample.groups
    rows = {part: sum(counts[part]) for part in _PARTS} if counts else known_rows
    parts = [part for part in _PARTS if rows.get(part)]

    facts = [("Source", sample.name)]
    columns: dict[str, list[str]] = {}
    for name, role in (inputs.roles or {}).items():
        columns.setdefault(role, []).append(name)
    facts += [(f"Columns: {role}", _listed(names)) for role, names in columns.items()]
    if encoder := inputs.encoder:
        takes = f"the column {encoder.column}" if encoder.column else f"the {encoder.takes}"
        facts.append(
            (
                "Encoder",
                f"{encoder.name}, frozen, which turns {takes} into {encoder.features:,} features",
            )
        )
    elif inputs.shape and not columns:
        facts.append(("Shape of an example", " \N{MULTIPLICATION SIGN} ".join(map(str, inputs.shape))))
    if inputs.classes and not counts:
        facts.append(("Classes", _listed(inputs.classes)))
    if sample.measure.name:
        facts.append(("Loss", sample.measure.name))
    if groups:
        given = f"By the column {groups.column}" if groups.column else "Given with the examples"
        facts.append(("Groups", f"{given}. No group is split between parts, and the bounds count groups."))

    splits = Table(
        "How the examples were split",
        ("Part", "Use", "Rows", *["Groups"] * bool(groups)),
        [
            (
                _PARTS[part],
                _PURPOSES[part],
                f"{rows[part]:,}",
                *([f"{getattr(groups, part):,}"] if groups else []),
            )
            for part in parts
        ],
        text_columns=2,
    )
    of_classes = [_class_counts(inputs.classes, counts, parts) if counts and inputs.classes else _NO_COUNTS]
    return [
        Table("", (), facts, text_columns=2),
        *[splits] * bool(parts),
        *(of_classes if sample.measure.has_classes else []),
    ]


def _class_counts(classes: Sequence[str], counts: Mapping[str, list[int]], parts: Sequence[str]) -> Table:
    totals = [sum(each) for each in zip(*(counts[part] for part in parts), strict=True)]
    order, caption, everything = list(range(len(classes))), "Rows of each class", sum(totals)
    if is_long(len(classes)):
        order, caption = sorted(order, key=totals.__getitem__), f"{caption}, the rarest first"
    return Table(
        caption,
        ("Class", *(_PARTS[part] for part in parts), "Share"),
        [
            (classes[i], *(f"{counts[part][i]:,}" for part in parts), estimate(totals[i] / everything))
            for i in order
        ],
    ).shortened()


def _listed(names: Sequence[str], most: int = 50) -> str:
    return ", ".join(names[:most]) + f", and {len(names) - most:,} more" * (len(names) > most)


def _provenance(entry: Entry, record: Record) -> list[Block]:
    encoder = record.sample.inputs and record.sample.inputs.encoder
    facts = {
        "Run": entry.id,
        "Data": record.sample.fingerprint,
        "Weights": record.weights_fingerprint,
        "The user's code and the encoder" if encoder else "The user's code": entry.fields["code"],
        "Encoder": encoder and encoder.hash,
        "The encoder's revision": encoder and encoder.revision,
        "Device": record.device,
        "Versions": ", ".join(f"{name} {version}" for name, version in record.versions.items()),
    }
    settings = [
        (path, str(value), str(DEFAULTS.get(path, "")))
        for path, value in sorted(given_fields(entry.fields).items())
        if field_of(path).space in ("", space_of(entry.fields)) and path != "code"
    ]
    return [
        "A fingerprint changes if anything in the data or the weights does, so it ties this page to them.",
        Table("", (), [(name, value) for name, value in facts.items() if value], text_columns=2),
        Table(
            "Settings that differ from the defaults",
            ("Setting", "Value", "Default"),
            settings,
            text_columns=3,
        )
        if settings
        else "Every setting has its default.",
    ]
