"""Applies Catoni's inequality to the runs of a stored sweep, and pays for every choice.

    pacbayes sweep --config=quickstart --workdir=runs/scales --sweep=prior.scale=0.01,0.03,0.1
    python examples/catoni.py runs/scales

For a constant C > 0 that is fixed in advance, with probability 1 - delta and for all posteriors at once,

    risk <= (1 - exp(-C r - (KL + ln(1 / delta)) / n)) / (1 - exp(-C))

Trying every C of a grid divides delta by the grid's size, and trying J priors divides it by J. A loaded
sweep gives each run that J, and a limit r whose Monte Carlo level is already shared among all the runs.
"""

import argparse

import numpy as np

import pacbayes_jax
from pacbayes_jax.bounds import Certificate

CONSTANTS = np.geomspace(0.01, 10, 20)
ROUND_UP = 1 + 1e-12


def catoni_bound(measured: Certificate) -> float:
    nats = measured.kl + np.log(len(CONSTANTS) * float(measured.num_priors) / measured.delta)
    exponents = CONSTANTS * measured.empirical_risk_upper + nats / measured.n
    return min(1.0, float(np.min(np.expm1(-exponents) / np.expm1(-CONSTANTS))) * ROUND_UP)


def main(folder: str) -> None:
    runs = {
        name: run
        for name, run in pacbayes_jax.load(folder).runs.items()
        if isinstance(run.certificate, Certificate)
    }
    if not runs or any(run.statements[0].confidence is None for run in runs.values()):
        raise SystemExit("This sweep has no certificate, or its grid was extended beyond its menu.")
    bounds = {name: catoni_bound(run.certificate) for name, run in runs.items()}

    print("run           Catoni  kl      confidence")
    for name in sorted(bounds, key=bounds.__getitem__):
        ours, theirs = (np.ceil(1e4 * bound) / 1e4 for bound in (bounds[name], runs[name].bound))
        print(f"{name}  {ours:.4f}  {theirs:.4f}  {runs[name].statements[0].confidence:.1%}")
    print("Each column is a statement of its own. To take the smaller of the two, add their deltas.")
    for line in dict.fromkeys(line for run in runs.values() for line in (*run.assumptions, *run.notes[1:])):
        print(line)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="the --workdir of a sweep")
    main(parser.parse_args().folder)
