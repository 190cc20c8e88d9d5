"""Advise on depth and on how much data to collect, from the learning curves of a small sweep.

Every choice here is made on a validation part. The source's test examples are never used.
"""

import json
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depthjax.analysis.intervals import observe
from depthjax.commands.advise.answer import MIN_SIZES, LearningCurve, Target, advice
from depthjax.commands.advise.curve_plan import plan_curves
from depthjax.config import keys
from depthjax.config.cells import as_label
from depthjax.data.sources import short_name
from depthjax.errors import InputError, require
from depthjax.experiment.classifiers import stored_variables
from depthjax.experiment.datasets import source_name
from depthjax.experiment.features import feature_settings
from depthjax.experiment.job import Job
from depthjax.experiment.plan import resolve
from depthjax.experiment.publishing import Publisher
from depthjax.experiment.runner import Executor
from depthjax.store import files
from depthjax.store.folder import RunFolder
from depthjax.store.runs import RunStore
from depthjax.training import evaluation

_MAX_SIZES = 7


def advise(
    source: Any,
    *,
    target_error: float | None = None,
    target_gap: float | None = None,
    budget: float = 5.0,
    model: str | Callable[..., Any] = "mlp",
    features: str | os.PathLike[str] | None = None,
    depths: Sequence[int] = (),
    seeds: int = 3,
    max_size: int = 20_000,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Say how deep to go, and how many more examples a target needs.

    It trains each depth at doubling sizes, and extrapolates the validation errors.

    Args:
        source: Whatever `data.source` takes.
        target_error: The held-out error to reach, as a fraction.
        target_gap: Instead, the held-out minus the training error.
        budget: The most minutes to train for. Loading and features come on top. The same call
            goes on from where it stopped.
        model: Whatever `model.name` takes: a preset, "module:function" or a callable.
        features: "resnet18", "dinov2" or a folder of weights, to train on frozen features.
        depths: Those to compare; by default three that suit the model and the data. A model of
            your own gets each as its argument `depth`.
        seeds: The runs at each depth and size.
        max_size: The most examples to train on.
        out: The run folder; by default runs/advise-NAME.
        settings: Any further config keys, as in `{"data.label": "species"}`.

    Returns:
        What `depthjax advise --json` prints. `size_needed` counts training examples, and
        `more_needed` those to collect, with their held-out parts. Both are None if `reason` says
        why there is no answer. `config` is the path of the advised config.

    Raises:
        InputError: For a mistake in the arguments or the data, before anything is trained.

    Examples:
        >>> found = advise("digits", target_error=0.03)  # doctest: +SKIP
        >>> depthjax.run(found["config"])  # doctest: +SKIP
    """
    if (target_gap is None) == (target_error is None):
        raise InputError("Give one of --target-gap and --target-error.")
    target = Target("error", target_error or 0) if target_gap is None else Target("gap", target_gap)
    require(0 < target.value < 1, f"--target-{target.metric}", target.value, "between 0 and 1")
    require(all(depth >= 1 for depth in depths), "--depths", depths, "at least 1")
    require(seeds >= 2, "--seeds", seeds, "at least 2")
    require(max_size >= 1, "--max-size", max_size, "at least 1")
    require(0 < budget < math.inf, "--budget", budget, "a positive number of minutes")
    name = short_name(source)
    folder, advised = RunFolder(out or Path("runs", f"advise-{name}")), f"{name}.toml"
    written = [advised, "advice.json", "figures/advice.png", "figures/advice.pdf"]
    folder.outputs.check(written, "advise")
    given = {"seeds": seeds, "data.source": source, "model.name": model}
    plan = plan_curves(given, depths, feature_settings(features) | keys.flatten(settings or {}))
    supply = plan.supply()
    top = min(supply.trainable, max_size)
    sizes = [top >> n for n in reversed(range(_MAX_SIZES)) if top >> n >= supply.min_size]
    has_enough, curves, contents = len(sizes) >= MIN_SIZES, {}, dict[str, bytes | str]()
    if supply.trainable:
        sweep = resolve(plan.config(sizes if has_enough else [top]), plan.cache)
        # The advised config looks for the user's modules beside itself.
        contents |= {} if folder.path == sweep.config.base else sweep.code
    if has_enough:
        publisher = Publisher(sweep, folder, report=False, tested=False)
        try:
            finished = _train(publisher.executor, sweep.jobs, time.monotonic() + 60 * budget)
        finally:
            publisher.publish()
        by_depth = defaultdict(list)
        for job in finished:
            by_depth[keys.lookup(job.settings, plan.depth_key)].append(job)
        curves = {depth: _curve(jobs, folder.runs) for depth, jobs in by_depth.items()}

    answer = advice(curves, target, supply.trainable, supply.chance)
    if not has_enough:
        answer["reason"] = supply.why_too_few(max_size)
    answer |= supply.to_collect(answer["size_needed"], answer["size_interval"]) | {
        "source": source_name(source),
        "model": as_label(plan.fixed.get("model.name", model)),
        "budget_minutes": budget,
        "ran_out_of_time": has_enough and len(finished) < len(sweep.jobs),
        "config": None,
    }
    stable = [depth for depth in plan.depths if depth not in answer["diverged"]] or plan.depths
    size = max(supply.trainable, answer["size_needed"] or 0)
    if supply.trainable and (text := plan.advised(answer["best_depth"] or stable[0], size)):
        answer["config"] = str(folder.path / advised)
        folder.outputs.write(contents | {advised: text}, "advise")
    if answer["depths"]:
        from depthjax.commands.advise.figure import draw_advice

        answer |= {"out": str(folder.path), "figure": str(folder.path / "figures" / "advice.png")}
        drawn = draw_advice(
            {row["depth"]: curves[row["depth"]] for row in answer["depths"]}, target
        )
        folder.outputs.write({**drawn, "advice.json": files.sealed(answer, 1)}, "advise")
    return json.loads(files.to_json(answer))


def _train(executor: Executor, jobs: list[Job], deadline: float) -> list[Job]:
    """Train all jobs of one size after another, and return those of the sizes that finished."""
    finished, seconds_per_step = [], 0.0
    for size in sorted({job.size for job in jobs}):
        of_size, started = [job for job in jobs if job.size == size], time.monotonic()
        if not all(executor.trained(job) for job in of_size):
            if started + 0.7 * seconds_per_step * of_size[0].steps > deadline:
                break
            try:
                executor.execute(of_size, test=False, seconds=deadline - started)
            except TimeoutError:
                break
            seconds_per_step = (time.monotonic() - started) / of_size[0].steps
        finished += of_size
    return finished


def _curve(jobs: list[Job], store: RunStore) -> LearningCurve:
    """Collect the errors of one depth's jobs, which come by size. A failed run's are NaN."""
    sizes, validation = np.unique([job.size for job in jobs]), jobs[0].splits.validation
    assert validation
    runs = [store.record(job.id) for job in jobs]
    errors = [(run.validation_error, run.train_error) if run else (None, None) for run in runs]
    held_out, training = np.array(errors, float).T.reshape(2, len(sizes), -1)
    if np.isnan(held_out).any():
        return LearningCurve(sizes, held_out, training, len(validation))
    model, wrong = jobs[0].bundle.train_step.model, []
    for run in filter(None, runs[-held_out.shape[1] :]):  # the seeds of the largest size
        variables, scaling = stored_variables(model, run, store.arrays(run))
        wrong.append(evaluation.scores(model, variables, scaling, validation.examples).wrong)
    mistakes = observe(np.array(wrong), validation.groups)
    return LearningCurve(sizes, held_out, training, len(validation), mistakes)
