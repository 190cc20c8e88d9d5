"""Frozen ResNet-18 features: their speed beside PyTorch, and what 2,000 CIFAR-10 images give.

    python experiments/benchmarks/features.py [OUT]

Both libraries get the same weights, with batch norm folded in, and the same images as bytes.
PyTorch runs eagerly and channels-last, at two batch sizes. They take turns on one core, and each
one's best round counts, in CPU time.
"""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import machine
import numpy as np
import torch
from speed import forward_operations, matmul_rate
from torch.nn import functional

import depthjax
from depthjax import host
from depthjax.architecture.layers import Activation, Conv, GlobalPool, Pool
from depthjax.architecture.shapes import Placed
from depthjax.nn import pretrained

SIDE, IMAGES, ROUNDS = 128, 64, 5
TRAINED, TESTED = 2000, 1000


def in_pytorch(backbone: pretrained.Backbone, batch: int) -> Callable[[np.ndarray], np.ndarray]:
    def nchw(array: Any, *axes: int) -> torch.Tensor:
        tensor = torch.tensor(np.asarray(array)).permute(*axes)
        return tensor.contiguous(memory_format=torch.channels_last)

    weights = {
        name: (nchw(layer["kernel"], 3, 2, 0, 1), torch.tensor(np.asarray(layer["bias"])))
        for name, layer in backbone.weights.items()
    }
    mean, deviation = (nchw(x, 0, 3, 1, 2) for x in (pretrained.MEAN, pretrained.DEVIATION))
    network = pretrained.resnet18(SIDE, SIDE)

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

    @torch.inference_mode()
    def features(images: np.ndarray) -> np.ndarray:
        batches = ((x / 255 - mean) / deviation for x in nchw(images, 0, 3, 1, 2).split(batch))
        return torch.cat([network.walk(x, step, lambda _, a, b: a + b) for x in batches]).numpy()

    return features


def speed(images: np.ndarray) -> dict[str, Any]:
    backbone = pretrained.load()
    ways = {"depthjax": backbone} | {f"pytorch_{n}": in_pytorch(backbone, n) for n in (16, 64)}
    ours, theirs, _ = (way(images).reshape(len(images), -1) for way in ways.values())
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for _ in range(ROUNDS):
        for name, way in ways.items():
            started = time.process_time()
            way(images)
            rates[name].append(round(len(images) / (time.process_time() - started), 1))
    peak, each = matmul_rate(), sum(forward_operations(pretrained.resnet18(SIDE, SIDE))[:-1])
    return {
        "images_a_second": rates,
        "matmul_gflops": round(peak / 1e9),
        "share_of_matmul_rate": round(max(rates["depthjax"]) * each / peak, 2),
        "largest_difference": float(np.abs(ours - theirs).max()),
    }


def errors(source: Path, out: Path) -> list[float]:
    """Of logistic regression, with every training key at its default."""
    data, model = {"source": source, "features": "resnet18"}, {"name": "mlp", "depth": 1}
    config = {"seeds": 3, "data": data, "model": model}
    return depthjax.run(config, out, report=False).test_error.tolist()


if __name__ == "__main__":
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    torch.set_num_threads(1)
    host.keep_freed_memory()
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/features")
    folder.mkdir(parents=True, exist_ok=True)
    cifar = depthjax.data.load("cifar10")
    train, test = cifar.train.take(slice(TRAINED)), cifar.test.take(slice(TESTED))
    arrays = {"x_train": train.images, "y_train": train.labels}
    np.savez(folder / "cifar10.npz", **arrays, x_test=test.images, y_test=test.labels)
    first = train.take(slice(IMAGES))
    enlarged = depthjax.data.load((first.images, first.labels), image_size=SIDE).train.images
    found = speed(enlarged) | {"test_errors": errors(folder / "cifar10.npz", folder)}
    machine.save("features", {"machine": machine.describe("torch"), "side": SIDE} | found)
