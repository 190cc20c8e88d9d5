import numpy as np
import pytest
from stored import store

from depthjax import InputError
from depthjax.analysis.intervals import ERROR, estimate, observe
from depthjax.cli.report import print_cells
from depthjax.commands.report import summarise
from depthjax.results.contrasts import Contrasts
from depthjax.results.design import Design
from depthjax.results.table import Results
from depthjax.store import tables

SWEEP = {"model.depth": [2, 3, 4], "loss.penalty": ["none", "margin"]}
CASES = [{"name": "plain"}, {"name": "C1, tuned", "loss.penalty": "margin"}, {"name": "wide"}]
CASES[2]["model.units"] = 99


def answer(tmp_path, *given, **options):
    return summarise(*store(tmp_path, *given, **options), write=False)


def test_pooling_decides_what_no_single_row_does(tmp_path, capsys):
    found = answer(tmp_path, {"seeds": 5, "sweep": SWEEP})
    rows = [
        row for row in found["comparisons"] if "margin" in row["cell"] and "none" in row["against"]
    ]
    (pooled,) = [row for row in found["effects"] if row["key"] == "loss.penalty"]
    assert [row["verdict"] for row in rows] == ["undecided"] * 3
    assert (pooled["verdict"], pooled["pairs"]) == ("lower", 15)
    assert pooled["difference"] == pytest.approx(np.mean([row["difference"] for row in rows]))
    assert pooled["interval"][0] < -0.015 < pooled["interval"][1]
    print_cells(found)
    assert "undecided: needs about" in capsys.readouterr().out


def test_a_small_test_set_is_named_as_the_cause(tmp_path):
    def error(settings, seed, test_set):  # the same one example is wrong in every run
        return (np.arange(30) < 1) * (settings.model.depth == 2)

    found = answer(tmp_path, {"seeds": 9, "sweep": {"model.depth": [2, 3]}}, error, size=30)
    (row,) = found["comparisons"]
    assert row["lower_in"] == 9 and row["seeds_needed"] is None
    assert "test set is too small" in row["remedy"]


def test_each_shift_has_its_cost(tmp_path):
    (row,) = answer(tmp_path, {"seeds": 4}, sets=("trees", "shrubs"))["shifts"]
    assert (row["against"], row["test_set"], row["verdict"]) == ("trees", "shrubs", "higher")
    assert 0.05 < row["interval"][0] < 0.1 < row["interval"][1] < 0.15


def test_two_noisy_seeds_give_possible_intervals_and_a_notice(tmp_path):
    def error(settings, seed, test_set):
        return 0.1 + 0.4 * ((seed + settings.model.depth) % 2)

    found = answer(tmp_path, {"seeds": 2, "sweep": {"model.depth": [2, 3]}}, error)
    assert {(c["interval"], c["gap_interval"]) for c in found["cells"]} == {((0, 1), (-1, 1))}
    assert found["comparisons"][0]["interval"] == (-1, 1)
    assert found["notices"][0] == "Too few seeds: a useful interval takes at least 3."


def test_a_baseline_is_a_case_a_value_or_a_cell(tmp_path):
    config = {"seeds": 2, "cases": CASES, "sweep": {"model.depth": [2, 3]}}
    config["report"] = {"names": {"wide": "W"}}
    results = Results(*store(tmp_path, config, size=30))

    def against(name):
        return [row["against"] for row in Contrasts(results, name).comparisons()]

    assert against("c1, tuned") == [f"C1, tuned, depth = {d}" for d in (2, 2, 3, 3)]
    assert against("wide") == against("W") == against("units=99") != against("plain")
    assert against("3") == against("model.depth = 3") and len(against("3")) == 3
    assert against("wide, depth=3") == against("W, depth = 3") == ["W, depth = 3"] * 5
    with pytest.raises(InputError, match="plain"):
        against("plan")


def test_no_penalty_is_the_baseline_of_every_weight(tmp_path):
    sweep = {"loss.penalty": ["none", "margin"], "loss.weight": [1, 3]}
    folder, manifest = store(tmp_path, {"seeds": 2, "sweep": sweep}, size=30)
    found = Contrasts(Results(folder, manifest)).comparisons()
    assert [(row["cell"][-3:], row["against"][-4:]) for row in found] == [
        ("1.0", "none"),
        ("3.0", "none"),
        ("3.0", " 1.0"),
    ]


def test_one_case_may_tune_what_another_sets(tmp_path):
    cases = [{"name": name, "loss.penalty": "margin", "loss.weight": 2} for name in "ab"]
    cases[1]["model.units"] = 5
    folder, manifest = store(tmp_path, {"cases": cases}, size=30)
    tuning = manifest.runs[1]
    trials = [
        tuning.model_copy(update={"labels": tuning.labels | {"loss.weight": w}}) for w in (2, 5)
    ]
    manifest = manifest.model_copy(
        update={"tuned": ["loss.weight", "train.warmup"], "trials": trials}
    )
    assert Design(manifest).tuned == {0: [], 1: ["loss.weight"]}
    cells = summarise(folder, manifest, write=False)["cells"]
    assert [cell["tuned"] for cell in cells] == [{}, {"loss.weight": [2]}]
    assert list(tables.table(folder, manifest)).count("loss.weight") == 1


def test_a_seed_that_learnt_nothing_is_flagged_where_the_mean_is_printed(tmp_path, capsys):
    print_cells(answer(tmp_path, {"seeds": 4}, lambda _, seed, __: 0.1 if seed else 0.67))
    printed = capsys.readouterr().out
    assert "Balanced" in printed and "in 1 of 4 runs. This error is not clearly better" in printed


DEPTHS = {"sweep": {"model.depth": [2, 3]}}


def test_grouped_test_examples_widen_the_interval_and_unknown_groups_give_none(tmp_path):
    def cell(name, **test):
        found = answer(tmp_path / name, {"seeds": 3}, size=600, **test)
        return found["cells"][0], found["notices"]

    (plain, _), (grouped, _) = cell("plain"), cell("grouped", groups=list(np.arange(600) // 60))
    assert grouped["interval"][1] > plain["interval"][1] + 0.1
    unknown, notices = cell("unknown", groups=[])
    assert np.isnan(unknown["interval"]).all() and "Run the config again" in notices[0]


def test_the_balanced_error_gets_the_interval_of_its_true_classes(tmp_path):
    results = Results(*store(tmp_path, {"seeds": 3, "data.balance": True}, size=60))
    wrong = [np.isin(np.arange(60), tested.wrong) for tested in results.runs.tested]
    expected = estimate(observe(np.array(wrong), classes=np.arange(60) % 3), ERROR)
    assert results.summary()[0]["interval"] == pytest.approx(expected.interval())


def test_a_folder_pays_for_each_count_of_seeds_that_it_has_reported_on(tmp_path):
    def row(folder, seeds):
        (found,) = answer(tmp_path / folder, {"seeds": seeds} | DEPTHS, size=300)["comparisons"]
        return found

    assert [row("grown", seeds)["look"] for seeds in (1, 3, 3, 6, 6, 9, 3)] == [1, 1, 1, 2, 2, 3, 1]
    again, fresh = row("grown", 9), row("fresh", 9)
    assert again["difference"] == fresh["difference"] and fresh["look"] == 1
    assert np.ptp(again["interval"]) > 1.5 * np.ptp(fresh["interval"])


def test_a_look_at_unfinished_runs_leaves_the_final_one_unpaid(tmp_path):
    folder, manifest = store(tmp_path, {"seeds": 5} | DEPTHS, size=300)
    record = folder.runs.home(manifest.runs[-1].run_id) / "record.json"
    aside = record.rename(tmp_path / "aside")
    (early,) = summarise(folder, manifest, write=False)["comparisons"]
    aside.rename(record)
    (final,) = summarise(folder, manifest, write=False)["comparisons"]
    assert (early["look"], early["remedy"], final["look"]) == (3, "runs are unfinished", 1)


def test_a_cell_never_wins_on_its_survivors(tmp_path):
    def error(settings, seed, test_set):
        return 0.3 if settings.model.depth == 2 else 0.1 if seed < 3 else None

    found = answer(tmp_path, {"seeds": 8} | DEPTHS, error, size=600)
    (row,), (stable, unstable) = found["comparisons"], found["cells"]
    assert (row["verdict"], row["remedy"], row["diverged"]) == (
        "undecided",
        "runs diverged",
        [5, 0],
    )
    assert (row["lower_in"], row["pairs"], unstable["diverged"]) == (3, 8, 5)
    assert unstable["mean"] < stable["mean"] == stable["ranking_error"] < unstable["ranking_error"]


def test_a_validation_error_allows_for_the_size_of_its_sample(tmp_path):
    (cell,) = answer(tmp_path, {"seeds": 3}, sets=())["cells"]
    assert cell["mean"] == pytest.approx(0.22) and 0.1 < cell["interval"][1] - 0.22 < 0.16
