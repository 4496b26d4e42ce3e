"""Scores whose rates are known in closed form."""

import numpy as np
import pandas as pd
from scipy import special, stats

SHIFT, SHARE = 2.0, 0.3


def sample(seed, n):
    """A positive example's logit is N(1, 1), and a negative one's N(-1, 1)."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < SHARE).astype(int)
    return special.expit(rng.normal(SHIFT * (y - 0.5))), y


def true_rates(threshold):
    logit = special.logit(threshold)
    sensitivity, specificity = stats.norm.sf(logit - SHIFT / 2), stats.norm.cdf(logit + SHIFT / 2)
    found, alarms = SHARE * sensitivity, (1 - SHARE) * (1 - specificity)
    return {
        "error": SHARE - found + alarms,
        "sensitivity": sensitivity,
        "specificity": specificity,
        "precision": found / max(found + alarms, 1e-300),
        "npv": (1 - SHARE - alarms) / max(1 - found - alarms, 1e-300),
    }


def as_given(x):
    return x


def patients(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"age": rng.normal(50, 10, n).round(1), "spread": rng.normal(size=n)})
    table["sex"], table["ward"] = rng.choice(["F", "M"], n), rng.choice(["a", "b", "c", ""], n)
    risk = (table.age - 50) / 5 + table.spread + (table.ward == "a") + rng.logistic(size=n) / 2
    table.loc[rng.random(n) < 0.1, "spread"] = np.nan
    return table.assign(status=np.where(risk > 1, "sick", "well"))
