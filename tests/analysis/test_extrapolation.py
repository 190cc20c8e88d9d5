import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT

from depthjax.analysis.extrapolation import CALIBRATION, extrapolate
from depthjax.errors import InputError

SIZES = 100 * 2 ** np.arange(6)
ERRORS = 0.03 + 3 * SIZES**-0.5


@pytest.mark.parametrize("noise", [0, 0.02, 0.08])
def test_intervals_hold_noisy_power_laws(noise):
    random, held, misses = np.random.default_rng(0), [], []
    for floor, start, rate in random.uniform([0, 0.2, 0.2], [0.2, 0.5, 0.6], (100, 3)):
        *means, truth = floor + start * (np.append(SIZES, 12_800) / 100) ** -rate
        seeds = np.array(means)[:, None] * random.lognormal(0, noise, (6, 3))
        found = extrapolate(SIZES, seeds, 12_800)
        held.append(found.low <= truth <= found.high)
        misses.append(abs(found.error / truth - 1))
    assert np.mean(held) >= 0.85 and np.median(misses) < 0.04 + noise / 2


@given(
    st.dictionaries(st.integers(1, 10**9), st.floats(0, 1), min_size=2, max_size=12),
    st.floats(1e-3, 1e30),
    st.floats(1e-9, 1 - 1e-9),
)
def test_any_curve_gives_nested_intervals_between_0_and_1(curve, at, level):
    wide, narrow = (
        extrapolate([*curve], [*curve.values()], at, level=p) for p in (level, level / 2)
    )
    assert 0 <= wide.low <= narrow.low <= wide.error <= narrow.high <= wide.high <= 1


def test_the_curve_passes_through_the_points_and_then_falls_with_growing_doubt():
    np.testing.assert_allclose(extrapolate(SIZES, ERRORS, SIZES).error, ERRORS)
    error, low, high = extrapolate(SIZES, ERRORS, np.geomspace(3200, 3e5, 50))
    assert (np.diff(error) < 0).all() and (np.diff(high / low) > 0).all()
    assert extrapolate(SIZES, ERRORS, 50).error == pytest.approx(0.03 + 3 / 50**0.5, 0.05)


def test_seeds_that_disagree_widen_the_interval():
    agreed, split = (extrapolate(SIZES, ERRORS[:, None] * [1 - d, 1 + d], 6400) for d in (0, 0.1))
    assert split.high - split.low > 2 * (agreed.high - agreed.low)


def test_the_layout_of_the_same_curve_changes_nothing():
    seeds = ERRORS[:, None] * [0.95, 1.05]
    expected = extrapolate(SIZES, seeds, 12_800)
    for sizes, errors in [
        (SIZES[::-1].tolist(), seeds[::-1].tolist()),
        (SIZES.repeat(2), seeds.ravel()),
        (pd.Series(SIZES), pd.DataFrame(seeds)),
        ([*SIZES, 100], [seeds[0, 0], *seeds[1:], seeds[0, 1]]),
    ]:
        assert extrapolate(sizes, errors, 12_800) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sizes": [5, 5], "errors": [0.1, 0.2]}, "two different sizes"),
        ({"sizes": SIZES - 100}, "positive"),
        ({"errors": ERRORS[1:]}, "each of 6 sizes"),
        ({"errors": 0.1}, "each of 6 sizes"),
        ({"errors": 100 * ERRORS}, "size 100 .* fraction"),
        ({"errors": [*ERRORS[:5], np.nan]}, "size 3200"),
        ({"errors": ["many"] * 6}, "only numbers"),
        ({"at": 0}, "at is 0"),
        ({"at": np.inf}, "at is inf"),
        ({"level": 90}, "level is 90"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        extrapolate(**{"sizes": SIZES, "errors": ERRORS, "at": 1e4} | change)


def test_the_constants_are_those_that_were_fitted():
    saved = json.loads((ROOT / "experiments/extrapolation/calibration.json").read_bytes())
    assert saved["calibration"] == {k: list(v) for k, v in CALIBRATION._asdict().items()}
