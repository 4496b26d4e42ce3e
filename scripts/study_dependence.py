"""How often the stop on dependent rows fires, on generated tables: python scripts/study_dependence.py."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from pacbayes_jax.data._dependence import signs_in
from pacbayes_jax.data._user_arrays import from_arrays

SIZES = (100, 300, 1000, 3000, 10_000)
REPEATS = 8

Maker = Callable[[np.random.Generator, int], pd.DataFrame]


def labelled(rng: np.random.Generator, x: np.ndarray | pd.DataFrame) -> pd.DataFrame:
    """Adds a noisy label of two to five classes, which are sometimes uneven."""
    frame = pd.DataFrame(x).add_prefix("f")
    score = frame.astype(float).to_numpy() @ rng.normal(size=frame.shape[1])
    score += rng.choice([0.01, 0.3, 2]) * score.std() * rng.normal(size=len(score))
    cuts = np.sort(rng.uniform(0.05, 0.95, rng.integers(1, 5)))
    return frame.assign(y=np.digitize(score, np.quantile(score, cuts)))


def measurements(rng: np.random.Generator, n: int) -> pd.DataFrame:
    return labelled(rng, rng.normal(size=(n, rng.integers(1, 20))).round(rng.integers(1, 5)))


def coarse(rng: np.random.Generator, n: int, correlation: float = 0) -> pd.DataFrame:
    x = correlation**0.5 * rng.normal(size=(n, 1))
    x = x + (1 - correlation) ** 0.5 * rng.normal(size=(n, rng.integers(2, 9)))
    return labelled(rng, np.digitize(x, np.linspace(-1, 1, rng.integers(1, 6))))


def one_hot(rng: np.random.Generator, n: int) -> pd.DataFrame:
    codes = pd.DataFrame(rng.integers(0, rng.integers(3, 12), (n, rng.integers(1, 4)))).astype(str)
    return labelled(rng, pd.get_dummies(codes))


def customers(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Sorted by their joining date, on which their tenure, their spending and their label depend."""
    day = np.sort(rng.integers(0, rng.choice([30, 365, 3000]), n))
    age, trend = rng.integers(18, 90, n), day / day.max()
    inputs = np.column_stack([1 - trend, age / 20, (trend + rng.lognormal(size=n)).round(2)])
    joined = pd.Timestamp("2015-01-01") + pd.to_timedelta(day, "D")
    return labelled(rng, inputs).assign(joined=joined, customer_id=np.arange(n) + 5000)


def categories(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Many towns and shops, each of which moves the label a little."""
    town, shop = rng.zipf(1.3, n) % 300, rng.integers(0, 60, n)
    effect = 0.3 * rng.normal(size=300)[town] + 0.3 * rng.normal(size=60)[shop]
    frame = pd.DataFrame({"town": [f"town {each}" for each in town], "shop_id": shop})
    income = rng.normal(size=n)
    return frame.assign(income=income.round(3), y=effect + income + rng.normal(size=n) > 0)


def oversampled(rng: np.random.Generator, n: int) -> pd.DataFrame:
    frame = labelled(rng, rng.normal(size=(n, rng.integers(2, 20))).round(3))
    rare = frame[frame.y == frame.y.value_counts().idxmin()]
    return pd.concat([frame, rare.sample(n // 2, replace=True, random_state=rng)])


def patients(rng: np.random.Generator, n: int) -> pd.DataFrame:
    who = rng.permutation(np.arange(n) // rng.integers(2, 10))
    frame = labelled(rng, rng.normal(size=(n, 5))).iloc[who].reset_index(drop=True)
    frame["f0"] += rng.normal(size=n)
    return frame.assign(**{str(rng.choice(["patient_id", "subject", "eye_id"])): who})


def series(rng: np.random.Generator, n: int) -> pd.DataFrame:
    drift = lfilter([1], [1, -rng.choice([0.9, 0.99, 0.999])], rng.normal(size=(n, 6)), axis=0)
    return labelled(rng, drift).assign(time=pd.date_range("2024-01-01", periods=n, freq="h"))


INDEPENDENT: dict[str, Maker] = {
    "measurements": measurements,
    "measurements, sorted by label": lambda rng, n: measurements(rng, n).sort_values("y"),
    "measurements, with one row repeated": lambda rng, n: measurements(rng, n).iloc[np.arange(n) % (n - 1)],
    "coarse columns": coarse,
    "coarse columns, correlated at 0.3": lambda rng, n: coarse(rng, n, 0.3),
    "coarse columns, correlated at 0.7": lambda rng, n: coarse(rng, n, 0.7),
    "one-hot codes": one_hot,
    "counts": lambda rng, n: labelled(rng, rng.poisson(rng.uniform(0.1, 5), (n, rng.integers(2, 12)))),
    "customers, by joining date": customers,
    "many categories": categories,
}
DEPENDENT: dict[str, Maker] = {"oversampled": oversampled, "patients": patients, "hourly series": series}


def is_stopped(frame: pd.DataFrame) -> bool:
    dataset = from_arrays(frame.drop(columns="y"), frame.y, "the table", encode=True)
    return any(sign.stops for sign in signs_in(dataset))


def main() -> None:
    for title, makers in (("Independent rows", INDEPENDENT), ("Dependent rows", DEPENDENT)):
        print(f"{title}: tables that are stopped, of {REPEATS} for each of {SIZES} rows")
        for name, make in makers.items():
            rng = np.random.default_rng(list(name.encode()))
            counts = [sum(is_stopped(make(rng, n)) for _ in range(REPEATS)) for n in SIZES]
            print(f"  {name:40}{sum(counts):3} of {REPEATS * len(SIZES)}  {counts}", flush=True)


if __name__ == "__main__":
    main()
