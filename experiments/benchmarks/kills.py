"""Kill a sweep at random moments, and check that it ends exactly as an undisturbed one does.

    python experiments/benchmarks/kills.py [KILLS]

Each attempt is killed a random time after it first writes something, so the kills land in
training, checkpointing, measuring and storing. A sweep that gets to its end is checked, and
another begins.
"""

import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import machine

CONFIG = """
seeds = 2
data.source = "digits"
model.name = "custom"
model.layers = [
    { type = "conv", features = 8, size = 3 },
    { type = "batch_norm" },
    { type = "relu" },
    { type = "max_pool", size = 2 },
    { type = "dropout", rate = 0.2 },
]
train = { steps = 4000, eval_every = 500 }
sweep."loss.penalty" = ["none", "margin"]
compute.checkpoint_seconds = 0
"""


def start(config: Path, out: Path) -> subprocess.Popen:
    command = [sys.executable, "-m", "depthjax", "run", config, "--out", out, "--no-report"]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def written(out: Path) -> set[Path]:
    return {*out.glob("runs/*/checkpoint-*"), *out.glob("runs/*/record.json")}


def content(out: Path) -> tuple[bytes, list[str]]:
    """results.csv with curves.csv, and the checksums of every run's weights and curves."""
    records = sorted(out.glob("runs/*/record.json"))
    tables = (out / "results.csv").read_bytes() + (out / "curves.csv").read_bytes()
    return tables, [json.loads(p.read_bytes())["sha256"] for p in records]


def main(kills: int, scratch: Path) -> dict[str, int]:
    (config := scratch / "sweep.toml").write_text(CONFIG)
    assert start(config, scratch / "calm").wait() == 0
    moments, killed, sweeps = random.Random(0), 0, 0
    while True:
        before = written(out := scratch / f"sweep {sweeps}")
        process = start(config, out)
        while process.poll() is None and not written(out) - before:
            time.sleep(0.01)
        try:
            status = process.wait(moments.uniform(0, 1.5) if killed < kills else None)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
            killed += 1
            continue
        assert status == 0 and content(out) == content(scratch / "calm"), f"{out} differs"
        sweeps += 1
        if killed == kills:
            return {"kills": killed, "identical_sweeps": sweeps}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        found = main(int(sys.argv[1]) if sys.argv[1:] else 20, Path(folder))
    machine.save("kills", {"machine": machine.describe("orbax-checkpoint")} | found)
