"""Measures speed and memory. Run it on a quiet machine; docs/results/figures.md explains each figure.

python scripts/benchmark.py [--only=commands,functions] [--peer_python=PYTHON_WITH_TORCH]
"""

import functools
import itertools
import os
from collections.abc import Callable

import jax
from absl import app, flags, logging
from benchmark_gp import gp_kernel, gp_marginal
from benchmark_interfaces import commands, functions, quickstart_again
from benchmark_sweeps import sweep_mnist, sweep_uci
from benchmark_tables import tables_large, tables_rare, tables_uci
from benchmark_training import certificate, cnn_step, memory, mlp_step, resnet_step

from pacbayes_jax._base.allocator import keep_scratch_memory
from pacbayes_jax._base.errors import InputError

_NAMED = (
    commands,
    functions,
    quickstart_again,
    mlp_step,
    cnn_step,
    resnet_step,
    memory,
    sweep_uci,
    sweep_mnist,
)
SECTIONS: dict[str, Callable[[], None]] = {
    each.__name__: each for each in (*_NAMED, tables_uci, tables_rare, tables_large, gp_kernel, gp_marginal)
} | {
    f"certify_{noise}_{model}": functools.wraps(certificate)(functools.partial(certificate, model, noise))
    for noise, model in itertools.product(("gaussian", "laplace"), ("mlp", "cnn"))
}
ONLY = flags.DEFINE_list("only", list(SECTIONS), "The sections to run.")
flags.register_validator(ONLY, lambda names: set(names) <= set(SECTIONS), f"sections: {', '.join(SECTIONS)}")


def main(_: list[str]) -> None:
    keep_scratch_memory()  # As `pacbayes train` does, before JAX starts its threads.
    logging.set_verbosity(logging.WARNING)
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {os.cpu_count()} cores")
    try:
        for name in ONLY.value:
            print(f"{name}: {SECTIONS[name].__doc__}", flush=True)
            SECTIONS[name]()
    except InputError as error:
        raise app.UsageError(str(error), exitcode=2) from error


if __name__ == "__main__":
    app.run(main)
