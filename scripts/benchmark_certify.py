"""Sets `certify` beside MAPIE's risk control, on the same scores and level. It needs `pip install mapie`."""

import functools
import timeit

import numpy as np
from mapie.risk_control import BinaryClassificationController
from scipy import special, stats

import pacbayes_jax

SENSITIVITY, CONFIDENCE = 0.9, 0.95


def probabilities(x: np.ndarray) -> np.ndarray:
    return special.expit(x * [-1, 1])


def ours(x: np.ndarray, y: np.ndarray) -> float | None:
    required = {"sensitivity": SENSITIVITY}
    return pacbayes_jax.certify(probabilities, x, y, confidence=CONFIDENCE, at_least=required).threshold


def mapie(x: np.ndarray, y: np.ndarray) -> float:
    controller = BinaryClassificationController(probabilities, "recall", SENSITIVITY, CONFIDENCE)
    return controller.calibrate(x, y).best_predict_param or 0.0


def sample(seed: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A fifth is positive. The logit is N(1, 1) for those and N(-1, 1) for the others."""
    rng = np.random.default_rng(seed)
    y = (rng.random(rows) < 0.2).astype(int)
    return rng.normal(2 * y - 1)[:, None], y


def main() -> None:
    for rows, repeats in ((1000, 20), (10_000, 20), (1_000_000, 3)):
        samples = [sample(seed, rows) for seed in range(repeats)]
        thresholds = np.array([[find(*each) for find in (ours, mapie)] for each in samples])
        specificities = stats.norm.cdf(special.logit(thresholds) + 1)
        calls = [functools.partial(find, *samples[0]) for find in (ours, mapie)]
        own, theirs = np.median([[timeit.timeit(call, number=1) for call in calls] for _ in range(3)], axis=0)
        print(
            f"{rows:,} rows: true specificity {specificities[:, 0].mean():.4f} against "
            f"{specificities[:, 1].mean():.4f}, and at least as high in "
            f"{np.count_nonzero(np.diff(specificities) <= 0)} of {repeats}; {own:.3f} s against {theirs:.3f} "
            "s"
        )


if __name__ == "__main__":
    main()
