"""Estimate a stored run's error on unlabelled examples, from whatever its folder still has."""

from typing import Any

import numpy as np

from depthjax.analysis import error_estimation
from depthjax.analysis.calibration import Calibration, calibrate
from depthjax.analysis.cautions import caution_for
from depthjax.analysis.correctness import is_wrong
from depthjax.errors import InputError
from depthjax.experiment.trained import Trained
from depthjax.store.records import TestMetrics
from depthjax.store.runs import RunStore

FEW_EXAMPLES = 100  # an error that is measured on fewer is rough


def estimate(
    seeds: list[Trained], logits: np.ndarray, store: RunStore, notes: list[str]
) -> dict[str, Any]:
    """Return the first seed's calibration and estimated error. `logits` has every seed's."""
    run, votes, tests = seeds[0].stored, logits.argmax(2), _test_metrics(seeds, store)
    mistakes = [(test.class_sizes, test.wrong_classes) for test in tests]
    estimates: dict[str, Any] = dict.fromkeys(error_estimation.METHODS)
    error = input_shift = fitted = None
    if validation := _validation_outputs(seeds, store, notes):
        own_logits, labels = validation[0][0], validation[1]
        fitted, method = calibrate(own_logits, labels), "combined"
        error, _, by_method, input_shift = error_estimation.estimate_error(*validation, logits)
        estimates |= by_method
        wrong_classes = labels[is_wrong(own_logits, labels)].tolist()
        mistakes = mistakes or [(np.bincount(labels).tolist(), wrong_classes)]
    else:
        if "calibration" in (arrays := store.arrays(run)):
            fitted = Calibration(*arrays["calibration"].tolist())
            estimates["thresholded_confidence"] = fitted.error_unless_tied(logits[0])
        if tests:
            estimates["scaled_disagreement"] = _scaled_on_test_set(tests, votes, len(run.classes))
        method = next(
            (name for name in error_estimation.METHODS if estimates[name] is not None), ""
        )
        error = estimates.get(method)

    has_disagreement = estimates["scaled_disagreement"] is not None
    if len(seeds) < 2:
        notes.append("Disagreement needs two seeds. Train the config with seeds = 3.")
    elif has_disagreement and not validation:
        notes.append("The seeds' disagreement is scaled by the error on the run's test examples.")
    elif mistakes and not has_disagreement:
        notes.append("There is no estimate by disagreement, since the seeds share their mistakes.")
    if mistakes and (caution := caution_for(mistakes, run.classes)):
        held_out = np.mean([len(wrong) / sum(sizes) for sizes, wrong in mistakes])
        notes.append(f"The run errs on {held_out:.1%} of its own held-out examples. {caution}")
    values = [value for value in estimates.values() if value is not None]
    estimates["disagreement"] = error_estimation.disagreement(votes) if has_disagreement else None
    return {
        "temperature": fitted and fitted.temperature,
        "calibration_error": fitted and fitted.calibration_error,
        "estimated_error": error,
        "estimated_by": method or None,
        "estimates": estimates,
        "spread": np.ptp(values) if len(values) > 1 else None,
        "input_shift": input_shift,
    }


def _test_metrics(seeds: list[Trained], store: RunStore) -> list[TestMetrics]:
    """Return the seeds' results on the run's own test set."""
    run = seeds[0].stored
    key = next(iter(run.tests.values() or store.tests(run.run_id)), "")
    return [test for seed in seeds if (test := store.test(seed.stored.run_id, key))]


def _scaled_on_test_set(tests: list[TestMetrics], votes: np.ndarray, classes: int) -> float | None:
    """Return scaled disagreement, with the run's test examples in place of validation examples."""
    predictions = np.array([test.predicted_classes() for test in tests])
    return error_estimation.scaled_disagreement(tests[0].error or 0, predictions, votes, classes)


def _validation_outputs(
    seeds: list[Trained], store: RunStore, notes: list[str]
) -> tuple[np.ndarray, np.ndarray] | None:
    """Return every seed's validation logits and the labels, as stored or else computed again."""
    run = seeds[0].stored
    if not run.validation_size:
        notes.append(
            "The probabilities are not calibrated, and most estimates are missing: the run had no "
            "validation part. Set data.validation = 0.2."
        )
        return None
    if run.validation_error == 0:
        notes.append("No validation example was wrong, so the temperature could not be fitted.")
    elif run.validation_size < FEW_EXAMPLES:
        notes.append(f"With {run.validation_size} validation examples, the estimates are rough.")
    stored = [store.arrays(seed.stored) for seed in seeds]
    if all("validation_logits" in arrays for arrays in stored):
        logits = np.stack([arrays["validation_logits"] for arrays in stored])
        return logits, stored[0]["validation_labels"]
    try:
        validation = seeds[0].data("validation")
    except InputError:
        source = run.settings.data.source
        notes.append(f"Most estimates are missing: the examples of {source} have moved or changed.")
        return None
    return np.stack([seed.logits(validation.images) for seed in seeds]), validation.labels
