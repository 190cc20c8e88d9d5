"""Compare the estimates of `depthjax.estimate_error` with the true errors, and write results.csv.

    python experiments/shift/study.py [OUT]

It reads the logits that train.py saved in OUT, by default runs/shift.
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shifts
from train import MODELS

import depthjax
from depthjax.analysis.correctness import is_wrong
from depthjax.analysis.error_estimation import disagreement


def figures(
    validation: np.ndarray, labels: np.ndarray, target: np.ndarray, truth: np.ndarray
) -> dict[str, Any]:
    """Return the first seed's true error on the target, and every estimate of it."""
    estimate = depthjax.estimate_error(validation, labels, target)
    return {
        "examples": len(truth),
        "validation_error": is_wrong(validation[0], labels).mean(),
        "error": is_wrong(target[0], truth).mean(),
        "default": estimate.error,
        "one_seed": depthjax.estimate_error(validation[0], labels, target[0]).error,
        "input_shift": estimate.input_shift,
        "spread": estimate.spread,
        **estimate.by_method,
        "disagreement": disagreement(target.argmax(2)),
    }


def measure(home: Path, model: str, shift: shifts.Shift) -> dict[str, Any]:
    """Return one row of results.csv."""
    saved = {name: np.load(home / name / f"{shift.source}.npz") for name in MODELS}
    parts = [f"{of} {part}" for of in ("validation", shift.target) for part in ("logits", "labels")]
    return {
        "model": model,
        **shift._asdict(),
        **figures(*(saved[model][part] for part in parts)),
        "pixel_kl": float(saved["convolutional"][f"{shift.target} kl"]),
        "feature_kl": float(saved["features"][f"{shift.target} kl"]),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/shift")
    rows = [measure(folder, model, shift) for shift in shifts.shifts() for model in MODELS]
    pd.DataFrame(rows).round(4).to_csv(Path(__file__).with_name("results.csv"), index=False)
