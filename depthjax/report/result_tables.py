"""The report's tables. All but the grid are made from the answer that `--json` prints."""

import math
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from depthjax.report.text_table import TextTable
from depthjax.results.design import CASE, WEIGHT, short
from depthjax.results.table import Results

Rows = list[dict[str, Any]]

_METHOD_KEYS = (CASE, "method", "loss.penalty", "loss.base", "model.name", "model.depth")
_MEAN_AND_DEVIATION = "in percent: the mean ± the standard deviation of the finished runs."
_DIFFERENCES = {  # each table's title and caption
    "effects": (
        "The effect of each key",
        "Paired differences in error, in points, averaged over the other keys. The intervals of "
        "one key hold together.",
    ),
    "comparisons": (
        "Paired comparisons",
        "Paired differences in error, in points. The intervals hold together.",
    ),
    "shifts": (
        "The cost of each shift",
        "The error on another test set minus that on the model's own, in points.",
    ),
}


class Percent:
    """Formats fractions as percentages, with a third decimal if all of them are below 1%."""

    def __init__(self, fractions: Iterable[float]) -> None:
        largest = max((abs(value) for value in fractions if not math.isnan(value)), default=1)
        self.digits = 3 if largest < 0.01 else 2

    def __call__(self, fraction: float) -> str:
        return number(100 * fraction, self.digits)

    def spread(self, mean: float, deviation: float) -> str:
        return self(mean) if math.isnan(deviation) else f"{self(mean)} ± {self(deviation)}"

    def span(self, low: float, high: float) -> str:
        return "–" if math.isnan(low) else f"{self(low)} to {self(high)}"


def number(value: float, digits: int) -> str:
    return "–" if math.isnan(value) else f"{value:z.{digits}f}".replace("-", "−")


def methods_first(key: str) -> tuple[int, bool]:
    """Sort key that puts the config keys which name a method first, and those of the data last."""
    return (*_METHOD_KEYS, key).index(key), key.startswith("data.")


def with_diverged(text: str, statuses: Mapping[str, int]) -> str:
    """Append the number of diverged runs to a cell's name or error, if there are any."""
    count = statuses.get("diverged")
    return f"{text} ({count} of {sum(statuses.values())} diverged)" if count else text


def table_of(
    name: str, title: str, caption: str, rows: Rows, shared: Iterable[str] = ()
) -> TextTable:
    """Build a table from a dict for each row, without the columns that have no value.

    A column in `shared` moves into the caption if it has the same value in every row.
    """
    header = [h for h in (rows[0] if rows else ()) if any(row[h] not in ("", "–") for row in rows)]
    constant = [h for h in shared if h in header and len({row[h] for row in rows}) == 1]
    caption += "".join(f" {h}: {rows[0][h]}." for h in constant)
    header = [h for h in header if h not in constant]
    return TextTable(name, title, caption, header, [[row[h] for h in header] for row in rows])


def errors_table(cells: Rows) -> TextTable:
    """Tabulate each cell's error. If any error is flagged, all rows show the balanced error."""
    percent, metrics = Percent(cell["mean"] for cell in cells), {cell["metric"] for cell in cells}
    error = next(iter(metrics)).replace("_", " ") if len(metrics) == 1 else "error"
    show_balanced = any(cell["caution"] for cell in cells) and error != "balanced test error"
    rows, heading = [], _heading(cell["cell"] for cell in cells)
    common = [k for c in cells[:1] for k in c["tuned"] if all(k in x["tuned"] for x in cells)]
    for cell in cells:
        runs = sum(cell["statuses"].values())
        endings = [f"{n} {s.replace('_', ' ')}" for s, n in cell["statuses"].items() if s != "ok"]
        tuned = {key: " or ".join(map(str, values)) for key, values in cell["tuned"].items()}
        rows.append(
            {
                heading: cell["cell"],
                "Test set": cell["test_set"],
                "Error": percent.spread(cell["mean"], cell["std"]),
                "95% interval": percent.span(*cell["interval"]),
                "Balanced": percent(cell.get("balanced_error", math.nan)) if show_balanced else "",
                "Training": percent(cell["train_error"]),
                "Gap": percent(cell["gap"]),
                "Runs": f"{runs} ({', '.join(endings)})" if endings else str(runs),
                **{f"Tuned {short(key)}": tuned[key] for key in common},
                "Tuned": ", ".join(
                    f"{short(k)} = {v}" for k, v in tuned.items() if k not in common
                ),
                "Caution": cell["caution"]["flaw"] if cell["caution"] else "",
            }
        )
    caption = f"{error.capitalize()} {_MEAN_AND_DEVIATION}"
    if len(metrics) > 1:
        caption += " Cells whose class shares were changed for training have the balanced error."
    table = table_of("results", "Results", caption, rows, shared=["Test set", "Runs"])
    choices = [name for name in reversed(table.header) if name.startswith("Tuned")]
    return table._replace(optional=["Caution", "Gap", "Training", *choices, "Balanced"])


def _heading(names: Iterable[str]) -> str:
    return "Setting" if any(" = " in name for name in names) else "Method"


def differences(answer: dict[str, Any]) -> dict[str, Rows]:
    """Return the rows of each kind of difference, beginning with the one that leads the report.

    A row's `label` names its cell or value. It and `against` include their counts of diverged runs.
    """
    found: dict[str, Rows] = {}
    for kind in _DIFFERENCES:
        for row in sorted(answer[kind], key=lambda row: methods_first(row.get("key") or "")):
            names = row["value" if kind == "effects" else "cell"], row["against"]
            label, against = (
                f"{name} ({count} diverged)" if count else name
                for name, count in zip(names, row.get("diverged", (0, 0)), strict=True)
            )
            against = row["against"] if kind == "shifts" else against  # a test set, not a cell
            found.setdefault(kind, []).append(row | {"label": label, "against": against})
    return found


def differences_table(name: str, found: Rows) -> TextTable:
    """Tabulate one of the kinds that `differences` returns."""
    percent = Percent(x for row in found for x in (row["difference"], *row["interval"]))
    heading = _heading(row["label"] for row in found)
    rows = [
        {
            heading: row["label"],
            "Against": row["against"],
            "Test set": row["test_set"],
            "Difference": percent(row["difference"]),
            "95% interval": percent.span(*row["interval"]),
            "Error is": row["verdict"],
            "Lower in": f"{row['lower_in']} of {row['pairs']}",
            "Test set fixed": percent.span(*row["runs_only_interval"]),
            "Advice": row["remedy"] or "",
        }
        for row in found
    ]
    table = table_of(name, *_DIFFERENCES[name], rows, shared=["Against", "Test set"])
    return table._replace(optional=["Test set fixed", "Advice", "Lower in"])


def answer_tables(answer: dict[str, Any]) -> list[TextTable]:
    """Return the tables of differences, followed by the table of errors."""
    tables = [differences_table(kind, rows) for kind, rows in differences(answer).items()]
    return [*tables, errors_table(answer["cells"])]


def methods_table(
    errors: pd.DataFrame,
    differences: pd.DataFrame,
    baseline: str,
    *,
    metric: str = "error",
    level: float = 0.95,
) -> TextTable:
    """Tabulate the errors and differences of `depthjax.compare`, with a row for each method."""
    percent, metric = Percent(errors.error), metric.replace("_", " ")
    rows = [
        {
            "Method": str(method),
            metric.capitalize(): percent(row.error),
            "Difference": percent(row.difference),
            f"{100 * level:g}% interval": percent.span(row.low, row.high),
            "Error is": "baseline" if method == baseline else row.verdict,
        }
        for method, row in errors[["error"]].join(differences).iterrows()
    ]
    caption = (
        f"Mean {metric} in percent, and its paired difference from {baseline} in points. The "
        "intervals are of the differences, and hold together."
    )
    return table_of("methods", "Methods", caption, rows)


def grid_table(results: Results) -> TextTable | None:
    """Tabulate one key's values against the other keys, with the lowest error of each in bold."""
    design, percent = results.design, Percent(results.runs.error)
    varied = [key for key, values in design.factors.items() if len(set(values.values())) > 1]
    if not varied or not results.runs.error.count():
        return None
    compared, *others = sorted(varied, key=methods_first)
    has_sets = not others or not results.runs.is_own.all()
    entries: dict[tuple[str, ...], dict[str, tuple[str, float]]] = {}
    for (cell, test_set), rows in results.groups.items():
        place = [design.level(key, cell) for key in others]
        place += [design.value_name("data.source", test_set)] if has_sets else []
        statuses, mean = rows.status.value_counts().to_dict(), rows.error.mean()
        text = with_diverged(percent.spread(mean, rows.error.std()), statuses)
        rank = math.nan if "diverged" in statuses else round(100 * mean, percent.digits)
        entries.setdefault(tuple(place), {})[design.bare_level(compared, cell)] = text, rank
    if WEIGHT in others:  # a cell without a penalty has no weight, so it stands beside each one
        at, unset = others.index(WEIGHT), f"no {design.key_name(WEIGHT)}"
        entries = {
            place: entries.get((*place[:at], unset, *place[at + 1 :]), {}) | line
            for place, line in entries.items()
            if place[at] != unset
        } or entries
    table = pd.DataFrame(list(entries.values()), [", ".join(place) for place in entries])
    texts, ranks = (table.map(itemgetter(i), na_action="ignore") for i in (0, 1))
    best = ranks.eq(ranks.min(axis=1).where(texts.count(axis=1) > 1), axis=0)
    if is_turned := table.shape[1] > max(3, len(table)):  # many methods fit better as rows
        texts, best = texts.T, best.T
    key = "method" if compared == CASE else design.key_name(compared)
    title = f"{results.error_name.capitalize()} by {key}"
    caption = (
        f"{title}, {_MEAN_AND_DEVIATION} Bold marks the lowest mean of each "
        f"{'column' if is_turned else 'row'}, among those without a diverged run."
    )
    body = texts.fillna("–").reset_index().to_numpy().tolist()
    bold = {(i, j + 1) for i, j in np.argwhere(best).tolist()}
    return TextTable("grid", title, caption, [key, *texts], body, bold)


def agreement_table(found: Rows) -> TextTable:
    """Tabulate the errors that agreement on the line estimates, beside the measured ones."""
    percent = Percent(cell["error"] for line in found for cell in line["cells"])
    heading = _heading(cell["cell"] for line in found for cell in line["cells"])
    rows = [
        {heading: cell["cell"], "Test set": line["test_set"]}
        | {"Estimated": percent(cell["estimate"]), "Measured": percent(cell["error"])}
        for line in found
        for cell in line["cells"]
    ]
    caption = "Agreement on the line estimates errors without labels, from how often models agree."
    for line in found:
        caption += (
            f" On {line['test_set']} it misses by {percent(line['mean_miss'])} points on average "
            f"(R² = {line['r_squared']:.2f}), where the error on {line['against']} misses by "
            f"{percent(line['unshifted_miss'])}."
        )
    return table_of("agreement", "Errors estimated without labels", caption, rows)


def certificates_table(found: Rows) -> TextTable:
    """Tabulate rows of `depthjax certify`. Bounds are rounded up, so that they stay bounds."""
    rows = []
    for row in found:
        holds = row["kind"] == "certificate"
        bound = math.ceil(1e4 * min(row["value"], 1)) / 100 if holds else math.nan
        method = f"{row['method'].replace('_', ' ')}, for the {row['classifier']}, on {row['data']}"
        rows.append(
            {
                "Run": row["run"],
                "Error at most (%)": number(bound, 2),
                "Confidence": f"{100 * row['confidence']:.10g}%" if holds else "–",
                "By": method if holds else f"none, since {row['reason']}",
                "Note": ". ".join(filter(None, [row["note"], row["warning"]])),
            }
        )
    caption = (
        "Bounds on the true error of each cell's first run. Each holds by itself, but the least of "
        "them does not. They assume independent examples, which played no part in any other choice."
    )
    return table_of("certificates", "Certificates", caption, rows, shared=["Confidence", "By"])
