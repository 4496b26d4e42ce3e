"""The 12 prior scales of "PAC-Bayes with Backprop", with pb_quad on MNIST."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb


def get_config(size: str = "cpu") -> ConfigDict:
    config = _pbb.table_config(size, cpu_steps=3000, overnight_steps=30_000)
    if size == "cpu":
        config.model.hidden = (100, 100)
    return config


def get_sweep(hyper: _Any) -> list[dict[str, _Any]]:
    return hyper.sweep("prior.scale", _pbb.PRIOR_SCALES)
