"""Train and test the jobs that a run folder lacks. Other processes may share the folder."""

import contextlib
import functools
import time
import traceback
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
from filelock import Timeout

from depthjax import host
from depthjax.config.schema import Compute
from depthjax.errors import StorageError, in_words
from depthjax.experiment import recording
from depthjax.experiment.audit import Auditor
from depthjax.experiment.job import Job
from depthjax.experiment.plan import seeds_that_fit
from depthjax.experiment.progress import Progress
from depthjax.store import checkpoints, files
from depthjax.store.records import Curves, Failure, InputNorms, Record
from depthjax.store.runs import RunStore
from depthjax.training import layout
from depthjax.training.callbacks import curve_points
from depthjax.training.loop import Checkpoint, SeedState
from depthjax.training.trainer import SeedGroup, Trainer


class Executor:
    """Finishes jobs in a run folder.

    Attributes:
        config_folder: Where the folder keeps the config and the user's code. Each record names it.
        on_curves: Called whenever a learning curve has grown.
    """

    def __init__(
        self,
        store: RunStore,
        compute: Compute,
        config_folder: str | None = None,
        on_curves: Callable[[], None] = lambda: None,
    ) -> None:
        self.store, self.compute = store, compute
        self.config_folder, self.on_curves = config_folder, on_curves
        self._auditor, self._trainer = Auditor(), Trainer(compute.workers)

    def execute(
        self, jobs: Sequence[Job], *, test: bool = True, seconds: float | None = None
    ) -> None:
        """Finish `jobs`. One that fails is recorded as failed, and the rest go on.

        On an interruption, the running seeds are saved before the exception is passed on. The
        same happens after `seconds`, with a `TimeoutError`.
        """
        if priors := [job.prior for job in jobs if job.prior]:
            self.execute(priors, test=False, seconds=seconds)
        todo = [job for job in jobs if not self.is_done(job, test=test)]
        for message in self.store.take_damage():
            host.console.print(f"{message} It will be made again.")
        # Cells that differ only in their test sets share a run id, and are trained once.
        if untrained := {job.id: job for job in todo if not self.trained(job)}:
            # Each JAX process starts on its own share, and then waits for or takes over the rest.
            own = {job.id for job in jobs[jax.process_index() :: jax.process_count()]}
            root = self.store.path.parent if self.compute.tensorboard else None
            with Progress(list(untrained.values()), root) as progress:
                for is_own in (True, False):
                    share = [job for job in untrained.values() if (job.id in own) == is_own]
                    while share := self._train(share, progress, test, seconds):
                        time.sleep(0.5)  # another process has these; take over if it dies
        for job in todo if test else ():
            with self.recording_failures([job]):
                record = self.store.record(job.id)
                is_lacking = record and (self._untested(job, record) or self._unaudited(job))
                if record and is_lacking and self.store.is_whole(record):
                    self.test(job, record)
        for job in set(jobs) - set(todo):  # its process may have been killed before tidying
            self.store.tidy(job.id)

    def is_done(self, job: Job, *, test: bool = True) -> bool:
        """Return whether the job is trained and, if `test` is set, also tested and audited."""
        record = self.trained(job)
        return bool(record) and not (test and (self._untested(job, record) or self._unaudited(job)))

    def trained(self, job: Job) -> Record | None:
        """Return the job's record, if that, its weights and any curves are undamaged."""
        record = self.store.record(job.id)
        return record if record and self.store.is_whole(record) else None

    def test(self, job: Job, record: Record) -> None:
        """Store the test metrics and the audit that a trained job still lacks."""
        arrays = functools.cache(lambda: self.store.arrays(record))
        for name in self._untested(job, record):
            key = job.splits.tests[name].key
            self.store.write(job.id, f"test-{key}", recording.tested(job, record, arrays(), name))
        if self._unaudited(job):
            audit, before = self._auditor.audit(job), self.store.audit(job.id)
            sets = (before.sets if before else {}) | audit.sets
            self.store.write(job.id, "audit", audit.model_copy(update={"sets": sets}))
        self.store.tidy(job.id)

    @contextlib.contextmanager
    def recording_failures(
        self, jobs: list[Job], progress: Progress | None = None
    ) -> Iterator[None]:
        """Record an error as the failure of the jobs that are in the list when it happens."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            failure = Failure(message=in_words(error), traceback=traceback.format_exc())
            for job in jobs:
                self.store.write(job.id, "failure", failure, indent=1)
                host.console.print(f"{job} failed. {failure.message}")
                if progress:
                    progress.finished(job, "failed")

    def _untested(self, job: Job, record: Record | None) -> list[str]:
        def is_sound(key: str) -> bool:  # a file that lacks its groups or its error is made again
            if not (record and (found := self.store.test(job.id, key))):
                return False
            return found.groups != [] and (found.error is not None or record.status == "diverged")

        return [name for name, part in job.splits.tests.items() if not is_sound(part.key)]

    def _unaudited(self, job: Job) -> bool:
        audit = self.store.audit(job.id)
        return not audit or not all(audit.covers(part.key) for part in job.splits.tests.values())

    def _train(
        self, jobs: list[Job], progress: Progress, test: bool, seconds: float | None
    ) -> list[Job]:
        """Train each job that no other process has locked, and return the others."""
        alike = defaultdict(list)  # jobs with one compiled step and the same arrays
        for job in jobs:
            pool, validation = job.splits.pool, job.splits.validation
            arrays = pool.device_data, validation and validation.device_data
            alike[job.bundle.train_step, arrays].append(job)
        groups = []
        for together in alike.values():
            chosen = choose_layout(together, self.compute)
            groups += [
                JobGroup(self, progress, some, chosen, test) for some in chosen.split(together)
            ]
        self._trainer.train(groups, seconds=seconds)
        return [job for group in groups for job in group.locked_elsewhere]


def choose_layout(jobs: Sequence[Job], compute: Compute) -> layout.Layout:
    """Return the layout for jobs that share a compiled step."""
    fit = seeds_that_fit(jobs[0], compute)
    return layout.choose(jobs[0].bundle.train_step, len(jobs), fit, compute.seeds_per_device)


@dataclass
class _Running:
    """What is known of a job in training, besides its seed's state."""

    job: Job
    inputs: InputNorms
    started: float  # on the monotonic clock, and earlier by the time spent before a resume
    points_written: int = 0


class JobGroup(SeedGroup):
    """Jobs as the trainer sees them: it locks, resumes, saves and records them in a run folder.

    Files are written in order by one background thread, so that training does not wait for them.
    """

    def __init__(
        self,
        executor: Executor,
        progress: Progress,
        jobs: list[Job],
        chosen: layout.Layout,
        test: bool,
    ) -> None:
        fit = seeds_that_fit(jobs[0], executor.compute)
        super().__init__(jobs[0].bundle.train_step, chosen, [], fit)
        self.executor, self.store, self.progress = executor, executor.store, progress
        self.jobs, self.test = jobs, test
        self.locked_elsewhere: list[Job] = []
        self._unrecorded: list[Job] = []
        self._running: dict[SeedState, _Running] = {}
        self._writer = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        with contextlib.ExitStack() as locks:
            self._unrecorded = [job for job in self.jobs if self._claim(job, locks)]
            # A context manager must yield once, so a failure to start is caught on its own.
            with self.executor.recording_failures(self._unrecorded, self.progress):
                self.seeds = [self._start(job) for job in self._unrecorded]
            self._saved = time.monotonic()
            with self.executor.recording_failures(self._unrecorded, self.progress):
                with self._writer:
                    yield
                self._is_writing()  # raises the error of a write that failed
        self.seeds, self._running = [], {}  # frees their weights

    def is_checkpoint_due(self) -> bool:
        age = time.monotonic() - self._saved
        return not self._is_writing() and age >= self.executor.compute.checkpoint_seconds

    def on_checkpoint(self, seed: SeedState) -> None:
        running, self._saved = self._running[seed], time.monotonic()
        content = seed.checkpoint()._asdict() | {
            "state": jax.tree.leaves(seed.state),
            "seconds": self._saved - running.started,
        }
        self._write(checkpoints.save, self.store.home(running.job.id), seed.taken, content)

    def on_progress(self, seed: SeedState) -> None:
        running, points = self._running[seed], curve_points(seed)
        if len(points) > running.points_written:
            running.points_written = len(points)
            curves = Curves.model_validate({"points": points})
            self._write(self.store.write, running.job.id, "curves", curves)
            self._write(self.executor.on_curves)
        self.progress.advanced(running.job, seed.history, points)

    def on_finish(self, seed: SeedState) -> None:
        running = self._running[seed]
        fields = {
            "inputs": running.inputs,
            "seconds": round(time.monotonic() - running.started, 2),
            "config_folder": self.executor.config_folder,
        }
        self._write(self._record, running.job, seed, fields)

    def _claim(self, job: Job, locks: contextlib.ExitStack) -> bool:
        """Try to lock the job, and return whether it is now this group's to train."""
        with files.writing(self.store.home(job.id)):
            try:
                locks.enter_context(self.store.lock(job.id).acquire(blocking=False))
            except Timeout:
                self.locked_elsewhere.append(job)
                return False
        if record := self.executor.trained(job):
            self.progress.finished(job, "already trained")
        return record is None

    def _start(self, job: Job) -> SeedState:
        """Return the job's seed at its last checkpoint, or at step 0."""
        self.store.discard(job.id)
        seed, inputs = job.start(self.store, may_test=self.test)
        self._running[seed] = _Running(job, inputs, time.monotonic())
        if saved := checkpoints.load(self.store.home(job.id)):
            structure: Any = jax.tree.structure(jax.eval_shape(self.train_step.init, seed.args))
            if structure.num_leaves == len(saved["state"]):  # else optax's state has changed since
                state = structure.unflatten(saved["state"])
                seed.restore(Checkpoint(state, saved["history"], saved["callbacks"]))
                self._running[seed].started -= saved["seconds"]
                self.progress.resumed(job, seed.taken)
        return seed

    def _record(self, job: Job, seed: SeedState, fields: dict[str, Any]) -> None:
        record = self.store.save(*recording.record(job, seed, fields))
        if self.test:
            self.executor.test(job, record)
        else:
            self.store.tidy(job.id)
        self._unrecorded.remove(job)
        error = "" if record.train_error is None else f", training error {record.train_error:.2%}"
        self.progress.finished(job, f"{record.status} after {record.steps:,} steps{error}")

    def _write(self, task: Callable[..., None], *arguments: Any) -> None:
        self._writes.append(self._writer.submit(task, *arguments))

    def _is_writing(self) -> bool:
        """Return whether any write is unfinished, and raise the error of one that has failed."""
        while self._writes and self._writes[0].done():
            self._writes.popleft().result()
        return bool(self._writes)
