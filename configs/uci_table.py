"""Table 3 of "PAC-Bayes with Backprop": four objectives on five UCI data sets, with a data-free prior."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.table_config(size, cpu_steps=3000, overnight_steps=30_000)
    config.data.name = _pbb.UCI_DATA[0]
    config.data.train_size = 0
    if size != "smoke":
        config.model.hidden = (64, 32)
        config.runtime.log_every = 1000
    if size == "paper":
        config.train.steps = 30_000
    if size == "overnight":
        config.model.init_gain = _pbb.INIT_GAIN  # Its larger scales let these small networks leave the prior.
    config.train.learning_rate = 0.005
    config.train.eta = 0.1
    config.sweep.cells = (
        "data.name,prior.fraction,objective" if size == "overnight" else "data.name,objective"
    )
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    def short(scales: list[float]) -> list[dict[str, _Any]]:
        objectives = hyper.sweep("objective", ["pb_lambda", "pb_quad", "bbb"])
        stochastic = hyper.product(objectives, hyper.sweep("prior.scale", scales))
        return hyper.chainit(stochastic, hyper.sweep("objective", ["sgd"]))

    learnt = {"objective": "pb_quad", "prior.fraction": 0.5, "model.init_gain": 1.0}
    released = {"objective": "pb_quad_as_published", "train.softplus": True, "train.p_min": 1e-4}
    wider = hyper.chainit(
        short([0.03, 0.1, 0.2, 0.4, 0.8, 1.6]),
        hyper.product([learnt], hyper.sweep("prior.scale", [0.01, 0.03])),
        [released],
    )
    grid = _sizes.by_size(
        size,
        smoke=short([0.1]),
        cpu=hyper.product(short([0.03, 0.06, 0.1]), hyper.sweep("seed", [0, 1, 2])),
        overnight=hyper.product(wider, hyper.sweep("seed", [0, 1, 2])),
        paper=_pbb.full_grid(hyper, ("gaussian",)),
    )
    return hyper.product(hyper.sweep("data.name", _pbb.UCI_DATA), grid)
