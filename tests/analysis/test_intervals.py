import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from depthjax.analysis.comparisons import difference, judge, mean_counting_diverged
from depthjax.analysis.intervals import (
    ANY,
    DIFFERENCE,
    ERROR,
    Observed,
    combine,
    estimate,
    observe,
    tail_of,
)


def seeds(values):
    return Observed(np.array(values, float), np.arange(len(values)))


def marked(wrong, test_set="own"):
    return observe(wrong, name=test_set)


def in_five_folds(wrong):
    return Observed(wrong.reshape(5, -1).mean(1), np.arange(5), True, wrong[None])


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


def test_a_group_is_one_draw_however_many_rows_it_has():
    people = np.tile(np.arange(10) < 3, (3, 1))
    rows, groups = np.repeat(people, 60, axis=1), np.repeat(np.arange(10), 60)
    low, high = estimate(observe(rows, groups), ERROR).interval()
    exact = stats.binomtest(3, 10).proportion_ci()
    assert low <= exact.low and exact.high <= high < exact.high + 0.1
    assert np.isnan(estimate(observe(rows, np.zeros(600)), ERROR).interval()).all()


def test_groups_of_one_example_change_nothing():
    wrong = np.random.default_rng(0).random((4, 500)) < np.linspace(0, 0.6, 500)
    plain, grouped = (estimate(observe(wrong, g), ERROR) for g in (None, np.arange(500)))
    assert grouped.interval() == pytest.approx(plain.interval(), abs=1e-4)


def test_folds_without_an_error_leave_room_for_some():
    assert 0.0295 < estimate(in_five_folds(np.zeros(100)), ERROR).interval()[1] < 0.04


def test_one_example_better_in_each_fold_decides_nothing():
    better, worse = np.zeros(100), 1.0 * (np.arange(100) % 20 == 0)
    found = difference([(in_five_folds(better), in_five_folds(worse))])
    assert found.mean == pytest.approx(-0.05)
    assert judge(found) == ("undecided", "needs more data, not seeds", None)


def test_a_rare_class_without_a_mistake_keeps_its_own_uncertainty():
    classes, wrong = np.arange(1000) < 10, np.tile(np.arange(1000) >= 917, (3, 1))
    found = estimate(observe(wrong, classes=classes), ERROR)
    rare_at_most = stats.binomtest(0, 10).proportion_ci().high
    assert found.mean == pytest.approx(83 / 990 / 2)
    assert found.interval()[1] == pytest.approx(found.mean + rare_at_most / 2)


@given(st.integers(0, 80), st.integers(0, 80))
def test_two_single_models_are_judged_as_by_mcnemar(only_one, only_other):
    places = np.arange(2000)
    found = difference([(observe(places < only_one), observe(places[::-1] < only_other))])
    score = (only_one - only_other) / max(only_one + only_other, 1) ** 0.5
    if abs(abs(score) - 1.96) > 0.005:
        expected = "undecided" if abs(score) < 1.96 else "lower" if score < 0 else "higher"
        assert judge(found).verdict == expected


def test_all_later_looks_together_risk_one_percent():
    risks = [2 * tail_of(look=look) for look in range(1, 10_000)]
    assert risks[0] == pytest.approx(0.05) and sum(risks) == pytest.approx(0.06, abs=1e-5)


def test_the_seeds_needed_are_the_fewest_that_decide_at_the_next_look():
    count = judge(estimate(seeds([-0.04, 0.0, -0.02]), DIFFERENCE)).seeds_needed
    before, at = (0.02 / n**0.5 * stats.t.isf(0.0025, n - 1) for n in (count - 1, count))
    assert at < 0.02 < before


def test_advice_names_the_larger_source_of_uncertainty():
    random = np.random.default_rng(0)
    hardness = random.random((2, 200))

    def remedy(*rates):
        return judge(difference([[*map(observe, hardness[:, None] < np.array(rates)[..., None])]]))

    assert "more seeds help" in remedy([0.1, 0.5, 0.3], [0.4, 0.2, 0.3]).remedy
    assert remedy([0.3, 0.3, 0.3], [0.3, 0.3, 0.3]).remedy == "the test set is too small"


def test_a_large_test_set_is_not_blamed_for_what_more_seeds_decide():
    hardness = np.random.default_rng(0).random((2, 10_000))
    rates = np.array([[0.1, 0.16, 0.13], [0.17, 0.15, 0.19]])
    found = difference([[*map(observe, hardness[:, None] < rates[..., None])]])
    assert judge(found).remedy == f"needs about {judge(found).seeds_needed} seeds"


@given(st.lists(st.floats(0, 1), min_size=6, max_size=6), st.integers(1, 5))
def test_diverged_runs_never_help(errors, count):
    survivors, other = seeds(errors[:3]), seeds(errors[3:])
    before = difference([(survivors, other)])
    after = difference([(survivors._replace(diverged=count), other)])
    counted = mean_counting_diverged([*errors[:3], *[np.nan] * count])
    assert after.interval()[0] == before.interval()[0]
    assert after.interval()[1] >= max(before.interval()[1], counted - other.values.mean()) - 1e-9


def test_a_cell_that_diverged_wholly_counts_against_a_pooled_effect():
    better, baseline = seeds([0.1, 0.11, 0.1]), seeds([0.2, 0.2, 0.2])
    assert judge(difference([(better, baseline)])).verdict == "lower"
    found = difference([(better, baseline), (seeds([])._replace(diverged=3), baseline)])
    assert judge(found) == ("undecided", "runs diverged", None)
