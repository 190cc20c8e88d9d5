"""Seed-steps a second, of `depthjax run` beside PyTorch. Needs the `benchmark` extra.

    python experiments/benchmarks/speed.py [--seeds N] [NETWORK ...]

Both train the same network on the same random data, in memory, with SGD, momentum and weight
decay. PyTorch's four forms are tried, and its best then alternates with depthjax. depthjax's time
is all of `execute`, so it also pays for initialising, measuring and storing every run.
The results replace those of the same networks in speed.json.
"""

import argparse
import itertools
import math
import statistics
import tempfile
from typing import Any

import jax
import machine
import numpy as np
import torch
import torch_nets
from machine import timed

from depthjax import host
from depthjax.architecture import Architecture
from depthjax.config.loading import read_config
from depthjax.experiment.plan import resolve
from depthjax.experiment.runner import Executor
from depthjax.store.folder import RunFolder

# The model, its input, classes, batch size, seeds, and steps in one timing.
NETWORKS: dict[str, tuple[dict[str, Any], tuple[int, ...], int, int, int, int]] = {
    "mlp": ({"name": "mlp", "depth": 4, "units": 384}, (28, 28, 1), 10, 64, 10, 1000),
    "lenet": ({"name": "lenet"}, (28, 28, 1), 10, 64, 4, 150),
    "cifar10_quick": ({"name": "cifar10_quick"}, (32, 32, 3), 10, 100, 4, 30),
    "cifar10_full": ({"name": "cifar10_full"}, (32, 32, 3), 10, 100, 4, 30),
    "lcn": ({"name": "lcn", "depth": 3, "width": 0.125}, (64, 64, 1), 2, 32, 4, 150),
    "lcn_full": ({"name": "lcn", "depth": 3}, (64, 64, 1), 2, 32, 2, 60),
    "resnet": ({"name": "resnet", "depth": 20}, (32, 32, 3), 10, 128, 2, 12),
}
ROUNDS = 3


def device() -> str:
    return "cuda" if jax.default_backend() == "gpu" else "cpu"


def matmul_rate() -> float:
    """Operations a second in a large float32 product, by the faster library."""
    ours, theirs = jax.numpy.ones((2048, 2048)), torch.ones(2048, 2048, device=device())
    products = (lambda: (ours @ ours).block_until_ready(), lambda: (theirs @ theirs)[0, 0].item())
    return 2 * 2048**3 / min(timed(product) for product in products for _ in range(5))


def forward_operations(architecture: Architecture) -> list[int]:
    """Count each weighted layer's operations on one example, with direct convolutions."""
    return [
        2 * math.prod(placed.parameters["kernel"]) * math.prod(placed.output[:-1])
        for placed in architecture.weighted
    ]


def operations(architecture: Architecture, batch: int) -> int:
    """Count the operations of a training step. The first layer needs no gradient of its input."""
    each = forward_operations(architecture)
    return batch * (3 * sum(each) - each[0])


def compare(name: str, seeds: int | None, peak: float) -> dict[str, Any]:
    model, shape, classes, batch, usual_seeds, steps = NETWORKS[name]
    seeds, steps = seeds or usual_seeds, steps * (20 if device() == "cuda" else 1)
    examples = steps * batch // 15  # measuring a finished run takes one more pass
    images = np.random.default_rng(0).random((examples, *shape), np.float32)
    labels = np.arange(examples) % classes
    rule = {"optimizer": "sgd", "learning_rate": 1e-3, "weight_decay": 5e-4, "schedule": "constant"}
    config = {
        "seeds": seeds,
        "data": {"source": (images, labels), "preprocess": [], "augment": []},
        "model": model | {"scale": 1.0},
        "train": rule | {"steps": steps, "batch_size": batch},
    }
    plan = resolve(read_config(config))
    architecture = plan.jobs[0].bundle.architecture

    def ours() -> None:
        with tempfile.TemporaryDirectory() as scratch:
            store = RunFolder(scratch).runs
            Executor(store, plan.config.setup.compute).execute(plan.jobs, test=False)
            assert all(store.record(job.id).steps == steps for job in plan.jobs)

    data = torch.from_numpy(images).to(device()), torch.from_numpy(labels).to(device())
    forms, trainers, probe = {}, {}, max(3, steps // 15)
    for batched, compiled in itertools.product((False, True), repeat=2):
        form = f"{'vmap' if batched else 'loop'}, {'compiled' if compiled else 'eager'}"
        torch.compiler.reset()
        train = torch_nets.trainer(
            architecture, seeds, data, batch, batched=batched, compiled=compiled
        )
        try:
            warm_up = timed(lambda train=train: train(2))
        except RuntimeError as error:
            forms[form] = {"rate": 0, "failed": str(error).partition("\n")[0][:100]}
            continue
        seconds = min(timed(lambda train=train: train(probe)) for _ in range(2))
        forms[form] = {"rate": round(seeds * probe / seconds, 1), "warm_up": round(warm_up, 1)}
        trainers[form] = train
    best = max(forms, key=lambda form: forms[form]["rate"])
    trainers[best](2)
    cold = timed(ours)
    times = [(timed(ours), 2 * timed(lambda: trainers[best](steps // 2))) for _ in range(ROUNDS)]
    our_time, their_time = (statistics.median(column) for column in zip(*times, strict=True))
    rate = seeds * steps / our_time
    return {
        "seeds": seeds,
        "depthjax": round(rate, 1),
        "pytorch": round(seeds * steps / their_time, 1),
        "pytorch_form": best,
        "ratio": round(their_time / our_time, 2),
        "ratio_of_each_round": [round(theirs / mine, 2) for mine, theirs in times],
        "compile_seconds": round(cold - our_time, 1),
        "matmul_gflops": round(peak / 1e9),
        "share_of_matmul_rate": round(rate * operations(architecture, batch) / peak, 2),
        "pytorch_forms": forms,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=list(NETWORKS))
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    host.console.quiet = True
    host.keep_freed_memory()  # as the command does; here it helps PyTorch too
    torch.set_num_threads(host.cores())
    peak = matmul_rate()
    found = machine.load("speed").get("networks", {})
    about = machine.describe("torch") | {"device": device()}
    for name in arguments.networks:
        found[name] = compare(name, arguments.seeds, peak)
        machine.save("speed", {"machine": about, "networks": found})
