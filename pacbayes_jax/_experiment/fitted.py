"""What `fit` returns."""

import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from pacbayes_jax._data import matching
from pacbayes_jax._errors import InputError
from pacbayes_jax._experiment import stored
from pacbayes_jax._experiment.folder import RunFolder
from pacbayes_jax._experiment.summary import summary
from pacbayes_jax._nets.prediction import predicted_classes
from pacbayes_jax._nets.recipe import Recipe
from pacbayes_jax._paths import local_path
from pacbayes_jax.bounds._certificate import Certificate, HoldoutBound


class Fitted:
    """A certified stochastic network. Print it for the certificate in plain words.

    Attributes:
        certificate: With `bound`, `kl`, `n` and the other fields of result.json's.
        holdout: The hold-out bound of a learnt prior's mean network, or None.
        assumptions: What the bounds assume beyond independent examples, in whole sentences.
        notes: The warnings that bear on them.
        test_error: Estimates by predictor, which are None without a `test_fraction`.
    """

    def __init__(
        self,
        config: ConfigDict,
        recipe: Recipe,
        labels: np.ndarray,
        result: dict[str, Any],
        arrays: dict[str, Any],
    ) -> None:
        self._config, self._recipe, self._labels, self._arrays = config, recipe, labels, arrays
        self._result: dict[str, Any] = result | {"weights_fingerprint": stored.arrays_fingerprint(arrays)}
        self.certificate = Certificate(**result["certificate"])
        self.holdout = HoldoutBound(**result["holdout"]) if result["holdout"] else None
        self.assumptions, self.notes = tuple(result["assumptions"]), tuple(result["data"]["notes"])
        self.test_error: dict[str, float | None] = dict(result["test_error"])

    def __repr__(self) -> str:
        return summary(self._result)

    def predict(self, x: Any, *, predictor: str = "stochastic", seed: int | None = None) -> np.ndarray:
        """Labels like those of y. Only "stochastic" is certified, not "mean" or "ensemble"."""
        x = matching.like_inputs(x, self._result["inputs"], "x")
        recipe, posterior = self._recipe, stored.distribution(self._arrays, "posterior")
        return self._labels[predicted_classes(recipe.network, recipe.family, posterior, x, predictor, seed)]

    def save(self, dir: str | os.PathLike[str]) -> None:
        """Writes a run's folder, for `pacbayes verify` and `predict`. It refuses to replace another run."""
        folder = RunFolder(local_path(dir, "dir"))
        with folder.locked(), folder.explaining_write_errors():
            if folder.read_json("result.json") != self._result:
                if (folder.path / "config.json").exists():
                    raise InputError(f"{folder.path} already holds a run. Save to another folder.")
                folder.refuse_outputs("run")
                folder.claim(self._config, self._result["data"]["fingerprint"])
            folder.write_weights(self._arrays)
            folder.write_json("result.json", self._result)
