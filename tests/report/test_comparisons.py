import numpy as np
import pytest
from stored import scored, store

from depthjax import InputError
from depthjax.cli.report import print_cells
from depthjax.commands.report import summarise
from depthjax.report import cautions
from depthjax.report.contrasts import Contrasts
from depthjax.report.design import Design
from depthjax.report.results import Results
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
    assert found["notices"] == ["Too few seeds: a useful interval takes at least 3."]


def test_a_baseline_is_a_case_a_value_or_a_cell(tmp_path):
    config = {"seeds": 2, "cases": CASES, "sweep": {"model.depth": [2, 3]}}
    config["report"] = {"names": {"wide": "W"}}
    results = Results(*store(tmp_path, config, size=30))

    def against(name):
        return [row["against"] for row in Contrasts(results, name).comparisons()]

    assert against("c1, tuned") == [f"case = C1, tuned, depth = {d}" for d in (2, 2, 3, 3)]
    assert against("wide") == against("W") == against("units=99") != against("plain")
    assert against("3") == against("model.depth = 3") and len(against("3")) == 3
    assert against("wide, depth=3") == against("W, depth = 3") == ["W, depth = 3"] * 5
    with pytest.raises(InputError, match="plain"):
        against("plan")


def test_no_penalty_is_the_baseline_of_every_weight(tmp_path):
    sweep = {"loss.penalty": ["none", "margin"], "loss.weight": [1, 3]}
    folder, manifest = store(tmp_path, {"seeds": 2, "sweep": sweep}, size=30)
    manifest = manifest.model_copy(update={"runs": manifest.runs[2:]})  # `run` drops the repeat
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


def missing(sizes, counts):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    wrong = np.concatenate([np.arange(size) < n for size, n in zip(sizes, counts, strict=True)])
    return scored(labels, labels + wrong)


def test_an_error_that_hides_a_rare_class_is_flagged():
    said = str(cautions.about(missing([384, 16], [1, 12]), classes=("common", "rare")))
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
    found = cautions.about(missing(sizes, counts))
    assert (found and found.flaw) == flaw


def test_a_seed_that_learnt_nothing_is_flagged_where_the_mean_is_printed(tmp_path, capsys):
    print_cells(answer(tmp_path, {"seeds": 4}, lambda _, seed, __: 0.1 if seed else 0.67))
    printed = capsys.readouterr().out
    assert "Guessing" in printed and "in 1 of 4 runs. This error is not clearly better" in printed
