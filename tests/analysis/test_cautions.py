import numpy as np
import pytest

from depthjax.analysis.cautions import caution_for


def missing(sizes, counts):
    return [(sizes, np.repeat(np.arange(len(sizes)), counts))]


def test_an_error_that_hides_a_rare_class_is_flagged():
    said = str(caution_for(missing([384, 16], [1, 12]), ("common", "rare")))
    assert "hides class rare (75% missed)" in said
    assert "balanced error is 37.6%" in said and "guessing errs on 4.0%" in said


@pytest.mark.parametrize(
    ("sizes", "counts", "flaw"),
    [
        ([500, 500], [245, 240], "is not clearly better than guessing"),
        ([100] * 10, [100] + [2] * 9, "hides class 0 (100% missed)"),
        ([9600, 400], [10, 160], "hides class 1 (40% missed)"),
        ([500, 500], [200, 220], None),
        ([960, 40], [9, 1], None),
        ([100] * 10, [10, 15, 20, 40, 30, 35, 12, 18, 9, 11], None),
        ([2] * 1000, [2] * 40 + [1] * 320 + [0] * 640, None),  # as luck would have it
        ([50, 50], [0, 0], None),
        ([50], [3], None),
    ],
)
def test_only_misleading_errors_are_flagged(sizes, counts, flaw):
    found = caution_for(missing(sizes, counts))
    assert (found and found.flaw) == flaw
