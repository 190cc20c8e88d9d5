"""The points that [tune] tries."""

import numpy as np
import pytest
from support import tiny

from depthjax import InputError
from depthjax.config.loading import parse_overrides, read_config

RATE, DECAY = "train.learning_rate", "train.weight_decay"
SHARED = {RATE: {"log": [1e-4, 1e-1]}, DECAY: {"linear": [0, 0.2]}}
CASES = [
    {"name": "plain"},
    {"name": "C1", "loss.penalty": "margin", "tune.loss.weight": {"log": [0.1, 10]}},
    {"name": "smooth", "tune.loss.label_smoothing": {"linear": [0, 0.3]}},
    {
        "name": "C2",
        "loss.penalty": "pairwise",
        "tune": {"loss.label_smoothing": {"linear": [0, 0.3]}, "loss.weight": {"log": [0.1, 10]}},
    },
]


def tried(key, overrides=None, **tables):
    """The values of `key` that each cell tries, in order."""
    candidates = read_config(tiny(**tables), overrides).candidates.values()
    return [[candidate.labels.get(key) for candidate in cell] for cell in candidates]


def test_points_spread_evenly_on_their_scale_and_start_at_the_centre():
    tune = SHARED | {"trials": 7}
    (rates,), (decays,) = tried(RATE, tune=tune), tried(DECAY, tune=tune)
    assert (rates[0], decays[0]) == (0.00316, 0.1)
    np.testing.assert_allclose(np.log10(sorted(rates)), np.linspace(-4, -1, 9)[1:-1], atol=2e-3)
    np.testing.assert_allclose(sorted(decays), np.linspace(0, 0.2, 9)[1:-1])
    assert abs(np.corrcoef(np.log(rates), decays)[0, 1]) < 0.3


def test_every_case_has_the_same_budget_and_the_same_points_for_a_key():
    tables = {"tune": SHARED | {"trials": 12}, "cases": CASES}
    for key in SHARED:
        (alone,) = tried(key, tune=tables["tune"])
        assert len(set(alone)) == 12 and tried(key, **tables) == [alone] * 4
    weights, smoothing = tried("loss.weight", **tables), tried("loss.label_smoothing", **tables)
    assert weights[1] == weights[3] and smoothing[2] == smoothing[3]
    assert abs(np.corrcoef(np.log(weights[3]), smoothing[3])[0, 1]) < 0.5


@pytest.mark.parametrize(
    "space",
    [
        SHARED,
        {"model.units": {"log": [4, 40]}},
        {RATE: [0.1, 0.2, 0.3], "model.depth": range(2, 9)},
    ],
)
def test_more_trials_extend_fewer_and_none_repeats(space):
    def points(trials):
        (cell,) = read_config(tiny(tune=space | {"trials": trials})).candidates.values()
        return [tuple(candidate.labels.values()) for candidate in cell]

    assert points(20)[:5] == points(5) and len(set(points(20))) == 20


def test_a_small_space_is_tried_in_full():
    assert tried(RATE, tune={RATE: [0.3, 0.1], "trials": 8}) == [[0.3, 0.1]]
    (depths,) = tried("model.depth", tune={"model.depth": {"linear": [2, 5]}, "trials": 8})
    assert sorted(depths) == [2, 3, 4, 5]


def test_a_narrow_range_keeps_the_digits_that_tell_its_points_apart():
    key = "train.momentum"
    (values,) = tried(key, tune={key: {"log": [0.99, 0.999]}, "trials": 50})
    assert len(set(values)) == 50 and 0.99 < min(values) < max(values) < 0.999


def test_a_range_is_the_same_however_it_is_written():
    expected = tried(RATE, tune=SHARED | {"trials": 4})
    assert tried(RATE, tune={"trials": 4} | dict(reversed(SHARED.items()))) == expected
    for text in (f"tune.{RATE}={{log=[1e-4,0.1]}}", f"tune.{RATE}.log=[1e-4,0.1]"):
        overrides = parse_overrides([text, "tune.trials=4"])
        assert tried(RATE, overrides, tune=SHARED | {RATE: [1]}) == expected
    config = read_config(tiny(tune={RATE: {"Log": (1e-4, 0.1)}, "trials": 4}))
    assert config.written[f"tune.{RATE}"] == {"Log": [1e-4, 0.1]}


@pytest.mark.parametrize(
    ("tune", "message"),
    [
        ({RATE: {"log": [1e-4, 0.1]}}, "is a range, so set tune.trials"),
        ({RATE: {"log": [0, 0.1]}, "trials": 4}, "needs 0 < low < high"),
        ({RATE: {"linear": [0.1, 0.01]}, "trials": 4}, "needs low < high"),
        ({RATE: {"uniform": [0.01, 0.1]}, "trials": 4}, r"or \{ linear = \[low, high\] \}"),
        ({RATE: {"log": [0.01, 0.1, 1]}, "trials": 4}, r"\{ log = \[low, high\] \}"),
        ({"train.momentum": {"linear": [0, 2]}, "trials": 4}, "train.momentum is 1.0"),
        ({"train.schedule": {"linear": [0, 1]}, "trials": 4}, "train.schedule is 0.5"),
        ({"loss.weight": {"log": [1, 9]}, "trials": 4}, "loss.weight has no effect"),
        (SHARED | {"trials": 10**6}, "tune.trials is 1,000,000"),
        (SHARED | {"trials": 4, "metric": "balanced"}, "Did you mean 'balanced_error'"),
    ],
)
def test_a_mistake_in_a_search_is_named(tune, message):
    with pytest.raises(InputError, match=message):
        read_config(tiny(tune=tune))


def test_trials_without_a_tuned_key_get_a_note():
    config = read_config(tiny(), parse_overrides(["tune.trials=8"]))
    assert config.unused == ["tune.trials has no effect while no key is tuned"]
