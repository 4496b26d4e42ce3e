"""Sweeps the method of compression_bound.py, which lies beside this file, on MNIST."""

from typing import Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.data.name = "mnist"
    config.method = "compression_bound:Compression"
    config.method_args.largest = 3
    config.method_args.sparsity = 1.0
    config.method_args.steps = 4000
    return config


def get_sweep(hyper: Any) -> list[dict[str, Any]]:
    return hyper.product(
        hyper.sweep("method_args.largest", [1, 3]), hyper.sweep("method_args.sparsity", [1.0, 3.0, 10.0])
    )
