"""A small table of made-up people, and commands that train on it quickly."""

import numpy as np
from support import SMALL

from pacbayes_jax._methods.source import Source
from pacbayes_jax._runs.config.fields import completed
from pacbayes_jax._runs.config.spec import settings_of
from pacbayes_jax._runs.datasets import load_dataset

HEADER = ["age", "city", "income", "outcome"]


def people(count=300):
    rng = np.random.default_rng(0)
    ages, incomes = rng.normal(50, 12, count).round(1), rng.uniform(500, 9000, count).round(2)
    cities = rng.choice(["Zürich", "São Paulo", "Oslo"], count)
    return [
        [str(age), str(city), "" if row % 17 == 3 else str(income), "=yes" if age > 50 else "no"]
        for row, (age, city, income) in enumerate(zip(ages, cities, incomes, strict=True))
    ]


def as_csv(rows, delimiter=",", newline="\n"):
    return "".join(delimiter.join(row) + newline for row in rows)


def write_csv(path, rows):
    path.write_text(as_csv(rows), encoding="utf-8")
    return path


def table_arguments(workdir, path, overrides=None, command="train"):
    fields = SMALL | {"data.train_size": 0, "data.path": path, "data.label": "outcome"} | (overrides or {})
    return [
        command,
        "--config=table",
        f"--workdir={workdir}",
        *(f"--config.{name}={value}" for name, value in fields.items()),
    ]


def source_of(fields):
    """The data that these config fields name. Signs of dependence are reported, and do not stop its split."""
    settings = settings_of(completed({"data.independent": True} | fields))
    return Source(settings, load_dataset(settings))
