"""The time and memory to load 200,000 rows of 50 numbers from a CSV, beside pandas' read_csv.

    python experiments/benchmarks/loading.py

Each is measured in a fresh process, after the imports. Memory is the growth of the process's peak.
"""

import multiprocessing
import re
import tempfile
from pathlib import Path

import machine
import numpy as np
import pandas as pd

from depthjax.data import load

READERS = {"pandas": pd.read_csv, "depthjax": load}


def mebibytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


def measure(reader: str, path: Path) -> tuple[float, float]:
    before = mebibytes("VmRSS")
    seconds = machine.timed(lambda: READERS[reader](path))
    return seconds, mebibytes("VmHWM") - before


def compare(path: Path) -> dict[str, float]:
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        rounds = [[pool.apply(measure, (reader, path)) for reader in READERS] for _ in range(5)]
    theirs, ours = np.median(rounds, axis=0)
    found = {"pandas": theirs, "depthjax": ours, "ratio": ours / theirs}
    return {
        f"{name}_{unit}": round(value, 2)
        for name, values in found.items()
        for unit, value in zip(("seconds", "mebibytes"), values, strict=True)
    }


if __name__ == "__main__":
    random, cases = np.random.default_rng(0), {}
    table = pd.DataFrame(random.normal(size=(200_000, 50))).add_prefix("x")
    table["label"] = random.choice(["yes", "no"], len(table))
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in {"4 decimals": table.round(4), "17 digits": table}.items():
            rows.to_csv(path := Path(folder, "table.csv"), index=False)
            cases[name] = compare(path)
    machine.save("loading", {"machine": machine.describe("pandas", "pyarrow"), **cases})
