"""Estimate the KL divergence between each training set of a sweep and each of its test sets."""

import numpy as np

from depthjax.commands import divergence
from depthjax.experiment.plan import Plan
from depthjax.experiment.subsets import Subset
from depthjax.store import files, outputs, run_ids
from depthjax.store.folder import RunFolder

_SIZE, _REPEATS = 1000, 3


def measure(plan: Plan, folder: RunFolder) -> None:
    """Write divergences.json: each training set against each of its test sets, on fold 0."""
    pairs: dict[str, tuple[Subset, Subset]] = {}
    for splits in (planned.first.splits for planned in plan.cells):
        for test in splits.tests.values() if len(splits.tests) > 1 else ():
            pairs.setdefault(f"{splits.pool.key}-{test.key}", (splits.pool, test))
    key = run_ids.digest(sorted(pairs))
    if not pairs or folder.divergences().get("key") == key:
        return

    def sample(part: Subset) -> np.ndarray:
        rows = np.random.RandomState(0).permutation(part.rows)[: _REPEATS * _SIZE]
        return part.device_data.stored[rows]

    # Estimates compare only at one size. A fifth is left for the duplicates that get dropped.
    size = min(_SIZE, *(4 * len(part.rows) // 5 for pair in pairs.values() for part in pair))
    found = {}
    for name, (pool, test) in pairs.items():
        a, b, _ = divergence.distinct(sample(pool), sample(test))
        if min(len(a), len(b)) >= size > max(divergence.KS):
            found[name] = {
                "forward": divergence.estimates(a, b, size, _REPEATS).mean(0),
                "backward": divergence.estimates(b, a, size, _REPEATS).mean(0),
            }
    estimates = {"key": key, "size": size, "k": divergence.KS, "pairs": found}
    folder.outputs.write({"divergences.json": files.sealed(estimates, 1)}, outputs.CONFIG)
