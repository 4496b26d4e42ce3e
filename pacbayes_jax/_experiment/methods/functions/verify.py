"""Checks a function-space run, by computing its kernel and ln P again."""

import dataclasses
import secrets

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.methods.audit import Audit
from pacbayes_jax._experiment.methods.functions import inputs as loading
from pacbayes_jax._experiment.store.stored import StoredRun
from pacbayes_jax.bounds._realizable import function_space_bound
from pacbayes_jax.data._files import kernel_cache
from pacbayes_jax.gp import _learnt_prior, _memory
from pacbayes_jax.gp._kernels.gram import Kernel, Workspace
from pacbayes_jax.gp._marginal import methods
from pacbayes_jax.models._initialisers import DRAWINGS

_NOISY_SHORTFALL = 3.0  # Particles that end more nats than this below EP are too noisy to refute a limit.


def check(run: StoredRun, audit: Audit) -> None:
    config, result = run.config(), run.result
    if config["gp.method"] != "smc":
        audit.require(not result["rigorous"], "The result is called rigorous, but its method is not smc.")
        raise InputError(
            f"The run in {run.folder.path} states only an estimate, so there is nothing to verify."
        )
    inputs = loading.load_inputs(config, record=result.get("inputs", {}).get("encoder"), audit=audit)
    audit.require(inputs.fingerprint == result["data"]["fingerprint"], "The data are not those of the run.")
    audit.passed.append("The data have the run's fingerprint.")

    levels = {name: config[f"certificate.{name}"] for name in ("delta", "gamma", "delta_mc", "num_priors")}
    m, is_learnt = len(inputs.x) - inputs.prior_size, inputs.prior_size > 0
    expected = function_space_bound(result["log_estimate"], m, rigorous=True, is_learnt=is_learnt, **levels)
    audit.require_equal(result.get("prior_size", 0), inputs.prior_size, "result.prior_size")
    settings = {"jitter": config["gp.jitter"], "likelihood": config["gp.likelihood"]}
    audit.require_equal(result, dataclasses.asdict(expected) | settings, "result")
    audit.passed.append("The arithmetic gives the stated bound.")

    result["data"]["notes"] = list(dict.fromkeys([*result["data"]["notes"], *inputs.notes]))
    # The first folders, whose run.json has no "in_sweep", do not say how a sampled kernel was drawn.
    is_unsure = result["draws"] and "in_sweep" not in (run.folder.read_json("run.json") or {})
    doubts = []
    for drawing in DRAWINGS if is_unsure else DRAWINGS[:1]:
        kernel = loading.checked_kernel(config, inputs, drawing)
        _memory.require(loading.peak_bytes(config, inputs, kernel), len(inputs.x))
        fresh, by_ep = _fresh_estimates(config, inputs, kernel)
        if result["log_marginal"] <= fresh:
            break
        if max(result["log_marginal"], fresh + _NOISY_SHORTFALL) <= by_ep:
            doubts.append(f"Fresh particles put ln P at {fresh:,.1f}, and EP puts it at {by_ep:,.1f}.")
    if doubts and result["log_marginal"] > fresh:
        raise InputError(
            f"The run in {run.folder.path} could be neither confirmed nor refuted. {doubts[0]} The stated "
            f"lower limit of {result['log_marginal']:,.1f} lies between them, and the particles are too "
            "noisy on this kernel to decide. A run with more draws, jitter or particles is easier to check."
        )
    assumptions = [*inputs.assumptions, *kernel.check(inputs.x)]
    result["assumptions"] = assumptions or result["assumptions"]
    # An unbiased estimate gives no upper limit on ln P, so this check has no stated level.
    found, limit = (
        f"Fresh particles put ln P at {fresh:,.1f}",
        f"the stated lower limit of {result['log_marginal']:,.1f}",
    )
    audit.require(result["log_marginal"] <= fresh, f"{found}, below {limit}.")
    learnt = f"The prior was learnt again, on its {inputs.prior_size:,} examples alone. " * is_learnt
    audit.passed.append(f"{learnt}{found}, above {limit}.")


def _fresh_estimates(config: Fields, inputs: loading.Sample, kernel: Kernel) -> tuple[float, float]:
    """Estimates ln P with new particles, and by EP. Its matrices are freed before the next kernel's."""
    workspace = Workspace(kernel_cache(config["runtime.kernel_cache"]), config["runtime.progress"])
    gram, noise = (
        kernel.gram(inputs.x, inputs.x[:0], workspace),
        (config["gp.likelihood"], config["gp.jitter"]),
    )
    problem = _learnt_prior.problem_of(
        gram, inputs.labels, inputs.prior_size, *noise, workspace.shows_progress
    ).orthant
    guide = methods.approximate(problem, "smc", workspace.shows_progress)
    particles = max(config["gp.particles"], methods.PARTICLES)
    fresh = methods.unbiased(guide, particles, secrets.randbits(32), workspace.shows_progress)
    return fresh, guide.log_marginal
