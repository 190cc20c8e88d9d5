"""Estimate how far apart two data sets are, by nearest-neighbour KL and a lower bound on τ."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from depthjax import bounds, host
from depthjax.commands.data import reading_options
from depthjax.data import splits
from depthjax.data.copies import find_copies, fingerprints
from depthjax.data.dataset import Split, as_floats, with_splits
from depthjax.data.geometry import check_memory
from depthjax.data.preprocess import equalize
from depthjax.data.preprocessor import Preprocessor
from depthjax.data.sources import load
from depthjax.divergence import knn_kl
from depthjax.errors import InputError, require

KS = tuple(range(1, 11))
_TREE_DIMENSIONS = 6  # up to here, a tree beats the exhaustive search


def compare(
    first: str,
    second: str,
    settings: Mapping[str, Any],
    *,
    match: bool = False,
    size: int = 2000,
    repeats: int = 5,
    delta: float = 0.05,
) -> dict[str, Any]:
    """Compare two sources' training splits. `match` reshapes the second like the first."""
    require(size > max(KS), "--size", size, f"more than {max(KS)}")
    require(2 <= repeats <= 1000, "--repeats", repeats, "from 2 to 1,000")
    require(0 < delta < 1, "--delta", delta, "between 0 and 1")
    data, options, notes = reading_options(settings, also=("size", "preprocess"))
    if fitted := sorted(set(data.preprocess) - {"equalize"}):
        notes.append(f"These concern training, and were not used: {', '.join(fitted)}.")
    one, other = _loaded(first, second, options, match, notes)
    if "equalize" in data.preprocess:
        one, other = (replace(split, images=equalize(split.images)) for split in (one, other))
    a, b, duplicates = distinct(one.images, other.images)
    size = min(size, data.size or size, len(a) // 2, len(b) // 2)
    if size <= max(KS):
        raise InputError(
            f"Each set needs {2 * max(KS) + 2} distinct examples, not {len(a)} and {len(b)}."
        )
    pairs = {"a_to_b": (a, b), "b_to_a": (b, a), "a_to_a": (a, a), "b_to_b": (b, b)}
    found = {name: estimates(*pair, size, repeats) for name, pair in pairs.items()}
    return {
        "a": first,
        "b": second,
        "shape": a.shape[1:],
        "size": size,
        "repeats": repeats,
        "duplicates": duplicates,
        "k": KS,
        "kl": {name: {"mean": kl.mean(0), "std": kl.std(0, ddof=1)} for name, kl in found.items()},
        "tau": _tau(one, other, size, delta, notes),
        "notes": notes,
    }


def _loaded(
    first: str, second: str, options: dict[str, Any], match: bool, notes: list[str]
) -> list[Split]:
    """Return both training splits, with the second read like the first."""
    one = load(first, labelled=False, **options)
    # The classifier behind τ is judged on the other half, so a table is not fitted on that.
    rows = _halves(one.train)[0] if one.columns else np.arange(len(one.train))
    preprocessor, shape = Preprocessor.fit(one, rows, options), one.train.images.shape[1:]
    sizing = {} if match else {"image_size": options["image_size"], "grey": options["grey"]}
    unset: dict[str, Any] = {"read": {}, "drop": [], "columns": {}}  # `like` stands for these
    other = load(second, labelled=False, **options | preprocessor.load_options | sizing | unset)
    if not one.columns and other.train.images.shape[1:] != shape:
        raise InputError(
            f"{first} has examples of shape {shape}, and {second} of "
            f"{other.train.images.shape[1:]}. For images, pass --match, or --image-size and --grey."
        )
    other = preprocessor.apply(with_splits(other, {"train": other.train}), second)
    notes.extend(dict.fromkeys(one.notes + other.notes))
    pair = preprocessor.encode(one).train, other.train
    convert = np.asarray if pair[0].images.dtype == pair[1].images.dtype else as_floats
    count = len(pair[0]) + len(pair[1])
    check_memory((count, *preprocessor.spec.shape), pair[0].images.dtype.itemsize, host.memory())
    return [replace(split, images=convert(split.images[:])) for split in pair]


def distinct(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """Return the sets without repeats, and the counts dropped. An example in both stays in one."""
    are_bytes = a.dtype == b.dtype == np.uint8
    (in_a, rows_a), (in_b, rows_b) = (np.unique(fingerprints(x, are_bytes), True) for x in (a, b))
    shared = np.intersect1d(in_a, in_b)
    counts = {"a": len(a) - len(in_a), "b": len(b) - len(in_b), "shared": len(shared)}
    rows_a, rows_b = rows_a[~np.isin(in_a, shared[1::2])], rows_b[~np.isin(in_b, shared[::2])]
    return a[np.sort(rows_a)], b[np.sort(rows_b)], counts


def estimates(x: np.ndarray, y: np.ndarray, size: int, repeats: int) -> np.ndarray:
    """Return KL(x‖y) for each subsample and k. A set against itself is drawn without overlap."""
    random, found = np.random.RandomState(0), []
    estimate = _kl_by_tree if x[0].size <= _TREE_DIMENSIONS else knn_kl
    for _ in range(repeats):
        order = random.permutation(len(x))
        rows = order[size:] if y is x else random.permutation(len(y))
        found.append(estimate(as_floats(x[order[:size]]), as_floats(y[rows[:size]]), KS))
    return np.array(found, float)


def _kl_by_tree(x: np.ndarray, y: np.ndarray, ks: tuple[int, ...]) -> np.ndarray:
    """Return `knn_kl` of distinct points, by a k-d tree."""
    from scipy.spatial import KDTree

    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    tree = KDTree(x)
    x = x[tree.indices]  # in the tree's order, one search warms the cache for the next
    within, across = tree.query(x, [k + 1 for k in ks])[0], KDTree(y).query(x, ks)[0]
    return x.shape[1] * np.log(across / within).mean(0) + math.log(len(y) / (len(x) - 1))


def _halves(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """Return the rows of two random halves, with each group kept whole."""
    unlabelled = Split(split.images, np.zeros(len(split), int), split.groups)
    return splits.hold_out(unlabelled, np.arange(len(split)), 0.5)


def _tau(a: Split, b: Split, size: int, delta: float, notes: list[str]) -> dict[str, Any]:
    """Train a logistic regression to tell the sets apart, and bound its errors on unused halves."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    doubts = set()

    def with_squares(images: np.ndarray) -> np.ndarray:
        flat = as_floats(images).reshape(len(images), -1).astype(float)
        return np.hstack([flat, flat**2])  # the squares show a change of spread

    def halves(split: Split) -> tuple[np.ndarray, np.ndarray]:
        rows = [np.random.RandomState(0).permutation(part)[:size] for part in _halves(split)]
        train, test = (split.images[some] for some in rows)
        if split.groups is not None and len(set(split.groups)) < len(split):
            doubts.add("come in groups")
        if np.logical_or(*find_copies(test, train)).sum() > max(2, len(test) / 100):
            doubts.add("copy one another")
        return with_squares(train), with_squares(test)

    (train_a, test_a), (train_b, test_b) = halves(a), halves(b)
    # Shrinking the inputs acts as C = 0.1, a parameter that scikit-learn 1.10 has deprecated.
    shrink = FunctionTransformer(lambda inputs: np.sqrt(0.1) * inputs)
    model = make_pipeline(StandardScaler(), shrink, LogisticRegression(class_weight="balanced"))
    with warnings.catch_warnings(action="ignore"):  # an unconverged classifier still gives a bound
        model.fit(np.vstack([train_a, train_b]), np.repeat([0, 1], [len(train_a), len(train_b)]))
    errors = np.array([model.predict(test_a).sum(), (1 - model.predict(test_b)).sum()])
    sizes = np.array([len(test_a), len(test_b)])
    with host.in_float64():
        lower = float(bounds.tau_lower(*bounds.clopper_pearson(errors, sizes, delta=delta / 2)))
    if doubts:
        notes.append(
            f"The figure for τ is no bound, since examples {' and '.join(sorted(doubts))}."
        )
    kind = "diagnostic" if doubts else "bound"
    return {"lower": lower, "kind": kind, "confidence": 1 - delta, "errors": errors / sizes}
