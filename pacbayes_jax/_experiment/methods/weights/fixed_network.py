"""The one fixed network that a run ends with: its errors, and the bounds that follow from them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.methods.weights.inputs import Inputs, groups_of
from pacbayes_jax.bounds import HoldoutBound, holdout_bound
from pacbayes_jax.bounds._inequalities import draw_bound, grouped_holdout_bound
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._draws import Choice, Plan, log_choices
from pacbayes_jax.certificates._losses import summed_by_group, zero_one
from pacbayes_jax.data._arrays import widened

_ABSENT = dict.fromkeys(("test_error", "per_class", "log_ratio", "log_choices", "draw", "confusion"))


def stated(result: Record) -> Record | None:
    """Returns the result's `network`. In an earlier folder, the hold-out bound is about one."""
    if "network" in result or not result["holdout"]:
        return result.get("network")
    test_error = None if result["certificate"] or result.get("as_published") else result["test_error"]["mean"]
    return {"method": "holdout", **result["holdout"], "num_candidates": 1, **_ABSENT} | {
        "test_error": test_error
    }


def weights_of(result: Record, arrays: Mapping[str, np.ndarray]) -> Weights:
    """Returns every array of the fixed network, from those of weights.npz."""
    prefixes = ("fixed/", "network/" if "network" in result else "prior/loc/")
    return {
        name.removeprefix(prefix): widened(array)
        for name, array in arrays.items()
        for prefix in prefixes
        if name.startswith(prefix) and not name.startswith("fixed/preprocessing/")
    }


def is_grouped(result: Record) -> bool:
    return bool(result["data"].get("groups"))


def counts_of(logits: np.ndarray, inputs: Inputs, per_class: bool) -> Record:
    """Counts the errors on the bound examples. A class's n counts the examples or groups that have it."""
    y, groups = inputs.splits.bound_set.y, groups_of(inputs.splits, "bound_set")
    overall, classes = _tallies(logits, y, groups, len(inputs.classes) * per_class)
    counts = [{"errors": errors, "n": n} for errors, n in (overall, *classes)]
    return counts[0] | {"per_class": dict(zip(inputs.classes, counts[1:], strict=True)) if classes else None}


def with_estimates(network: Record, inputs: Inputs, logits: Mapping[str, np.ndarray]) -> Record:
    """Adds the test errors and the confusion matrices. `logits` are those of "bound_set" and "test"."""
    splits, names, per_class = inputs.splits, inputs.classes, network["per_class"]
    overall, classes = _tallies(
        logits["test"], splits.test.y, groups_of(splits, "test"), len(per_class or ())
    )
    test_error, *of_classes = (errors / n if n else None for errors, n in (overall, *classes))
    confusion: dict[str, dict[str, dict[str, int]]] = {part: {} for part in logits}
    for part, outputs in logits.items():
        pairs = Counter(zip(getattr(splits, part).y.tolist(), outputs.argmax(axis=1).tolist(), strict=True))
        for (true, predicted), count in sorted(pairs.items()):
            confusion[part].setdefault(names[true], {})[names[predicted]] = count
    if per_class:
        per_class = {
            name: per_class[name] | {"test_error": error}
            for name, error in zip(names, of_classes, strict=True)
        }
    return network | {"test_error": test_error, "per_class": per_class, "confusion": confusion}


def bounded(network: Record, grouped: bool, num_priors: int, num_candidates: int) -> Record:
    """Computes every bound from its counts. K classes and the overall error each get 1 / (K + 1)."""
    per_class, is_draw = network["per_class"], network["method"] == "draw"
    levels: dict[str, Any] = {
        "delta": network["delta"],
        "num_priors": num_priors * (len(per_class or ()) + 1),
    }
    choices = log_choices(choice_of(network).plan, num_candidates) if is_draw else None

    def bound(counts: Record) -> float:
        if not counts["n"]:
            return 1.0
        if choices is None:
            return holdout_limit(counts["errors"], counts["n"], grouped, **levels).bound
        return draw_bound(counts["errors"], counts["n"], network["log_ratio"] + choices, **levels)

    return (
        {"method": network["method"], "bound": None}
        | _ABSENT
        | network
        | {
            "bound": bound(network),
            "num_priors": num_priors,
            "num_candidates": num_candidates if is_draw else 1,
            "log_choices": choices,
            "per_class": per_class
            and {name: each | {"bound": bound(each)} for name, each in per_class.items()},
        }
    )


def holdout_limit(errors: float, n: int, grouped: bool, **levels: Any) -> HoldoutBound:
    """A group's loss is not 0 or 1, so the binomial limit does not hold for groups."""
    limit: Any = grouped_holdout_bound if grouped else holdout_bound
    return limit(errors, n, **levels)


def choice_of(network: Record) -> Choice:
    draw = network["draw"]
    return Choice(Plan(draw["blocks"], draw["candidates"]), tuple(draw["chosen"]))


def _tallies(
    logits: np.ndarray, y: np.ndarray, groups: np.ndarray | None, classes: int
) -> tuple[tuple[float, int], list[tuple[float, int]]]:
    wrong = zero_one(logits, y)
    ends = np.cumsum(np.bincount(y, minlength=classes))[:-1]
    members = np.split(np.argsort(y, kind="stable"), ends) if classes else []
    return summed_by_group(wrong, groups), [
        summed_by_group(wrong[rows], None if groups is None else groups[rows]) for rows in members
    ]
