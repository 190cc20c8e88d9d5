"""The networks that `speed.py` times, and their training loops, in PyTorch."""

import copy
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from depthjax import architecture as arch
from depthjax.architecture.shapes import Placed

Trainer = Callable[[int], None]  # takes that many steps of every seed


class Gain(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.gain = nn.Parameter(torch.ones(1, features, 1, 1))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.gain * torch.tanh(x)


class ContrastNorm(nn.Module):
    """A channel mean and a separable blur as two small products, as in depthjax."""

    def __init__(self, window: int, side: int) -> None:
        super().__init__()
        offsets = (torch.arange(side)[:, None] - torch.arange(side)).abs()
        weights = torch.exp(-0.5 * (4 * offsets / window) ** 2) * (offsets <= window // 2)
        self.register_buffer("blur", weights / weights.sum(1, keepdim=True))

    def local_mean(self, x: torch.Tensor) -> torch.Tensor:
        return self.blur @ x.mean(1, keepdim=True) @ self.blur.T

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - self.local_mean(x)
        spread = self.local_mean(centred * centred).clamp(min=1e-8).sqrt()
        return centred / torch.maximum(spread, spread.mean((2, 3), keepdim=True))


class ResponseNorm(nn.Module):
    """Within each channel, with roots for the power 0.75, as in depthjax."""

    def __init__(self, layer: arch.LRN) -> None:
        super().__init__()
        self.size, self.alpha = layer.size, layer.alpha

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        scale = 1 + self.alpha * F.avg_pool2d(x * x, self.size, 1, self.size // 2)
        return x * (scale * scale.sqrt()).rsqrt()


class Mean(nn.Module):
    """`AdaptiveAvgPool2d` has no fast rule under `vmap`."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean((2, 3))


class Block(nn.Module):
    """A residual block. A shortcut without layers is the identity, or He's option A."""

    def __init__(self, placed: Placed) -> None:
        super().__init__()
        self.body, self.shortcut = sequence(placed.body), sequence(placed.shortcut)
        self.is_padded = not placed.shortcut and placed.input != placed.output
        self.stride, self.extra = placed.layer.step, placed.output[-1] - placed.input[-1]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        shortcut = self.shortcut(x)
        if self.is_padded:
            edges = (0, 0, 0, 0, self.extra // 2, self.extra - self.extra // 2)
            shortcut = F.pad(x[:, :, :: self.stride, :: self.stride], edges)
        return self.body(x) + shortcut


def network(architecture: arch.Architecture) -> nn.Module:
    return sequence(architecture.tree).to(memory_format=torch.channels_last)


def sequence(path: tuple[Placed, ...]) -> nn.Module:
    modules: list[nn.Module] = []
    for placed in path:
        match layer := placed.layer:
            case arch.Conv():
                sizes = placed.input[2], layer.features, layer.size, layer.stride, layer.padding
                modules.append(nn.Conv2d(*sizes, bias=layer.bias))
                modules += [Gain(layer.features)] if isinstance(layer, arch.FilterBank) else []
            case arch.Dense():
                modules += [nn.Flatten(), nn.Linear(*placed.parameters["kernel"])]
            case arch.Pool():
                kind = nn.MaxPool2d if layer.mode == "max" else nn.AvgPool2d
                modules.append(
                    kind(layer.size, layer.step, layer.padding, ceil_mode=layer.overhang)
                )
            case arch.GlobalPool():
                modules.append(Mean())
            case arch.BatchNorm():
                modules.append(nn.BatchNorm2d(placed.input[2], layer.epsilon, 1 - layer.momentum))
            case arch.Residual():
                modules.append(Block(placed))
            case arch.LCN():
                modules.append(ContrastNorm(layer.window, placed.input[0]))
            case arch.LRN(beta=0.75):
                modules.append(ResponseNorm(layer))
            case arch.Dropout():
                modules.append(nn.Dropout(layer.rate))
            case arch.Activation(name="relu"):
                modules.append(nn.ReLU())
            case _:
                raise ValueError(f"no PyTorch form of {layer}")
    return nn.Sequential(*modules)


def trainer(
    architecture: arch.Architecture,
    seeds: int,
    data: tuple[torch.Tensor, torch.Tensor],
    batch: int,
    *,
    batched: bool,
    compiled: bool,
) -> Trainer:
    """A loop over seeds, or `torch.func.vmap` over them; eager, or under `torch.compile`."""
    images, labels = data
    nets = [network(architecture).to(images.device) for _ in range(seeds)]
    skeleton = copy.deepcopy(nets[0])

    def loss(state: tuple[dict, dict], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(torch.func.functional_call(skeleton, state, x), y)

    def over_seeds(state: tuple[dict, dict], x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.func.vmap(loss, randomness="different")(state, x, y).sum()

    def alone(net: nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(net(x), y)

    params, buffers = torch.func.stack_module_state(nets)
    stacked = params, {name: value for name, value in buffers.items() if "blur" not in name}
    models = [(stacked, params.values())] if batched else [(n, n.parameters()) for n in nets]
    rules = [torch.optim.SGD(p, 1e-3, 0.9, weight_decay=5e-4, fused=True) for _, p in models]
    objective = over_seeds if batched else alone
    objective = torch.compile(objective) if compiled else objective
    shape = (seeds, batch) if batched else (batch,)

    def train(steps: int) -> None:
        for (model, _), rule in zip(models, rules, strict=True):
            for rows in torch.randint(len(labels), (steps, *shape), device=images.device):
                rule.zero_grad()
                objective(model, images[rows].movedim(-1, -3), labels[rows]).backward()
                rule.step()
        if images.is_cuda:
            torch.cuda.synchronize()

    return train
