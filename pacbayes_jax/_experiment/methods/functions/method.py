"""The function-space bound behind the interface that every kind of bound has.

A sweep's runs go one after another, each on all local devices, through one kernel cache.
"""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pacbayes_jax._experiment import single
from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.config.identity import run_id
from pacbayes_jax._experiment.devices import check_devices
from pacbayes_jax._experiment.methods.functions import needs, page, runs, verify, wording
from pacbayes_jax._experiment.methods.functions.inputs import load_inputs
from pacbayes_jax._experiment.methods.interface import Job, Kind, Method, Prepared, Record
from pacbayes_jax._experiment.report.spread import spread
from pacbayes_jax._experiment.result import Result
from pacbayes_jax._experiment.store.manifest import SweepFolder, check_same_data, data_key
from pacbayes_jax._experiment.store.stored import StoredRun
from pacbayes_jax.bounds._realizable import FunctionSpaceBound, function_space_bound
from pacbayes_jax.gp._certify import KernelCertificate

_COLUMNS = (
    "log_marginal",
    "m",
    "log_approximation",
    "log_estimate",
    "converged",
    "draws",
    "sampling_error",
    "test_error",
    "mean_test_error",
    "prior_size",
    "delta",
    "gamma",
    "delta_mc",
    "num_priors",
    "rigorous",
)


class FunctionSpace(Method):
    winner_lists = (*Method.winner_lists, "best_estimate")
    table_note = (
        "Each bound is corrected for a choice among L runs, and is a statement of its own. It covers draws "
        "from the GP posterior, not networks trained by SGD. Test errors are estimates. Figures are the mean "
        "± standard deviation over seeds, and for SGD over the networks that fitted every label."
    )
    needs = staticmethod(needs.needs)
    verify = staticmethod(verify.check)
    claims = staticmethod(wording.claims)
    summary = staticmethod(wording.summary)
    account = staticmethod(page.account)
    predictors = page.PREDICTORS

    def prepare(self, config: Fields, must_fit_here: bool = True) -> Prepared:
        check_devices(config["runtime.require_accelerator"], uses_all=True)
        return runs.prepare(config, is_logged=True, must_fit_here=must_fit_here)

    def failure(self, result: Record) -> str:
        return f"There is no bound. {result['diverged']['reason']}"

    def check_runs(self, configs: Sequence[Fields], must_fit_here: bool) -> dict[str, str]:
        fingerprints: dict[str, str] = {}
        for config in configs:
            key = data_key(config)
            fingerprints[key] = runs.prepare(config, key not in fingerprints, must_fit_here).fingerprint
        return fingerprints

    def cautions(self, config: Fields) -> tuple[Sequence[str], Sequence[str]]:
        sample = load_inputs(config)
        return sample.assumptions, sample.notes

    def groups(self, configs: Sequence[Fields]) -> list[list[Fields]]:
        return []

    def jobs(
        self, root: Path, pending: Sequence[Fields], fingerprints: dict[str, str]
    ) -> dict[str, list[Job]]:
        return {
            "runs": [
                Job(root, "gp", [config], 1, fingerprints.get(data_key(config), "")) for config in pending
            ]
        }

    def work(self, job: Job, after_chunk: Callable[[int], object]) -> None:
        [config] = job.members
        prepared = runs.prepare(config)
        check_same_data(config["data.name"], prepared.fingerprint, job.fingerprint)
        single.finish(config, SweepFolder(job.root).run(run_id(config)), prepared, in_sweep=True)
        after_chunk(1)

    def kind(self, config: Fields) -> Kind:
        """An estimate of a kernel's bound is enough to choose it by, so every run pays for all the others."""
        if config["gp.method"] == "smc":
            return Kind("rigorous", "best", has_own_particles=True, sees_all=True)
        return Kind("none (estimate)", "best_estimate", is_guarantee=False, sees_all=True)

    def search_of(self, result: Record) -> tuple[int, int]:
        return result["num_priors"], 1

    def corrected(self, result: Record, num_priors: int, num_candidates: int) -> Record:
        same = {
            name: result[name] for name in ("log_estimate", "m", "rigorous", "delta", "gamma", "delta_mc")
        }
        bound = function_space_bound(**same, num_priors=num_priors, is_learnt=bool(result.get("prior_size")))
        return result | dataclasses.asdict(bound)

    def search_columns(self, kind: Kind, num_priors: int, num_candidates: int) -> dict[str, int | None]:
        return {"L": num_priors}

    def winner_entry(self, result: Record) -> dict[str, Any]:
        bound = {field.name: result[field.name] for field in dataclasses.fields(FunctionSpaceBound)}
        bound |= {"prior_size": result["prior_size"]} if result.get("prior_size") else {}
        return {"certificate" if result["rigorous"] else "estimate": bound}

    def opened(self, run: StoredRun) -> Result:
        result, statements = run.result, self.statements(run.result)
        stated: Record = result | {
            "prior_size": result.get("prior_size", 0),
            "assumptions": tuple(result["assumptions"]),
            "notes": statements[0].notes,
        }
        certificate = KernelCertificate(
            **{each.name: stated[each.name] for each in dataclasses.fields(KernelCertificate)}
        )
        return Result(run.stored_config, result, statements, certificate, self.summary(result))

    def setting_columns(
        self, config: Fields | None, results: Sequence[Record], bound: dict[str, Any]
    ) -> dict[str, Any]:
        networks = [run for result in results if result["sgd"] for run in result["sgd"]["runs"]]
        fitted = [run["test_error"] for run in networks if run["train_error"] == 0]
        return {
            "m": results[0]["m"] if results else None,
            **bound,
            "ln P": spread([result["log_marginal"] for result in results])._replace(digits=1),
            "GP test error": spread([result["test_error"] for result in results]),
            "SGD test error": spread(fitted),
            "SGD fitted": f"{len(fitted)} of {len(networks)}" if networks else None,
        }

    def run_columns(self, result: Record) -> dict[str, Any]:
        return (
            {name: result.get(name) for name in _COLUMNS}
            | {f"sgd.{name}": (result.get("sgd") or {}).get(name) for name in ("test_error", "fitted")}
            | {
                f"seconds.{name}": result.get("seconds", {}).get(name)
                for name in ("kernel", "certify", "train")
            }
        )

    def figures(self, pools: Sequence[Any]) -> dict[str, Any]:
        from pacbayes_jax._experiment.methods.functions import plots  # matplotlib is slow to import.

        return {name: plots.against(pools, name) for name in plots.AXES}


METHOD = FunctionSpace()
