"""Running a config: in this process, as one shard of several, or as jobs on a cluster."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from depthjax import host
from depthjax.commands import run_divergences
from depthjax.commands.report import summarise
from depthjax.config.loading import Config, ConfigLike, read_config
from depthjax.config.schema import Cluster
from depthjax.errors import InputError, in_words
from depthjax.experiment import launchers
from depthjax.experiment.plan import PlannedCell, resolve
from depthjax.experiment.publishing import Publisher
from depthjax.experiment.runner import Executor, choose_layout
from depthjax.experiment.tuning import Tuner
from depthjax.store import tables
from depthjax.store.folder import RunFolder
from depthjax.store.records import Manifest

Place = str | os.PathLike[str] | None
_PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"


def run(config: ConfigLike, out: Place = None, *, report: bool = True) -> pd.DataFrame:
    """Train whatever a run folder still lacks of a config.

    Args:
        config: The path of a TOML file, or a dict laid out like one. A dict may hold arrays,
            callables and an optax optimiser.
        out: The run folder; by default runs/NAME, after the config file.
        report: Whether to write report.html and the figures.

    Returns:
        The config's results.csv, with a row for each run and test set.

    Raises:
        InputError: For a mistake in the config or the data, before anything is trained. A run
            that fails later gets the status "failed" instead.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> results.status.tolist(), bool(results.test_error[0] < 0.1)
        (['ok'], True)
    """
    folder, manifest = train_config(read_config(config), out, report=report)
    if report:
        summarise(folder, manifest, write=True)
    return tables.table(folder, manifest)


def load_results(folder: str | os.PathLike[str]) -> pd.DataFrame:
    """Read a folder's results.csv.

    Args:
        folder: A run folder, or one that `depthjax report --out` wrote.

    Returns:
        A row for each run and test set, as `run` returns them.

    Examples:
        >>> import depthjax
        >>> config = {"data.source": "digits", "model.name": "mlp", "train.steps": 100}
        >>> results = depthjax.run(config, "runs/digits", report=False)
        >>> depthjax.load_results("runs/digits").steps.tolist()
        [100]
    """
    path = RunFolder(folder).path / "results.csv"
    try:
        return tables.from_csv(path)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} ({in_words(error)}).") from None


def train_config(
    config: Config, out: Place, shard: str | None = None, *, report: bool
) -> tuple[RunFolder, Manifest]:
    """Train a config. Return its own manifest, since another config may share the folder."""
    submits = shard is None and _submits_jobs(config.setup.cluster)
    share, plan = _parse_shard(shard), resolve(config)
    for skipped in plan.skipped:
        host.console.print(f"Skipped {skipped.cell}: {skipped.reason}")
    publisher = Publisher(plan, folder := _folder(config, out), report=report)
    publisher.publish()
    try:
        if submits:
            _submit(publisher)
        else:
            _train_cells(plan.cells[share], publisher)
    except KeyboardInterrupt:
        publisher.publish()
        raise
    run_divergences.measure(plan, folder)
    return folder, publisher.publish()


def dry_run(config: Config, out: Place = None, shard: str | None = None) -> dict[str, Any]:
    """Describe what the config would train and how much memory it needs. Nothing is written."""
    share, plan = _parse_shard(shard), resolve(config)
    executor = Executor(_folder(config, out).runs, config.setup.compute)
    tuner = Tuner(executor.store, config.metric)
    cells: list[dict[str, Any]] = []
    for planned in plan.cells[share]:
        first, jobs = planned.first, planned.candidates[0].jobs
        winners = tuner.winners(planned)
        cells.append(
            {
                "cell": str(planned.cell),
                "name": planned.cell.name,
                "runs": len(jobs),
                "done": sum(bool(executor.trained(job)) for job in winners),
                "trials": len(planned.trials),
                "trials_done": sum(bool(executor.trained(job)) for job in planned.trials),
                "train_size": first.size,
                "steps": first.steps,
                "parameters": first.bundle.parameters,
                "bytes_per_seed": first.bundle.memory,
                "bytes_of_data": first.splits.pool.device_data.stored.nbytes,
                "seeds_per_group": choose_layout(jobs, config.setup.compute).width,
            }
        )
    counts = "runs", "done", "trials", "trials_done"
    totals = {key: sum(cell[key] for cell in cells) for key in counts}
    return {"cells": cells, "skipped": [s.model_dump() for s in plan.skipped]} | totals


def _submits_jobs(cluster: Cluster | None) -> bool:
    """Return whether jobs do the training. If so, start JAX without taking their GPU memory."""
    if cluster is None:
        return False
    is_unset = _PREALLOCATE not in os.environ
    os.environ.setdefault(_PREALLOCATE, "false")
    try:
        backend = jax.default_backend()  # JAX reads the variable only as it starts
    finally:
        if is_unset:
            del os.environ[_PREALLOCATE]
    if cluster.executor == "local" and backend == "tpu":
        host.console.print("Only one process can open a TPU, so this one trains, without jobs.")
        return False
    return True


def _folder(config: Config, out: Place) -> RunFolder:
    return RunFolder(out or Path("runs", config.name))


def _parse_shard(shard: str | None) -> slice:
    """Return the cells of the shard I/N. I counts modulo N, so it may start from 0 or from 1."""
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard or "0/1")
    index, count = map(int, match.groups()) if match else (0, 0)
    if not count or index > count:
        raise InputError(f"--shard is {shard!r}, but should be I/N with I at most N, as in 2/4.")
    return slice(index % count, None, count)


def _train_cells(cells: Sequence[PlannedCell], publisher: Publisher) -> None:
    """Train the tuning trials, then the winners, and only then test the trials."""
    executor, store = publisher.executor, publisher.folder.runs
    trials = [trial for planned in cells for trial in planned.trials]
    if trials:
        executor.execute(trials, test=False)
        publisher.publish()
    winners = [job for planned in cells for job in publisher.tuner.winners(planned)]
    executor.execute(winners)
    executor.execute([trial for trial in trials if not store.failure(trial.id)])
    watched = [job for job in winners if job.settings.train.eval_every and store.record(job.id)]
    if unwatched := sum(not store.curves(job.id) for job in watched):
        host.console.print(
            f"{unwatched:,} runs had finished before train.eval_every was set, so they have no "
            "curves. To watch them train again, choose another --out."
        )


def _submit(publisher: Publisher) -> None:
    config, folder = publisher.plan.config, publisher.folder
    assert config.setup.cluster

    def is_done(planned: PlannedCell) -> bool:
        winners = publisher.tuner.winners(planned)
        return bool(winners) and all(map(publisher.executor.is_done, winners + planned.trials))

    todo = [index for index, planned in enumerate(publisher.plan.cells) if not is_done(planned)]
    if count := min(len(todo), config.setup.cluster.max_jobs):
        shares = [todo[start::count] for start in range(count)]
        work = [functools.partial(_run_job, config, folder.path, share) for share in shares]
        launchers.submit(work, config.setup.cluster, folder.path / "cluster")
    folder.runs.take_damage()  # the jobs have repaired it


def _run_job(config: Config, out: Path, indices: list[int]) -> None:
    host.cache_compilations()
    publisher = Publisher(resolve(config), RunFolder(out), report=False)
    _train_cells([publisher.plan.cells[index] for index in indices], publisher)
    publisher.publish()
