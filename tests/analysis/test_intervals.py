import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from depthjax.analysis.intervals import ANY, DIFFERENCE, ERROR, Observed, combine, estimate


def seeds(values, examples=None, test_set="own"):
    return Observed(np.array(values, float), np.arange(len(values)), False, examples, test_set)


def marked(wrong, test_set="own"):
    return seeds(wrong.mean(1), 1.0 * wrong, test_set)


def test_independent_runs_get_students_interval_and_folds_a_wider_one():
    values = np.array([0.1, 0.3, 0.2, 0.5, 0.4])
    plain, student = estimate(seeds(values), ANY), stats.ttest_1samp(values, 0)
    assert plain.interval() == pytest.approx(student.confidence_interval())
    assert plain.interval(5) == pytest.approx(student.confidence_interval(0.99))
    folded = estimate(Observed(np.tile(values, 3), np.tile(np.arange(5), 3), True), ANY)
    assert folded.between == pytest.approx(values.std(ddof=1) * (1 / 5 + 1 / 4) ** 0.5)
    assert np.isnan(estimate(seeds(values[:1]), ERROR).interval()).all()


def test_a_difference_gets_the_paired_interval():
    one, other = np.random.default_rng(0).random((2, 6))
    found = combine([(1, seeds(one)), (-1, seeds(other))], ANY)
    assert found.interval() == pytest.approx(stats.ttest_rel(one, other).confidence_interval())


@given(st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=2, max_size=5))
def test_intervals_stay_where_the_quantity_can_be(pairs):
    one, other = map(seeds, zip(*pairs, strict=True))
    for found, least in (
        (estimate(one, ERROR), 0),
        (combine([(1, one), (-1, other)], DIFFERENCE), -1),
    ):
        low, high = found.interval(20)
        assert least <= low <= found.mean <= high <= 1


def test_intervals_cover_when_seeds_share_a_test_set():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        found = estimate(marked(random.random((10, 300)) < random.beta(0.1, 0.9, 300)), ERROR)
        spans = found.interval(), found.runs_only().interval()
        covered.append([low < 0.1 < high for low, high in spans])
    with_examples, seeds_alone = np.mean(covered, 0)
    assert 0.92 < with_examples < 0.98 and seeds_alone < 0.7


def test_runs_without_an_error_leave_room_for_some():
    low, high = estimate(marked(np.zeros((5, 100))), ERROR).interval()
    assert low == 0 and high == pytest.approx(1 - 0.025 ** (1 / 100), rel=0.03)


@pytest.mark.parametrize("counts", [(4, 4, 4, 4), (5, 5, 5, 3)])
def test_a_pooled_effect_is_covered_and_decides_what_single_rows_do_not(counts):
    """Cells differ in level and effect; seeds and examples act on all of them."""
    random, effects = np.random.default_rng(0), np.array([-0.02, -0.025, -0.03, -0.025])
    covered, pooled, single = [], [], []
    for _ in range(250):
        hardness, gain = random.uniform(-0.1, 0.1, 1000), random.uniform(0, 2, 1000)
        luck, affinity, pairs = random.normal(0, 0.02, 5), random.normal(0, 0.004, 5), []
        for at, (count, effect) in enumerate(zip(counts, effects, strict=True)):
            level = 0.3 + 0.05 * at + luck[:count, None] + hardness[None]
            change = (effect * gain)[None] + affinity[:count, None]
            pairs.append([marked(random.random(level.shape) < p) for p in (level + change, level)])
        terms = [[(1, one), (-1, other)] for one, other in pairs]
        low, high = combine([(w / 4, o) for pair in terms for w, o in pair], DIFFERENCE).interval()
        covered.append(low < effects.mean() < high)
        pooled.append(high < 0)
        single.append([combine(pair, DIFFERENCE).interval(4)[1] < 0 for pair in terms])
    assert 0.93 < np.mean(covered) < 0.995
    assert np.mean(pooled) > 2 * np.mean(single) and np.mean(pooled & ~np.any(single, 1)) > 0.1


def test_the_cost_of_a_shift_allows_for_both_test_sets():
    random, covered = np.random.default_rng(0), []
    for _ in range(300):
        own, other = (random.random((5, 200)) < random.beta(p, 1 - p, 200) for p in (0.1, 0.4))
        low, high = combine([(1, marked(other, "other")), (-1, marked(own))], DIFFERENCE).interval()
        covered.append(low < 0.3 < high)
    assert 0.92 < np.mean(covered) < 0.99


def test_the_seeds_needed_are_the_fewest_that_decide():
    found = estimate(seeds([-0.03, 0.01, -0.01]), DIFFERENCE)
    count = found.seeds_needed()
    before, at = (0.02 / n**0.5 * stats.t.isf(0.025, n - 1) for n in (count - 1, count))
    assert at < 0.01 < before
    assert found._replace(shared=0.004).seeds_needed() > count
    assert found._replace(shared=0.006).seeds_needed() == math.inf
    assert math.isnan(found._replace(is_folded=True).seeds_needed())
