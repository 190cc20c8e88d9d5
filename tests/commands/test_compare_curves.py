import importlib

import numpy as np
import pandas as pd
import pytest
from support import ROOT

import depthjax
from depthjax import InputError


@pytest.fixture
def study(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments/intervals")
    return importlib.import_module("curve_study")


@pytest.fixture
def runs(study):
    """Depth 4 needs 0.7 times the data of depth 2."""
    return study.draw(study.SCENARIOS["0.7 times the data"], 5, np.random.default_rng(0))


def test_the_intervals_cover_a_known_factor_and_exponent(study):
    found = study.rates(study.SCENARIOS["the same, with a seed's luck at all sizes"], 5, trials=60)
    assert found.factors >= 0.9 and found.exponent >= 0.9


def test_each_points_luck_in_tuning_widens_the_interval_and_is_not_a_crossing(study):
    found = study.rates(study.shifted(-0.515, of_point=0.04), 10, trials=20)
    assert found.refused <= 0.2 and found.factors >= 0.75


def test_exact_curves_give_their_exponent_factors_and_best_value(study):
    scenario = study.shifted(0.5, depths=(8, 2, 4), noise=0)
    fit = depthjax.compare_curves(study.draw(scenario, 3, np.random.default_rng(0)), "depth")
    assert fit.exponent.value == pytest.approx(0.5, abs=1e-3)
    assert fit.factors.factor.to_dict() == pytest.approx({2: 1, 4: 2**0.5, 8: 2}, abs=2e-3)
    assert fit.best.loc[250].tolist() == [2, []]
    assert "The data needed grows as depth^0.50 (0.50 to 0.50)." in repr(fit)


@pytest.mark.parametrize(
    ("error", "reason"),
    [
        (lambda size, depth: 0.2 * (size / 1500) ** (-0.1 * depth), "the curves cross"),
        (lambda size, depth: 0.04 * depth + 20 * size**-0.7, "level off apart"),
        (lambda size, depth: 0.1 * depth + size**-0.5, "no error in common"),
        (lambda size, depth: 0.1 * depth + 0 * size, "does not clearly fall"),
    ],
)
def test_curves_that_are_no_shifted_copies_get_no_factor(error, reason, study):
    runs = study.draw(study.Scenario(error), 4, np.random.default_rng(0))
    fit = depthjax.compare_curves(runs, "depth")
    assert fit.factors.loc[4, ["factor", "low", "high"]].isna().all()
    assert np.isnan(fit.exponent.value) and reason in fit.exponent.reason
    assert reason in repr(fit) and fit.plot()._repr_png_()


def test_names_get_factors_against_any_baseline_but_no_exponent(runs):
    named = runs.assign(loss=runs.depth.map({2: "CE", 4: "<C1>"}))
    fit, turned = (depthjax.compare_curves(named, "loss", baseline=b) for b in (None, "<C1>"))
    assert fit.exponent is None and 0.6 < fit.factors.low["<C1>"] < 0.7 < fit.factors.high["<C1>"]
    assert turned.factors.low["CE"] == pytest.approx(1 / fit.factors.high["<C1>"])
    assert "&lt;C1&gt; needs 0." in fit._repr_html_()


def test_folds_widen_the_interval(runs):
    seeds, folds = (
        depthjax.compare_curves(table, "depth").exponent
        for table in (runs, runs.rename(columns={"seed": "fold"}))
    )
    assert folds.value == seeds.value and folds.low < seeds.low


def test_a_value_gains_nothing_from_its_surviving_runs(runs):
    is_last = (runs.depth == 4) & (runs["data.size"] == 8000)
    lucky = runs.assign(test_error=runs.test_error.mask(is_last, 0.01))
    lucky.loc[is_last & (runs.seed > 1), "test_error"] = np.nan
    fit, without = (depthjax.compare_curves(table, "depth") for table in (lucky, runs[~is_last]))
    assert fit.factors.equals(without.factors) and fit.left_out == 1
    assert fit.best.best[8000] == 2


def test_other_settings_must_be_named_and_then_share_one_factor(runs):
    both = pd.concat([runs, runs.assign(test_error=2 * runs.test_error, test_set="hard")])
    with pytest.raises(InputError, match=r"test_set.*within"):
        depthjax.compare_curves(both, "depth")
    pooled = depthjax.compare_curves(both, "depth", within="test_set").factors
    assert pooled.low[4] < 0.7 < pooled.high[4] < 0.85


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.rename(columns={"depth": "depths"}), "Did you mean 'depths'"),
        (lambda t: t.drop(columns="seed"), "`seed` or `fold`"),
        (lambda t: t.assign(test_error=100 * t.test_error), "should be a fraction"),
        (lambda t: t.replace({"data.size": {250: 0}}), "is 0, but should be a positive number"),
        (lambda t: t[t["data.size"] == 250], "data.size is 1, but should be at least 2"),
    ],
)
def test_unusable_tables_are_refused(change, message, runs):
    with pytest.raises(InputError, match=message):
        depthjax.compare_curves(change(runs), "depth")
