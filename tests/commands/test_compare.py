import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import as_json, tiny

import depthjax
from depthjax import InputError
from depthjax.report import page
from depthjax.store.folder import RunFolder

LABELS = np.arange(600) % 3


def predictions(error, seeds=4, labels=LABELS):
    random = np.random.default_rng([seeds, round(1000 * error)])
    return (labels + (random.random((seeds, len(labels))) < error)) % 3


def as_table(methods, labels=LABELS, **columns):
    shared = {"example": np.arange(len(labels)), "label": labels} | columns
    runs = [
        pd.DataFrame({"method": method, "seed": seed, **shared, "prediction": row})
        for method, rows in methods.items()
        for seed, row in enumerate(rows)
    ]
    return pd.concat(runs, ignore_index=True)


TWO = {"old": predictions(0.3), "new": predictions(0.15, 6)}


@pytest.fixture
def compare(cli, tmp_path, monkeypatch):
    """Runs `depthjax compare` on a table, without drawing."""
    monkeypatch.setattr(page, "draw_figures", lambda *_: [])

    def run(table, *options, status=0):
        table.to_csv(tmp_path / "found.csv", index=False)
        result = cli("compare", "found.csv", "--json", *options, status=status)
        return " ".join(result.output.split()) if status else as_json(result)

    return run


def test_arrays_give_errors_differences_and_verdicts():
    found = depthjax.compare(LABELS, TWO | {"same": TWO["old"]})
    assert list(found.errors) == ["error", "low", "high", "seeds"]
    assert list(found.differences) == ["difference", "low", "high", "verdict", "advice"]
    assert found.errors.error["new"] == pytest.approx(np.mean(TWO["new"] != LABELS))
    assert found.errors.seeds.tolist() == [4, 6, 4]
    assert found.differences.verdict.to_dict() == {"new": "lower", "same": "undecided"}
    turned = depthjax.compare(LABELS, TWO, "new").differences.loc["old"]
    assert turned.verdict == "higher" and turned.low < 0.15 < turned.high


def test_scores_names_and_single_models_are_read_as_classes_are():
    expected = depthjax.compare(LABELS, TWO).differences
    scores = {method: np.eye(3, dtype="f2")[rows] for method, rows in TWO.items()}
    names = np.array(["ash", "elm", "oak"])
    named = {method: names[rows].tolist() for method, rows in TWO.items()}
    assert depthjax.compare(LABELS, scores).differences.equals(expected)
    assert depthjax.compare(pd.Series(names[LABELS]), named).differences.equals(expected)
    single = depthjax.compare(LABELS, {"classes": TWO["old"][0], "scores": scores["old"][0]})
    assert single.differences.difference["scores"] == 0 and "fixed model" in single.notices[0]


def test_two_single_models_get_the_interval_of_mcnemars_test():
    labels = np.arange(10_000) % 3
    one, other = (predictions(error, 1, labels)[0] for error in (0.08, 0.07))
    row = depthjax.compare(labels, {"one": one, "other": other}).differences.loc["other"]
    lost, won = (
        np.sum((one == labels) > (other == labels)),
        np.sum((one == labels) < (other == labels)),
    )
    half = stats.norm.ppf(0.975) * np.sqrt(lost + won - (lost - won) ** 2 / 10_000)
    assert [row.low, row.high] == pytest.approx(
        (lost - won + np.array([-half, half])) / 1e4, abs=1e-5
    )


def test_ties_count_as_wrong_and_diverged_seeds_never_help():
    scores = np.eye(3)[np.tile(LABELS, (5, 1))]
    scores[0, :6], scores[2:] = 0, np.nan
    found = depthjax.compare(LABELS, {"old": TWO["old"], "new": scores})
    assert found.errors.loc["new", ["error", "seeds", "diverged"]].tolist() == [0.005, 2, 3]
    assert found.differences.loc["new", ["verdict", "advice"]].tolist() == [
        "undecided",
        "runs diverged",
    ]
    assert "6 predictions of new" in found.notices[0] and "new (3 diverged)" in found.to_latex()


def test_a_result_is_shown_drawn_and_typeset_with_names_as_text():
    found = depthjax.compare(LABELS, {"a_1": TWO["old"], "<b>$2$": TWO["new"]})
    assert f"{found.differences.difference.iloc[0]:.2%}" in repr(found)
    assert "&lt;b&gt;" in found._repr_html_() and "<b>" not in found._repr_html_()
    assert r"a\_1" in found.to_latex() and r"\$2\$" in found.to_latex()
    assert found.plot()._repr_png_().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"predictions": {"a": TWO["old"].T}}, r"shape \(600, 4\), but there are 600 labels"),
        ({"predictions": {"a": LABELS / 3}}, "fractions, but no axis of classes"),
        ({"predictions": {"a": LABELS.astype(str)}}, "both as names, or both as numbers"),
        ({"predictions": {"a": [[0, 1], [0]]}}, "not a rectangular array"),
        ({"predictions": {"a": np.ones((600, 2))}}, "labels must number those columns"),
        ({"predictions": TWO["old"]}, "by method"),
        ({"labels": np.where(LABELS, LABELS, np.nan)}, "no value for the example 0"),
        ({"groups": [1, 2]}, "each of the 600 examples"),
        ({"baseline": "olde"}, "Did you mean 'old'"),
        ({"metric": "accuracy"}, "balanced_error"),
        ({"level": 95}, "such as 0.95"),
    ],
)
def test_arrays_that_do_not_fit_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        depthjax.compare(**{"labels": LABELS, "predictions": TWO} | given)


@pytest.mark.parametrize("metric", ["error", "balanced_error"])
def test_a_shuffled_table_gives_what_its_arrays_give(metric, compare):
    labels, groups = np.minimum(np.arange(600) % 20, 2), np.arange(600) // 12
    methods = {"old": predictions(0.3, 3, labels), "new": predictions(0.2, 5, labels)}
    table = as_table(methods, labels, group=groups).sample(frac=1, random_state=0)
    found = compare(table, "--baseline", "old", "--metric", metric)
    expected = depthjax.compare(labels, methods, groups=groups, metric=metric)
    assert found["comparisons"][0]["interval"] == pytest.approx(
        expected.differences.loc["new", ["low", "high"]].tolist()
    )
    for cell in found["cells"]:
        row = expected.errors.loc[cell["cell"]]
        assert [cell["mean"], *cell["interval"]] == pytest.approx([row.error, row.low, row.high])


@pytest.mark.parametrize("grouped", [False, True])
def test_a_sweeps_predictions_give_the_reports_own_numbers(grouped, compare, cli, tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.normal(size=(600, 3)), columns=[*"abc"])
    rows["label"] = (rows.a + random.normal(size=600) > 0).astype(int)
    rows.assign(**{"person": np.arange(600) // 6} if grouped else {}).to_csv(
        "rows.csv", index=False
    )
    config = tiny(data={"source": "rows.csv"}, seeds=3, sweep={"train.steps": [2, 30]})
    depthjax.run(config, "sweep", report=False)
    own, folder, parts = as_json(cli("report", "sweep", "--json")), RunFolder("sweep"), []
    for listing in folder.latest().runs:
        (tested,) = folder.runs.tests(listing.run_id).values()
        assert bool(tested.groups) == grouped
        wrong = np.isin(np.arange(tested.size), tested.wrong)
        labels, more = np.arange(tested.size) % 2, {"group": tested.groups} if grouped else {}
        part = as_table({"mlp": [labels ^ wrong]}, labels, n=listing.labels["train.steps"], **more)
        parts.append(part.assign(seed=listing.seed))
    found = compare(pd.concat(parts))
    for kind, mean in (("cells", "mean"), ("comparisons", "difference")):
        for theirs, ours in zip(found[kind], own[kind], strict=True):
            assert [theirs[mean], *theirs["interval"]] == pytest.approx(
                [ours[mean], *ours["interval"]]
            )


def test_further_columns_are_factors_unless_they_describe_examples(compare):
    parts = [
        as_table({"old": predictions(e), "new": predictions(e - 0.1)}, depth=depth, test_set=name)
        for name, shift in (("clean", 0), ("noisy", 0.2))
        for depth, e in ((10, 0.3 + shift), (2, 0.35 + shift))
    ]
    table = pd.concat(parts)
    found = compare(table.assign(confidence=np.linspace(0, 1, len(table))))
    effects = [(row["value"], row["against"], row["test_set"]) for row in found["effects"]]
    assert ("new", "old", "noisy") in effects and ("depth = 10", "depth = 2", "clean") in effects
    assert [row["verdict"] for row in found["shifts"]] == ["higher"] * 4
    assert "not factors: confidence" in " ".join(found["notices"])
    assert [row["kind"] for row in found["certificates"]] == ["certificate"] * 4


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda t: t.drop(index=607),
            "(method old, seed 1) lacks 1 of the 600 examples, such as '7'",
        ),
        (lambda t: pd.concat([t, t[5:6]]), "has the example '5' twice: found.csv, row 7 and"),
        (
            lambda t: t.assign(label=t.label.mask(t.index == 600, 2)),
            "'0' is '0' in found.csv, row 2",
        ),
        (lambda t: t.assign(label=t.label.mask(t.index == 3)), "found.csv, row 5 has no label"),
        (
            lambda t: t.assign(prediction=t.prediction + 0.5),
            "Most predictions of old are not among",
        ),
        (lambda t: t.drop(columns="example"), "no column 'example'"),
    ],
)
def test_rows_that_do_not_match_are_named(change, message, compare, tmp_path):
    assert message in compare(change(as_table(TWO)), status=2)
    assert not (tmp_path / "runs").exists()


def test_a_mistyped_factor_is_named_and_a_remark_is_ignored(compare):
    table = pd.concat([as_table(TWO, depth=depth) for depth in "23"], ignore_index=True)
    is_first = table.index == 0
    assert len(compare(table.assign(remark=np.where(is_first, "checked", "")))["cells"]) == 4
    refusal = compare(table.assign(depth=table.depth.mask(is_first, "2a")), status=2)
    assert "depth 2a" in refusal and "found.csv, row 2" in refusal


def test_a_table_may_be_spelled_as_spreadsheets_spell_it(compare):
    table = as_table(TWO)
    spelled = table.astype({"seed": float, "prediction": float}).rename(columns=str.title)
    assert compare(spelled, "--out", "spelled")["comparisons"] == compare(table)["comparisons"]


def test_comparing_again_with_more_seeds_is_a_second_look(compare):
    table = as_table(TWO)
    tables = table[table.seed < 3], table, table
    assert [compare(each)["comparisons"][0]["look"] for each in tables] == [1, 2, 2]


def test_no_file_of_the_users_is_replaced(compare, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert "depthjax did not write" in compare(as_table(TWO), "--out", ".", status=2)
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_models_on_several_test_sets_get_agreement_on_the_line(compare, cli):
    errors = np.linspace(0.05, 0.3, 8)
    labels, sets = np.arange(3000) % 3, {"own": errors, "other": 1.3 * errors}
    arrays = {name: [predictions(e, 1, labels)[0] for e in some] for name, some in sets.items()}
    np.savez("zoo.npz", models=[*"abcdefgh"], own_labels=labels, other_labels=labels, **arrays)
    (line,) = as_json(cli("compare", "zoo.npz", "--json"))["agreement"]
    assert (line["test_set"], line["against"], line["models"]) == ("other", "own", 8)
    assert line["mean_miss"] < line["unshifted_miss"] / 2


def test_the_whole_report_is_written_without_flax_or_optax(tmp_path):
    np.savez(tmp_path / "found.npz", labels=LABELS, **TWO)
    program = (
        "import sys; sys.modules.update(flax=None, optax=None); import depthjax.cli; "
        "depthjax.compare([0, 1], {'a': [0, 1], 'b': [1, 1]}).to_latex(); depthjax.cli.main()"
    )
    command = [sys.executable, "-c", program, "compare", "found.npz"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0 and "lower for new than for old" in done.stdout, done.stderr
    for name in ("report.html", "figures/differences.pdf", "tables/comparisons.tex"):
        assert (tmp_path / "runs/found" / name).stat().st_size
