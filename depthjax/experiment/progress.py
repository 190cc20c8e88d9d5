"""Show progress: a bar on a terminal, plain lines elsewhere, and TensorBoard if asked."""

import datetime
import re
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from rich import progress

from depthjax import host
from depthjax.experiment.job import Job
from depthjax.store import files

_LINE_SECONDS = 10
_RECENT = 50  # the batches whose loss and error are shown
_STEPS_FOR_PACE = 100  # before these, the time so far is mostly that of compiling

Points = list[dict[str, Any]]  # of learning curves, each with its step, split, error and loss


class Progress:
    """The progress of some jobs. With `tensorboard_root`, it is also logged for TensorBoard."""

    def __init__(self, jobs: Sequence[Job], tensorboard_root: Path | None = None) -> None:
        self._root = tensorboard_root
        self._loggers: dict[Job, TensorBoardLogger] = {}
        self._limits = {job.id: job.steps for job in jobs}
        self._steps: dict[str, int] = {}
        self._earlier = 0  # steps taken before a resume, which do not count for the pace
        self._finished, self._lock = 0, threading.Lock()
        self._started = self._last_line = time.monotonic()
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.fields[state]}"),
            console=host.console,
            transient=True,
            disable=not host.console.is_terminal,
            speed_estimate_period=300,
        )
        self._task = self._bar.add_task(self._count(), total=sum(self._limits.values()), state="")

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()
        for logger in self._loggers.values():
            logger.writer.close()

    def resumed(self, job: Job, steps: int) -> None:
        host.console.print(f"{job}: resuming from step {steps:,}")
        with self._lock:
            self._steps[job.id] = steps
            self._earlier += steps

    def advanced(self, job: Job, history: np.ndarray, points: Points) -> None:
        """Show a job's latest losses and curve points."""
        if not len(history):
            return
        if self._root:
            if job not in self._loggers:
                self._loggers[job] = TensorBoardLogger(self._root, job)
            self._loggers[job].log(history, points)
        state = "loss {:.3g}, error {:.1%}".format(*history[-_RECENT:].mean(0))
        latest = {point["split"]: point["error"] for point in points if point["split"] != "train"}
        state += "".join(f", {split} error {error:.1%}" for split, error in latest.items())
        with self._lock:
            self._steps[job.id] = len(history)
            self._bar.update(self._task, completed=sum(self._steps.values()), state=state)
            if self._bar.disable and time.monotonic() > self._last_line + _LINE_SECONDS:
                self._line(f"{job}: step {len(history):,}, {state}")

    def finished(self, job: Job, outcome: str) -> None:
        if logger := self._loggers.pop(job, None):
            logger.writer.close()
        with self._lock:
            self._finished += 1
            self._steps[job.id] = self._limits[job.id]
            done = sum(self._steps.values())
            self._bar.update(self._task, completed=done, description=self._count())
            if self._bar.disable:
                self._line(f"{job}: {outcome}")

    def _count(self) -> str:
        return f"{self._finished}/{len(self._limits)} runs"

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        done, total = sum(self._steps.values()), sum(self._limits.values())
        status, timed = self._count(), done - self._earlier
        if timed >= min(_STEPS_FOR_PACE, max(total - self._earlier, 1)):
            seconds = (self._last_line - self._started) / timed * (total - done)
            status += f", {datetime.timedelta(seconds=round(seconds))} left"
        host.console.print(f"[{status}] {text}")


class TensorBoardLogger:
    """Writes one run's event file, in a folder of its own under tensorboard/."""

    def __init__(self, root: Path, job: Job) -> None:
        from tensorboardX import SummaryWriter

        name = re.sub(r"[^\w.=,-]+", "_", str(job).replace(" = ", "="))[:100]
        with files.writing(path := root / "tensorboard" / f"{name}-{job.id}"):
            # After a resume, every point is written again in place of the old.
            self.writer = SummaryWriter(str(path), purge_step=0, flush_secs=5)
        self._logged = 0

    def log(self, history: np.ndarray, points: Points) -> None:
        """Write what is new: the batches' mean loss and error, and the curves' points."""
        before, self._logged = self._logged, len(history)
        if len(history) <= before:
            return
        for name, mean in zip(("loss", "error"), history[before:].mean(0), strict=True):
            self.writer.add_scalar(f"{name}/batches", mean, len(history))
            for point in points:
                if point["step"] > before:
                    self.writer.add_scalar(f"{name}/{point['split']}", point[name], point["step"])
