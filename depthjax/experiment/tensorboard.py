"""TensorBoard's event files: a folder for each run, under tensorboard/."""

import re
from pathlib import Path
from typing import Any, Self

import numpy as np

from depthjax.experiment.job import Job
from depthjax.store import files
from depthjax.store.records import Curves


class TensorBoardLogger:
    """It writes nothing if `root` is None."""

    def __init__(self, root: Path | None) -> None:
        self._root = root
        self._writers: dict[Job, Any] = {}
        self._shown: dict[Job, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers.values():
            writer.close()

    def show(self, job: Job, history: np.ndarray, curves: Curves) -> None:
        """Write what is new: the batches' mean loss and error, and the curves' points."""
        before, step = self._shown.get(job, 0), len(history)
        if self._root is None or step == before:
            return
        if job not in self._writers:
            from tensorboardX import SummaryWriter

            name = re.sub(r"[^\w.=,-]+", "_", str(job).replace(" = ", "="))[:100]
            with files.writing(path := self._root / "tensorboard" / f"{name}-{job.id}"):
                # After a resume, every point is written again in place of the old.
                self._writers[job] = SummaryWriter(str(path), purge_step=0, flush_secs=5)
        writer, self._shown[job] = self._writers[job], step
        for tag, value in zip(("loss", "error"), history[before:].mean(0), strict=True):
            writer.add_scalar(f"{tag}/batches", value, step)
        for point in (point for point in curves.points if point.step > before):
            writer.add_scalar(f"loss/{point.split}", point.loss, point.step)
            writer.add_scalar(f"error/{point.split}", point.error, point.step)
