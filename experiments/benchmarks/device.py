"""`depthjax check`, with PyTorch beside it on the same device. Needs the `benchmark` extra.

    python experiments/benchmarks/device.py

It downloads nothing. PyTorch is eager, so that it takes minutes: a loop over seeds, whose rate does
not depend on their count, and `torch.func.vmap` at each width.
"""

import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave PyTorch some of the card

import jax
import machine
import torch
import torch_nets
from machine import timed

from depthjax import host
from depthjax.commands import check

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"
SECONDS = 2


def pytorch(seeds: int, *, batched: bool) -> float | None:
    """Seed-steps a second, or None if they do not fit."""
    inputs, labels = check.digits(28)
    data = torch.tensor(inputs, device=DEVICE), torch.tensor(labels, device=DEVICE).long()
    network = check.TIMED(inputs.shape[1:], 10)
    try:
        train = torch_nets.trainer(
            network, seeds, data, check.BATCH, batched=batched, compiled=False
        )
        train(3)
        steps = max(3, round(SECONDS * 3 / timed(lambda: train(3))))
        return round(seeds * steps / timed(lambda: train(steps)), 1)
    except torch.OutOfMemoryError:
        return None


if __name__ == "__main__":
    if DEVICE == "cuda" and not torch.cuda.is_available():
        raise SystemExit("JAX sees a GPU, but this PyTorch does not. Install its CUDA build.")
    host.keep_freed_memory()
    torch.set_num_threads(host.cores())
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = False  # float32, as on our side
    found, loop = check.check(60 if DEVICE == "cpu" else 180), pytorch(1, batched=False)
    for row in found["speeds"]:
        row["pytorch_loop"], row["pytorch_vmap"] = loop, pytorch(row["seeds"], batched=True)
        row["ratio_to_loop"] = loop and round(row["seed_steps_a_second"] / loop, 2)
    about = machine.describe("torch") | {"pytorch_device": DEVICE}
    machine.save(f"device_{jax.default_backend()}", {"machine": about, **found})
