"""Table 1 and Figures 1 and 2 of "PAC-Bayes with Backprop": each objective with each noise, on MNIST."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.table_config(size, cpu_steps=3000)
    config.train.eta = 0.1
    config.sweep.cells = "prior.fraction,objective,noise"
    return config


def get_sweep(hyper: _Any, size: str = "cpu") -> list[dict[str, _Any]]:
    # A Laplace's standard deviation is 1.41 times its scale, and its Monte Carlo terms are dear.
    laplace = {
        "noise": "laplace",
        "prior.scale": 0.02,
        "certificate.mc_terms": 200 if size == "smoke" else 4000,
    }
    short = hyper.chainit(
        hyper.product(
            hyper.sweep("objective", ["pb_quad", "pb_lambda", "bbb"]), [{"noise": "gaussian"}, laplace]
        ),
        hyper.sweep("objective", ["sgd"]),
    )
    data_free = _sizes.by_size(
        size, smoke=short, cpu=short, paper=_pbb.full_grid(hyper, ("gaussian", "laplace"))
    )
    return hyper.chainit(data_free, _pbb.learnt_prior(hyper, size))
