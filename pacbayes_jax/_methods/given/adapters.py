"""Makes a `Model` of a function, an estimator, a PyTorch module or an ONNX file."""

import os
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from pacbayes_jax._base.errors import InputError
from pacbayes_jax._base.paths import local_path
from pacbayes_jax._base.user_code import name_of
from pacbayes_jax._methods.given.calling import Model, in_batches, length_of
from pacbayes_jax._methods.given.onnx_file import onnx_model


def model_of(predictor: Any, needs_scores: bool) -> Model:
    """Without a threshold, a predictor is certified by the labels that it gives itself."""
    if isinstance(predictor, str | os.PathLike):
        return onnx_model(local_path(predictor, "The predictor"), needs_scores)
    name, torch = name_of(predictor).partition(":")[2], sys.modules.get("torch")
    if torch and isinstance(predictor, torch.nn.Module):
        return Model(lambda x: _through_torch(torch, predictor, x), name)
    if isinstance(predictor, type):
        raise InputError(f"The predictor is the class {name}. Give an instance of it that has been fitted.")
    if needs_scores and hasattr(predictor, "classes_") and not hasattr(predictor, "predict_proba"):
        raise InputError(
            f"A threshold needs predict_proba, which this {name} lacks. Give a function that maps its scores "
            "to the range from 0 to 1, such as lambda x: scipy.special.expit(model.decision_function(x))."
        )
    methods = ("predict_proba", "predict") if needs_scores else ("predict", "predict_proba")
    call = next((getattr(predictor, each) for each in methods if hasattr(predictor, each)), predictor)
    if not callable(call):
        raise InputError(
            f"The predictor is a {name}, but must be a function, an object with predict or predict_proba, a "
            "PyTorch module or an ONNX file's path. For predictions that you have, give lambda x: x, and "
            "them as x."
        )
    classes = getattr(predictor, "classes_", getattr(predictor, "classes", ()))
    return Model(call, name, tuple(map(str, classes)), trained_on=getattr(predictor, "_trained_on", None))


def _through_torch(torch: Any, module: Any, x: Any) -> np.ndarray:
    """Runs the module in evaluation mode, and leaves it in the mode that it had."""
    weight = next((each for each in module.parameters() if each.is_floating_point()), torch.zeros(()))

    def tensor(array: Any) -> Any:
        found = array if torch.is_tensor(array) else torch.tensor(np.asarray(array))
        return found.to(weight.device, weight.dtype if found.is_floating_point() else None)

    def call(batch: Any) -> np.ndarray:
        is_named = isinstance(batch, Mapping)
        found = (
            module(**{key: tensor(each) for key, each in batch.items()})
            if is_named
            else module(tensor(batch))
        )
        found = getattr(found, "logits", found).cpu()
        found = found.double() if found.is_floating_point() else found
        return found.numpy().reshape(length_of(batch), -1)

    modes = {each: each.training for each in module.modules()}
    try:
        with torch.inference_mode():
            module.eval()
            return in_batches(call, x)
    finally:
        for each, mode in modes.items():
            each.training = mode
