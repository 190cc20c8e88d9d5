"""Convert the files of older run folders to the current format as they are read.

Format 1 was written by depthjax 0.1.0 and format 2 by 0.2.0. No other module knows how they differ
from the current format, and the files on disk are never rewritten.

When the stored form of a file changes, add a function below with `@_converts`. The functions for
one kind of file run in the order in which they are defined.
"""

import io
import itertools
import json
import re
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 3
WITH_CHECKSUMS = range(2, FORMAT + 1)  # the formats in which every JSON file must have one

Content = dict[str, Any]
Step = Callable[[Content, Path], None]
_STEPS: dict[str, list[tuple[int, Step]]] = defaultdict(list)


def upgrade(content: Mapping[str, Any], path: Path, written_in: int) -> Mapping[str, Any]:
    """Return the content of the file at `path` in the current format."""
    kind = path.stem.partition("-")[0]
    steps = [step for before, step in _STEPS[kind] if written_in < before]
    if not steps:
        return content
    content = dict(content)
    for step in steps:
        step(content, path)
    return content


def outputs_without_ledger(folder: Path) -> dict[str, list[str]]:
    """Return the files that depthjax wrote into a folder of format 1, by their owners."""
    index = folder / ".report.json"
    try:
        if json.loads((folder / "manifest.json").read_bytes())["format"] != 1:
            return {}
        of_report = json.loads(index.read_bytes())["files"] if index.exists() else []
    except (OSError, ValueError, KeyError, TypeError):
        return {}
    groups = {
        "config": ["manifest.json", "divergences.json"],
        "tables": ["results.csv", "tuning.csv"],
        "advise": ["advice.json", "figures/advice.png", "figures/advice.pdf"],
        "bounds": ["figures/theory.png"],
        "report": of_report,
    }
    return {owner: [n for n in names if (folder / n).exists()] for owner, names in groups.items()}


def read_checkpoint(packed: bytes, path: Path) -> Mapping[str, Any]:
    """Return the content of the checkpoint at `path`, whose bytes are given, in today's format."""
    if path.suffix == ".zip":
        return _from_orbax_arrays(_read_orbax(packed))
    from flax import serialization

    content = serialization.msgpack_restore(packed)
    return upgrade(content, path, content["format"])


def _read_orbax(packed: bytes) -> Content:
    """Read a checkpoint of format 1 or 2, which is a zipped Orbax folder of named arrays."""
    import orbax.checkpoint as ocp
    from etils.epath import Path as OrbaxPath

    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(io.BytesIO(packed)) as archive:
        archive.extractall(scratch)
        # Orbax's `Checkpointer` would wait for every JAX process, and its handler does not.
        return ocp.StandardCheckpointHandler().restore(OrbaxPath(scratch, "state"))


def _from_orbax_arrays(arrays: Content) -> Content:
    """Numbered arrays are the state's leaves and then the history. Callbacks wrote the others."""

    def numbered(prefix: str) -> list[Any]:
        names = (f"{prefix}{index}" for index in itertools.count())
        return [arrays[name] for name in itertools.takewhile(arrays.__contains__, names)]

    callbacks: Content = {}
    if "best_step" in arrays:
        error, step = float(arrays["best_error"]), int(arrays["best_step"])
        callbacks["KeepBest"] = {"error": error, "step": step, "leaves": numbered("best_")}
    if "picked" in arrays:
        picks, errors = arrays["rounds"].T.tolist() if "rounds" in arrays else ([], [])
        callbacks["Picking"] = {"picked": arrays["picked"], "picks": picks, "errors": errors}
    if "sampled" in arrays:
        draws, errors = arrays["sampled"].tolist()
        callbacks["Sampling"] = {"draws": draws, "errors": errors}
    points = [
        {"step": int(step), "split": split, "error": float(error), "loss": float(loss)}
        for split in ("train", "validation", "test")
        for step, error, loss in arrays.get(f"curve_{split}", ())
    ]
    callbacks["Evaluate"] = {"points": sorted(points, key=lambda point: point["step"])}
    *state, history = numbered("")
    seconds = float(arrays.get("seconds", 0))
    return {"state": state, "history": history, "callbacks": callbacks, "seconds": seconds}


def _converts(kind: str, *, before: int) -> Callable[[Step], Step]:
    """Register a function that edits, in place, the content of files older than format `before`.

    `kind` is the file's name up to the first hyphen or dot. For "record", "test", "audit",
    "curves", "measures" and "manifest" the content is the parsed JSON. For "arrays" it is a dict
    of NumPy arrays, and for "checkpoint" what `checkpoints.save` was given.
    """

    def register(step: Step) -> Step:
        _STEPS[kind].append((before, step))
        return step

    return register


# Records


@_converts("record", before=3)
def _keep_rounded_splits(record: Content, path: Path) -> None:
    """Older releases always rounded each class's held-out share, even for rare classes."""
    record["equal_chance"] = False


@_converts("record", before=3)
def _keep_classes_first(record: Content, path: Path) -> None:
    """Older releases gave the number of classes to a model's first argument, whatever it was."""
    record["classes_first"] = True


@_converts("record", before=3)
def _gather_preprocessor(record: Content, path: Path) -> None:
    """Older records stored the parts of the preprocessor separately, and not the inputs' kind."""
    encoding, shape = record.pop("encoding", None), record["input_shape"]
    low, high = record.pop("value_range", None) or _range_of_inputs(record, path)
    kind = "table" if encoding else "vectors" if shape[:2] == [1, 1] else "images"
    columns = [(part["name"], part.get("categories")) for part in (encoding or {}).get("parts", ())]
    source = record["settings"]["data"] | (record.get("source") or {})
    record["preprocessor"] = {
        "spec": {"kind": kind, "shape": shape, "low": low, "high": high},
        # Older releases read 1.200 as 1.2, which is now refused where it is ambiguous.
        "table": {"columns": columns, "label": source.get("label"), "read": {"decimal": "."}},
        "encoding": encoding,
        "extractor": record.pop("extractor", None),
    }


def _range_of_inputs(record: Content, path: Path) -> tuple[float, float]:
    """Format 1 stored no range, so estimate it from the scaling and the largest scaled input."""
    try:
        with np.load(path.with_name("arrays.npz")) as arrays:
            offset, factor = arrays["scaling/offset"], arrays["scaling/factor"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return 0, 1  # the run cannot predict without its arrays, so the range is never used
    peak = record["inputs"]["peak"]
    if offset.min() >= 0 and offset.max() <= 1 and peak <= 1.001 * factor.max():
        return 0, 1
    return float(offset.min() - peak / factor.min()), float(offset.max() + peak / factor.min())


@_converts("record", before=3)
def _rename_gamma_in_settings(record: Content, path: Path) -> None:
    train = record["settings"]["train"]
    train["rate_factor"] = train.pop("gamma", None)


@_converts("record", before=2)
def _doubt_faultless_prior(record: Content, path: Path) -> None:
    """Release 0.1.0 counted no errors at all if a logit of the PAC-Bayes prior was NaN."""
    if sampled := record.get("pac_bayes"):
        record["pac_bayes"] = sampled | {"prior_errors": sampled["prior_errors"] or None}


# Tests and audits


@_converts("test", before=2)
def _check_counts(test: Content, path: Path) -> None:
    """Format 1 has no checksums, but damage to a test file makes its counts disagree."""
    size, wrong, error = test["size"], test["wrong"], test["error"]
    is_counted = error is None or abs(error * size - len(wrong)) < 1e-6
    is_listed = len(wrong) == len(test["wrong_classes"]) and all(0 <= at < size for at in wrong)
    if not (is_counted and is_listed and sum(test["class_sizes"]) == size):
        raise ValueError("its counts disagree")


@_converts("test", before=2)
def _keep_count_of_copies(test: Content, path: Path) -> None:
    """Release 0.1.0 had no audits, but counted each test set's exact copies of training data."""
    counts = {"size": test["size"], "repeats": 0, "copies": test.get("seen", 0)}
    test["overlap"] = counts | {"grouped": test.get("grouped", False), "searched": False}


@_converts("audit", before=3)
def _mark_audit_outdated(audit: Content, path: Path) -> None:
    """Older audits missed mirrored and shifted copies, and classes that were never held out."""
    try:
        record = json.loads(path.with_name("record.json").read_bytes())
        own_test = path.with_name(f"test-{next(iter(record['tests'].values()))}.json")
        tested_classes = sum(map(bool, json.loads(own_test.read_bytes())["class_sizes"]))
        moves_images = {"flip", "shift", "affine"} & {*record["settings"]["data"]["augment"]}
        is_outdated = bool(moves_images) or tested_classes < len(record["classes"])
    except (OSError, ValueError, KeyError, StopIteration):
        is_outdated = True
    audit["sets"] = {key: each | {"outdated": is_outdated} for key, each in audit["sets"].items()}


@_converts("test", before=3)
def _mark_groups_unknown(test: Content, path: Path) -> None:
    """Older releases noted only whether test examples share groups, and not which ones do."""
    try:
        audit = json.loads(path.with_name("audit.json").read_bytes())
        is_grouped = audit["sets"][path.stem.removeprefix("test-")]["grouped"]
    except (OSError, ValueError, KeyError):
        is_grouped = test.get("grouped")
    test["groups"] = [] if is_grouped else None


# Manifests


@_converts("manifest", before=3)
def _list_swept_keys(manifest: Content, path: Path) -> None:
    """Older manifests showed which keys were swept only in their copy of the config."""
    manifest["swept"] = [key for key in manifest["varied"] if f"sweep.{key}" in manifest["config"]]


@_converts("manifest", before=3)
def _rename_gamma_in_keys(manifest: Content, path: Path) -> None:
    """The key `train.rate_factor` could also be written `train.gamma`."""
    text = re.sub(r'"((?:sweep\.|tune\.)?train)\.gamma"', r'"\1.rate_factor"', json.dumps(manifest))
    manifest.update(json.loads(text))


@_converts("manifest", before=3)
def _extract_data_settings(manifest: Content, path: Path) -> None:
    """Older manifests had [datasets] and `data_folder` only in their copy of the config."""
    config, datasets = manifest["config"], defaultdict[str, Content](dict)
    for key, value in config.items():
        if found := re.fullmatch(r"datasets\.([^.]+)\.(\w+)", key):
            name, option = found.groups()
            was_tuple = (
                option in ("crop", "classes") and isinstance(value, str) and value[:1] == "["
            )
            datasets[name][option] = json.loads(value) if was_tuple else value
    manifest["datasets"], manifest["data_folder"] = datasets, config.get("data_folder")
    manifest["base"] = manifest.get("base") or manifest["code_folder"]  # format 1 had only that


@_converts("manifest", before=3)
def _mark_winning_trials(manifest: Content, path: Path) -> None:
    """Older manifests showed the winning trials only by the labels of the final runs."""

    def candidate(listing: Content) -> tuple[Any, ...]:
        return listing["cell"], listing["fold"], *map(listing["labels"].get, manifest["tuned"])

    winners = set(map(candidate, manifest["runs"]))
    manifest["trials"] = [each | {"won": candidate(each) in winners} for each in manifest["trials"]]


# Arrays and checkpoints


@_converts("arrays", before=3)
def _mark_tied_share_unknown(arrays: Content, path: Path) -> None:
    """Format 2 stored no validation logits, only a calibration whose threshold ignored ties."""
    if "calibration" in arrays:
        temperature, threshold, calibration_error = arrays["calibration"]
        arrays["calibration"] = np.array([temperature, threshold, np.nan, calibration_error])
