"""A bar with the time left on a terminal, and plain lines elsewhere."""

import datetime
import threading
import time
from collections.abc import Sequence
from typing import Self

import numpy as np
from rich import progress

from depthjax import host
from depthjax.experiment.job import Job
from depthjax.store.records import Curves

_LINE_SECONDS = 10
_RECENT = 50  # the batches whose loss and error are shown


class Progress:
    def __init__(self, jobs: Sequence[Job]) -> None:
        self._limits = {job.id: job.steps for job in jobs}
        self._steps: dict[str, int] = {}
        self._earlier = 0  # the steps that took no time here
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

    def resumed(self, job: Job, steps: int) -> None:
        host.console.print(f"{job}: resuming from step {steps:,}")
        with self._lock:
            self._steps[job.id] = steps
            self._earlier += steps

    def at(self, job: Job, history: np.ndarray, curves: Curves) -> None:
        if not len(history):
            return
        state = "loss {:.3g}, error {:.1%}".format(*history[-_RECENT:].mean(0))
        latest = {point.split: point.error for point in curves.points if point.split != "train"}
        state += "".join(f", {split} error {error:.1%}" for split, error in latest.items())
        with self._lock:
            self._steps[job.id] = len(history)
            self._bar.update(self._task, completed=sum(self._steps.values()), state=state)
            if self._bar.disable and time.monotonic() > self._last_line + _LINE_SECONDS:
                self._line(f"{job}: step {len(history):,}, {state}")

    def finished(self, job: Job, results: str) -> None:
        with self._lock:
            self._finished += 1
            self._steps[job.id] = self._limits[job.id]
            done = sum(self._steps.values())
            self._bar.update(self._task, completed=done, description=self._count())
            if self._bar.disable:
                self._line(f"{job}: {results}")

    def _count(self) -> str:
        return f"{self._finished}/{len(self._limits)} runs"

    def _line(self, text: str) -> None:
        self._last_line = time.monotonic()
        done = sum(self._steps.values())
        pace = (self._last_line - self._started) / max(done - self._earlier, 1)
        left = datetime.timedelta(seconds=round(pace * (sum(self._limits.values()) - done)))
        host.console.print(f"[{self._count()}, {left} left] {text}")
