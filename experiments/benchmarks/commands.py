"""The real command, timed from outside. Needs the `benchmark` extra.

    python experiments/benchmarks/commands.py

The quickstart is run with an empty cache, again into a new folder, and again with nothing to do.
LeNet's rate is from a long run minus a short one, beside an eager PyTorch loop.
"""

import functools
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import machine
import numpy as np
import torch
import torch_nets
from machine import timed

from depthjax import architecture, host

QUICKSTART = Path(__file__).parents[2] / "configs" / "quickstart.toml"
SEEDS, SHORT, LONG, ROUNDS = 2, 10, 410, 2


def run(scratch: str, config: Path, out: str, *more: str) -> float:
    command = [sys.executable, "-m", "depthjax", "run", config, "--out", Path(scratch, out), *more]
    env = os.environ | {"DEPTHJAX_CACHE": str(Path(scratch, "cache"))}
    return timed(lambda: subprocess.run(command, env=env, check=True, capture_output=True))


def short_jobs(scratch: str) -> dict[str, float]:
    folders = {"cold": "first", "warm": "second", "nothing_to_do": "second"}
    return {name: round(run(scratch, QUICKSTART, out), 1) for name, out in folders.items()}


def lenet(scratch: str) -> dict[str, Any]:
    images = np.random.default_rng(0).integers(256, size=(2000, 28, 28, 1), dtype=np.uint8)
    labels, config = np.arange(len(images)) % 10, Path(scratch, "lenet.toml")
    np.savez(Path(scratch, "noise.npz"), x=images, y=labels)
    config.write_text(f'seeds = {SEEDS}\ndata.source = "noise.npz"\nmodel.name = "lenet"\n')

    def ours(steps: int, name: object) -> float:
        return run(scratch, config, f"{name}-{steps}", "--no-report", f"--set=train.steps={steps}")

    data = torch.from_numpy(images) / 255, torch.from_numpy(labels)
    network = architecture.lenet(images.shape[1:], 10)
    theirs = torch_nets.trainer(network, SEEDS, data, 64, batched=False, compiled=False)
    ours(SHORT, "compiling")
    theirs(2)
    rounds = [
        (ours(LONG, n) - ours(SHORT, n), 2 * timed(functools.partial(theirs, (LONG - SHORT) // 2)))
        for n in range(ROUNDS)
    ]
    our_time, their_time = (statistics.median(column) for column in zip(*rounds, strict=True))
    return {
        "depthjax": round(SEEDS * (LONG - SHORT) / our_time, 1),
        "pytorch": round(SEEDS * (LONG - SHORT) / their_time, 1),
        "ratio": round(their_time / our_time, 2),
        "ratio_of_each_round": [round(other / own, 2) for own, other in rounds],
    }


if __name__ == "__main__":
    host.keep_freed_memory()  # as the command does
    torch.set_num_threads(host.cores())
    with tempfile.TemporaryDirectory() as folder:
        found = {"quickstart_seconds": short_jobs(folder), "lenet": lenet(folder)}
    machine.save("commands", {"machine": machine.describe("torch"), **found})
