"""Run shares of a sweep as jobs, on Slurm or on this machine."""

import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path

from depthjax import host
from depthjax.config.schema import Cluster
from depthjax.errors import InputError
from depthjax.experiment.launchers.local import LocalJobs
from depthjax.experiment.launchers.signals import Resumable
from depthjax.experiment.launchers.slurm import SlurmJobs


def submit(shares: Sequence[Callable[[], None]], cluster: Cluster, logs: Path) -> None:
    """Run each share as a job, and wait for all. An interruption cancels them, and they save."""
    if not importlib.util.find_spec("submitit"):
        raise InputError(
            "[cluster] needs submitit. In the depthjax checkout, run: pip install '.[slurm]'"
        )
    kind = LocalJobs if cluster.executor == "local" else SlurmJobs
    jobs = kind([Resumable(share) for share in shares], cluster, logs)
    try:
        host.console.print(f"Submitted {len(shares)} jobs; their logs are in {logs}")
        for count, (name, failure) in enumerate(jobs.endings(), 1):
            outcome = f"failed; see {failure}" if failure else "finished"
            host.console.print(f"[{count}/{len(shares)} jobs] Job {name} {outcome}")
    except BaseException:
        host.console.print("Cancelling the jobs, and waiting for them to save.")
        jobs.cancel()
        raise
