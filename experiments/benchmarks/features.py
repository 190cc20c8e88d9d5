"""Frozen features: their speed beside PyTorch, and what 2,000 CIFAR-10 images give.

    python experiments/benchmarks/features.py [OUT]

It needs `torch` and `transformers`. Both libraries get the same weights and the same images as
bytes. PyTorch runs eagerly, at two batch sizes: ResNet-18 channels-last with batch norm folded in,
and DINOv2 as `transformers` has it. They take turns on one core, and each one's best round counts,
in CPU time.
"""

import functools
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import numpy as np
import torch
import transformers
from torch.nn import functional

import depthjax
from depthjax import host
from depthjax.architecture.layers import Activation, Conv, GlobalPool, Pool
from depthjax.architecture.shapes import Placed
from depthjax.nn import pretrained
from depthjax.nn.pretrained import resnet18

ROUNDS, EXAMPLES = 5, 2000
BATCHES = {"resnet18": (16, 64), "dinov2": (2, 16)}  # the larger is also the number of images

Network = Callable[[torch.Tensor], torch.Tensor]


def nchw(array: Any, *axes: int) -> torch.Tensor:
    tensor = torch.tensor(np.asarray(array)).permute(*axes)
    return tensor.contiguous(memory_format=torch.channels_last)


def torch_resnet18(backbone: pretrained.Backbone) -> Network:
    weights = {
        name: (nchw(layer["kernel"], 3, 2, 0, 1), torch.tensor(np.asarray(layer["bias"])))
        for name, layer in backbone.weights.items()
    }
    network = resnet18.describe(backbone.network.side, backbone.network.side)

    def step(placed: Placed, x: torch.Tensor) -> torch.Tensor:
        match layer := placed.layer:
            case Conv():
                return functional.conv2d(x, *weights[placed.name], layer.stride, layer.padding)
            case Activation():
                return x.relu_()
            case Pool():
                return functional.max_pool2d(x, layer.size, layer.stride, layer.padding)
            case GlobalPool():
                return x.mean((2, 3))
        return x

    return lambda x: network.walk(x, step, lambda _, a, b: a + b)


def torch_dinov2(backbone: pretrained.Backbone) -> Network:
    model = transformers.Dinov2Model.from_pretrained(backbone.network.repository).eval()
    return lambda x: model(x).pooler_output


@torch.inference_mode()
def in_pytorch(network: Network, batch: int, images: np.ndarray) -> np.ndarray:
    mean, deviation = (nchw(x, 0, 3, 1, 2) for x in (pretrained.MEAN, pretrained.DEVIATION))
    batches = nchw(images, 0, 3, 1, 2).split(batch)
    return torch.cat([network((x / 255 - mean) / deviation) for x in batches]).numpy()


def speed(name: str) -> dict[str, Any]:
    backbone = pretrained.load(name)
    sample = {"max_examples": max(BATCHES[name]), "image_size": backbone.network.side}
    images = depthjax.data.load("cifar10", **sample).train.images
    network = {"resnet18": torch_resnet18, "dinov2": torch_dinov2}[name](backbone)
    ways: dict[str, Callable[[np.ndarray], np.ndarray]] = {"depthjax": backbone}
    ways |= {f"pytorch_{n}": functools.partial(in_pytorch, network, n) for n in BATCHES[name]}
    ours, theirs, _ = (way(images).reshape(len(images), -1) for way in ways.values())
    rates: dict[str, list[float]] = {title: [] for title in ways}
    for _ in range(ROUNDS):
        for title, way in ways.items():
            started = time.process_time()
            way(images)
            rates[title].append(round(len(images) / (time.process_time() - started), 1))
    return {
        "side": backbone.network.side,
        "images_a_second": rates,
        "largest_difference": float(np.abs(ours - theirs).max()),
    }


def errors(name: str, out: Path) -> list[float]:
    """Return the test errors of logistic regression, with every training key at its default."""
    data = {"source": "cifar10", "max_examples": EXAMPLES, "features": name}
    config = {"seeds": 3, "data": data, "model": {"name": "mlp", "depth": 1}}
    return depthjax.run(config, out / name, report=False).test_error.tolist()


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    host.keep_freed_memory()
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/features")
    found = {name: speed(name) | {"test_errors": errors(name, folder)} for name in BATCHES}
    machine.save("features", {"machine": machine.describe("torch", "transformers")} | found)
