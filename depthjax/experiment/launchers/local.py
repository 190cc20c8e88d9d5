"""Jobs as processes on this machine, each with GPUs of its own.

submitit's local executor is not used, because it starts every job at once on the same card, runs
`setup` in a shell that swallows signals, and kills a job one second after Ctrl-C.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from depthjax import host
from depthjax.config.schema import Cluster
from depthjax.errors import InputError
from depthjax.experiment.launchers.signals import Resumable

_CALL = "import pathlib, pickle, sys; pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())()"


class LocalJobs:
    """Starts each job as soon as its GPUs are free, and restarts one that asks to be requeued."""

    def __init__(self, jobs: Sequence[Resumable], cluster: Cluster, logs: Path) -> None:
        import cloudpickle

        self.free = _environments(cluster.gpus, len(jobs))
        self.setup = cluster.setup
        self.waiting = [logs.absolute() / f"{os.getpid()}_{n}.pkl" for n in range(len(jobs))]
        self.running: dict[subprocess.Popen, tuple[Path, dict[str, str]]] = {}
        logs.mkdir(parents=True, exist_ok=True)
        for job, path in zip(jobs, self.waiting, strict=True):
            path.write_bytes(cloudpickle.dumps(job))

    def endings(self) -> Iterator[tuple[str, Path | None]]:
        """Yield each job's name as it ends, with its log if it failed."""
        while self.waiting or self.running:
            while self.waiting and self.free:
                self._start(self.waiting.pop(0), self.free.pop(0))
            time.sleep(0.1)
            for process in [process for process in self.running if process.poll() is not None]:
                path, environment = self.running.pop(process)
                self.free.append(environment)
                if process.returncode == 128 + signal.SIGUSR2:
                    self.waiting.append(path)
                else:
                    yield path.stem, path.with_suffix(".log") if process.returncode else None

    def cancel(self) -> None:
        for process in self.running:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
        for process in self.running:
            process.wait()

    def _start(self, path: Path, environment: dict[str, str]) -> None:
        lines = [f"{{ :; {line}\n}} || exit" for line in self.setup]
        lines.append("exec " + shlex.join([sys.executable, "-u", "-c", _CALL, str(path)]))
        with path.with_suffix(".log").open("ab") as log:
            process = subprocess.Popen(
                ["bash", "-c", "\n".join(lines)],
                env=os.environ | environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # so the terminal's Ctrl-C is not a second interruption
            )
            self.running[process] = path, environment


def _environments(gpus: int, jobs: int) -> list[dict[str, str]]:
    """Return an environment for each job that may run at once, such that no card is shared."""
    cards = host.gpus()
    if not gpus:
        return [{}] * (1 if cards else jobs)
    if not cards and "CUDA_VISIBLE_DEVICES" not in os.environ:
        cards = [str(index) for index in range(gpus)]  # a cluster's config, tried on a laptop
    if len(cards) < gpus:
        raise InputError(f"cluster.gpus is {gpus}, but only {len(cards)} are visible here.")
    starts = range(0, len(cards) - gpus + 1, gpus)
    return [{"CUDA_VISIBLE_DEVICES": ",".join(cards[start : start + gpus])} for start in starts]
