"""Measure the estimates on a second set of models and shifts, and write development.csv.

    python experiments/shift/development.py

These are the cases on which to try a change to `depthjax.estimate_error`, so that those of study.py
stay a test of it. It takes about two minutes, and needs MNIST and $DEPTHJAX_DATA/tables.
"""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale
from study import figures

from depthjax.data import load

TRAINING, VALIDATION, TARGET = 2000, 600, 600
MODELS: dict[str, Callable[[int], Any]] = {
    "MLP": lambda seed: MLPClassifier(64, learning_rate_init=0.005, max_iter=25, random_state=seed),
    "forest": lambda seed: RandomForestClassifier(40, min_samples_leaf=2, random_state=seed),
}
# For each table: its file, how to read it, its label, and the columns that divide it in two.
TABLES: dict[str, tuple[str, dict[str, Any], Any, list[Any]]] = {
    "Adult": ("adult-train.csv", {"header": None}, 14, [0, 4, 9]),
    "Bank": ("bank-additional.csv", {"sep": ";"}, "y", []),
    "Telco": ("Telco-Customer-Churn.csv", {"index_col": 0, "na_values": " "}, "Churn", ["tenure"]),
}
Change = Callable[[np.ndarray, np.random.Generator], np.ndarray]


class Task(NamedTuple):
    """Examples of the source, changes to make to them, and another population if there is one."""

    name: str
    inputs: np.ndarray
    labels: np.ndarray
    changes: dict[str, Change]
    others: tuple[np.ndarray, np.ndarray] | None = None


def dropping(share: float) -> Change:
    return lambda x, random: x * (random.random(x.shape) > share)


def tasks() -> Iterator[Task]:
    digits = load("mnist", image_size=14).train.take(slice(10_000))
    on_images: dict[str, Change] = {
        "rotated by 15°": lambda x, _: ndimage.rotate(x, 15, (1, 2), reshape=False, order=1),
        "rotated by 30°": lambda x, _: ndimage.rotate(x, 30, (1, 2), reshape=False, order=1),
        "moved": lambda x, _: np.roll(x, 1, 2),
        "faint": lambda x, _: x / 2,
        "thick": lambda x, _: ndimage.maximum_filter(x, (1, 2, 2)),
        "covered": lambda x, _: x * (np.arange(14) < 9)[:, None],
        "dropped": dropping(0.4),
    }
    yield Task("MNIST", digits.images[..., 0] / 255, digits.labels, on_images)
    on_tables: dict[str, Change] = {
        "dropped": dropping(0.5),
        "noisy": lambda x, random: x + random.normal(size=x.shape),
    }
    for name, (file, how, label, dividers) in TABLES.items():
        table = pd.read_csv(Path(os.environ["DEPTHJAX_DATA"], "tables", file), **how).dropna()
        table = table.sample(frac=1, random_state=0)
        labels = pd.factorize(table.pop(label))[0]
        inputs = scale(pd.get_dummies(table).astype(float))
        yield Task(name, inputs, labels, on_tables)
        for column in dividers:
            ranks = pd.factorize(table[column], sort=True)[0]
            upper = ranks >= np.median(ranks)
            others = inputs[~upper], labels[~upper]
            yield Task(f"{name} by {column}", inputs[upper], labels[upper], {}, others)


def targets(task: Task) -> Iterator[tuple[str, str, np.ndarray, np.ndarray]]:
    """Yield each target's family, name, inputs and labels."""
    random, used = np.random.default_rng(0), TRAINING + VALIDATION
    inputs, labels = task.inputs[used:], task.labels[used:]

    def with_other_shares() -> np.ndarray:
        counts = np.bincount(labels)
        chances = (random.dirichlet(np.ones(len(counts))) / counts)[labels]
        size = min(TARGET, int(chances.sum() / chances.max()))
        return random.choice(len(labels), size, False, chances / chances.sum())

    if task.others:
        yield "inputs", "the other part", task.others[0][:TARGET], task.others[1][:TARGET]
    yield "none", "none", inputs[:TARGET], labels[:TARGET]
    for draw in range(1 if task.others else 5):
        rows = with_other_shares()
        yield "class shares", f"draw {draw}", inputs[rows], labels[rows]
    for name, change in task.changes.items():
        yield "inputs", name, change(inputs[:TARGET], random), labels[:TARGET]
        rows = with_other_shares()
        yield "both", name, change(inputs[rows], random), labels[rows]


def cases(task: Task, model: str) -> Iterator[tuple[dict[str, str], tuple[np.ndarray, ...]]]:
    """Train three seeds, and yield each case's names with the arguments of `figures`."""
    examples = task.inputs[:TRAINING].reshape(TRAINING, -1), task.labels[:TRAINING]
    seeds = [MODELS[model](seed).fit(*examples) for seed in range(3)]

    def outputs(inputs: np.ndarray) -> np.ndarray:
        return np.stack([seed.predict_proba(inputs.reshape(len(inputs), -1)) for seed in seeds])

    held_out = slice(TRAINING, TRAINING + VALIDATION)
    validation = outputs(task.inputs[held_out]), task.labels[held_out]
    for family, target, inputs, labels in targets(task):
        names = {"model": model, "family": family, "source": task.name, "target": target}
        yield names, (*validation, outputs(inputs), labels)


if __name__ == "__main__":
    rows = [
        names | figures(*arrays)
        for task in tasks()
        for model in MODELS
        for names, arrays in cases(task, model)
    ]
    pd.DataFrame(rows).round(4).to_csv(Path(__file__).with_name("development.csv"), index=False)
