"""The report's tables. All but the grid are made from what `--json` prints."""

import math
from collections.abc import Iterable
from typing import Any

from depthjax.report.contrasts import TOO_SMALL
from depthjax.report.design import CASE, WEIGHT, short
from depthjax.report.results import Results
from depthjax.report.tabular import Tabular

Rows = list[dict[str, Any]]

_METHODS = (CASE, "loss.penalty", "model.name")  # these make the best columns of a grid
_MOST_COLUMNS = 10
_METRICS = {
    "test_error": "Test",
    "balanced_test_error": "Balanced",
    "validation_error": "Validation",
}
_SPREAD = "the mean ± the standard deviation of the runs"
_DIFFERENCES = {  # the title, the leading columns and the caption
    "comparisons": (
        "Paired comparisons",
        {"cell": "Cell", "against": "Against", "test_set": "Test set"},
        "Differences in error, in points, paired by seed and fold. The intervals hold together.",
    ),
    "effects": (
        "The effect of each key",
        {"value": "Value", "against": "Against", "test_set": "Test set"},
        "Differences in error, in points, paired by seed and fold and averaged over the other "
        "keys. The intervals of one key on one test set hold together.",
    ),
    "shifts": (
        "The cost of each shift",
        {"cell": "Cell", "against": "Trained on", "test_set": "Tested on"},
        "The error on another set less that on the set trained on, in points, run by run.",
    ),
}


class Percent:
    """Fractions as percentages, all with as many decimals as the largest of them needs."""

    def __init__(self, fractions: Iterable[float]) -> None:
        largest = max((abs(value) for value in fractions if not math.isnan(value)), default=1)
        self.digits = 3 if largest < 0.01 else 2

    def __call__(self, fraction: float) -> str:
        return number(100 * fraction, self.digits)

    def spread(self, mean: float, deviation: float) -> str:
        return self(mean) + f" ± {self(deviation)}" * (not math.isnan(deviation))

    def span(self, low: float, high: float) -> str:
        return "–" if math.isnan(low) else f"{self(low)} to {self(high)}"


def number(value: float, digits: int) -> str:
    return "–" if math.isnan(value) else f"{value:z.{digits}f}".replace("-", "−")


def of_answer(answer: dict[str, Any]) -> list[Tabular]:
    """The tables that the terminal shows too."""
    every = [
        cell_errors(answer["cells"]),
        *(_differences(name, answer[name]) for name in _DIFFERENCES),
    ]
    return [table for table in every if table.rows]


def cell_errors(cells: Rows) -> Tabular:
    """From `Outcome.summary`."""
    percent, rows = Percent(cell["mean"] for cell in cells), []
    any_caution = any(cell["caution"] for cell in cells)
    for cell in cells:
        tuned = [f"{short(k)} = {' or '.join(map(str, v))}" for k, v in cell["tuned"].items()]
        others = [f"{n} {s.replace('_', ' ')}" for s, n in cell["statuses"].items() if s != "ok"]
        rows.append(
            [
                cell["cell"] + f" (tuned: {', '.join(tuned)})" * bool(tuned),
                cell["test_set"],
                percent.spread(cell["mean"], cell["std"]),
                percent.span(*cell["interval"]),
                percent(cell["train_error"]),
                percent(cell["gap"]),
                ", ".join([f"{cell['statuses'].get('ok', 0)} ok", *others]),
                *(_caution(cell, percent) if any_caution else ()),
            ]
        )
    metrics = {_METRICS[cell["metric"]] for cell in cells}
    error = f"{metrics.pop()} error (%)" if len(metrics) == 1 else "Error (%)"
    header = ["Cell", "Test set", error, "95% interval", "Training", "Gap", "Runs"]
    header += ["Balanced", "Guessing", "Caution"] * any_caution
    caption = (
        f"Errors in percent: {_SPREAD}. The interval allows for the data that they share. Runs "
        "that did not converge are in the means; those that diverged or failed have no error."
    )
    caption += " Cells trained on balanced classes have the balanced error." * (len(metrics) > 1)
    return Tabular("results", "Results", caption, header, rows)


def _caution(cell: dict[str, Any], percent: Percent) -> list[str]:
    if not (caution := cell["caution"]):
        return ["", "", ""]
    some = f", in {caution['runs']} of {cell['count']} runs" * (caution["runs"] < cell["count"])
    errors = percent(caution["balanced_error"]), percent(caution["guessing_error"])
    return [*errors, caution["flaw"] + some]


def _differences(name: str, found: Rows) -> Tabular:
    title, leads, caption = _DIFFERENCES[name]
    percent = Percent(x for row in found for x in (row["difference"], *row["interval"]))
    if len({row["test_set"] for row in found}) < 2 and leads["test_set"] == "Test set":
        leads = {key: heading for key, heading in leads.items() if key != "test_set"}
    rows = [
        [
            *(row[key] for key in leads),
            f"{row['lower_in']} of {row['pairs']}",
            percent(row["difference"]),
            percent.span(*row["interval"]),
            percent.span(*row["runs_only_interval"]),
            ": ".join(filter(None, (row["verdict"], row["remedy"]))),
        ]
        for row in found
    ]
    header = [*leads.values(), "Lower in", "Difference", "95% interval", "Runs only", "Error is"]
    caption += " “Runs only” takes the test set as fixed; the verdict does not."
    if any(row["remedy"] == TOO_SMALL for row in found):
        caption += " Where the test set is too small, no number of seeds will decide."
    return Tabular(name, title, caption, header, rows)


def grid(results: Results) -> Tabular | None:
    """One factor across, and the others down, with each row's lowest error in bold."""
    design = results.design
    counts = {factor: len(set(values.values())) for factor, values in design.factors.items()}
    fitting = [factor for factor, count in counts.items() if 1 < count <= _MOST_COLUMNS]
    scored = {place: rows for place, rows in results.groups.items() if rows.error.count()}
    if not fitting or not scored:
        return None
    across = min(
        fitting, key=lambda f: ((*_METHODS, None).index(f if f in _METHODS else None), "data." in f)
    )
    down = [factor for factor, count in counts.items() if factor != across and count > 1]
    is_number = any(type(value) in (int, float) for value in design.factors[across].values())
    heading = design.level if is_number else design.bare_level
    columns = list(dict.fromkeys(heading(across, cell) for cell in design.labels))
    has_sets = not down or not results.runs.is_own.all()
    lines: dict[tuple[str, ...], dict[str, tuple[float, float]]] = {}
    for (cell, test_set), rows in scored.items():
        lead = [design.bare_level(factor, cell) for factor in down]
        lead += [design.value_name("data.source", test_set)] * has_sets
        found = rows.error.mean(), rows.error.std()
        lines.setdefault(tuple(lead), {})[heading(across, cell)] = found
    if WEIGHT in down:  # no penalty stands beside each weight
        at = down.index(WEIGHT)
        for key in list(lines):
            lines[key] = lines.get((*key[:at], "–", *key[at + 1 :]), {}) | lines[key]
        lines = {key: line for key, line in lines.items() if key[at] != "–"} or lines
    percent = Percent(rows.error.mean() for rows in scored.values())
    header = [*(design.key_name(factor) for factor in down), *["test set"] * has_sets]
    bold = {
        (at, len(header) + columns.index(name))
        for at, line in enumerate(lines.values())
        for name, (mean, _) in line.items()
        if len(line) > 1 and percent(mean) == percent(min(line.values())[0])
    }
    body = [
        [*key, *(percent.spread(*line[name]) if name in line else "–" for name in columns)]
        for key, line in lines.items()
    ]
    title = f"{results.error_name.capitalize()} by {design.key_name(across)}"
    runs = " to ".join(
        map(str, dict.fromkeys(f(r.error.count() for r in scored.values()) for f in (min, max)))
    )
    caption = f"{title}, in percent: {_SPREAD} ({runs} each). A row's lowest mean is in bold."
    return Tabular("grid", title, caption, [*header, *columns], body, bold)


def certificates(found: Rows) -> Tabular:
    """From rows of `depthjax certify`. Bounds are rounded up, so that they stay bounds."""
    rows = []
    for row in found:
        holds = row["kind"] == "certificate"
        bound = number(math.ceil(1e4 * min(row["value"], 1)) / 100, 2) if holds else "–"
        confidence = f"{100 * row['confidence']:.10g}" if holds else "–"
        about = f"{row['method'].replace('_', ' ')}, for the {row['classifier']}, on {row['data']}"
        notes = [about if holds else f"none, since {row['reason']}", row["note"]]
        text = ". ".join(filter(None, ["; ".join(filter(None, notes)), row["warning"]]))
        rows.append([row["run"], bound, confidence, text])
    caption = (
        "Bounds on the true error of each cell's first run. Each holds by itself, but the least of "
        "them does not. They assume independent examples, which played no part in any choice "
        "outside this config. “depthjax certify” has every run and method."
    )
    header = ["Run", "Error at most (%)", "Confidence (%)", "By"]
    return Tabular("certificates", "Certificates", caption, header, rows)
