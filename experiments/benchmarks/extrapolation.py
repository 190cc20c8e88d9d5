"""How well `depthjax advise`, fitted on at most 5,000 examples, predicts the test error at 20,000.

    python experiments/benchmarks/extrapolation.py [OUT]

It resumes from OUT, by default runs/extrapolation. The larger runs use advise's own recipe.
"""

import sys
from pathlib import Path
from typing import Any

import machine
import numpy as np

import depthjax
from depthjax.commands.advise.answer import LearningCurve, interval
from depthjax.commands.advise.curve_plan import steps_for
from depthjax.store.folder import RunFolder

SMALL, LARGE = 5000, 20_000
SETS: dict[str, dict[str, Any]] = {
    "mnist": {},
    "fashion_mnist": {},
    "cifar10": {"data.image_size": 16},
}


def check(source: str, out: Path) -> list[dict[str, Any]]:
    answer = depthjax.advise(
        source,
        target_error=0.05,
        budget=60,
        max_size=SMALL,
        out=out / source,
        settings=SETS[source],
    )
    recipe = RunFolder(out / source).latest().config | {"seeds": 2}
    recipe["cases"] = [{"data.size": LARGE, "train.steps": steps_for(LARGE)}]
    large = depthjax.run(recipe, out / f"{source}_large", report=False)
    rows = []
    for found in answer["depths"]:
        curves = (np.array(found[key]) for key in ("sizes", "validation_errors", "train_errors"))
        runs = LearningCurve(next(curves), next(curves), next(curves), answer["validation_size"])
        predicted, unchanged = interval(runs.predict("error", LARGE)), runs.validation[-1].mean()
        at_depth = large[large["model.depth"] == found["depth"]]
        measured, validation = at_depth.test_error.mean(), at_depth.validation_error.mean()
        own = found["self_check"]
        rows.append(
            {
                "source": source,
                "depth": found["depth"],
                "predicted": np.round(list(predicted.values()), 4).tolist(),
                "measured": round(measured, 4),
                "relative_miss": round(predicted["value"] / measured - 1, 3),
                "relative_miss_of_no_change": round(unchanged / measured - 1, 3),
                "covered": bool(predicted["low"] <= measured <= predicted["high"]),
                "validation_covered": bool(predicted["low"] <= validation <= predicted["high"]),
                "self_check_covered": bool(
                    own["predicted"]["low"] <= own["measured"] <= own["predicted"]["high"]
                ),
            }
        )
    return rows


if __name__ == "__main__":
    folder = Path(sys.argv[1] if sys.argv[1:] else "runs/extrapolation")
    rows = [row for name in SETS for row in check(name, folder)]
    machine.save("extrapolation", {"machine": machine.describe(), "rows": rows})
