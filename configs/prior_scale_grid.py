"""The 12 prior scales of "PAC-Bayes with Backprop", with pb_quad on MNIST."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb


def get_config(size: str = "cpu") -> ConfigDict:
    # At a constant learning rate, the bound of Table 1's pb_quad only wanders after 12,000 steps.
    config = _pbb.table_config(size, cpu_steps=3000, overnight_steps=12_000)
    if size == "cpu":
        config.model.hidden = (100, 100)
    return config


def get_sweep(hyper: _Any) -> list[dict[str, _Any]]:
    return hyper.sweep("prior.scale", _pbb.PRIOR_SCALES)
