"""The tables of results, which are derived from a manifest and the records."""

from pathlib import Path
from typing import Any, Literal

import pandas as pd

from depthjax.store.folder import RunFolder
from depthjax.store.reader import RunReader
from depthjax.store.records import Listing, Manifest

_COUNTS = ("seed", "fold", "train_size", "test_size", "steps", "parameters")
_ERRORS = ("train_error", "validation_error", "test_error", "balanced_test_error", "gap")
_SCORES = ("test_loss", "calibration_error")
_COLUMNS = (
    *("run_id", "seed", "fold", "test_set", "train_size", "test_size", "steps", "status"),
    *(*_ERRORS, "parameters", *_SCORES),
)


def table(
    folder: RunFolder | RunReader, manifest: Manifest, role: Literal["runs", "trials"] = "runs"
) -> pd.DataFrame:
    """A row for each finished or failed run and test set."""
    reader, listings = RunReader.of(folder), manifest.runs if role == "runs" else manifest.trials
    rows = [row for listing in listings for row in _rows(reader, listing)]
    keys = dict.fromkeys([*manifest.varied, *manifest.tuned])
    frame = _typed(pd.DataFrame(rows, columns=[*keys, *_COLUMNS]))
    return frame.assign(gap=frame.test_error - frame.train_error)


def curves(folder: RunFolder | RunReader, manifest: Manifest) -> pd.DataFrame:
    """What `train.eval_every` has measured so far, of runs and of trials."""
    reader = RunReader.of(folder)
    ids = dict.fromkeys(listing.run_id for listing in [*manifest.runs, *manifest.trials])
    rows = [
        (run_id, point.step, point.split, point.error, point.loss)
        for run_id in ids
        if (found := reader.curves(run_id))
        for point in found.points
    ]
    frame = pd.DataFrame(rows, columns=["run_id", "step", "split", "error", "loss"])
    return frame.astype({"error": float, "loss": float})


def render(folder: RunFolder | RunReader, manifest: Manifest) -> dict[str, str]:
    """The text of results.csv, and of tuning.csv and curves.csv where they have rows."""
    reader = RunReader.of(folder)
    others = {
        "tuning.csv": table(reader, manifest, "trials"),
        "curves.csv": curves(reader, manifest),
    }
    frames = {"results.csv": table(reader, manifest)} | {n: f for n, f in others.items() if len(f)}
    return {name: to_csv(frame) for name, frame in frames.items()}


def to_csv(frame: pd.DataFrame) -> str:
    """CSV in which no text is taken for a formula: such a cell gets a leading apostrophe."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and value.startswith((*"=+-@\t\r",)) else value

    return (
        frame.astype(object)
        .map(as_text)
        .astype(frame.dtypes)
        .to_csv(index=False, lineterminator="\n")
    )


def from_csv(path: Path) -> pd.DataFrame:
    """The inverse of `to_csv`, for results.csv."""
    texts: dict[Any, Any] = dict.fromkeys(("run_id", "test_set", "case"), str)
    frame = pd.read_csv(path, dtype=texts, keep_default_na=False, na_values=[""])
    return _typed(frame.replace(r"^'(?=[=+\-@\t\r])", "", regex=True))


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    floats = {name: float for name in (*_ERRORS, *_SCORES) if name in frame}
    whole = {n: "Int64" if frame[n].isna().any() else "int64" for n in _COUNTS if n in frame}
    return frame.astype(floats | whole)


def _rows(reader: RunReader, listing: Listing) -> list[dict[str, Any]]:
    row = listing.labels | {
        "run_id": listing.run_id,
        "seed": listing.seed,
        "fold": listing.fold,
        "train_size": listing.train_size,
    }
    record, trained = reader.record(listing.run_id), {}
    if record:
        trained = row | record.model_dump(include=set(_COLUMNS))
    failed = row | {"status": "failed"} if reader.failure(listing.run_id) else {}
    if not listing.tests:
        return [trained or failed] if trained or failed else []
    rows = []
    for name, key in listing.tests.items():
        if record and (tested := reader.test(listing.run_id, key)):
            measured = {
                "test_size": tested.size,
                "test_error": tested.error,
                "balanced_test_error": tested.balanced_error,
                "test_loss": tested.loss,
                "calibration_error": tested.calibration_error,
            }
            rows.append(trained | measured | {"test_set": name})
        elif failed:
            rows.append(failed | {"test_set": name})
    return rows
