"""A sample of the simulation whose whole results are in docs/intervals.md."""

import importlib

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import depthjax


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/intervals")
    return importlib.import_module("coverage_study")


@pytest.mark.parametrize(
    ("name", "seeds"),
    [
        ("20 groups", (3, 3)),
        ("40 uneven groups", (5, 1)),
        ("10 rare examples", (3, 12)),
        ("in 30 groups", (3, 3)),
        ("100 examples", (3, 12)),
    ],
)
def test_the_intervals_of_compare_cover(name, seeds, study):
    (scenario,) = [scenario for scenario in study.SCENARIOS if scenario.name == name]
    first, second = study.true_errors(scenario).mean(axis=1)
    labels, covered = study.classes_of(scenario), []
    metric = "balanced_error" if scenario.rare else "error"
    for one, other in study.draw(scenario, seeds, 100, np.random.default_rng(0)):
        predictions = {"other": labels + other.wrong, "one": labels + one.wrong}
        found = depthjax.compare(labels, predictions, groups=one.sample.groups, metric=metric)
        error, apart = found.errors.loc["one"], found.differences.loc["one"]
        covered.append(
            [error.low <= first <= error.high, apart.low <= first - second <= apart.high]
        )
    assert np.mean(covered, axis=0).min() >= 0.93


def test_the_published_results_are_those_of_the_code(study):
    published = pd.read_csv(study.HOME / "coverage.csv").set_index(["scenario", "seeds"])
    (scenario,) = [scenario for scenario in study.SCENARIOS if scenario.name == "100 examples"]
    found = study.coverage(scenario, (3, 3))
    assert found == pytest.approx(published.loc["100 examples", "3 and 3"][1:].to_dict(), abs=1e-4)
    assert published.filter(like="coverage").min().min() >= 0.93
    assert published.filter(like="over_released").max().max() <= 1.1


def test_looking_again_adds_few_false_verdicts(study):
    found = study.false_verdicts(study.EQUAL_METHODS[0], trials=200)
    assert max(found.values()) <= found["one look"] + 0.015
    assert pd.read_csv(study.HOME / "looks.csv", index_col=0).max().max() <= 0.065
