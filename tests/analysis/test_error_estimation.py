import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from depthjax import InputError, estimate_error
from depthjax.analysis.error_estimation import (
    METHODS,
    disagreement,
    scaled_disagreement,
    transport_cost,
)

EASE = np.array([4.0, 3.0, 2.0, 1.5])  # the last classes are the hardest


def outputs(seed, shares=(0.25,) * 4, signal=1.0, count=1500):
    """Three seeds' logits, their labels, and the first seed's error."""
    random = np.random.default_rng(seed)
    labels = random.choice(4, count, p=shares)
    shared = signal * np.diag(EASE)[labels] + 0.7 * random.normal(size=(count, 4))
    logits = shared + 0.7 * random.normal(size=(3, count, 4))
    return logits, labels, np.mean(logits[0].argmax(1) != labels)


VALIDATION = outputs(0)[:2]


@pytest.mark.parametrize("shares", [(0.25,) * 4, (0.85, 0.05, 0.05, 0.05), (0, 0, 0.2, 0.8)])
def test_the_default_follows_a_change_of_the_class_shares(shares):
    target, _, error = outputs(1, shares)
    found = estimate_error(*VALIDATION, target)
    assert found.error == pytest.approx(error, abs=0.03) and found.input_shift < 0.1
    assert set(found.by_method) == set(METHODS)
    assert found.spread == np.ptp(list(found.by_method.values()))


@pytest.mark.parametrize("seeds", [1, 3])
def test_the_default_follows_a_change_of_the_inputs(seeds):
    target, _, error = outputs(1, signal=0.6)
    found = estimate_error(VALIDATION[0][:seeds], VALIDATION[1], target[:seeds])
    unshifted = found.by_method["reweighted_validation"]
    assert abs(found.error - error) < 0.5 * abs(unshifted - error) and found.input_shift > 0.9
    assert ("scaled_disagreement" in found.by_method) == (seeds > 1)


@given(st.integers(0, 1000), st.integers(2, 6))
def test_the_transport_cost_is_that_of_the_best_assignment(seed, classes):
    random = np.random.default_rng(seed)
    probabilities = softmax(3 * random.normal(size=(60, classes)), axis=1)
    slots = random.integers(classes, size=60)
    costs = 1 - probabilities[:, slots]
    found = transport_cost(probabilities, np.bincount(slots, minlength=classes) / 60)
    assert found == pytest.approx(costs[linear_sum_assignment(costs)].mean(), abs=0.002)


def test_disagreement_is_scaled_unless_the_seeds_share_their_mistakes():
    assert disagreement(np.array([[0, 1, 2, 2, 1], [0, 1, 1, 2, 0]])) == 0.4

    def differing(share):
        return np.array([np.zeros(1000), np.arange(1000) < 1000 * share])

    before = differing(0.1)
    assert scaled_disagreement(0.2, before, differing(0.15), 10) == pytest.approx(0.3, abs=0.001)
    assert scaled_disagreement(0.2, before, differing(0.9), 2) == 0.5
    assert scaled_disagreement(0.2, differing(0), before, 2) is None


def test_probabilities_give_what_their_logits_give():
    (logits, labels), target = VALIDATION, outputs(1, signal=0.8, count=300)[0]
    expected = estimate_error(logits, labels, target)
    found = estimate_error(softmax(logits, axis=2), labels, softmax(target, axis=2))
    assert found.by_method == pytest.approx(expected.by_method, abs=1e-3)


def test_logits_that_are_not_finite_count_as_errors():
    target, _, error = outputs(1, count=600)
    target[0, :300] = np.nan
    assert estimate_error(*VALIDATION, target).error == pytest.approx(0.5 + error / 2, abs=0.03)


@given(st.integers(0, 1000), st.integers(1, 5), st.integers(1, 5), st.integers(2, 4))
def test_any_small_input_gives_fractions(seed, known, unknown, classes):
    random = np.random.default_rng(seed)
    validation, target = (random.integers(-2, 2, (2, n, classes)) for n in (known, unknown))
    found = estimate_error(validation, random.integers(classes, size=known), target)
    assert 0 <= min(found.by_method.values()) <= found.error + 1e-9
    assert found.error - 1e-9 <= max(found.by_method.values()) <= 1


@pytest.mark.parametrize(
    ("labels", "target", "message"),
    [
        (VALIDATION[1], np.zeros((3, 5, 3)), "same two or more classes"),
        (VALIDATION[1], np.zeros((5, 4)), "same seeds"),
        (VALIDATION[1], np.zeros((3, 0, 4)), "some examples"),
        (VALIDATION[1] + 1, VALIDATION[0], "from 0 to 3"),
        (["cat"] * 1500, VALIDATION[0], "arrays of numbers"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(labels, target, message):
    with pytest.raises(InputError, match=message):
        estimate_error(VALIDATION[0], labels, target)
