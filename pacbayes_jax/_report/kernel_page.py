"""A function-space run's own sections of certificate.html."""

import math
from typing import Any

from pacbayes_jax._methods.evidence import Record
from pacbayes_jax._report.blocks import (
    Account,
    Block,
    Section,
    Table,
    division,
    estimate,
)


def account(record: Record) -> Account:
    assert record.evidence
    found = record.evidence.certificate_for(record.statements)
    return Account(
        {"prior": found.prior_size, "bound_set": found.m, "test": record.sample.test_size},
        evidence=[
            Section("How the bound divides", _division(found, record)),
            Section("Test errors", _tests(record.evidence)),
        ],
    )


def _division(found: Any, record: Record) -> list[Block]:
    surprise = -math.expm1(min(found.log_estimate, 0) / found.m)
    prior = "learnt" if found.prior_size else "untrained"
    totals = {
        f"How surprising the labels are to the {prior} process": surprise,
        "Margin for chance, and for any search": found.bound,
    }
    rows = [("The fast approximation", found.log_approximation)]
    if found.rigorous:
        rows += [
            ("The estimate by sequential Monte Carlo", found.log_estimate),
            ("The rigorous lower limit, which the bound uses", found.log_marginal),
        ]
    is_guarantee = found.rigorous and not record.adaptive
    return [
        "The function makes no error on the bound examples. The bound rests on P, the chance that a random "
        "function would have labelled them all rightly: the likelier that is, the lower the bound.",
        division(
            "The bound" if is_guarantee else "The figure (NOT GUARANTEED)", totals, record.sample.measure
        ),
        Table("The logarithm of P", ("From", "ln P"), [(name, f"{value:,.1f}") for name, value in rows]),
        *["The approximation did NOT converge, so the bound may be loose."] * (not found.converged),
    ]


def _tests(evidence: Any) -> list[Block]:
    found = evidence.certificate
    errors = {
        "Draws from the Gaussian process": found.test_error,
        "Their mean, which the bound does not cover": found.mean_test_error,
        "Trained networks, which the bound does not cover": evidence.sgd_test_error,
    }
    rows = [(name, estimate(error)) for name, error in errors.items() if error is not None]
    if not rows:
        return ["No examples were kept for testing."]
    return [Table("Estimates, not guarantees", ("Predictor", "Test error"), rows)]
