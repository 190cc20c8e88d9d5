"""Run folders with made-up results, so that the report can be tested without training."""

import hashlib

import numpy as np

from depthjax.config.loading import read_config
from depthjax.store import files, records
from depthjax.store.folder import RunFolder

CLASSES = ("ash", "elm", "oak")


def scored(labels, predictions, **more):
    wrong, sizes = np.flatnonzero(labels != predictions), np.bincount(labels)
    return records.TestMetrics(
        size=len(labels),
        error=len(wrong) / len(labels),
        balanced_error=np.mean(np.bincount(labels[wrong], minlength=len(sizes)) / sizes),
        class_sizes=sizes.tolist(),
        wrong=wrong.tolist(),
        wrong_classes=labels[wrong].tolist(),
        predictions=predictions[wrong].tolist(),
        **more,
    )


def usual(settings, seed, test_set):
    """A layer more takes off 2 points, a penalty 1.5, and another test set adds 10."""
    penalised, shifted = settings.loss.penalty != "none", test_set != "trees"
    return 0.3 - 0.02 * settings.model.depth - 0.015 * penalised + 0.1 * shifted


def store(path, config, error=usual, *, sets=None, size=3000, digests=None, watched=False, **more):
    """Write what `run` would, but for arrays, and return the folder and the manifest.

    A run whose `error` is None has diverged. `more` has further fields of every test.
    """
    config = read_config({"data": {"source": "trees"}, "model": {"name": "mlp"}} | config)
    folder, listings, labels = RunFolder(path), [], np.arange(size) % len(CLASSES)
    digests = {"data": "0"} | (digests or {})
    for index, cell in enumerate(config.cells):
        data = cell.settings.data
        tests = {name: f"key{name}" for name in ([data.source] if sets is None else sets)}
        for seed in config.setup.seeds:
            run_id = hashlib.sha256(repr((cell.settings, seed, digests)).encode()).hexdigest()[:16]
            place = {"run_id": run_id, "seed": seed, "fold": None, "train_size": data.size or 100}
            place |= {"pool": "pool", "tests": tests}
            listings.append(records.Listing(**place, labels=cell.labels, cell=index, choices=1))
            record = _record(cell.settings, place, digests, validated=not tests)
            if has_diverged := error(cell.settings, seed, "trees") is None:
                record = record.model_copy(
                    update={"status": "diverged", "train_error": None, "validation_error": None}
                )
            random = np.random.default_rng([index, seed])
            with folder.outputs.locked():
                folder.runs.write(run_id, "record", record)
            for name, key in place["tests"].items():
                is_wrong = random.random(size) < (
                    0 if has_diverged else error(cell.settings, seed, name)
                )
                found = scored(
                    labels, (labels + is_wrong) % 3, loss=0.5, calibration_error=0.1, **more
                )
                if has_diverged:
                    found = found.model_copy(update={"error": None, "balanced_error": None})
                folder.runs.write(run_id, f"test-{key}", found)
            if watched:
                folder.runs.write(run_id, "curves", _curves(index, random))
    manifest = records.Manifest(
        name="trees",
        config=config.written,
        varied=list(config.cells[0].labels),
        swept=config.swept,
        tuned=[],
        planned=len(listings),
        skipped=[],
        runs=listings,
        trials=[],
        report=config.setup.report,
    )
    sealed = files.sealed(manifest)
    kept = f"configs/{files.sha256(sealed)[:8]}/manifest.json"
    folder.outputs.write({"manifest.json": sealed, kept: sealed}, "config")
    return folder, manifest


def _record(settings, place, digests, *, validated):
    return records.Record(
        **place,
        settings=settings.model_dump(),
        digests=digests,
        revision=1,
        versions={},
        device="cpu",
        classes=CLASSES,
        input_shape=(1, 1, 4),
        preprocessor={"spec": {"kind": "vectors", "shape": (1, 1, 4), "low": 0, "high": 1}},
        layers=None,
        parameters=77,
        grouped=False,
        status="ok",
        steps=30,
        train_error=0.05,
        validation_size=50 if validated else None,
        validation_error=0.2 + 0.02 * place["seed"] if validated else None,
        inputs=records.InputNorms(peak=1, frobenius=1, column=1),
        seconds=1,
        role="run",
    )


def _curves(cell, random):
    points = [
        records.CurvePoint(step=step, split=split, error=value, loss=3 * value)
        for step in (10, 20, 30)
        for split, floor in (("train", 0), ("test", 0.2))
        for value in [floor + (2 + 0.3 * cell) / step + 0.02 * random.random()]
    ]
    return records.Curves(points=points)
