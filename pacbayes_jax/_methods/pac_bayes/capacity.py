"""How runs share the devices: as many go side by side as fit in memory and gain from it."""

import logging
import math
import resource

import jax

from pacbayes_jax._base.machine import Machine
from pacbayes_jax._methods.pac_bayes.protocol import NetworkProblem
from pacbayes_jax.certificates import Network
from pacbayes_jax.certificates._network import example_like
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._grid import Layout
from pacbayes_jax.training._kronecker import sides_of
from pacbayes_jax.training._recipe import loops_badly

_log = logging.getLogger(__name__)

_MOST_RUNS_PER_DEVICE = 128
_LEAST_SHARE = 2**22  # Activations a step. With fewer, a device would mostly wait for the others' gradients.
_LAYER_PRIMITIVES = ("add",)  # In our own networks, a layer's output is where its bias is added.
_USABLE = 0.5  # Of the memory; the rest is for the data, the compiler and this estimate's error.
_CPU_CACHE_BYTES = 2**25  # Once a CPU's runs outgrow its cache, vmap only slows them.


def weight_bytes(network: Network) -> int:
    """Returns the size of one copy of the weights."""
    return 4 * sum(array.size for array in network.template.values())


def run_bytes(problem: NetworkProblem) -> int:
    """Estimates what training one run takes: its state, gradients and activations."""
    network, splits = problem.network, problem.splits
    examples = len(splits.prior.y) + len(splits.bound_set.y)
    batch = min(
        max(problem.method.train.batch_size, problem.method.prior.batch_size), network.micro_batch or examples
    )
    bases = 0
    if problem.method.posterior.form == "kronecker":
        bases = sum(
            side**2 for name in network.trainable for side in sides_of(network.template[name].shape) if side
        )
    return 16 * weight_bytes(network) + 4 * 8 * bases + 4 * 4 * batch * _activations(problem)


def layout_for(problem: NetworkProblem, runs: int, machine: Machine) -> Layout:
    """Makes equal chunks, so that a group is traced once and little is spent on padding."""
    needed, open_files = run_bytes(problem), resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = problem.settings.sweep.chunk_runs or machine.devices * _MOST_RUNS_PER_DEVICE
    most = min(most, int(_USABLE * machine.host_bytes / needed))
    if open_files != resource.RLIM_INFINITY:
        most = min(most, open_files // 3)  # Each run holds its lock open, and perhaps TensorBoard's file.
    devices = max(1, min(machine.devices, runs, most))
    room = _USABLE * machine.device_bytes
    if machine.is_cpu and not problem.settings.sweep.chunk_runs:
        room = (
            0 if problem.network.micro_batch or loops_badly(problem.network) else min(room, _CPU_CACHE_BYTES)
        )
    per_device = max(1, min(_MOST_RUNS_PER_DEVICE, int(room / needed), most // devices))
    chunks = math.ceil(runs / (devices * per_device))
    return Layout(devices, math.ceil(runs / (devices * chunks)))


def batch_devices(problem: NetworkProblem, stage: Stage) -> int:
    """Counts the devices that share the batch of a run that is alone. They must divide it evenly."""
    most, batch = jax.local_device_count(), stage.recipe.batch_size
    if most == 1 or problem.network.micro_batch or loops_badly(problem.network):
        return 1
    most = min(most, problem.settings.runtime.batch_devices or batch * _activations(problem) // _LEAST_SHARE)
    if (devices := max((count for count in range(1, most + 1) if batch % count == 0), default=1)) > 1:
        _log.info("%d devices share each batch of %s", devices, stage.name)
    return devices


def _activations(problem: NetworkProblem) -> int:
    """Counts the numbers that one example gives rise to."""
    network, example = problem.network, example_like(problem.splits.bound_set.x)
    one = jax.ShapeDtypeStruct((1, *example.shape), example.dtype)
    steps = jax.make_jaxpr(lambda *each: network.apply(*each))(network.template, one).eqns
    layers = [each for each in steps if each.primitive.name in _LAYER_PRIMITIVES or not network.layers]
    return one.size + sum(getattr(output.aval, "size", 0) for each in layers for output in each.outvars)
