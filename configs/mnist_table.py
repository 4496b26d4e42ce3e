"""Table 1 and Figures 1 and 2 of "PAC-Bayes with Backprop": each objective with each noise, on MNIST."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.table_config(size, cpu_steps=3000)
    config.train.eta = 1e-5 if size == "overnight" else 0.1  # The paper reports about 1e-5.
    config.sweep.cells = "prior.fraction,objective,noise"
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    short = _pbb.each_objective_and_noise(hyper, size)
    data_free = _sizes.by_size(
        size, smoke=short, cpu=short, overnight=short, paper=_pbb.full_grid(hyper, ("gaussian", "laplace"))
    )
    return hyper.chainit(data_free, _pbb.learnt_prior(hyper, size))
