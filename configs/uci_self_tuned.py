"""The data and the network of `uci_table`, with a run that tunes itself in place of the paper's grid."""

from typing import Any as _Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _pbb, _records, _sizes


def get_config(size: str = "cpu") -> ConfigDict:
    config = _records.self_tuned(_pbb.UCI_DATA[0])
    config.seed = 0
    config.model.hidden = (64, 32)
    config.certificate.num_priors = 1  # The network is that of the paper.
    config.certificate.mc_terms = 0
    config.train.steps = _sizes.by_size(size, smoke=0, cpu=2000, overnight=2000, paper=2000)
    if size == "smoke":
        _sizes.shrink(config)
    return config


def get_sweep(hyper: _Any) -> list[dict[str, _Any]]:
    return hyper.sweep("data.name", _pbb.UCI_DATA)
