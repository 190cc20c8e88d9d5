"""Time the search for copies on the largest table that can be loaded, and count what it finds.

python experiments/benchmarks/copies.py
"""

import time

import machine
import numpy as np

from depthjax import limits
from depthjax.data.copies import find_copies

ROWS, COLUMNS, PLANTED = limits.TABLE_ROWS, 50, 1000


def main() -> None:
    random = np.random.default_rng(0)
    rows = random.standard_normal((ROWS, 1, 1, COLUMNS), np.float32)
    train, test = np.split(rows, [ROWS * 4 // 5])
    test[:PLANTED] = train[:PLANTED] + 0.01 * random.standard_normal(test[:PLANTED].shape)
    # A run makes these two searches: against the training set, and within the test set.
    start = time.process_time()
    across, within = find_copies(test, train), find_copies(test)
    result = {
        "rows": ROWS,
        "columns": COLUMNS,
        "cpu_seconds": round(time.process_time() - start, 1),
        "planted": PLANTED,
        "found": int(across.near[:PLANTED].sum()),
        "false": int(across.near[PLANTED:].sum() + within.near.sum()),
    }
    machine.save("copies", {"machine": machine.describe("numpy"), **result})


if __name__ == "__main__":
    main()
