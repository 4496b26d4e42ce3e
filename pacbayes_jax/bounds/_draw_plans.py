"""The ways to choose among a posterior's draws, and what each costs. Stored runs rest on these numbers."""

import math
from typing import NamedTuple


class Plan(NamedTuple):
    """The number of blocks, B, and the number of candidates for each block, C."""

    blocks: int
    candidates: int


# They are fixed before anything is drawn, and each gets an equal share of the level.
PLANS = tuple(Plan(2**power, candidates) for candidates in (2**6, 2**10, 2**14, 2**18) for power in range(10))


class Choice(NamedTuple):
    """One candidate for each block of a plan."""

    plan: Plan
    chosen: tuple[int, ...]

    @property
    def is_offered(self) -> bool:
        blocks, candidates = self.plan
        is_candidate = (type(each) is int and 0 <= each < candidates for each in self.chosen)
        return self.plan in PLANS and len(self.chosen) == blocks and all(is_candidate)


def log_choices(plan: Plan, num_candidates: int = 1) -> float:
    """Returns the nats that it costs to pick a posterior among so many, then a plan, and then its draws."""
    return plan.blocks * math.log(plan.candidates) + math.log(len(PLANS)) + math.log(num_candidates)
