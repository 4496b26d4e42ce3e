"""Tells the user how the data were read, before any training."""

import logging

from pacbayes_jax.data._dataset import Dataset
from pacbayes_jax.data._splits import Splits

_log = logging.getLogger(__name__)


def log_reading(name: str, dataset: Dataset, splits: Splits) -> None:
    sizes = (len(part.y) for part in (splits.prior, splits.bound_set, splits.test))
    _log.info("Data: %s, with %d examples for the prior, %d for the bound and %d for testing", name, *sizes)
    if encoder := splits.encoder:
        cut = "" if encoder.cut_short is None else f". Texts that were cut short: {encoder.cut_short:,}"
        _log.info("Encoder: %s, with %s features%s", encoder.name, f"{encoder.features:,}", cut)
    if not dataset.is_users:
        return
    kinds: dict[str, list[str]] = {}
    if dataset.cells and (transform := splits.transform):
        for column in transform.numeric:
            kind = "Numbers with a decimal comma" if column.decimal == "," else "Numbers"
            order = {"day_first": ", with the day first", "month_first": ", with the month first"}
            kind = f"Dates or times{order.get(column.date_order, '')}" if column.date_order else kind
            kinds.setdefault(kind, []).append(repr(column.name))
        for column, known in zip(transform.categorical, transform.vocabularies, strict=True):
            kinds.setdefault("Categories (how many)", []).append(f"{column.name!r} ({len(known)})")
        kinds |= {"Text": [repr(transform.text)]} if transform.text else {}
    for heading, role in dataset.roles.items():
        if role != "input":
            kinds.setdefault(role.capitalize(), []).append(repr(heading))
    if dataset.classes:
        kinds["Classes"] = list(map(repr, dataset.class_names))
    for kind, names in kinds.items():
        _log.info("%s: %s", kind, ", ".join(names))
