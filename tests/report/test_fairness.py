import pytest
from stored import store
from support import tiny, write_config

import depthjax
from depthjax.config.search import Range
from depthjax.report import fairness
from depthjax.report.figures import style, tuning
from depthjax.results.table import Results

RATE = "train.learning_rate"


def tuned(folder, scores, key=RATE, drawn_from=None):
    """Return made-up results of tuning. `scores` has each method's score for each value."""
    cases = [
        {"name": name, key: x, "train.steps": n}
        for n, name in enumerate(scores, 1)
        for x in scores[name]
    ]
    folder, manifest = store(folder, {"cases": cases}, size=30)
    trials, runs = [], []
    for listing in manifest.runs:
        name, value = listing.labels["case"], listing.labels[key]
        fields = {"cell": list(scores).index(name), "choices": len(scores[name])}
        fields |= {"score": scores[name][value], "ranges": {key: drawn_from} if drawn_from else {}}
        trials.append(listing.model_copy(update=fields))
        if value == min(scores[name], key=lambda x: scores[name][x] or 1):
            runs.append(trials[-1])
    fields = {"varied": ["case"], "tuned": [key], "metric": "balanced_error"}
    return Results(folder, manifest.model_copy(update=fields | {"runs": runs, "trials": trials}))


@pytest.mark.parametrize(
    ("scores", "drawn_from", "edge"),
    [
        ({0.01: 0.3, 0.1: 0.2, 1.0: 0.1}, None, "upper"),
        ({0.01: 0.1, 0.1: 0.2, 1.0: None}, None, "lower"),
        ({0.01: 0.3, 0.1: 0.1, 1.0: None}, None, None),
        ({0.01: 0.1, 0.1: 0.1, 1.0: 0.3}, None, None),  # a tie with an inner value
        ({0.0: 0.1, 0.1: 0.2, 1.0: 0.3}, None, None),  # nothing lies below 0
        ({0.1: 0.3, 0.7: 0.1, 0.9: 0.2}, Range("log", 0.01, 1), "upper"),
        ({0.1: 0.3, 0.7: 0.1, 0.9: 0.2}, Range("linear", 0.01, 1), None),
        ({0.1: 0.1, 0.7: 0.3, 0.9: 0.2}, Range("linear", 0, 1), None),
    ],
)
def test_a_winner_at_the_edge_is_named(scores, drawn_from, edge, tmp_path):
    results = tuned(tmp_path, {"CE": scores}, "train.weight_decay", drawn_from)
    expected = f"The best weight_decay is at the {edge} edge of the values tried for “CE”"
    assert [text.split(". ")[0] for text in fairness.notices(results)] == [expected] * bool(edge)


def test_unequal_budgets_are_named_and_the_figure_rings_each_winner(tmp_path):
    few, many = {0.01: 0.3, 0.1: 0.2, 1.0: 0.4}, {0.001: 0.3, 0.01: 0.1, 0.1: 0.2, 1.0: None}
    results = tuned(tmp_path, {"CE": few, "mine": many})
    (notice,) = fairness.notices(results)
    assert "3 for “CE”, but 4 for “mine”" in notice
    with style.applied():
        name, _, figure, _ = next(tuning.figures(results))
    (axes,), (legend,) = figure.axes, figure.legends
    assert (name, axes.get_xscale()) == ("tuning_validation_by_learning_rate", "log")
    assert axes.get_ylabel() == "validation balanced error (%)"
    rings = [line for line in axes.lines if line.get_markerfacecolor() == "none"]
    assert [ring.get_xydata().tolist() for ring in rings] == [[[0.1, 20]], [[0.01, 10]]]
    assert [text.get_text() for text in legend.get_texts()] == ["CE", "mine", "winner"]
    assert "left out (1)" in legend.get_title().get_text().replace("\n", " ")


@pytest.mark.parametrize(
    ("config", "nouns"),
    [
        ({"sweep": {"model.depth": [2, 4]}}, "depths"),
        ({"cases": [{"name": "CE"}, {"name": "C1", "loss.penalty": "margin"}]}, "losses"),
        ({"sweep": {"model.depth": [2, 4], "loss.label_smoothing": [0, 0.1]}}, "depths and losses"),
        ({"sweep": {"model.depth": [2, 4], RATE: [0.1, 0.01]}}, None),
        ({"cases": [{"model.depth": 2, RATE: 0.1}, {"model.depth": 4, RATE: 0.01}]}, None),
        ({"sweep": {"data.size": [20, 40]}}, None),
        ({}, None),
    ],
)
def test_a_shared_untuned_rate_is_named(config, nouns, tmp_path):
    found = fairness.notices(Results(*store(tmp_path, config, size=30)))
    assert [text.split(" share ")[0] for text in found] == [f"Different {nouns}"] * bool(nouns)


def test_the_terminal_says_so_after_a_real_search(cli, tmp_path):
    tune = {
        "seeds": 1,
        "trials": 3,
        RATE: {"log": [1e-6, 1e-3]},
        "train.optimizer": ["adam", "sgd"],
    }
    config = tiny(sweep={"loss.penalty": ["none", "margin"]}, tune=tune)
    del (train := dict(config["train"]))["learning_rate"]
    printed = cli("run", write_config(tmp_path, config | {"train": train}), "--no-report").stdout
    assert "The best learning_rate is at the upper edge" in printed and "untuned" not in printed
    figures = depthjax.load_report("runs/config").figures
    assert {"tuning_validation_by_learning_rate", "tuning_test_by_optimizer"} <= set(figures)
