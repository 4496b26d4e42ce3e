"""How a run competes in a sweep. That follows from its config alone, so it is known before the run starts."""

from typing import NamedTuple

from pacbayes_jax._runs.config.fields import Fields, Role, space_of
from pacbayes_jax._runs.config.identity import prior_fields, run_id, without


class Kind(NamedTuple):
    """Runs with one `label` are ranked together, by their first statement."""

    label: str
    listed_under: str | None  # The key of a sweep's result.json for its winners. None means no bound.
    letter: str = "J"  # What the bound's formula calls the number of choices.
    is_guarantee: bool = True
    is_own_choice: bool = False  # The run is a predictor in itself, so it counts in J whatever its prior.
    shares_draws: bool = False  # Its Monte Carlo level is shared among C candidates.
    has_own_particles: bool = False  # Its Monte Carlo level is shared through J.
    pays_for_all_kinds: bool = False  # It pays for the runs of the other kinds too, even in a first grid.


def kind_of(config: Fields) -> Kind:
    space = space_of(config)
    if space == "own":
        return Kind("own method", "best", is_own_choice=True)
    if space == "predictor":
        return Kind("hold-out", "best", is_own_choice=True)
    if space == "functions":  # An estimate is enough to choose a kernel by, so every run pays for all others.
        if config["gp.method"] == "smc":
            return Kind("rigorous", "best", "L", has_own_particles=True, pays_for_all_kinds=True)
        return Kind("none (estimate)", "best_estimate", "L", is_guarantee=False, pays_for_all_kinds=True)
    is_plain = config["objective"] == "sgd"
    if is_plain and config["prior.fraction"] > 0:
        return Kind("hold-out", "best_holdout", is_own_choice=True)
    if is_plain or config["objective"] == "pb_quad_as_published":
        return Kind("none", None, is_guarantee=False, is_own_choice=is_plain)
    return Kind("certificate", "best", shares_draws=True)


def winner_lists(config: Fields) -> tuple[str, ...]:
    """Returns the keys that winners are listed under, with guarantees before estimates."""
    estimates = ("best_estimate",) if config["space"] == "functions" else ()
    return ("best", "best_holdout", *estimates)


def prior_id(config: Fields) -> str:
    """Is equal for runs that are one entry of the menu."""
    return run_id(prior_fields(config if config["prior.fraction"] else without(config, Role.CENTRE)))
