"""How many runs go side by side: as many as fit in memory and gain from it."""

import math

import jax

from pacbayes_jax._experiment.config.fields import Fields
from pacbayes_jax._experiment.devices import Machine
from pacbayes_jax._experiment.methods.weights.inputs import Inputs
from pacbayes_jax.certificates import Network
from pacbayes_jax.models._users import example_like
from pacbayes_jax.training._grid import Layout
from pacbayes_jax.training._recipe import loops_badly

_MOST_RUNS = 128  # Each holds a file open, for its lock.
_LAYER_PRIMITIVES = ("add",)  # In our own networks, a layer's output is where its bias is added.
_USABLE = 0.5  # Of the memory; the rest is for the data, the compiler and this estimate's error.
_CPU_CACHE_BYTES = 2**25  # Once a CPU's runs outgrow its cache, vmap only slows them.


def weight_bytes(network: Network) -> int:
    """Returns the size of one copy of the weights."""
    return 4 * sum(array.size for array in network.template.values())


def run_bytes(config: Fields, inputs: Inputs) -> int:
    """Estimates what training one run takes: its state, gradients and activations."""
    network, splits = inputs.network, inputs.splits
    example = example_like(splits.bound_set.x)
    one = jax.ShapeDtypeStruct((1, *example.shape), example.dtype)
    steps = jax.make_jaxpr(lambda *each: network.apply(*each))(network.template, one).eqns
    layers = [each for each in steps if each.primitive.name in _LAYER_PRIMITIVES or not network.layers]
    sizes = [one.size, *(getattr(output.aval, "size", 0) for each in layers for output in each.outvars)]
    examples = len(splits.prior.y) + len(splits.bound_set.y)
    batch = min(max(config["train.batch_size"], config["prior.batch_size"]), network.micro_batch or examples)
    return 16 * weight_bytes(network) + 4 * 4 * batch * sum(sizes)


def layout_for(config: Fields, inputs: Inputs, runs: int, machine: Machine) -> Layout:
    """Makes equal chunks, so that a group is traced once and little is spent on padding."""
    needed = run_bytes(config, inputs)
    most = min(
        _MOST_RUNS, config["sweep.chunk_runs"] or _MOST_RUNS, int(_USABLE * machine.host_bytes / needed)
    )
    devices = max(1, min(machine.devices, runs, most))
    room = _USABLE * machine.device_bytes
    if machine.is_cpu and not config["sweep.chunk_runs"]:
        room = 0 if inputs.network.micro_batch or loops_badly(inputs.network) else min(room, _CPU_CACHE_BYTES)
    per_device = max(1, min(int(room / needed), most // devices))
    chunks = math.ceil(runs / (devices * per_device))
    return Layout(devices, math.ceil(runs / (devices * chunks)))
