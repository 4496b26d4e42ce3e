"""Keeps a folder from mixing two models or functions that a Python caller gave under one name."""

from typing import Any

import jax

from pacbayes_jax._base.code_hashes import source_hash
from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.user_code import FROM_PYTHON
from pacbayes_jax._methods.audit import Audit, Refuted
from pacbayes_jax._methods.encoding import changed_variables
from pacbayes_jax._methods.interface import methods_own
from pacbayes_jax._methods.pac_bayes.networks import family_for
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem, prior_around, with_arguments
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._runs.config.fields import Fields
from pacbayes_jax._runs.config.identity import run_id
from pacbayes_jax._runs.store.folder import RunFolder
from pacbayes_jax._runs.store.manifest import SweepFolder
from pacbayes_jax.certificates import Distribution
from pacbayes_jax.certificates._monte_carlo import frozen_loss
from pacbayes_jax.certificates._network import examples_of
from pacbayes_jax.certificates._own_posterior import frozen
from pacbayes_jax.data._tables.cells import Cells
from pacbayes_jax.models import _behaviour
from pacbayes_jax.models._comparison import Match, compare
from pacbayes_jax.models._encoders.features import same_signature
from pacbayes_jax.training import _optimizers
from pacbayes_jax.training._own_parts import UsersOptimizer, traced_objective, users_schedule

_FILE = "given.json"


def require_same_code(folder: RunFolder | SweepFolder, config: Fields, problem: Problem) -> None:
    """Compares the caller's objects with what the folder has recorded of them, and records any new ones."""
    if isinstance(problem, NetworkProblem):
        found, rounding = _of_network(config, problem), problem.network.rounding
    elif config["space"] == "functions":
        found, rounding = problem.kernel_probes(config["kernel.name"]), 0  # type: ignore[attr-defined]
    else:
        _require_same_evidence(
            folder.run(run_id(config)) if isinstance(folder, SweepFolder) else folder, problem
        )
        text = {"operations": [source_hash(problem.settings.method)], "traced_by": None}
        found, rounding = {f"method={config['method']}": text}, 0
    if (encoder := problem.splits.encoder) and config["encoder.name"].startswith(FROM_PYTHON):
        signature = {"hash": encoder.hash, "probes": encoder.probes, "state": encoder.state or None}
        found[f"encoder.name={config['encoder.name']}, encoder.size={encoder.size}"] = signature

    with folder.locked(), folder.explaining_write_errors():
        recorded = folder.read_json(_FILE) or {}
        for name in recorded.keys() & found.keys():
            if not _is_same(recorded[name], found[name], rounding):
                raise InputError(
                    f"{folder.path} was started with other code for {name.partition(',')[0]}. Pass the same "
                    "code, or choose another workdir."
                )
        if found.keys() - recorded.keys():
            folder.write_json(_FILE, found | recorded)


def _require_same_evidence(run: RunFolder, problem: Problem) -> None:
    """A class's text misses the values that it reads, and one from a notebook has no text at all."""
    record, has_arrays = run.sound_record(), (run.path / "weights.npz").exists()
    if not (record and record.evidence and record.sample.fingerprint == problem.sample.fingerprint):
        return
    if record.weights_fingerprint and not has_arrays:  # A sweep may keep only its winners' arrays.
        return
    arrays = methods_own(run.intact_weights(record)) if has_arrays else {}
    found = problem.settings.method.recheck(problem, arrays)
    try:
        Audit().require_equal(
            record.evidence, found.paying_for(record.evidence.search, problem.sample), "Its evidence"
        )
    except Refuted as difference:
        raise InputError(
            f"{run.path} was made with other code for the method or its task. {difference} Pass the same "
            "code, or choose another workdir."
        ) from difference


def _of_network(config: Fields, problem: NetworkProblem) -> dict[str, Any]:
    network, method, x, found = problem.network, problem.method, problem.bound_set.x, {}
    start = Distribution(
        jax.device_get(network.init(jax.random.key(0, impl="threefry2x32"))), {}, family_for(method.noise)
    )

    def described(*paths: str) -> str:
        return ", ".join(
            f"{path}={value}"
            for wanted in paths
            for path, value in sorted(config.items())
            if path == wanted or (wanted.endswith(".") and path.startswith(wanted))
        )

    shaping = [described("model.name", "model.hidden", "noise", "data.encode", "data.binary", "model.args.")]
    # The prior's rows decide a table's categories, so its width may differ from run to run.
    shaping += [f"width={x.shape[1]}"] if isinstance(problem.dataset.train.x, Cells) else []
    shaping += [f"encoder={config['encoder.name']}"] if problem.splits.encoder else []
    shaping += [] if problem.sample.measure.has_classes else [described("data.task")]
    if signature := _behaviour.signature(network, start, x.shape[1:], x.dtype.name, 1):
        found[", ".join(shaping)] = signature

    traces = {}
    for stage in (method.prior, method.train):
        if not isinstance(stage.optimizer, str):
            path = f"{stage.prefix}optimizer"
            traces[described(path)] = [
                _optimizers.traced_update(UsersOptimizer(stage.optimizer), config[path])
            ]
        if not isinstance(stage.schedule, str):
            traces[described(f"{stage.prefix}schedule")] = [users_schedule(stage.schedule)]
    if not isinstance(method.posterior.form, str):
        form = frozen(method.posterior.form, prior_around(start.loc, problem))
        traces[
            ", ".join([described("posterior.form", "prior.scale_factors", "model.trainable"), *shaping])
        ] = list(form[:3])
    if not isinstance(method.objective, str):
        traces[described("objective", "objective_args.")] = [traced_objective(with_arguments(method))]
    if not isinstance(problem.settings.data.task, str):
        few = examples_of(x[:1], problem.bound_set.y[:1])
        losses = (problem.task.loss, problem.task._posterior_loss)
        traces[", ".join([described("data.task"), *shaping])] = [
            frozen_loss(network, each, network.template, few) for each in losses
        ]
    return found | {
        name: {"operations": [each.digest for each in listed], "traced_by": _behaviour.traced_by()}
        for name, listed in traces.items()
    }


def _is_same(recorded: dict[str, Any], found: dict[str, Any], rounding: float) -> bool:
    if "probes" in recorded:
        is_edited = recorded["hash"] != found["hash"] or changed_variables(
            recorded.get("state"), found["state"]
        )
        return not is_edited and same_signature(recorded["probes"], found["probes"])
    if "outputs" in recorded:
        return compare(recorded, found, rounding) is Match.SAME
    return recorded["traced_by"] != found["traced_by"] or recorded == found
