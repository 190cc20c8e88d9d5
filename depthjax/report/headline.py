"""The report's answer in plain sentences, which the page and the terminal begin with."""

import math
from typing import Any

from depthjax.report.result_tables import Percent, Rows, differences, with_diverged

_MOST_SENTENCES = 3  # one for each baseline
_MOST_NAMES = 3


def headline(answer: dict[str, Any]) -> list[str]:
    """Say which methods differ from their baseline, or else what the error is."""
    cells = [cell for cell in answer["cells"] if not math.isnan(cell["mean"])]
    if not cells:
        return []
    kinds, metric = differences(answer), cells[0]["metric"].replace("_", " ")
    rows = kinds.get("effects") or kinds.get("comparisons", [])
    by_baseline: dict[str, Rows] = {}
    for row in rows:
        by_baseline.setdefault(row["against"], []).append(row)
    sentences, has_sets = [], len({row["test_set"] for row in rows}) > 1
    for group in list(by_baseline.values())[:_MOST_SENTENCES]:
        test_set = group[0]["test_set"]
        quantity = f"{metric} on {test_set}" if has_sets else metric
        sentences.append(_compare([row for row in group if row["test_set"] == test_set], quantity))
    if not rows:
        cell, percent = cells[0], Percent([cells[0]["mean"]])
        name = with_diverged(cell["cell"], cell["statuses"])
        interval = _interval(percent, *cell["interval"])
        sentences.append(f"The {metric} of {name} is {percent(cell['mean'])}% ({interval}).")
    return sentences


def _compare(rows: Rows, quantity: str) -> str:
    """Describe differences from one baseline, on one test set."""
    best = min(rows, key=lambda row: (row["verdict"] != "lower", row["difference"]))
    name, baseline = best["label"], best["against"]
    percent = Percent([best["difference"], *best["interval"]])
    size = f"{percent(best['difference'])} points ({_interval(percent, *best['interval'])})"
    if len(rows) > 1 and all(row["verdict"] == "undecided" for row in rows):
        text = f"None of the {len(rows)} differences in {quantity} from {baseline} is decided."
    elif len(rows) > 1:
        verdicts = [
            f"{verdict} for {_names(names, len(rows))}"
            for verdict in ("lower", "higher", "undecided")
            if (names := [row["label"] for row in rows if row["verdict"] == verdict])
        ]
        text = f"Compared with {baseline}, the {quantity} is {'; '.join(verdicts)}."
        if best["verdict"] == "lower":
            text += f" Its mean is lowest for {name}, with a difference of {size}."
    elif best["verdict"] == "undecided":
        text = f"It is undecided whether {name} or {baseline} has the lower {quantity}: "
        text += f"the difference is {size}."
    else:
        text = f"The {quantity} is {best['verdict']} for {name} than for {baseline}: "
        text += f"the difference is {size}."
    return text


def _names(names: list[str], total: int) -> str:
    return (
        " and ".join(names) if len(names) < _MOST_NAMES else f"{len(names)} of the {total} others"
    )


def _interval(percent: Percent, low: float, high: float) -> str:
    if math.isnan(low):
        return "too few runs for an interval"
    return f"95% interval {percent.span(low, high)}"
