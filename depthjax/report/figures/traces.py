"""Each run's curves: of margins and batch losses from its arrays, and those that were watched."""

from typing import Literal

import numpy as np

from depthjax import bounds
from depthjax.report.figures.charts import Trace
from depthjax.report.results import Results
from depthjax.store.files import DamagedError

_GAMMAS = np.linspace(0, 0.99, 100)
_STRETCHES = 60


class Traces:
    """Of the runs that have an error. `lacking` are those whose arrays are not there."""

    def __init__(self, results: Results) -> None:
        self.reader, self.records = results.reader, results.records
        self.ids = list(results.runs.run_id[results.runs.error.notna()].unique())
        self.margins: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.losses: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.lacking: list[str] = []
        self.damaged: list[str] = []
        for run_id in self.ids:
            if not (folder := self.reader.with_arrays(run_id)):
                self.lacking.append(run_id)
                continue
            try:
                arrays = folder.runs.arrays(results.records[run_id])
            except DamagedError as error:
                self.damaged.append(str(error))
                continue
            margins, table = np.sort(arrays["softmax_margins"]), arrays["curve"]
            self.margins[run_id] = (
                _GAMMAS,
                np.searchsorted(margins, _GAMMAS, "right") / len(margins),
            )
            if len(table):
                stretches = np.array_split(table, min(len(table), _STRETCHES))
                steps, losses = np.array([(s[-1, 0], s[:, 1].mean()) for s in stretches]).T
                self.losses[run_id] = steps, losses

    def picking(self) -> dict[str, Trace]:
        """Pick-to-Learn's bound at δ = 0.05 after each round, and the two shares that make it."""
        lines: dict[str, dict[str, tuple[np.ndarray, np.ndarray]]] = {}
        for run_id in self.ids:
            if found := (record := self.records[run_id]).pick_to_learn:
                picks, errors, size = (
                    np.array(found.picks),
                    np.array(found.errors),
                    record.train_size,
                )
                shares = {
                    "bound": np.asarray(bounds.pick_to_learn(picks + errors, size, 0.05)),
                    "errors on the rest": errors / size,
                    "picks": picks / size,
                }
                for name, values in shares.items():
                    lines.setdefault(name, {})[run_id] = np.arange(1, len(picks) + 1), values
        return {name: runs.get for name, runs in lines.items()}

    def watched(self, quantity: Literal["error", "loss"]) -> dict[str, Trace]:
        """By split, for those that `train.eval_every` measured."""
        points: dict[str, dict[str, list[tuple[int, float]]]] = {}
        for run_id in self.ids:
            for point in found.points if (found := self.reader.curves(run_id)) else ():
                if (value := point.error if quantity == "error" else point.loss) is not None:
                    runs = points.setdefault(point.split, {})
                    runs.setdefault(run_id, []).append((point.step, value))
        return {
            split: {i: (np.array(p)[:, 0], np.array(p)[:, 1]) for i, p in runs.items()}.get
            for split, runs in points.items()
        }
