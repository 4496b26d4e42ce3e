"""What an exported file says of itself. docs/guides/export.md documents each key."""

import json
from typing import Any

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._methods.interface import PREPROCESSING, Arrays, arrays_fingerprint, under
from pacbayes_jax._runs.store import records
from pacbayes_jax.data import _numerals as numerals
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.data._preprocessing import Transform


def of_statement(record: Record, predictor: str) -> dict[str, str]:
    """A run that does not pay for its search gets no bound that a program could read."""
    statement = next(each for each in record.statements if each.predictor == predictor)
    values: dict[str, Any] = {
        "certified": statement.pays_for_search,
        "assumptions": statement.assumptions,
        "notes": statement.notes,
    }
    if statement.pays_for_search:
        values["bound"], values["confidence"] = statement.bound, statement.confidence
        if rates := record.evidence and record.evidence.rates_of_predictor():
            values["rates"] = records.as_json(rates.point)
        else:
            network = records.written(record, "weights")["network"]
            values["network"] = {
                name: each for name, each in network.items() if name not in ("draw", "confusion")
            }
    return {"statement": repr(statement)} | {key: json.dumps(value) for key, value in values.items()}


def metadata_of(
    record: Record, inputs: InputFormat, arrays: Arrays, columns: dict[str, str], recipe: dict[str, Any]
) -> dict[str, str]:
    """`columns` are a table's, by their inputs' names. `recipe` says how an encoder's features are taken."""
    loss = record.sample.measure.name
    values: dict[str, Any] = {"loss": loss} if loss else {"classes": inputs.classes}
    values |= {"inputs": columns} if columns else {}
    encoder, head = records.inputs_written(inputs).get("encoder"), {}
    if encoder:
        values["encoder"] = {name: each for name, each in encoder.items() if name != "probes"} | recipe
        taken = f" ({', '.join(f'{name}: {value}' for name, value in recipe.items())})" if recipe else ""
        head["head_only"] = (
            f"This file holds the head alone, without the encoder. Feed it the {encoder['features']:,} "
            f"features that {encoder['name']} gives{taken}. The bound covers the two together, and no other "
            "encoder or pooling."
        )
    if preprocessing := under(PREPROCESSING, arrays):
        values["encoding"] = _encoding(Transform.stored(inputs, preprocessing), inputs)
    elif inputs.names and not encoder:
        values["columns"] = inputs.names
    return {
        **of_statement(record, "network"),
        **head,
        **{key: json.dumps(value) for key, value in values.items()},
        "data_fingerprint": record.sample.fingerprint,
        "weights_fingerprint": arrays_fingerprint(arrays),
    }


def _encoding(transform: Transform, inputs: InputFormat) -> dict[str, Any]:
    numbers = zip(transform.numeric, transform.mean.tolist(), transform.spread.tolist(), strict=True)
    categories = zip(transform.categorical, transform.vocabularies, strict=True)
    return {
        "numbers": [column.as_json() | {"mean": mean, "spread": spread} for column, mean, spread in numbers],
        "categories": [{"name": column.name, "values": values.tolist()} for column, values in categories],
        "limit": transform.limit,
        "missing": numerals.MISSING,
        "from_frame": bool(inputs.names and inputs.columns),
    }
