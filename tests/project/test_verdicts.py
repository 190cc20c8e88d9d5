"""Each of the studies' verdicts follows its data, and so can go either way."""

import importlib

import pytest
from support import ROOT


@pytest.fixture
def scripts(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments" / "studies")
    return [importlib.import_module(name) for name in ("evidence", "kabkab", "sun")]


@pytest.mark.parametrize(("added", "verdict"), [(-0.3, "holds"), (0.3, "does not hold")])
def test_the_verdict_on_the_easier_set_follows_the_sign(scripts, added, verdict):
    evidence, kabkab, _ = scripts
    study = evidence.Study("kabkab_faces")
    study.rows.loc[study.rows.source == "lfw", "balanced_gap"] += added
    assert next(c for c in kabkab.transfer(study) if "Figure 3" in c.claim).verdict == verdict


@pytest.mark.parametrize(("bend", "verdict"), [(0.1, "holds"), (-0.1, "does not hold")])
def test_the_verdict_on_the_weight_follows_its_largest(scripts, bend, verdict):
    evidence, _, sun = scripts
    study = evidence.Study("sun_mnist_weights")
    study.rows["test_error"] = 0.005 + 1e-5 * study.rows.seed + bend * (study.rows.weight == 30)
    study.rows["status"] = "ok"
    assert next(c for c in sun.weights(study) if "rises" in c.claim).verdict == verdict


def test_diverged_runs_do_not_make_the_rise_of_a_dip(scripts):
    evidence, _, sun = scripts
    study = evidence.Study("sun_mnist_weights")
    assert (study.rows.status == "diverged").any()
    assert all("against 30" not in claim.evidence for claim in sun.weights(study))


@pytest.mark.parametrize(("error", "verdict"), [(0.182, "undecided"), (0.176, "does not hold")])
def test_the_verdict_on_the_baseline_follows_its_distance_from_the_papers(scripts, error, verdict):
    evidence, _, sun = scripts
    study = evidence.Study("sun_cifar_penalties")
    study.rows["test_error"] = error + 1e-4 * (study.rows.seed - study.rows.seed.mean())
    assert next(sun.full_recipe(study)).verdict == verdict
