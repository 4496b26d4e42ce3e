"""certificate.html: what a run or a sweep states, in one file, for a reviewer who is no expert.

It is made from the folder alone, so it needs neither the data nor the user's code, and checks nothing.
Its words are in templates/, where each kind of bound extends run.html.
"""

import base64
import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup, escape

from pacbayes_jax._methods.evidence import Measure, Sample
from pacbayes_jax._methods.pac_bayes.fixed_network import FixedBound
from pacbayes_jax._methods.pac_bayes.statements import positive_and_negative, recall_of
from pacbayes_jax._methods.rates.words import Line, lines_of, rule_in_words
from pacbayes_jax._report import checking, confusion, notes, papers, tables
from pacbayes_jax._runs.config import identity
from pacbayes_jax._runs.config.fields import DEFAULTS, Fields, field_of, space_of
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.manifest import Entry
from pacbayes_jax._runs.sweep.correction import in_pool
from pacbayes_jax._runs.sweep.kinds import winner_lists
from pacbayes_jax._runs.sweep.selection import ADAPTIVE_NOTE, Pool, status
from pacbayes_jax.bounds._statement import LOW_CONFIDENCE, leading_with_network, percentage, rounded_up

_MOST_WINNERS_IN_FULL = 12
# Controls, marks that turn the direction of writing round, and the bytes of a file's name that are no UTF-8.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_RIGHT_TO_LEFT = r"[\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff]"
_RIGHT_TO_LEFT_WORDS = re.compile(rf"{_RIGHT_TO_LEFT}(?:[ \u200c\u200d]*{_RIGHT_TO_LEFT})*")

Winner = tuple[Pool, Entry]  # The entry's record is corrected for the pool's search.


def html(workdir: Path, pools: Sequence[Pool], curves_png: bytes | None = None) -> bytes:
    """A single run's record must already be corrected for any sweep around it."""
    entries = [entry for pool in pools if pool.scope == "overall" for entry in pool.entries]
    counts = Counter(map(status, entries))
    if is_sweep := (workdir / "sweep.json").exists():
        winners = _winners(pools)
    else:
        winners = [(pools[0], entries[0])] if counts["finished"] else []
    is_finished = not counts["pending"] and (workdir / "result.json").exists()
    in_full = [(pool, entry) for pool, entry in winners if pool.scope == "overall"][:_MOST_WINNERS_IN_FULL]
    template = _environment().get_template("certificate.html")
    page = template.render(
        is_sweep=is_sweep,
        entries=entries,
        counts=counts,
        winners=winners,
        in_full=in_full,
        stated=[each for _, entry in in_full if entry.record for each in entry.record.statements],
        how_to_read=notes.how_to_read([pool for pool, _ in winners]),
        winners_notes=notes.of_runs((pool, run) for pool, _ in winners for run in pool.winner()).values(),
        compared=tables.beside_paper(pools) if any(papers.nearest(each.fields) for each in entries) else [],
        papers_notes=notes.of_papers(pools),
        curves_png=curves_png,
        check=checking.instructions(workdir, [entry for _, entry in winners], is_finished),
    )
    return _INVISIBLE.sub(lambda found: ascii(found[0]).strip("'"), page).encode()


def _winners(pools: Sequence[Pool]) -> list[Winner]:
    """Guarantees come before estimates. Of replicates it takes the first, and so never a lucky one."""
    winners = [
        (pool, entry._replace(record=in_pool(pool, entry.id, entry.record)))
        for pool in pools
        if (entry := next(filter(pool.statement, pool.winner()), None)) and entry.record
    ]
    order: Sequence[str | None] = winner_lists(pools[0].entries[0].fields)
    return sorted(
        winners, key=lambda each: (each[0].scope != "overall", order.index(each[0].kind.listed_under))
    )


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        finalize=_as_text,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": lambda value: f"{value:,.0f}" if value == round(value) else f"{value:,.2f}",
        "or_blank": lambda value: "" if value is None else str(value),
        "zip": zip,
        "nats": "{:,.1f}".format,
        "data_url": lambda png: Markup(f"data:image/png;base64,{base64.b64encode(png).decode()}"),
    }
    functions: list[Any] = [
        leading_with_network,
        percentage,
        rounded_up,
        positive_and_negative,
        recall_of,
        space_of,
    ]
    functions += [identity.describe, identity.varying, values_tried, changed_settings]
    functions += [lines_of, network_lines, rule_in_words, exported_files]
    functions += [math.expm1, estimate, parts_of_bound, rows_in_parts, rows_of_classes]
    environment.globals |= {function.__name__: function for function in functions}
    environment.globals |= {"confusion": confusion, "ADAPTIVE_NOTE": ADAPTIVE_NOTE}
    environment.globals |= {"LOW_CONFIDENCE": LOW_CONFIDENCE}
    return environment


def _as_text(value: Any) -> Any:
    """Escapes text, and isolates Arabic or Hebrew, which would swap the numbers that stand beside it."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    return Markup(_RIGHT_TO_LEFT_WORDS.sub(r"<bdi>\g<0></bdi>", str(escape(value))))


def exported_files(entry: Entry) -> dict[str, str]:
    return RunFolder(entry.folder).exports(entry.record) if entry.record else {}


def network_lines(network: FixedBound, sample: Sample) -> list[Line]:
    """Returns a fixed network's error and, if two classes have bounds, its sensitivity and specificity."""
    measure, classes = sample.measure, network.per_class or {}
    meaning = "the share that it gets wrong" if measure.has_classes else f"the mean of {measure.name}"
    measured = estimate(network.errors / network.n, measure)
    lines = [Line("error", "at most", measure.limit(network.bound), meaning, measured, network.n, False)]
    for title, name in zip(("sensitivity", "specificity"), positive_and_negative(classes), strict=False):
        bound, errors, n, _ = classes[name]
        limit, measured = f"{1 - rounded_up(bound):.2%}", f"{1 - errors / n:.2%}" if n else "none"
        lines.append(Line(title, "at least", limit, recall_of(name, bool(sample.groups)), measured, n, False))
    return lines if len(classes) == 2 else lines[:1]


def estimate(error: float | None, measure: Measure) -> str:
    if error is None:
        return "untested"
    return f"{error:.2%}" if measure.has_classes else measure.estimate(error)


def parts_of_bound(totals: Mapping[str, float], measure: Measure) -> list[tuple[str, str, Decimal]]:
    """Returns each part's name, figure and share, such that the figures add up to the bound as it is shown.

    `totals` holds the running total after each part. All but the first are limits, and round up.
    """
    measured, *limits = totals.values()
    steps = [Decimal(0), Decimal(measure.estimate(measured))]
    steps += [rounded_up(limit, measure.scale) for limit in limits]
    sizes = [high - low for low, high in itertools.pairwise(steps)]
    form = ".2%" if measure.has_classes else "f"
    return [
        (name, f"{size:{form}}", size / (steps[-1] or 1)) for name, size in zip(totals, sizes, strict=True)
    ]


def changed_settings(config: Fields) -> list[tuple[str, Any, Any]]:
    """Returns the path, the value and the default of each setting that differs from its default."""
    return [
        (path, value, DEFAULTS.get(path, ""))
        for path, value in sorted(identity.given_fields(config).items())
        if (field_of(path).space in ("", space_of(config)) or space_of(config) == "predictor")
        and path != "code"
    ]


def values_tried(configs: Sequence[Fields], path: str) -> list[str]:
    return list(dict.fromkeys(str(config[path]) for config in configs))


def rows_in_parts(sample: Sample, counted_by_method: Mapping[str, int]) -> dict[str, int]:
    """Returns the rows of each part that is known to have any."""
    if counts := sample.class_counts:
        rows = {part: sum(counts[part]) for part in ("prior", "bound_set", "test")}
    else:  # With groups, a method counts those.
        rows = {} if sample.groups else {**counted_by_method, "test": sample.test_size}
    return {part: count for part, count in rows.items() if count}


def rows_of_classes(sample: Sample, parts: Mapping[str, int]) -> list[tuple[str, list[int], float]]:
    """Returns each class's name, its rows in each part, and its share of all rows."""
    assert sample.inputs and sample.class_counts
    columns = [sample.class_counts[part] for part in parts]
    return [
        (name, rows, sum(rows) / sum(parts.values()))
        for name, *rows in zip(sample.inputs.classes, *columns, strict=True)
    ]
