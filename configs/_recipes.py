"""The fields in which a shipped config has changed since its first release."""

from typing import Any, NamedTuple


class Recipes(NamedTuple):
    """Folders were made with `first`, and the command recognises them by it, so never change that."""

    first: dict[str, Any]
    latest: dict[str, Any]


# docs/results/tables.md says how these were chosen.
TABLE = Recipes(
    first={
        "model.hidden": (64, 64),
        "prior.optimizer": "sgd",
        "prior.learning_rate": 0.05,
        "prior.schedule": "cosine",
        "prior.weight_decay": 0.0,
        "prior.batch_size": 256,
    },
    # It has no dropout, which would rule out a user's own model.
    latest={
        "model.hidden": (128, 128),
        "prior.optimizer": "adam",
        "prior.learning_rate": 0.01,
        "prior.schedule": "warmup_cosine",
        "prior.weight_decay": 0.1,
        "prior.batch_size": 128,
    },
)
AS_PUBLISHED = Recipes(
    first={"train.softplus": False, "certificate.delta": 0.025, "data.shuffle": True},
    latest={"train.softplus": True, "certificate.delta": 0.05, "data.shuffle": False},
)
