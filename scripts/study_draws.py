"""Prints the fixed-network certificate that each plan of blocks and candidates reaches on a finished run.

python scripts/study_draws.py --workdir=DIR [--blocks=1,16,64] [--candidates=64,16384]

The run's folder is only read. Its last line times the whole search that `pacbayes train` makes.
"""

import time
from pathlib import Path

from absl import app, flags

from pacbayes_jax._experiment.methods.weights import parts, protocol, results
from pacbayes_jax._experiment.methods.weights.inputs import load_inputs
from pacbayes_jax._experiment.store.stored import read_run
from pacbayes_jax.bounds._statement import rounded_up
from pacbayes_jax.certificates._draws import PLANS, Draws
from pacbayes_jax.certificates._search import Search, best_draw

WORKDIR = flags.DEFINE_string("workdir", None, "The folder of a finished run.", required=True)
BLOCKS = flags.DEFINE_list("blocks", "1,4,16,64,256", "The numbers of blocks to try.")
CANDIDATES = flags.DEFINE_list("candidates", "64,1024,16384,262144", "The numbers of candidates to try.")


def main(_: list[str]) -> None:
    run = read_run(Path(WORKDIR.value).expanduser(), {})
    config, arrays = run.config(), run.folder.read_weights()
    inputs, family = load_inputs(config), parts.family_for(config)
    draws = Draws(*(results.distribution(arrays, which, family) for which in ("posterior", "prior")))
    goal = protocol.search_goal(config, inputs)

    search = Search(inputs.network, draws, goal)
    for plan in PLANS:
        if str(plan.blocks) in BLOCKS.value and str(plan.candidates) in CANDIDATES.value:
            print(f"{plan}: {rounded_up(search.run(plan)[0])}", flush=True)

    trained_on = config["train.steps"] * min(config["train.batch_size"], len(inputs.splits.bound_set.y))
    start = time.perf_counter()
    choice = best_draw(inputs.network, draws, goal, trained_on, progress=False)
    print(f"The whole search takes {time.perf_counter() - start:.0f} s, and picks {choice.plan}.")


if __name__ == "__main__":
    app.run(main)
