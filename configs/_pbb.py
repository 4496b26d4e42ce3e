"""The protocol and the grid of "PAC-Bayes with Backprop"."""

from typing import Any

from ml_collections import ConfigDict

from pacbayes_jax.configs import _sizes, mnist

PRIOR_SCALES = (0.1, 0.09, 0.08, 0.07, 0.06, 0.05, 0.04, 0.03, 0.02, 0.01, 0.005, 0.001)
UCI_DATA = ("uci/mushroom", "uci/breast", "uci/avsb", "uci/ionosphere", "uci/skin")
INIT_GAIN = 0.88  # A unit normal that is cut at two standard deviations keeps 0.88 of one.


def protocol(steps: int) -> ConfigDict:
    config = mnist.get_config()
    config.model.init_gain = INIT_GAIN
    config.train.schedule = "constant"
    config.train.steps = steps
    config.runtime.log_every = max(steps // 25, 1)
    return config


def as_released(config: ConfigDict) -> ConfigDict:
    """The defaults of the paper's released code, which stand in for its grid."""
    config.prior.scale = 0.03
    config.train.learning_rate = 0.005
    config.train.momentum = 0.95
    config.train.p_min = 1e-4
    return config


def each_objective_and_noise(hyper: Any, size: str) -> list[dict[str, Any]]:
    # A Laplace's standard deviation is 1.41 times its scale, and its Monte Carlo terms are dear.
    laplace = {
        "noise": "laplace",
        "prior.scale": 0.02,
        "certificate.mc_terms": 200 if size == "smoke" else 4000,
    }
    objectives = hyper.sweep("objective", ["pb_quad", "pb_lambda", "bbb"])
    return hyper.chainit(
        hyper.product(objectives, [{"noise": "gaussian"}, laplace]), hyper.sweep("objective", ["sgd"])
    )


def full_grid(hyper: Any, noises: tuple[str, ...]) -> list[dict[str, Any]]:
    """Each objective over the settings that it has."""
    bounded = hyper.product(
        hyper.sweep("objective", ["pb_quad", "pb_lambda"]),
        hyper.sweep("train.p_min", [1e-2, 1e-3, 1e-4, 1e-5, 1e-8, 1e-16]),
    )
    bbb = hyper.product(
        hyper.sweep("objective", ["bbb"]), hyper.sweep("train.eta", [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1])
    )
    stochastic = hyper.product(
        hyper.chainit(bounded, bbb), hyper.sweep("noise", noises), hyper.sweep("prior.scale", PRIOR_SCALES)
    )
    return hyper.product(
        hyper.chainit(stochastic, hyper.sweep("objective", ["sgd"])),
        hyper.sweep("train.learning_rate", [1e-3, 5e-3, 1e-2]),
        hyper.sweep("train.momentum", [0.95, 0.99]),
    )


def table_config(size: str, cpu_steps: int, overnight_steps: int = 100_000) -> ConfigDict:
    """The paper's protocol; or, where steps are few, the settings of `mnist`, which get further in them."""
    config = protocol(steps=1_000_000) if size == "paper" else mnist.get_config()
    if size == "overnight":
        config = as_released(protocol(overnight_steps))
        # From the paper's weights and the released p_min, pb_quad stalls at a prior that stays fixed.
        short = mnist.get_config()
        config.model.init_gain, config.train.p_min = short.model.init_gain, short.train.p_min
    config.train.steps = _sizes.by_size(
        size, smoke=0, cpu=cpu_steps, overnight=overnight_steps, paper=config.train.steps
    )
    if size == "cpu":
        config.runtime.log_every = cpu_steps // 10
    if size == "smoke":
        _sizes.shrink(config)
    config.sweep.keep_weights = "best"
    return config


def learnt_prior(hyper: Any, size: str) -> list[dict[str, Any]]:
    """The paper has no such runs. They show what its figures take when the certificate must hold."""
    settings = {
        "objective": "pb_quad",
        "prior.fraction": 0.5,
        "model.init_gain": 1.0,
        "train.learning_rate": 0.005,
        "train.steps": _sizes.by_size(size, smoke=40, cpu=1000, overnight=10_000, paper=30_000),
    }
    scales: tuple[float, ...] = _sizes.by_size(
        size, smoke=(0.01,), cpu=(0.005, 0.02), overnight=(0.005, 0.02), paper=PRIOR_SCALES
    )
    return hyper.product([settings], hyper.sweep("prior.scale", scales))
