"""The table of results, which joins a manifest to its runs' files, and its CSV form."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader
from depthjax.store.records import Listing, Manifest

Source = RunFolder | RunReader
Role = Literal["runs", "trials"]

_COUNTS = ("seed", "fold", "train_size", "test_size", "steps", "parameters")
_ERRORS = ("train_error", "validation_error", "test_error", "balanced_test_error", "gap")
_SCORES = ("test_loss", "calibration_error")
_PUBLISHED = (
    *("run_id", "seed", "fold", "test_set", "train_size", "test_size", "steps", "status"),
    *(*_ERRORS, "parameters", *_SCORES),
)
_INTERNAL = ("cell", "pool", "source", "test_key", "is_own", "is_balanced", "depth", "classes")
_OF_TRIALS = ("score", "won")
COLUMNS = (*_PUBLISHED, *_OF_TRIALS, *_INTERNAL, "validation_size", "tested")


def joined(source: Source, manifest: Manifest, role: Role = "runs") -> pd.DataFrame:
    """Return a row for each planned run and test set, with its labels and all of `COLUMNS`.

    A run without test sets has one row. `source` is the name of the set that a run was trained on,
    `is_own` marks the row for that set, and `tested` holds the row's `TestMetrics`. What is not
    known, because a run is unfinished or was trained elsewhere, is missing.
    """
    reader, listings = RunReader.of(source), getattr(manifest, role)
    rows = [row for listing in listings for row in _rows(reader, manifest, listing)]
    frame = pd.DataFrame(rows, columns=[*manifest.keys, *COLUMNS], dtype=object)
    frame = frame.astype(dict.fromkeys([*_ERRORS, *_SCORES, "depth", "score"], float))
    frame = frame.astype({"is_own": bool, "is_balanced": bool, "won": bool})
    return frame.assign(gap=frame.test_error - frame.train_error)


def table(source: Source, manifest: Manifest, role: Role = "runs") -> pd.DataFrame:
    """Return the rows and columns of results.csv: each finished or failed run and test set."""
    frame = joined(source, manifest, role)
    columns = [*manifest.keys, *_PUBLISHED, *(_OF_TRIALS if role == "trials" else ())]
    frame = frame.loc[frame.status != "unfinished", columns]
    return _typed(frame.reset_index(drop=True).infer_objects())


def curves(source: Source, manifest: Manifest) -> pd.DataFrame:
    """Return what `train.eval_every` has measured so far, for runs and for trials."""
    reader = RunReader.of(source)
    rows = [
        (run_id, point.step, point.split, point.error, point.loss)
        for run_id in manifest.run_ids
        if (found := reader.curves(run_id))
        for point in found.points
    ]
    frame = pd.DataFrame(rows, columns=["run_id", "step", "split", "error", "loss"])
    return frame.astype({"error": float, "loss": float})


def render(source: Source, manifest: Manifest) -> dict[str, str]:
    """Return the text of results.csv, and of tuning.csv and curves.csv where they have rows."""
    reader = RunReader.of(source)
    others = {
        "tuning.csv": table(reader, manifest, "trials"),
        "curves.csv": curves(reader, manifest),
    }
    frames = {"results.csv": table(reader, manifest)} | {n: f for n, f in others.items() if len(f)}
    return {name: to_csv(frame) for name, frame in frames.items()}


def to_csv(frame: pd.DataFrame) -> str:
    """Return CSV text. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value

    escaped = frame.astype(object).map(as_text).astype(frame.dtypes)
    return escaped.to_csv(index=False, lineterminator="\n")


def from_csv(path: Path) -> pd.DataFrame:
    """Read a results.csv that `to_csv` wrote."""
    texts: dict[Any, Any] = dict.fromkeys(("run_id", "test_set", "case", "method"), str)
    frame = pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=[""])
    return _typed(frame.replace(r"^'(?=[=+\-@\t\r])", "", regex=True))


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    floats = {name: float for name in (*_ERRORS, *_SCORES) if name in frame}
    whole = {n: "Int64" if frame[n].isna().any() else "int64" for n in _COUNTS if n in frame}
    return frame.astype(floats | whole)


def _rows(reader: RunReader, manifest: Manifest, listing: Listing) -> Iterator[dict[str, Any]]:
    row = listing.labels | listing.model_dump(include=set(COLUMNS))
    row["source"] = next(iter(listing.tests), None)
    pending = "failed" if reader.failure(listing.run_id) else "unfinished"
    if record := reader.record(listing.run_id):
        row |= record.model_dump(include=set(COLUMNS) - set(row))
        # If one cell aims at the balanced error, all are judged by it, so that they compare.
        is_balanced = (
            record.settings.data.changes_class_shares or manifest.metric == "balanced_error"
        )
        row |= {"depth": record.settings.model.depth, "is_balanced": is_balanced}
        if manifest.metric == "error":  # the record may be newer than the manifest
            row["score"] = record.validation_error
    elif imported := manifest.imported:
        row |= {"classes": imported.classes, "is_balanced": imported.is_balanced, "status": "ok"}
    else:
        row |= {"is_balanced": False, "status": pending}
    if not listing.tests:
        yield row | {"is_own": True, "test_key": None}
    for name, key in listing.tests.items():
        place = {"test_set": name, "test_key": key, "is_own": name == row["source"]}
        tested = reader.test(listing.run_id, key) if record or manifest.imported else None
        if not tested:
            yield row | place | {"status": pending}
            continue
        measured = {
            "tested": tested,
            "status": "diverged" if tested.error is None and not record else row["status"],
            "test_size": tested.size,
            "test_error": tested.error,
            "balanced_test_error": tested.balanced_error,
            "test_loss": tested.loss,
            "calibration_error": tested.calibration_error,
        }
        yield row | place | measured
