"""A function-space run's own sections of certificate.html."""

import math
from pathlib import Path

from pacbayes_jax._experiment.methods.interface import Record
from pacbayes_jax._experiment.report.blocks import (
    Account,
    Block,
    Predictor,
    Section,
    Table,
    division,
    estimate,
)

_DRAW = (
    "A Gaussian process is what a network becomes when its layers are infinitely wide. This covers one "
    "function, picked at random among those that label every bound example rightly. It does not cover a "
    "trained network."
)
PREDICTORS = {"posterior draw": Predictor("A draw from the Gaussian process", _DRAW)}


def account(result: Record, folder: Path) -> Account:
    return Account(
        {"prior": result.get("prior_size", 0), "bound_set": result["m"], "test": result["data"]["test_size"]},
        evidence=[
            Section("How the bound divides", _division(result)),
            Section("Test errors", _tests(result)),
        ],
    )


def _division(result: Record) -> list[Block]:
    surprise = -math.expm1(min(result["log_estimate"], 0) / result["m"])
    prior = "learnt" if result.get("prior_size") else "untrained"
    totals = {
        f"How surprising the labels are to the {prior} process": surprise,
        "Margin for chance, and for any search": result["bound"],
    }
    rows = [("The fast approximation", result["log_approximation"])]
    if result["rigorous"]:
        rows += [
            ("The estimate by sequential Monte Carlo", result["log_estimate"]),
            ("The rigorous lower limit, which the bound uses", result["log_marginal"]),
        ]
    is_guarantee = result["rigorous"] and not result.get("adaptive")
    return [
        "The function makes no error on the bound examples. The bound rests on P, the chance that a random "
        "function would have labelled them all rightly: the likelier that is, the lower the bound.",
        division("The bound" if is_guarantee else "The figure (NOT GUARANTEED)", totals),
        Table("The logarithm of P", ("From", "ln P"), [(name, f"{value:,.1f}") for name, value in rows]),
        *["The approximation did NOT converge, so the bound may be loose."] * (not result["converged"]),
    ]


def _tests(result: Record) -> list[Block]:
    errors = {
        "Draws from the Gaussian process": result["test_error"],
        "Their mean, which the bound does not cover": result["mean_test_error"],
        "Trained networks, which the bound does not cover": (result["sgd"] or {}).get("test_error"),
    }
    rows = [(name, estimate(error)) for name, error in errors.items() if error is not None]
    if not rows:
        return ["No examples were kept for testing."]
    return [Table("Estimates, not guarantees", ("Predictor", "Test error"), rows)]
