"""The KL estimate of `depthjax divergence` beside the same from scikit-learn, for k = 1 to 10.

python experiments/benchmarks/neighbours.py
"""

import time
from typing import Any

import machine
import numpy as np
from sklearn.neighbors import NearestNeighbors

from depthjax import host
from depthjax.commands.divergence import estimates


def with_scikit_learn(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    within = NearestNeighbors(n_neighbors=10, n_jobs=-1).fit(x).kneighbors()[0]
    across = NearestNeighbors(n_neighbors=10, n_jobs=-1).fit(y).kneighbors(x)[0]
    return x.shape[1] * np.log(across / within).mean(0) + np.log(len(y) / (len(x) - 1))


def with_depthjax(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    return estimates(x, y, len(x), repeats=1)[0]


def compare(points: int, dimension: int) -> dict[str, Any]:
    x, y = np.random.default_rng(0).standard_normal((2, points, dimension), np.float32)
    y += 0.1
    with_depthjax(x, y)  # compiles
    seconds, values = {}, {}
    for function in (with_depthjax, with_scikit_learn) * 3:
        started = time.perf_counter()
        values[function] = function(x, y)
        seconds[function] = min(seconds.get(function, np.inf), time.perf_counter() - started)
    return {
        "depthjax_seconds": round(seconds[with_depthjax], 3),
        "scikit_learn_seconds": round(seconds[with_scikit_learn], 3),
        "ratio": round(seconds[with_scikit_learn] / seconds[with_depthjax], 2),
        "largest_difference": float(np.abs(np.subtract(*values.values())).max()),
    }


if __name__ == "__main__":
    host.keep_freed_memory()  # as the command does
    cases = {f"{m}x{n}": compare(m, n) for m, n in ((10_000, 784), (20_000, 2))}
    machine.save("neighbours", {"machine": machine.describe("scikit-learn"), **cases})
