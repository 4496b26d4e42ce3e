"""The PyTorch side of benchmark.py: `benchmark_peer.py mlp|cnn|resnet|resnet_bfloat16`. It needs no JAX.

For each line of its input it takes that many steps, and then prints a line.
"""

import itertools
import math
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

SCALE, P_MIN, N, DELTA = 0.03, 1e-4, 50_000, 0.025
RHO = math.log(math.expm1(SCALE))  # Scales are softplus(rho), as in the published PyTorch code.

Peer = tuple[Any, Callable[[], Any]]  # An optimiser, and the objective on one batch.


def dense(*widths: int) -> list[Any]:
    pairs = ([nn.Linear(a, b), nn.ReLU()] for a, b in itertools.pairwise(widths))
    return [nn.Flatten(), *itertools.chain(*pairs)][:-1]


def pb_quad(model: Any) -> Peer:
    x, y = torch.rand(256, 1, 28, 28), torch.randint(10, (256,))
    loc = dict(model.named_parameters())
    centre = {name: tensor.detach().clone() for name, tensor in loc.items()}
    rho = {name: torch.full_like(tensor, RHO, requires_grad=True) for name, tensor in centre.items()}

    def objective() -> Any:
        weights, kl = {}, 0
        for name in loc:
            scale = nn.functional.softplus(rho[name])
            weights[name] = loc[name] + scale * torch.randn_like(scale)
            spread = (scale**2 + (loc[name] - centre[name]) ** 2) / SCALE**2
            kl += (spread - 1 - 2 * torch.log(scale / SCALE)).sum() / 2
        log_p = torch.func.functional_call(model, weights, (x,)).log_softmax(dim=1).clamp(min=math.log(P_MIN))
        loss = nn.functional.nll_loss(log_p, y) / -math.log(P_MIN)
        half_complexity: Any = (kl + math.log(2 * math.sqrt(N) / DELTA)) / (2 * N)
        return ((loss + half_complexity).sqrt() + half_complexity.sqrt()) ** 2

    return torch.optim.SGD([*loc.values(), *rho.values()], lr=0.005, momentum=0.95), objective


def resnet(in_bfloat16: bool) -> Peer:
    def block(inputs: int, outputs: int) -> Any:
        pool = nn.MaxPool2d(2) if inputs != outputs else nn.Identity()
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return nn.Sequential(convolution, pool, nn.BatchNorm2d(outputs), nn.SiLU())

    widths = (3, 64, 64, 64, 128, 128, 128, 256, 256, 256)
    layers = nn.ModuleList([*itertools.starmap(block, itertools.pairwise(widths)), nn.Linear(256, 10)])
    layers.to(memory_format=torch.channels_last)
    images, y = torch.rand(64, 3, 32, 32).to(memory_format=torch.channels_last), torch.randint(10, (64,))

    @torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16)
    def objective() -> Any:
        x = images
        for first in (0, 3, 6):
            x = layers[first](x)
            x = x + layers[first + 2](layers[first + 1](x))
        return nn.functional.cross_entropy(layers[9](x.amax(dim=(2, 3)) / 4), y)

    return torch.optim.AdamW(layers.parameters(), fused=True), objective


def peer(name: str) -> Peer:
    if name == "mlp":
        return pb_quad(nn.Sequential(*dense(784, 600, 600, 600, 10)))
    if name == "cnn":
        convolutions = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
        return pb_quad(nn.Sequential(*convolutions, *dense(9216, 128, 10)))
    return resnet(in_bfloat16=name == "resnet_bfloat16")


if __name__ == "__main__":
    optimizer, objective = peer(sys.argv[1])
    for line in sys.stdin:
        for _ in range(int(line)):
            optimizer.zero_grad()
            objective().backward()
            optimizer.step()
        print(flush=True)
