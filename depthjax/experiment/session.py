"""Training one group of jobs: resuming, showing, saving, and recording each as it finishes."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from depthjax.config.schema import Compute
from depthjax.experiment import probes, recording, seed_states
from depthjax.experiment.background import Background
from depthjax.experiment.job import Job
from depthjax.experiment.progress import Progress
from depthjax.experiment.tensorboard import TensorBoardLogger
from depthjax.store import checkpoints
from depthjax.store.records import Record
from depthjax.store.runs import RunStore
from depthjax.training.layout import Layout
from depthjax.training.loop import SeedBatch, SeedState
from depthjax.training.methods.pick_to_learn import Picking


@dataclass
class Session:
    """`on_record` is called once a job's record is stored. Files are written in the background."""

    store: RunStore
    compute: Compute
    progress: Progress
    stop: threading.Event
    on_curves: Callable[[], None]
    on_record: Callable[[Job, Record], None]
    _jobs: dict[SeedState, Job] = field(default_factory=dict)
    _points: dict[SeedState, int] = field(default_factory=dict)  # of its curves that are on disk
    _started: float = field(default_factory=time.monotonic)
    _saved: float = field(default_factory=time.monotonic)
    _background: Background = field(default_factory=Background)

    def train(
        self, jobs: Sequence[Job], layout: Layout, may_test: bool, config_folder: str | None
    ) -> None:
        """Told to stop, it saves and returns."""
        norms = {}
        for job in jobs:
            self.store.discard(job.id)
            member, norms[job] = seed_states.member(job, self.store, may_test=may_test)
            self._restore(job, member)
            self._jobs[member] = job
        group = SeedBatch(jobs[0].bundle.program, layout, list(self._jobs))
        sizes = (probes.sizes(state.variables) for state in group.initial_states())
        initial = dict(zip(self._jobs, sizes, strict=True))
        board = TensorBoardLogger(self.store.path.parent if self.compute.tensorboard else None)
        with self._background, board:
            for finished in group.train(wants_rest=self._is_due):
                for member in (*finished, *group.active):
                    self._show(member, board)
                for member in finished:
                    if not self._sample(group, member):
                        return
                    about = {
                        "inputs": norms[self._jobs[member]],
                        "seconds": round(self._seconds(member), 2),
                        "config_folder": config_folder,
                    }
                    self._background.submit(self._record, member, initial[member], about)
                if not self._goes_on(group):
                    return

    def _record(self, member: SeedState, initial_sizes: np.ndarray, about: dict[str, Any]) -> None:
        job = self._jobs[member]
        self.on_record(job, self.store.save(*recording.record(job, member, initial_sizes, about)))

    def _seconds(self, member: SeedState) -> float:
        """Those up to its checkpoint count too."""
        return float(member.notes.get("seconds", 0)) + time.monotonic() - self._started

    def _restore(self, job: Job, member: SeedState) -> None:
        home = self.store.home(job.id)
        if any(home.glob("checkpoint-*")):
            like = jax.eval_shape(job.bundle.program.init, member.hyper), member.history
            if found := checkpoints.restore(home, like):
                (member.state, member.history), member.notes = found
                self.progress.resumed(job, member.taken)
        for check in member.checks:
            if isinstance(check, Picking):
                check.begin(member)

    def _show(self, member: SeedState, board: TensorBoardLogger) -> None:
        job = self._jobs[member]
        curves = recording.curves(member)
        if len(curves.points) > self._points.get(member, 0):
            self._points[member] = len(curves.points)
            self._background.submit(self.store.write, job.id, "curves", curves)
            self._background.submit(self.on_curves)
        board.show(job, member.history, curves)
        self.progress.at(job, member.history, curves)

    def _sample(self, group: SeedBatch, member: SeedState) -> bool:
        """PAC-Bayes's sampling, which can take minutes. False if it was stopped."""
        job = self._jobs[member]
        posterior, options = job.bundle.posterior, job.settings.train.pac_bayes
        if posterior and options and member.status != "diverged":
            counting = posterior.count_errors(member, options.draws)
            return all(self._goes_on(group, member) for _ in counting)
        return True

    def _is_due(self) -> bool:
        """Whether to save a checkpoint. None is queued behind another, unless it is the last."""
        is_old = time.monotonic() - self._saved >= self.compute.checkpoint_seconds
        return (self._background.is_idle() and is_old) or self.stop.is_set()

    def _goes_on(self, group: SeedBatch, *finished: SeedState) -> bool:
        stopping = self.stop.is_set()
        if not (self._is_due() and group.is_at_rest):
            return True
        group.snapshot(group.active)
        for member in (*group.active, *finished):
            home, tree = self.store.home(self._jobs[member].id), (member.state, member.history)
            notes = member.notes | {"seconds": np.array(self._seconds(member))}
            self._background.submit(checkpoints.save, home, member.taken, tree, notes)
        self._saved = time.monotonic()
        return not stopping
