"""Table 2 of "PAC-Bayes with Backprop": digits 0 to 4 against 5 to 9."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, binary_mnist


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.table_config(size, cpu_steps=3000)
    config.data.binary = True
    config.sweep.cells = "prior.fraction,objective"
    if size == "overnight":
        config.train.eta = 1e-5
        config.sweep.cells += ",noise"
    config.train.p_min = binary_mnist.get_config().train.p_min
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    data_free = (
        _pbb.full_grid(hyper, ("gaussian",)) if size == "paper" else hyper.sweep("objective", ["pb_quad"])
    )
    if size == "overnight":
        data_free = _pbb.each_objective_and_noise(hyper, size)
    return hyper.chainit(data_free, _pbb.learnt_prior(hyper, size))
