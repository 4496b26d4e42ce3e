"""Times a training step, a certificate and the search among draws, on the networks of the papers."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import optax
from absl import flags
from benchmark_timing import command_cost, compare, seconds_for

from pacbayes_jax._methods.pac_bayes import protocol
from pacbayes_jax._runs.config.fields import Fields, completed, flattened
from pacbayes_jax._runs.config.spec import Spec
from pacbayes_jax.certificates import certify
from pacbayes_jax.certificates._distributions import Weights
from pacbayes_jax.certificates._network import Examples, outputs_of
from pacbayes_jax.configs import cifar10_pixels, mnist
from pacbayes_jax.models import _bfloat16
from pacbayes_jax.training import _recipe
from pacbayes_jax.training._driver import Stage
from pacbayes_jax.training._noise import noise_pool

PEER_PYTHON = flags.DEFINE_string("peer_python", sys.executable, "A Python that has torch.")
HIDDEN = {"mlp": (600, 600, 600), "cnn": (128,)}
ROUNDS = 15


def mnist_stage(model: str, noise: str, steps: int = 10_000) -> Stage:
    given: Fields = {"model.name": model, "model.hidden": HIDDEN[model], "noise": noise, "train.steps": steps}
    problem = Spec(completed(flattened(mnist.get_config().to_dict()) | given)).problem()
    return protocol.main_stage(problem, protocol.initial_weights(problem), protocol.main_data(problem))


def stepping(stage: Stage, steps: int) -> Callable[[], Any]:
    """Returns a function that takes so many more steps, and returns the state."""
    run, pool = jax.device_put(stage.run), noise_pool(stage.run.prior)
    states = [_recipe.initial_state(stage.recipe, run)]

    def advance() -> Any:
        states.append(_recipe.advance(stage.recipe, run, states.pop(), stage.data, pool, steps))
        return states[0]

    return advance


def plain_logits(weights: Weights, x: jax.Array) -> jax.Array:
    """The MLP in stock JAX, with nothing of ours in it."""
    x = x.reshape(len(x), -1)
    for index in range(len(weights) // 2):
        x = (jax.nn.relu(x) if index else x) @ weights[f"layers/{index}/kernel"] + weights[
            f"layers/{index}/bias"
        ]
    return x


@contextlib.contextmanager
def peer(model: str, steps: int) -> Iterator[Callable[[], Any]]:
    """PyTorch waits in a process of its own, so that its rounds can alternate with ours."""
    command = [PEER_PYTHON.value, str(Path(__file__).with_name("benchmark_peer.py")), model]
    process: Any
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def take_steps() -> None:
            print(steps, file=process.stdin, flush=True)
            if not process.stdout.readline():
                raise RuntimeError("PyTorch stopped. Name a Python that has it, as --peer_python.")

        yield take_steps


def mlp_step() -> None:
    """A step of pb_quad on 256 images for the 3 x 600 network, against its plain gradient."""
    stages = {noise: mnist_stage("mlp", noise) for noise in ("gaussian", "laplace")}

    @jax.jit
    @jax.grad
    def gradient(weights: Weights, batch: Examples) -> jax.Array:
        return optax.softmax_cross_entropy_with_integer_labels(plain_logits(weights, batch.x), batch.y).mean()

    stage = stages["gaussian"]
    arguments = jax.device_put((stage.run.prior.loc, stage.data.take(jax.numpy.arange(256))))
    plain = {
        "plain gradient": lambda: [jax.block_until_ready(gradient(*arguments)) and None for _ in range(25)]
    }
    with peer("mlp", 25) as pytorch:
        ours = {noise: stepping(stage, 25) for noise, stage in stages.items()}
        compare(plain | ours | {"PyTorch, gaussian": pytorch}, ROUNDS, 25)


def cnn_step() -> None:
    """The same step for the CNN, against PyTorch's."""
    with peer("cnn", 3) as pytorch:
        compare({"PyTorch": pytorch, "ours": stepping(mnist_stage("cnn", "gaussian"), 3)}, ROUNDS, 3)


def resnet_step() -> None:
    """A plain step of the ResNet on 64 images, against PyTorch's fastest. Only ours augments them."""
    config = completed(flattened(cifar10_pixels.get_config().to_dict()) | {"data.train_size": 5000})
    problem = Spec(config).problem()
    ours = stepping(protocol.centre_stage(problem, protocol.centre_data(problem)), 3)
    with peer("resnet_bfloat16" if _bfloat16.is_faster_here() else "resnet", 3) as pytorch:
        compare({"PyTorch": pytorch, "ours": ours}, ROUNDS, 3)


def certificate(model: str, noise: str) -> None:
    """The certificate of a briefly trained posterior, with its compilation, in plain passes over the data."""
    stage = mnist_stage(model, noise, steps={"mlp": 1500, "cnn": 300}[model])
    network, prior, state = stage.recipe.network, stage.run.prior, stepping(stage, stage.steps)()
    posterior = jax.block_until_ready(_recipe.distributions_of(stage.recipe.learner, state, prior)[0])
    plain = min(
        seconds_for(functools.partial(outputs_of, network, prior.loc, stage.data.x)) for _ in range(3)
    )
    found = []
    seconds = seconds_for(
        lambda: found.append(certify(jax.random.key(0), network, posterior, prior, *stage.data))
    )
    error, limit = found[0].empirical_risk, found[0].empirical_risk_upper
    print(f"  {seconds:.1f} s, or {seconds / plain:.0f} passes; {error:.4f} has the limit {limit:.4f}")


def memory() -> None:
    """The peak memory of `pacbayes train --config=mnist`, at a tenth of its steps and at all of them."""
    for steps in (mnist.get_config().train.steps // share for share in (10, 1)):
        seconds, gigabytes = command_cost(["train", "--config=mnist"], {"train.steps": steps})
        print(f"  {steps:,} steps: {gigabytes:.2f} GB, {seconds:.0f} s", flush=True)
