"""The weight-space certificate as a `Method`. Its settings can be read without importing JAX."""

from dataclasses import dataclass
from typing import Any

from pacbayes_jax._methods.evidence import Evidence
from pacbayes_jax._methods.interface import Arrays, Method, Outcome
from pacbayes_jax._methods.pac_bayes.settings import PacBayesSettings
from pacbayes_jax._methods.problem import Problem
from pacbayes_jax._methods.source import Source


@dataclass(frozen=True)
class PacBayes(PacBayesSettings, Method):
    def prepare(self, source: Source) -> Problem:
        from pacbayes_jax._methods.pac_bayes.preparing import prepared

        return prepared(self, source)

    def run(self, problem: Any) -> Outcome:
        from pacbayes_jax._methods.pac_bayes.runs import Runs

        runs = Runs([problem])
        [outcome] = runs.outcomes(runs.centres())
        return outcome

    def recheck(self, problem: Any, arrays: Arrays) -> Evidence:
        from pacbayes_jax._methods.pac_bayes.verify import checked

        return checked(problem, arrays)
