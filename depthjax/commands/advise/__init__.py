"""How deep to go and how much data to collect, from a small sweep and its learning curves.

Every choice here is made on a validation part. The source's test examples are never touched.
"""

import json
import math
import os
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from depthjax.commands.advise import answer as advice
from depthjax.commands.advise.answer import Measured, Supply, Target
from depthjax.commands.advise.plan import LearningCurvePlan, plan_curves
from depthjax.config import keys
from depthjax.config.cells import as_label
from depthjax.data.sources import short_name
from depthjax.errors import InputError, require
from depthjax.experiment.datasets import source_name
from depthjax.experiment.features import feature_settings
from depthjax.experiment.plan import resolve
from depthjax.experiment.publishing import Publisher
from depthjax.store import files
from depthjax.store.folder import RunFolder

_RUNGS, _LEAST_SIZE = 7, 20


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
        features: "resnet18", or a folder of its weights, to train on frozen features.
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
    target = Target.either(target_gap, target_error)
    require(all(depth >= 1 for depth in depths), "--depths", depths, "at least 1")
    require(seeds >= 2, "--seeds", seeds, "at least 2")
    require(max_size >= 1, "--max-size", max_size, "at least 1")
    require(0 < budget < math.inf, "--budget", budget, "a positive number of minutes")
    name = short_name(source)
    folder, advised = RunFolder(out or Path("runs", f"advise-{name}")), f"{name}.toml"
    written = [advised, "advice.json", "figures/advice.png", "figures/advice.pdf"]
    folder.outputs.check(written, "advise")
    given = {"seeds": seeds, "data.source": source, "model.name": model}
    curve_plan = plan_curves(
        given, depths, feature_settings(features) | keys.flatten(settings or {})
    )
    least = max(_LEAST_SIZE, 2 * len(curve_plan.library.dataset(curve_plan.data).classes))
    supply = _supply(curve_plan, least)
    top = min(supply.trainable, max_size)
    sizes = [size for n in reversed(range(_RUNGS)) if (size := top >> n) >= least]
    is_enough, measured = len(sizes) >= advice.LEAST_SIZES, {}
    made: dict[str, bytes | str] = {}
    if supply.trainable:
        plan = resolve(curve_plan.config(sizes if is_enough else [top]), curve_plan.library)
        # The advised config looks for the user's modules beside itself.
        made |= {} if folder.path == plan.config.base else plan.code
    if is_enough:
        publisher = Publisher(plan, folder, report=False, tested=False)
        try:
            measured = _climb(
                publisher, curve_plan.depth_key, sizes, time.monotonic() + 60 * budget
            )
        finally:
            publisher.publish()
    answer = advice.answer(measured, target, supply.trainable, supply.chance)
    ran_out = is_enough and max((runs.sizes[-1] for runs in measured.values()), default=0) < top
    if not is_enough:
        answer["reason"] = supply.why_too_few(least, max_size)
    elif ran_out and not answer["depths"]:
        answer["reason"] = "The budget ran out before four sizes were trained."
    answer |= supply.to_collect(answer["size_needed"], answer["size_interval"])
    answer |= {"source": source_name(source), "budget_minutes": budget, "ran_out_of_time": ran_out}
    answer |= {"model": as_label(curve_plan.fixed.get("model.name", model)), "config": None}
    size = max(supply.trainable, answer["size_needed"] or 0)
    if supply.trainable and (
        text := curve_plan.advised(answer["best_depth"] or curve_plan.depths[0], size)
    ):
        answer["config"] = str(folder.path / advised)
        folder.outputs.write(made | {advised: text}, "advise")
    if answer["depths"]:
        from depthjax.commands.advise.figure import draw_advice

        answer |= {"out": str(folder.path), "figure": str(folder.path / "figures" / "advice.png")}
        drawn = draw_advice(measured, target)
        folder.outputs.write({**drawn, "advice.json": files.sealed(answer, 1)}, "advise")
    return json.loads(files.to_json(answer))


def _supply(curve_plan: LearningCurvePlan, least: int) -> Supply:
    data, dataset = curve_plan.data, curve_plan.library.dataset(curve_plan.data)
    share = (1 if dataset.test else 1 - data.holdout) * (1 - data.validation)
    if len(dataset.train) < least:
        return Supply(len(dataset.train), 0, share, 1.0)
    splits = curve_plan.library.splits(data, None)
    if splits.validation is None:
        raise InputError("--set data.validation: advise needs a validation part.")
    counts = np.unique_counts(splits.pool.labels).counts
    trainable = int(len(counts) * counts.min() if data.balance else counts.sum())
    chance = 1 - np.bincount(splits.validation.labels).max() / len(splits.validation)
    return Supply(len(dataset.train), trainable, share * trainable / counts.sum(), float(chance))


def _climb(
    publisher: Publisher, depth_key: str, sizes: list[int], deadline: float
) -> dict[int | None, Measured]:
    """Train every depth at one size after another, and keep the sizes that were finished."""
    runs, executor = publisher.plan.jobs, publisher.executor
    finished, pace = [], 0.0
    for size in sizes:
        rung = [run for run in runs if run.size == size]
        started, steps = time.monotonic(), rung[0].steps
        if not all(executor.trained(run) for run in rung):
            if started + 0.7 * pace * steps > deadline:
                break
            try:
                executor.execute(rung, test=False, seconds=deadline - started)
            except TimeoutError:
                break
            pace = (time.monotonic() - started) / steps
        finished.append(size)
    depths = {run: keys.lookup(run.settings, depth_key) for run in runs if run.size in finished}

    def column(depth: int | None, key: str) -> np.ndarray:
        records = (executor.store.record(run.id) for run in depths if depths[run] == depth)
        values = [getattr(record, key, None) for record in records]
        return np.array(values, float).reshape(len(finished), -1)

    validation = runs[0].splits.validation
    assert validation
    return {
        depth: Measured(
            np.array(finished),
            column(depth, "validation_error"),
            column(depth, "train_error"),
            len(validation),
        )
        for depth in dict.fromkeys(depths.values())
    }
