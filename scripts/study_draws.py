"""Prints the fixed-network certificate that each plan of blocks and candidates reaches on a finished run.

python scripts/study_draws.py --workdir=DIR [--blocks=1,16,64] [--candidates=64,16384]

The run's folder is only read. Its last line times the whole search that `pacbayes train` makes.
"""

import time
from pathlib import Path

from absl import app, flags

from pacbayes_jax._methods.pac_bayes.drawing import search_goal
from pacbayes_jax._methods.pac_bayes.networks import family_for
from pacbayes_jax._methods.pac_bayes.weights import distribution
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax._runs.store.stored import read_run
from pacbayes_jax.bounds._draw_plans import PLANS
from pacbayes_jax.bounds._statement import rounded_up
from pacbayes_jax.certificates._draws import Draws
from pacbayes_jax.certificates._search import DrawSearch, best_draw

WORKDIR = flags.DEFINE_string("workdir", None, "The folder of a finished run.", required=True)
BLOCKS = flags.DEFINE_list("blocks", "1,4,16,64,256", "The numbers of blocks to try.")
CANDIDATES = flags.DEFINE_list("candidates", "64,1024,16384,262144", "The numbers of candidates to try.")


def main(_: list[str]) -> None:
    run = read_run(Path(WORKDIR.value).expanduser(), {})
    problem, arrays = Spec(run.config, run.settings()).problem(), run.folder.read_weights()
    draws = Draws(
        *(distribution(arrays, which, family_for(problem.method.noise)) for which in ("posterior", "prior"))
    )
    goal, train = search_goal(problem), problem.method.train

    search = DrawSearch(problem.network, draws, goal)
    for plan in PLANS:
        if str(plan.blocks) in BLOCKS.value and str(plan.candidates) in CANDIDATES.value:
            print(f"{plan}: {rounded_up(search.run(plan)[0])}", flush=True)

    trained_on = train.steps * min(train.batch_size, len(problem.bound_set.y))
    start = time.perf_counter()
    choice = best_draw(problem.network, draws, goal, trained_on, progress=False)
    print(f"The whole search takes {time.perf_counter() - start:.0f} s, and picks {choice.plan}.")


if __name__ == "__main__":
    app.run(main)
