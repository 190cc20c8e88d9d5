"""Make a trained seed's record, and measure a recorded run on a test set."""

import functools
import importlib.metadata
import platform
from typing import Any

import jax
import numpy as np

import depthjax
from depthjax.analysis.calibration import calibration_error
from depthjax.config import models
from depthjax.config.cells import plain
from depthjax.data.preprocess import Scaling
from depthjax.experiment import probes
from depthjax.experiment.classifiers import stored_variables
from depthjax.experiment.job import Job
from depthjax.experiment.subsets import Subset
from depthjax.nn.lowering import lowering_used
from depthjax.store import run_ids, weights
from depthjax.store.records import Record, TestMetrics
from depthjax.training import evaluation, sharding
from depthjax.training.callbacks import kept_variables
from depthjax.training.loop import SeedState
from depthjax.training.model import Variables, filled_with_nan
from depthjax.training.step import TrainStep

_CURVE_POINTS = 500


def record(job: Job, seed: SeedState, fields: dict[str, Any]) -> tuple[Record, dict[str, Any]]:
    """Return the run's record, which also gets `fields`, and its arrays. No test set is used."""
    (variables, kept_step), scaling = kept_variables(seed), seed.args.fitted
    splits, bundle, subset = job.splits, job.bundle, job.subset
    network = evaluation.Evaluator.one(bundle.train_step.model, variables, scaling)
    trained = network.scores({0: subset.examples})[0]
    diverged = seed.status == "diverged" or np.isnan(trained.margins).any()
    if diverged:
        variables = filled_with_nan(variables)
        trained = _scores(job, variables, scaling, subset)
    validation = None if diverged else splits.validation
    arrays = weights.to_arrays(variables, scaling) | {
        "curve": _curve(seed.history),
        "initial_sizes": _initial_sizes(bundle.train_step, seed),
        "no_examples": subset.device_data.split.images[:0],  # `export` needs their type
        "margins": trained.margins,
        "softmax_margins": trained.softmax_margins,
    }
    validation_error = None
    if validation:
        logits = network.logits({0: validation.examples})[0]
        validation_error = evaluation.score(logits, validation.labels).error
        # `predict` works from these, also when the data has moved.
        arrays |= {"validation_logits": logits, "validation_labels": validation.labels}
    if not bundle.architecture and not diverged:
        probed = bundle.train_step.model, variables, scaling, splits.spec
        arrays["probe"] = probes.logits(*probed)
        fields["depends_on_batch"] = not probes.agree(
            probes.logits(*probed, 1), arrays["probe"][:1]
        )
    if not diverged:
        fields |= job.method.finalise(seed, bundle.train_step)
    case = job.cell.labels.get("case")
    return Record(
        run_id=job.id,
        seed=job.seed,
        fold=job.fold,
        settings=plain(job.settings.model_dump(exclude={"data": {"test_on"}})),
        digests=job.digests,
        revision=run_ids.REVISION,
        versions=_versions(),
        device=jax.local_devices()[0].device_kind,
        lowering=lowering_used(network.model.module, network.model.trace),
        classes=splits.classes,
        input_shape=splits.spec.shape,
        layers=models.to_tables(bundle.architecture) if bundle.architecture else None,
        parameters=bundle.parameters,
        grouped=subset.is_grouped,
        status="diverged" if diverged else seed.status or "ok",
        steps=seed.taken,
        train_size=job.size,
        train_error=None if diverged else trained.error,
        validation_size=None if splits.validation is None else len(splits.validation),
        validation_error=validation_error,
        preprocessor=splits.preprocessor,
        notices=splits.notices,
        inferred=splits.inferred,
        source=plain(splits.source),
        kept_step=kept_step,
        role=job.role,
        case=None if case is None else str(case),
        pool=splits.pool.key,
        tests={name: subset.key for name, subset in splits.tests.items()},
        **fields,
    ), arrays


def tested(job: Job, run: Record, arrays: Any, name: str) -> TestMetrics:
    """Return the run's metrics on the job's test set of this name."""
    subset = job.splits.tests[name]
    if run.status == "diverged":
        return TestMetrics.of(subset.labels, None, None, subset.groups, name=name)
    scores = _scores(job, *stored_variables(job.bundle.train_step.model, run, arrays), subset)
    return TestMetrics.of(
        subset.labels,
        scores.wrong,
        scores.predictions,
        subset.groups,
        name=name,
        confidences=scores.confidences[scores.wrong].astype(float).round(4).tolist(),
        loss=scores.loss,
        calibration_error=calibration_error(scores.confidences, ~scores.wrong),
    )


def _initial_sizes(train_step: TrainStep, seed: SeedState) -> np.ndarray:
    """Return a fingerprint of the initial weights, by which `load_run` checks its own draw."""
    drawn = sharding.initial_variables(train_step.model, np.asarray(seed.args.seed))
    return probes.sizes({"params": train_step.constrain(drawn["params"])})


def _scores(job: Job, variables: Variables, scaling: Scaling, subset: Subset) -> evaluation.Scores:
    return evaluation.scores(job.bundle.train_step.model, variables, scaling, subset.examples)


def _curve(history: np.ndarray) -> np.ndarray:
    """Return the last step, mean loss and mean batch error of each interval of steps."""
    intervals = np.array_split(np.arange(len(history)), min(len(history), _CURVE_POINTS) or 1)
    rows = [(steps[-1] + 1, *history[steps].mean(0)) for steps in intervals if len(steps)]
    return np.array(rows, np.float32).reshape(-1, 3)


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {
        name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")
    }
    return {"depthjax": depthjax.__version__, "python": platform.python_version()} | libraries
