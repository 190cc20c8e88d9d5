import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from depthjax.analysis import calibration


def logits_at(*confidences):
    return np.log([[p, *[(1 - p) / 2] * 2] for p in confidences])


def test_the_threshold_leaves_as_many_below_it_as_were_wrong():
    source, target = logits_at(0.5, 0.6, 0.7, 0.8, 0.9), logits_at(0.4, 0.55, 0.65, 0.75, 0.9)
    assert calibration.calibrate(source, np.array([0, 1, 0, 1, 0])).estimated_error(target) == 0.6
    assert calibration.calibrate(source, np.ones(5, int)).estimated_error(target) == 1
    faultless = calibration.calibrate(source, np.zeros(5, int))
    assert faultless.temperature == 1 and faultless.estimated_error(target) == 0.2
    assert faultless.estimated_error(np.array([[np.nan, 0, 0], [9, 0, 0]])) == 0.5


@given(st.integers(0, 1000), st.floats(0.2, 30))
def test_calibration_undoes_a_scale_and_recovers_its_own_error(seed, scale):
    random = np.random.default_rng(seed)
    logits = 3 * random.normal(size=(2000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    fitted = calibration.calibrate(scale * logits, labels)
    assert fitted.temperature == pytest.approx(scale, 0.15) and fitted.calibration_error < 0.05
    assert fitted.estimated_error(scale * logits) == np.mean(logits.argmax(1) != labels)


@given(st.integers(0, 1000), st.integers(1, 6))
def test_ties_count_fractionally(seed, patterns):
    random = np.random.default_rng(seed)
    logits = random.normal(size=(patterns, 3))[random.integers(patterns, size=500)]
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    fitted, error = calibration.calibrate(logits, labels), np.mean(logits.argmax(1) != labels)
    assert fitted.estimated_error(logits) == pytest.approx(error)
    assert fitted.estimated_error(logits * (1 + 1e-6)) == pytest.approx(error)
    assert fitted.error_unless_tied(logits) is None
