"""All that is known of how earlier folders differ from today's. No folder is changed by being read."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from pacbayes_jax._base.code_hashes import code_hash
from pacbayes_jax._base.user_code import is_named_code, is_users
from pacbayes_jax._methods.settings import Settings
from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs.config.fields import DEFAULTS, Fields, Role, flattened, paths_playing
from pacbayes_jax._runs.datasets import load_dataset
from pacbayes_jax.data._cautions import classes_assumption
from pacbayes_jax.data._input_format import InputFormat
from pacbayes_jax.models._comparison import Match

Json = Mapping[str, Any]

_LATER = {"mc_limits": 1, "scale_choices": 1, "mc_geometric": None}  # What a certificate without them has.


def config(stored: Json) -> Fields:
    """A folder that does not name its rules for reading data has the first ones."""
    return {"data.rules": 1} | flattened(stored)


def operational(manifest: Json, configs: Iterable[Json | None]) -> Fields:
    """Returns what a sweep last ran with. An older sweep has it only in its `configs`, newest first."""
    if "operational" in manifest:
        return DEFAULTS | manifest["operational"]
    return config(next(filter(None, configs), {}))


def result(stored: Json, config: Json, header: Json) -> dict[str, Any]:
    """Adds to result.json what later folders record. `config` and `header` are config.json and run.json."""
    found, inputs = dict(stored), stored.get("inputs") or {}
    if "assumptions" not in found:
        data = config.get("data", {})
        is_users_data = data.get("path") or data.get("name") == "arrays"
        found["assumptions"] = [classes_assumption(inputs.get("classes", ()))] if is_users_data else []
    if inputs.get("columns") and "unknown" not in inputs:
        found["inputs"] = inputs | {"unknown": _unknown_by_notes(inputs, stored["data"])}
    if "network" not in found and found.get("holdout"):  # The hold-out bound is about the fixed network.
        is_plain = not (found["certificate"] or found.get("as_published"))
        found["network"] = {
            "method": "holdout",
            **found["holdout"],
            "test_error": found["test_error"]["mean"] if is_plain else None,
        }
    return found | {"knows_drawing": "in_sweep" in header}


def arrays(stored: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """NumPy saves bfloat16 as raw bytes."""
    if not any(each.dtype == "V2" for each in stored.values()):
        return dict(stored)
    from ml_dtypes import bfloat16  # Slow to import.

    return {name: each.view(bfloat16) if each.dtype == "V2" else each for name, each in stored.items()}


class Counting(NamedTuple):
    """How a sweep's result.json counted its search. Whatever is printed uses today's count."""

    joins_kinds: bool = True  # Whether plain networks and priors share one J.
    joins_cells: bool = True  # Whether a cell's Monte Carlo level is shared with the runs beyond it.


def counting(stated: Json) -> Counting:
    charges = stated.get("charges")
    return Counting(charges not in ("sample", None), charges is not None)


def winners_as_stated(expected: Json, stated: Json) -> dict[str, Any]:
    """Leaves out what an earlier sweep's result.json did not state, such as its fixed networks."""

    def as_stated(value: Any, held: Any) -> Any:
        if isinstance(value, list) and isinstance(held, list) and len(value) == len(held):
            return list(map(as_stated, value, held))
        if not (isinstance(value, dict) and isinstance(held, dict)):
            return value
        later = [name for name, usual in _LATER.items() if name not in held and value.get(name) == usual]
        return {name: as_stated(each, held.get(name)) for name, each in value.items() if name not in later}

    found = {name: each for name, each in expected.items() if name != "charges"}
    for name in ("best", "best_holdout"):
        if not any(entry.get("network") for entry in stated.get(name, ())):
            found[name] = [
                {key: each for key, each in entry.items() if key != "network"} for entry in expected[name]
            ]
    return as_stated(found, stated)


def input_format(settings: Settings) -> InputFormat:
    """Works out what the earliest runs, which are all of shipped data sets, do not record of their inputs."""
    source = Source(settings, load_dataset(settings))
    return source.input_format(source.split(settings.method.prior.fraction), source.class_names)


def match_by_files(stored: Fields, settings: Settings) -> Match | None:
    """Compares code by its files' hash, for a run without a record of what it does. None means unknown."""
    supplied = list(filter(is_users, (settings.method.model.name, settings.method.noise)))
    if not supplied:
        return Match.SAME
    if not (stored["code"] and all(map(is_named_code, supplied))):
        return None
    # The hash may take in code that was not supplied.
    others = (
        stored[path] for path in paths_playing(Role.CODE, stored) if path not in ("model.name", "noise")
    )
    if not {each.partition(":")[0] for each in filter(is_users, others)} <= {
        each.partition(":")[0] for each in supplied
    }:
        return None
    return Match.SAME if code_hash(supplied) == stored["code"] else Match.EDITED


def _unknown_by_notes(inputs: Json, data: Json) -> dict[str, Any]:
    """An earlier folder counts a table's unknown categories only in its notes."""
    shares, notes = {}, "\n".join(data["notes"])
    text = (inputs.get("encoder") or {}).get("column")
    for name in (each["name"] for each in inputs["columns"] if not each["decimal"] and each["name"] != text):
        found = re.search(rf"In column {re.escape(repr(name))}, ([\d,]+) of ([\d,]+) rows", notes)
        count, total = (int(each.replace(",", "")) for each in found.groups()) if found else (0, 1)
        shares[name] = count / total
    return {
        "rows": sum(data.get("class_counts", {}).get("bound_set", ())) or data["test_size"],
        "shares": shares,
    }
