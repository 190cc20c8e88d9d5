import pytest
from stored import store

from depthjax.report.figures import data_factors
from depthjax.results.curves import curve_rows
from depthjax.results.table import Results

SIZES = {"data.size": [100, 400, 1600]}


def error(settings, seed, test_set):
    """The data needed grows as the depth, and a penalty of weight w divides it by 1 + w."""
    weight = 0 if settings.loss.penalty == "none" else settings.loss.weight
    return 1.5 * (settings.data.size * (1 + weight) / settings.model.depth) ** -0.4


def test_each_key_beside_the_size_gets_its_factors(tmp_path):
    sweep = {"model.depth": [2, 4], "loss.penalty": ["none", "margin"], "loss.weight": [1, 3]}
    results = Results(*store(tmp_path, {"seeds": 3, "sweep": sweep | SIZES}, error))
    found = curve_rows(results, "depth=4", 1)
    depth, penalty, weight = ({f["value"]: f["factor"] for f in row["factors"]} for row in found)
    assert depth == pytest.approx({"depth = 2": 0.5, "depth = 4": 1}, rel=0.1)
    assert list(penalty.values()) == pytest.approx([1, 0.5, 0.25], rel=0.1)
    assert list(penalty)[2] == "penalty = margin, weight = 3.0"
    assert list(weight.values()) == pytest.approx([1, 0.5], rel=0.1)
    assert found[0]["exponent"]["value"] == pytest.approx(1, abs=0.15)
    figure = next(data_factors.figures(results, {"curves": found}))
    assert "times the data of depth = 4" in figure.caption


@pytest.mark.parametrize("sweep", [SIZES, {"model.depth": [2, 4]}])
def test_one_key_alone_gives_no_curves_to_compare(sweep, tmp_path):
    results = Results(*store(tmp_path, {"seeds": 2, "sweep": sweep}, size=30))
    assert curve_rows(results, None, 1) == []
