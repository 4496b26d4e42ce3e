"""The two ends of an exported file: a table's raw columns, and the answer at the operating point."""

import itertools
import unicodedata
from typing import Any

import numpy as np
import pyarrow as pa

from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.rates.rule import Rule
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._texts import as_numpy
from pacbayes_jax.models._onnx import additions


def with_raw_inputs(model: Any, problem: Problem) -> tuple[dict[str, str], dict[str, np.ndarray]]:
    """Puts the encoding in front. Returns the columns by their inputs, and the bound examples' feed."""
    transform, encoder = problem.splits.transform, problem.splits.encoder
    assert transform
    numbers, categories = transform.raw(problem.dataset.train.x[problem.splits.bound_indices])
    statistics = zip(transform.mean.tolist(), transform.spread.tolist(), strict=True)
    numeric = dict(zip((column.name for column in transform.numeric), statistics, strict=True))
    places = {}
    for column, texts, vocabulary in zip(
        transform.categorical, categories, transform.vocabularies, strict=True
    ):
        spellings = _spellings([*vocabulary.tolist(), *texts.unique().to_pylist()[:10_000]])
        found = transform.places(pa.array(spellings.values(), pa.string()), vocabulary.tolist()).tolist()
        places[column.name] = {key: place for key, place in zip(spellings, found, strict=True) if place >= 0}
    features = encoder.features if encoder else 0
    columns = additions.take_raw_rows(model, numeric, transform.limit, places, features)
    feed = dict(zip(columns, [*numbers.T, *map(as_numpy, categories)], strict=True))
    return columns, feed | ({"features": problem.bound_set.x[:, :features]} if features else {})


def with_answers(
    model: Any, output: str, rule: Rule, classes: tuple[str, ...], columns: tuple[str, ...], are_logits: bool
) -> None:
    """`output` has a regression's prediction, or a score for each of the classes in `columns`."""
    if rule.kind == "interval":
        additions.give_interval(model, output, rule.threshold or 0.0)
    elif classes:
        flagged = None
        if rule.kind == "score" and rule.positive is not None:
            flagged = classes[rule.positive], classes[1 - rule.positive]
        additions.give_label(model, output, columns, are_logits, rule.threshold, flagged)


def _spellings(values: list[str]) -> dict[str, str]:
    """Maps the ways in which a program may write these categories to how a table's reader would read them."""
    found: dict[str, str] = {}
    for value in dict.fromkeys(values):
        forms = [value, unicodedata.normalize("NFD", value), f"{value}.0" if value.isdecimal() else value]
        found |= {form: value for each in forms for form in (each, f" {each}", f"{each} ", f" {each} ")}
    found |= {value: value for value in values}
    others = ["None", "true", "True", "TRUE", "false", "False", "FALSE"]
    others += [value.removesuffix(".0") for value in values]
    for word in numerals.MISSING:
        cases = itertools.product(*({letter, letter.upper()} for letter in word))
        found |= dict.fromkeys(sorted(map("".join, cases)), "")
    return {other: other for other in others} | found
