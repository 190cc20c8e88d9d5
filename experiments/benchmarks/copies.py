"""Time the search for copies on the largest table allowed, and count the moved copies it finds.

DEPTHJAX_DATA=... python experiments/benchmarks/copies.py
"""

import os
import time
from pathlib import Path

import machine
import numpy as np

from depthjax import data, limits
from depthjax.data.copies import find_copies

ROWS, COLUMNS, PLANTED = limits.TABLE_ROWS, 50, 1000


def largest_table() -> dict[str, float]:
    random = np.random.default_rng(0)
    rows = random.standard_normal((ROWS, 1, 1, COLUMNS), np.float32)
    train, test = np.split(rows, [ROWS * 4 // 5])
    test[:PLANTED] = train[:PLANTED] + 0.01 * random.standard_normal(test[:PLANTED].shape)
    # A run makes these two searches: against the training set, and within the test set.
    start = time.process_time()
    across, within = find_copies(test, train), find_copies(test)
    return {
        "rows": ROWS,
        "columns": COLUMNS,
        "cpu_seconds": round(time.process_time() - start, 1),
        "planted": PLANTED,
        "found": int(across.near[:PLANTED].sum()),
        "false": int(across.near[PLANTED:].sum() + within.near.sum()),
    }


def moved_images(source: str | Path) -> dict[str, float]:
    """Return the shares of 300 mirrored, shifted and other images that pass for copies of 1,000."""
    images, random = data.load(source).train.images[:1300], np.random.default_rng(0)
    originals, side = images[:1000], images.shape[1]
    reach = side // 8
    padded = np.pad(originals[:300], ((0, 0), (reach, reach), (reach, reach), (0, 0)))
    corners = random.integers(2 * reach + 1, size=(300, 2))
    shifted = [x[i : i + side, j : j + side] for x, (i, j) in zip(padded, corners, strict=True)]
    sets = {"mirrored": originals[:300, :, ::-1], "shifted": shifted, "other": images[1000:]}
    found = {
        k: find_copies(np.array(v), originals, augment=["flip", "shift"]) for k, v in sets.items()
    }
    return {name: round(float(np.any(copies, 0).mean()), 3) for name, copies in found.items()}


if __name__ == "__main__":
    folder = Path(os.environ["DEPTHJAX_DATA"])
    sources = {"digits": "digits", "mnist": folder / "mnist", "cifar10": folder / "cifar10"}
    results = {name: moved_images(source) for name, source in sources.items()}
    machine.save(
        "copies", {"machine": machine.describe("numpy"), "table": largest_table(), **results}
    )
