"""A function-space result in plain words, with each figure marked as a guarantee or an estimate."""

from typing import Any

from pacbayes_jax._experiment.methods.interface import baseline, qualified
from pacbayes_jax.bounds._statement import Statement, in_words, rounded_up
from pacbayes_jax.gp._marginal.methods import shortfall_notes

_NAMES = {"smc": "EP", "ep": "EP", "laplace": "Laplace's method"}


def summary(result: dict[str, Any]) -> str:
    seconds, statements = result["seconds"], [qualified(each, result) for each in claims(result)]
    sections = [
        in_words(statements),
        baseline(result, statements),
        _test_errors(result),
        f"Time on {result['device']}: {seconds['kernel']:.1f} s for the kernel, "
        f"{seconds['certify']:.1f} s for the bound"
        + (f", {seconds['train']:.1f} s for SGD." if result["sgd"] else "."),
    ]
    return "\n\n".join(sections)


def claims(result: dict[str, Any]) -> list[Statement]:
    deltas: tuple[float, ...] = (result["delta"], result["gamma"], result["delta_mc"])
    menu = "the kernel and settings were not chosen by comparing runs on them"
    if result["num_priors"] > 1:
        menu = f"the kernel and settings are one of {result['num_priors']:,} choices fixed in advance"
    process, examples = "the Gaussian process", "examples"
    if result.get("prior_size"):
        process, examples = (
            f"the Gaussian process that {result['prior_size']:,} examples taught",
            "other examples",
        )
    name, claim = (
        "rigorous bound",
        (
            f"a function drawn from {process}, given that it fits all {result['m']:,} {examples}, "
            f"misclassifies at most {rounded_up(result['bound']):.2%} of new ones. This assumes that all are "
            f"drawn independently from one distribution, and that {menu}."
        ),
    )
    if not result["rigorous"]:
        name, deltas = "estimated bound (NOT rigorous)", ()
        claim = (
            f"{_NAMES[result['method']]} only estimates ln P, and may overstate it. "
            "Set gp.method=smc for a guarantee."
        )
    notes, detail = tuple(_notes(result)), _marginal(result)
    return [Statement(name, result["bound"], "posterior draw", deltas, claim, notes=notes, detail=detail)]


def _marginal(result: dict[str, Any]) -> str:
    state = "converged" if result["converged"] else "NOT CONVERGED, so the bound may be loose,"
    rows = [
        (
            result["log_approximation"],
            f"estimate by {_NAMES[result['method']]} ({state} after {result['iterations']} iterations)",
        )
    ]
    if result["rigorous"]:
        rows += [
            (result["log_estimate"], "estimate by sequential Monte Carlo"),
            (result["log_marginal"], "rigorous lower limit, which the bound uses"),
        ]
    heading = f"ln P, with the {result['likelihood']} likelihood and a jitter of {result['jitter']:g}:"
    return "\n".join([heading, *(f"  {value:10,.1f}  {label}" for value, label in rows)])


def _test_errors(result: dict[str, Any]) -> str:
    if not result["data"]["test_size"]:
        return "No test error: no examples were kept for testing."
    lines = [
        f"Errors on {result['data']['test_size']:,} test examples (estimates, not guarantees):",
        f"    {result['test_error']:.4f}  draws from the GP posterior (by {_NAMES[result['method']]})",
        f"    {result['mean_test_error']:.4f}  that posterior's mean, which the bound does not cover",
    ]
    if (sgd := result["sgd"]) and sgd["fitted"]:
        lines.append(
            f"    {sgd['test_error']:.4f}  finite networks trained by SGD (mean of {sgd['fitted']}), "
            "which the bound does not cover"
        )
    return "\n".join(lines)


def _notes(result: dict[str, Any]) -> list[str]:
    notes = shortfall_notes(result["log_estimate"], result["log_approximation"])
    if result["draws"]:
        notes.append(
            f"The bound is for the kernel that {result['draws']:,} draws gave. Its sampling error is about "
            f"{result['sampling_error']:.1%}."
        )
    if result["data"]["corruption"]:
        notes.append(
            f"Errors are against corrupted labels: {result['data']['corruption']:.0%} are fair coins."
        )
    if (sgd := result["sgd"]) and sgd["fitted"] < len(sgd["runs"]):
        notes.append(
            f"{len(sgd['runs']) - sgd['fitted']} of {len(sgd['runs'])} networks did not reach zero training "
            "error, and are left out. Raise sgd.max_epochs or sgd.width, or change sgd.learning_rate."
        )
    return notes
