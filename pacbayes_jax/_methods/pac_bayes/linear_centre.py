"""A linear model as the weights of the shipped MLP, so that all else about a run stays as it is."""

import warnings

import numpy as np

from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import scaled

_MOST_CELLS = 2**21  # Rows times inputs times outputs. So few weights gain little from more rows.
_FEWEST_ROWS = 5000
_NEVER = -30.0  # The logit of a class that no row has.


def can_be_linear(problem: NetworkProblem) -> bool:
    """Each output passes the ReLUs as its positive and its negative part, which takes two units."""
    model, is_own_task = problem.method.model, problem.sample.measure.kind == "own"
    is_plain_mlp = model.name == "mlp" and not (model.trainable or model.pretrained or is_own_task)
    return is_plain_mlp and all(width >= 2 * problem.outputs for width in model.hidden)


def linear_weights(problem: NetworkProblem, penalty: float, weights: np.ndarray) -> Weights | None:
    """Fits a logistic or a ridge regression to the prior's rows. None means that they have one class."""
    from sklearn import linear_model  # Slow to import.

    (x, y), outputs = problem.prior_set, problem.outputs
    rows = np.flatnonzero(weights)[: max(_FEWEST_ROWS, _MOST_CELLS // (x[0].size * outputs))]
    x, y = np.asarray(scaled(x[rows]), np.float64).reshape(len(rows), -1), y[rows]
    if not problem.sample.measure.has_classes:
        ridge = linear_model.Ridge(penalty).fit(x, y, weights[rows])
        return _as_mlp(problem, ridge.coef_[:, None], np.array([ridge.intercept_]))
    if len(np.unique(y)) < 2:
        return None
    with warnings.catch_warnings(action="ignore"):  # Validation judges a fit that has not converged.
        fitted = linear_model.LogisticRegression(C=1 / penalty).fit(x, y, weights[rows])
    kernel, bias = np.zeros((x.shape[1], outputs)), np.full(outputs, _NEVER)
    bias[fitted.classes_] = 0
    scored = fitted.classes_[-len(fitted.coef_) :]  # Of two classes, only the second has weights.
    kernel[:, scored], bias[scored] = fitted.coef_.T, fitted.intercept_
    return _as_mlp(problem, kernel, bias)


def _as_mlp(problem: NetworkProblem, kernel: np.ndarray, bias: np.ndarray) -> Weights:
    """Uses z = relu(z) - relu(-z), and leaves the other units at 0."""
    parts, depth = np.hstack([np.eye(len(bias)), -np.eye(len(bias))]), len(problem.method.model.hidden)
    kernels = [kernel @ parts, *[np.eye(2 * len(bias))] * (depth - 1), parts.T] if depth else [kernel]
    centre = {name: np.zeros(array.shape, np.float32) for name, array in problem.network.template.items()}
    for index, each in enumerate(kernels):
        centre[f"layers/{index}/kernel"][: each.shape[0], : each.shape[1]] = each
    centre["layers/0/bias"][: kernels[0].shape[1]] = bias @ parts if depth else bias
    return dict(centre)
