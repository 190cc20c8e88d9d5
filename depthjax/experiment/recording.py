"""From a trained member to its record, and from a record to its errors on a test set."""

import functools
import importlib.metadata
import platform
from typing import Any

import jax
import numpy as np

import depthjax
from depthjax import host
from depthjax.analysis.calibration import calibrate, calibration_error
from depthjax.config import models
from depthjax.config.cells import plain
from depthjax.data.preprocess import Scaling
from depthjax.experiment import probes
from depthjax.experiment.job import Job
from depthjax.experiment.subsets import Subset
from depthjax.store import run_ids, weights
from depthjax.store.records import CurvePoint, Curves, Picked, Record, Sampled, TestMetrics
from depthjax.training import evaluation
from depthjax.training.callbacks import KeepBest, Watch
from depthjax.training.loop import SeedState
from depthjax.training.methods.pick_to_learn import Picking
from depthjax.training.model import Variables, spoilt

_CURVE_POINTS = 500


def record(
    job: Job, member: SeedState, initial_sizes: np.ndarray, about: dict[str, Any]
) -> tuple[Record, dict[str, Any]]:
    """The run's record, with the fields in `about`, and its arrays.

    Test sets are measured apart from these.
    """
    (variables, kept_step), scaling = KeepBest.kept(member), member.hyper.fitted
    splits, bundle, subset = job.splits, job.bundle, job.subset
    network = evaluation.Networks.one(bundle.program.model, variables, scaling)
    trained = network.scores({0: subset.examples})[0]
    diverged = member.status == "diverged" or np.isnan(trained.margins).any()
    if diverged:
        variables = spoilt(variables)
        trained = _scores(job, variables, scaling, subset)
    validation = None if diverged else splits.validation
    arrays = weights.to_arrays(variables, scaling) | {
        "curve": _curve(member.history),
        "margins": trained.margins,
        "softmax_margins": trained.softmax_margins,
    }
    validation_error = None
    if validation:
        logits = network.logits({0: validation.examples})[0]
        validation_error = evaluation.score(logits, validation.labels).error
        # `predict` and `advise` work from these, also when the data has moved.
        arrays |= {"validation_logits": logits, "validation_labels": validation.labels}
        if job.role == "run":
            arrays["calibration"] = np.array(calibrate(logits, validation.labels))
    if not bundle.posterior:
        arrays["initial_sizes"] = initial_sizes
    if not bundle.architecture and not diverged:
        probed = bundle.program.model, variables, scaling, splits.form
        arrays["probe"] = probes.logits(*probed)
        about["depends_on_batch"] = not probes.agree(probes.logits(*probed, 1), arrays["probe"][:1])
    if bundle.posterior and not diverged:
        about["pac_bayes"] = _sampled(job, member)
    if job.settings.train.pick_to_learn and not diverged:
        picks, errors = Picking.rounds(member).T.tolist()
        about["pick_to_learn"] = Picked(
            rows=member.examples.rows.tolist(), picks=picks, errors=errors
        )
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
        classes=splits.classes,
        input_shape=splits.form.shape,
        layers=models.to_tables(bundle.architecture) if bundle.architecture else None,
        parameters=bundle.parameters,
        grouped=subset.is_grouped,
        status="diverged" if diverged else member.status or "ok",
        steps=member.taken,
        train_size=job.size,
        train_error=None if diverged else trained.error,
        validation_size=None if splits.validation is None else len(splits.validation),
        validation_error=validation_error,
        value_range=(splits.form.low, splits.form.high),
        encoding=splits.encoding,
        extractor=splits.extractor,
        source=plain(splits.source),
        kept_step=kept_step,
        role=job.role,
        case=None if case is None else str(case),
        pool=splits.pool.key,
        tests={name: part.key for name, part in splits.tests.items()},
        **about,
    ), arrays


def tested(job: Job, run: Record, arrays: Any, name: str) -> TestMetrics:
    part = job.splits.tests[name]
    labels = part.labels
    size = {"size": len(part), "class_sizes": np.bincount(labels).tolist(), "name": name}
    if run.status == "diverged":
        return TestMetrics(**size, error=None, balanced_error=None, wrong=[], wrong_classes=[])
    scores = _scores(job, *weights.from_arrays(arrays), part)
    wrong = np.flatnonzero(scores.wrong)
    return TestMetrics(
        **size,
        error=scores.error,
        balanced_error=np.mean([scores.wrong[labels == c].mean() for c in np.unique(labels)]),
        wrong=wrong.tolist(),
        wrong_classes=labels[wrong].tolist(),
        predictions=scores.predictions[wrong].tolist(),
        confidences=scores.confidences[wrong].astype(float).round(4).tolist(),
        loss=scores.loss,
        calibration_error=calibration_error(scores.confidences, ~scores.wrong),
    )


def curves(member: SeedState) -> Curves:
    order = ["train", "validation", "test"]
    points = [
        CurvePoint.model_validate({"step": step, "split": split, "error": error, "loss": loss})
        for split, rows in Watch.curves(member).items()
        for step, error, loss in rows.tolist()
    ]
    return Curves(points=sorted(points, key=lambda point: (point.step, order.index(point.split))))


def _sampled(job: Job, member: SeedState) -> Sampled:
    posterior, options, part = (
        job.bundle.posterior,
        job.settings.train.pac_bayes,
        job.unseen_by_prior,
    )
    assert posterior and options
    prior = _scores(job, {"params": member.variables["prior"]}, member.hyper.fitted, part)
    with host.in_float64():
        kl = float(posterior.kl(member.variables))
    return Sampled(
        kl=kl,
        size=len(part),
        draws=options.draws,
        errors=posterior.errors(member),
        prior_errors=prior.wrong.sum(),
    )


def _scores(job: Job, variables: Variables, scaling: Scaling, part: Subset) -> evaluation.Scores:
    return evaluation.scores(job.bundle.program.model, variables, scaling, part.examples)


def _curve(history: np.ndarray) -> np.ndarray:
    """Rows of the last step, mean loss and mean batch error, for each stretch of steps."""
    stretches = np.array_split(np.arange(len(history)), min(len(history), _CURVE_POINTS) or 1)
    rows = [(steps[-1] + 1, *history[steps].mean(0)) for steps in stretches if len(steps)]
    return np.array(rows, np.float32).reshape(-1, 3)


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {
        name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")
    }
    return {"depthjax": depthjax.__version__, "python": platform.python_version()} | libraries
