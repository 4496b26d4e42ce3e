"""The PyTorch side of benchmark.py: `benchmark_peer.py mlp|cnn`. Needs no JAX.

Prints "ready", or why it cannot run. Then it answers each number of steps with the seconds that they took.
"""

import itertools
import math
import sys
import time
from collections.abc import Callable
from typing import Any

SCALE, P_MIN, N, DELTA, BATCH = 0.03, 1e-4, 50_000, 0.025, 256
RHO = math.log(math.expm1(SCALE))  # Scales are softplus(rho), as in the published PyTorch code.

# The trainable tensors, and a function from inputs to (logits, KL).
Peer = tuple[list[Any], Callable[[Any], tuple[Any, Any]]]


def plain_network(name: str) -> Any:
    from torch import nn

    def dense(*widths: int) -> list[Any]:
        pairs = ([nn.Linear(a, b), nn.ReLU()] for a, b in itertools.pairwise(widths))
        return [nn.Flatten(), *itertools.chain(*pairs)][:-1]

    if name == "mlp":
        return nn.Sequential(*dense(784, 600, 600, 600, 10))
    convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*convolutions, *dense(9216, 128, 10))


def pytorch(model: Any) -> Peer:
    import torch

    loc = dict(model.named_parameters())
    centre = {name: tensor.detach().clone() for name, tensor in loc.items()}
    rho = {name: torch.full_like(tensor, RHO, requires_grad=True) for name, tensor in centre.items()}

    def forward(x: Any) -> tuple[Any, Any]:
        weights, kl = {}, 0
        for name in loc:
            scale = torch.nn.functional.softplus(rho[name])
            weights[name] = loc[name] + scale * torch.randn_like(scale)
            spread = (scale**2 + (loc[name] - centre[name]) ** 2) / SCALE**2
            kl += (spread - 1 - 2 * torch.log(scale / SCALE)).sum() / 2
        return torch.func.functional_call(model, weights, (x,)), kl

    return [*loc.values(), *rho.values()], forward


def serve(parameters: list[Any], forward: Callable[[Any], tuple[Any, Any]]) -> None:
    import torch

    optimizer = torch.optim.SGD(parameters, lr=0.005, momentum=0.95)
    x, y = torch.rand(BATCH, 1, 28, 28), torch.randint(10, (BATCH,))
    print("ready", flush=True)
    for line in sys.stdin:
        started = time.perf_counter()
        for _ in range(int(line)):
            optimizer.zero_grad()
            logits, kl = forward(x)
            log_p = logits.log_softmax(dim=1).clamp(min=math.log(P_MIN))
            loss = torch.nn.functional.nll_loss(log_p, y) / -math.log(P_MIN)
            half_complexity = (kl + math.log(2 * math.sqrt(N) / DELTA)) / (2 * N)
            (((loss + half_complexity).sqrt() + half_complexity.sqrt()) ** 2).backward()
            optimizer.step()
        print(time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    try:
        peer = pytorch(plain_network(sys.argv[1]))
    except ImportError as error:
        print(error)
    else:
        serve(*peer)
