"""The function-space bound as a `Method`."""

from dataclasses import dataclass
from typing import Any

from pacbayes_jax._methods.evidence import Evidence
from pacbayes_jax._methods.function_space.preparing import KernelProblem, prepared
from pacbayes_jax._methods.function_space.running import outcome_of
from pacbayes_jax._methods.function_space.settings import FunctionSpaceSettings
from pacbayes_jax._methods.function_space.verify import checked
from pacbayes_jax._methods.interface import Arrays, Method, Outcome
from pacbayes_jax._methods.source import Source


@dataclass(frozen=True)
class FunctionSpace(FunctionSpaceSettings, Method):
    def prepare(self, source: Source) -> KernelProblem:
        return prepared(self, source)

    def run(self, problem: Any) -> Outcome:
        return outcome_of(problem)

    def recheck(self, problem: Any, arrays: Arrays) -> Evidence:
        return checked(problem, arrays)
