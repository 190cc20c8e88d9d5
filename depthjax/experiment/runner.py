"""Finishing whatever a run folder still lacks of some jobs, safely beside other processes."""

import contextlib
import functools
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field

from filelock import Timeout

from depthjax import host
from depthjax.config.schema import Compute
from depthjax.errors import StorageError, in_words
from depthjax.experiment import recording, seed_states
from depthjax.experiment.audit import Auditor
from depthjax.experiment.job import Job
from depthjax.experiment.progress import Progress
from depthjax.experiment.session import Session
from depthjax.store import files
from depthjax.store.records import Failure, Record
from depthjax.store.runs import RunStore
from depthjax.training.layout import Layout, WidthLimits


@dataclass(frozen=True)
class Executor:
    """`config_folder` goes into the records, and `on_curves` is called when one has grown."""

    store: RunStore
    compute: Compute
    config_folder: str | None = None
    on_curves: Callable[[], None] = lambda: None
    _auditor: Auditor = field(default_factory=Auditor)
    _room: WidthLimits = field(default_factory=WidthLimits)

    def execute(
        self, jobs: Sequence[Job], *, test: bool = True, seconds: float | None = None
    ) -> None:
        """Finish `jobs`. One that fails is recorded as failed, and the rest go on.

        On any interruption the running seeds are saved before it is passed on. Running out of
        `seconds` is one, and raises `TimeoutError`.
        """
        if priors := [job.prior for job in jobs if job.prior]:
            self.execute(priors, test=False, seconds=seconds)
        todo = [job for job in jobs if not self.is_done(job, test=test)]
        for message in self.store.take_damage():
            host.console.print(f"{message} It will be made again.")
        if untrained := list({job.id: job for job in todo if not self.trained(job)}.values()):
            with Progress(untrained) as progress:
                while untrained := self._pass_over(untrained, progress, test, seconds):
                    time.sleep(0.5)  # another process has these; take over if it dies
        for job in todo if test else ():  # cells that differ only in their test sets share an id
            with self._failing([job]):
                record = self.store.record(job.id)
                is_lacking = record and (self._untested(job, record) or self._unaudited(job))
                if record and is_lacking and self.store.is_whole(record):
                    self._test(job, record)
        for job in set(jobs) - set(todo):  # in case it was killed just before that
            self.store.tidy(job.id)

    def is_done(self, job: Job, *, test: bool = True) -> bool:
        record = self.trained(job)
        return bool(record) and not (test and (self._untested(job, record) or self._unaudited(job)))

    def trained(self, job: Job) -> Record | None:
        """The job's record, if that, its weights and any curves are whole."""
        record = self.store.record(job.id)
        return record if record and self.store.is_whole(record) else None

    def _untested(self, job: Job, record: Record | None) -> list[str]:
        def is_sound(key: str) -> bool:  # format 1 has no error where a logit was NaN
            found = self.store.test(job.id, key)
            return bool(
                found and record and (found.error is not None or record.status == "diverged")
            )

        return [name for name, part in job.splits.tests.items() if not is_sound(part.key)]

    def _unaudited(self, job: Job) -> bool:
        audit = self.store.audit(job.id)
        return not audit or not all(audit.covers(part.key) for part in job.splits.tests.values())

    def _test(self, job: Job, record: Record) -> None:
        arrays = functools.cache(lambda: self.store.arrays(record))
        for name in self._untested(job, record):
            key = job.splits.tests[name].key
            self.store.write(job.id, f"test-{key}", recording.tested(job, record, arrays(), name))
        if self._unaudited(job):
            audit, before = self._auditor.audit(job), self.store.audit(job.id)
            sets = (before.sets if before else {}) | audit.sets
            self.store.write(job.id, "audit", audit.model_copy(update={"sets": sets}))
        self.store.tidy(job.id)

    def _pass_over(
        self, jobs: list[Job], progress: Progress, test: bool, seconds: float | None
    ) -> list[Job]:
        """Work on each job that no other process holds, and return the others."""
        stop = threading.Event()
        claim = functools.partial(self._claim, progress, stop, test)
        with ThreadPoolExecutor(seed_states.workers(jobs, self.compute)) as pool:
            try:
                tasks = [
                    pool.submit(claim, *group) for group in seed_states.groups(jobs, self.compute)
                ]
                done, pending = wait(tasks, seconds, FIRST_EXCEPTION)
                for task in done:
                    task.result()
                if pending:
                    raise TimeoutError
            except BaseException:
                stop.set()
                raise
        return [job for task in tasks for job in task.result()]

    def _claim(
        self, progress: Progress, stop: threading.Event, test: bool, layout: Layout, jobs: list[Job]
    ) -> list[Job]:
        mine, held = [], []
        with contextlib.ExitStack() as locks:
            for job in () if stop.is_set() else jobs:
                with files.writing(self.store.home(job.id)):
                    try:
                        locks.enter_context(self.store.lock(job.id).acquire(blocking=False))
                    except Timeout:
                        held.append(job)
                        continue
                if self.trained(job):
                    progress.finished(job, "already trained")
                else:
                    mine.append(job)
            if mine:
                self._train(mine, layout, progress, stop, test)
        return held

    def _train(
        self, jobs: list[Job], layout: Layout, progress: Progress, stop: threading.Event, test: bool
    ) -> None:
        waiting = list(jobs)

        def finish(job: Job, record: Record) -> None:
            if test:
                self._test(job, record)
            else:
                self.store.tidy(job.id)
            waiting.remove(job)
            progress.finished(job, _outcome(record))

        def train_group(layout: Layout, some: list[Job]) -> None:
            session = Session(self.store, self.compute, progress, stop, self.on_curves, finish)
            session.train(some, layout, test, self.config_folder)

        with self._failing(waiting):
            program = jobs[0].bundle.program
            self._room.work_off(
                program, layout, lambda: [] if stop.is_set() else waiting, train_group
            )
        for job in () if stop.is_set() else waiting:
            progress.finished(job, "failed")

    @contextlib.contextmanager
    def _failing(self, jobs: list[Job]) -> Iterator[None]:
        """An error is recorded as the failure of those that are still in the list."""
        try:
            yield
        except StorageError:
            raise
        except Exception as error:
            failure = Failure(message=in_words(error), traceback=traceback.format_exc())
            for job in jobs:
                self.store.write(job.id, "failure", failure, indent=1)
                host.console.print(f"{job} failed. {failure.message}")


def _outcome(record: Record) -> str:
    error = "" if record.train_error is None else f", training error {record.train_error:.2%}"
    return f"{record.status} after {record.steps:,} steps{error}"
