"""Judging a complexity measure by the gap."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.analysis.rankings import granulated_kendall, robust_sign_error


def sweep(levels, seeds):
    rows = list(itertools.product(*map(range, levels), range(seeds)))
    return [row[:-1] for row in rows], [(row[-1], -1) for row in rows]


def test_the_worked_kendall():
    settings, _ = sweep((2, 3), 1)
    found = granulated_kendall(settings, np.array([1, 2, 3, 5, 4, 6]), np.array([1, 4, 5, 2, 3, 6]))
    assert [*found.by_factor, found.granulated, found.tau] == pytest.approx(
        [1 / 3, 2 / 3, 0.5, 1 / 3]
    )


@given(st.integers(0, 2**31), st.integers(1, 4))
def test_only_the_order_within_a_seed_counts(seed, seeds):
    settings, draws = sweep((2, 3), seeds)
    measure, gap = np.random.default_rng(seed).normal(size=(2, len(draws)))
    found = granulated_kendall(settings, measure, gap, draws)
    moved = granulated_kendall(settings, np.exp(measure) + 99 * np.array(draws)[:, 0], gap, draws)
    negated = granulated_kendall(settings, -measure, gap, draws)
    assert moved[1:] == found[1:]
    assert negated.interval == pytest.approx((-found.interval[1], -found.interval[0]))
    assert -1 - 1e-9 <= found.interval[0] <= found.granulated <= found.interval[1] <= 1 + 1e-9


@pytest.mark.parametrize(("levels", "seeds"), [((2,), 4), ((6,), 1), ((2, 3), 2), ((2, 2, 2), 4)])
def test_the_interval_of_noise_holds_zero(levels, seeds):
    (settings, draws), random, held = sweep(levels, seeds), np.random.default_rng(0), 0
    for _ in range(200):
        gap = np.sum(settings, 1) + 0.3 * random.normal(size=len(draws))
        low, high = granulated_kendall(settings, random.normal(size=len(gap)), gap, draws).interval
        held += low <= 0 <= high
    assert held >= 190


def test_the_interval_holds_a_real_measures_mean_and_leaves_out_zero():
    (settings, draws), random = sweep((2, 2, 2, 2), 4), np.random.default_rng(0)
    found = [
        granulated_kendall(settings, *(np.sum(settings, 1) + 0.5 * noise), draws)
        for noise in random.normal(size=(200, 2, len(draws)))
    ]
    lows, highs = np.transpose([one.interval for one in found])
    truth = math.erf(1) ** 2  # a step of 1 under noise of deviation 0.5·√2, on both sides
    assert np.mean((lows <= truth) & (truth <= highs)) >= 0.95 and np.mean(lows > 0) > 0.95


def test_the_sign_error_weighs_pairs_by_the_worked_values():
    """At 10,000 examples, a difference of 0.03 weighs 0.45606, 0.2 a half, and 0.019 nothing."""
    settings, tested = [(0,)] * 4 + [(1,)] * 5, np.full(9, 10_000)
    gap, measure = np.r_[0, 0, 0, 0, 0.03, 0.2, 0.2, 0.2, 0.019], np.r_[0, 0, 0, 0, -1, 1, 1, 0, -1]
    expected = (0.45606 + 0.5 / 2) / (0.45606 + 3 * 0.5)
    assert robust_sign_error(settings, measure, gap, tested) == (pytest.approx(expected, 1e-4), 1)


def test_the_sign_error_is_of_the_worst_environment_that_has_enough_pairs():
    settings, _ = sweep((2, 2), 4)
    gap, tested = np.array(settings) @ [0.1, 0.2], np.full(16, 10_000)
    assert robust_sign_error(settings, gap, gap, tested) == (0, 4)
    assert robust_sign_error(settings, np.array(settings) @ [-1, 1], gap, tested) == (1, 4)
    few = np.arange(16) % 4 > 0
    error, count = robust_sign_error(np.array(settings)[few], gap[few], gap[few], tested[few])
    assert math.isnan(error) and count == 0
