"""The tightest certificates on MNIST with a data-free prior.

`linear` and `binary` are on fixed features. `mlp` is the paper's network, and `small_mlp`, `binary_mlp` and
`cnn` are smaller ones, all on the pixels.
"""

from ml_collections import ConfigDict

from pacbayes_jax.configs import _records

_ON_PIXELS = {
    "mlp": {"prior.scale_factors": "layers/[12]=0", "train.steps": 7500, "train.batch_size": 2048},
    "small_mlp": {"model.hidden": (30,), "train.steps": 30_000},
    "binary_mlp": {"model.hidden": (20,), "train.steps": 25_000},
    "cnn": {"model.name": "small_cnn", "model.hidden": (), "train.steps": 7000, "train.batch_size": 512},
}


def get_config(variant: str = "linear") -> ConfigDict:
    _records.check_variant(variant, ("linear", "binary", *_ON_PIXELS))
    if variant in _ON_PIXELS:
        config = _records.self_tuned("mnist")
        config.update_from_flattened_dict(_ON_PIXELS[variant])
    else:
        config = _records.on_fixed_features("mnist", "aligned_histograms")
    if variant == "cnn":
        config.certificate.mc_terms = 120_000  # Each draws its own filters, which is slow.
    config.data.binary = variant.startswith("binary")
    return config
