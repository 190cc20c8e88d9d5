"""Jobs on Slurm, submitted through submitit."""

import os
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from depthjax.config.schema import Cluster
from depthjax.errors import InputError
from depthjax.experiment.launchers.signals import Resumable

_REQUEUES = 100  # after running out of time; pre-emptions are not counted
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0  # seconds between looks at the queue


class SlurmJobs:
    """Submits the jobs as one array, and watches the queue until they have ended."""

    def __init__(self, jobs: Sequence[Resumable], cluster: Cluster, logs: Path) -> None:
        import submitit

        try:
            executor = submitit.SlurmExecutor(logs, max_num_timeout=_REQUEUES)
        except RuntimeError:
            raise InputError(
                '[cluster]: there is no Slurm here. Set executor = "local" to try it out.'
            ) from None
        extra = _flags(cluster.sbatch)
        options = {
            "job_name": "depthjax",
            "time": cluster.minutes,
            "signal_delay_s": min(90, 30 * cluster.minutes),
            "partition": cluster.partition,
            "account": cluster.account,
            "cpus_per_task": cluster.cpus,
            "gpus_per_node": cluster.gpus,
            "mem": cluster.memory_gb and f"{round(cluster.memory_gb * 1024)}M",
            "array_parallelism": cluster.max_jobs,
            "setup": cluster.setup,
            "additional_parameters": extra,
        }
        executor.update_parameters(**{key: value for key, value in options.items() if value})
        try:
            with executor.batch():
                self.waiting: list[Any] = [executor.submit(job) for job in jobs]
        except submitit.core.utils.FailedJobError as error:
            raise InputError(f"[cluster]: Slurm refused the jobs. {str(error).strip()}") from None
        self.logs = logs
        self.where = [f"--clusters={extra['clusters']}"] if "clusters" in extra else []

    def endings(self) -> Iterator[tuple[str, Path | None]]:
        """Yield each job's name as it ends, with its log if it failed."""
        pause, missed = _FIRST_PAUSE, []
        while self.waiting:
            time.sleep(pause)
            pause = min(1.25 * pause, _LONGEST_PAUSE)
            gone, results = self._gone(), {path.name for path in self.logs.iterdir()}
            for job in list(self.waiting):
                has_result = job.paths.result_pickle.name in results
                # A shared disk may show the result late, so a job has to be missed twice.
                if has_result or (job in gone and job in missed):
                    self.waiting.remove(job)
                    finished = has_result and not job.exception()
                    yield job.job_id, None if finished else job.paths.stderr
            missed = gone

    def cancel(self) -> None:
        if self.waiting:
            subprocess.run(["scancel", *self.where, *(job.job_id for job in self.waiting)])
        for _ in range(60):  # by default Slurm gives a cancelled job 30 seconds
            if len(self._gone()) == len(self.waiting):
                return
            time.sleep(_FIRST_PAUSE)

    def _gone(self) -> list[Any]:
        """Return the jobs that have left the queue. submitit's own `sacct` needs accounting."""
        options = f"--user={os.getuid()}", "--all", "--array", "--format=%i"
        command = ["squeue", *self.where, *options]
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        try:
            queue = subprocess.check_output(command, env=unfiltered, text=True).split()
        except (OSError, subprocess.CalledProcessError):
            return [job for job in self.waiting if job.done()]
        return [job for job in self.waiting if job.job_id not in queue]


def _flags(sbatch: Mapping[str, str | int | bool]) -> dict[str, str | int | bool]:
    """Spell options as submitit does, so that they replace its own. sbatch has no `=False`."""
    named = {key.lstrip("-").replace("-", "_"): value for key, value in sbatch.items()}
    if named.get("requeue") is False:
        named["no_requeue"] = True
    return {key: value for key, value in named.items() if value is not False}
