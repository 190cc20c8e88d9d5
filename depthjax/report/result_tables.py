"""The report's tables. All but the grid are made from the answer that `--json` prints."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pandas as pd

from depthjax.report.text_table import TextTable
from depthjax.results.design import CASE, WEIGHT, short

if TYPE_CHECKING:
    from depthjax.results.table import Results

Rows = list[dict[str, Any]]

_METHOD_KEYS = (CASE, "method", "loss.penalty", "loss.base", "model.name", "model.depth")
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
    name: str, title: str, caption: str, rows: Rows, *, shared: Iterable[str] = (), **options: Any
) -> TextTable:
    """Build a table from a dict for each row, without the columns that have no value.

    A column in `shared` moves into the caption if it has the same value in every row.
    """
    header = [h for h in (rows[0] if rows else ()) if any(row[h] not in ("", "–") for row in rows)]
    constant = [h for h in shared if h in header and len({row[h] for row in rows}) == 1]
    caption += "".join(f" {h}: {rows[0][h]}." for h in constant)
    header = [h for h in header if h not in constant]
    return TextTable(
        name, title, caption, header, [[r[h] for h in header] for r in rows], **options
    )


def errors_table(cells: Rows) -> TextTable:
    """Tabulate each cell's error. If any error is flagged, all rows show the balanced error."""
    percent, metrics = Percent(cell["mean"] for cell in cells), {cell["metric"] for cell in cells}
    error = next(iter(metrics)).replace("_", " ") if len(metrics) == 1 else "error"
    show_balanced = any(cell["caution"] for cell in cells) and error != "balanced test error"
    heading = _name_heading(cell["cell"] for cell in cells)
    rows = [
        {
            heading: cell["cell"],
            "Test set": cell["test_set"],
            "Error": percent.spread(cell["mean"], cell["std"]),
            "95% interval": percent.span(*cell["interval"]),
            "Balanced": percent(cell.get("balanced_error", math.nan)) if show_balanced else "",
            "Training": percent(cell["train_error"]),
            "Gap": percent(cell["gap"]),
            "Runs": _count_runs(cell["statuses"]),
            "Tuned": ", ".join(
                f"{short(key)} = {' or '.join(map(_setting, values))}"
                for key, values in cell["tuned"].items()
            ),
            "Caution": _caution(cell),
        }
        for cell in cells
    ]
    caption = f"{error.capitalize()} in percent: the mean ± the standard deviation of the runs."
    if len(metrics) > 1:
        caption += " Cells that were trained on balanced classes have the balanced error."
    if any("diverged" in cell["statuses"] for cell in cells):
        caption += " Runs that diverged are not in the mean."
    optional = dict.fromkeys(["Caution", "Tuned", "Gap", "Training"], "")
    optional["Balanced"] = "“Balanced” is the mean of the classes' errors."
    shared = "Test set", "Runs"
    return table_of("results", "Results", caption, rows, shared=shared, optional=optional)


def _name_heading(names: Iterable[str]) -> str:
    return "Setting" if any(" = " in name for name in names) else "Method"


def _setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _count_runs(statuses: Mapping[str, int]) -> str:
    others = ", ".join(f"{n} {s.replace('_', ' ')}" for s, n in statuses.items() if s != "ok")
    return f"{sum(statuses.values())} ({others})" if others else str(sum(statuses.values()))


def _caution(cell: dict[str, Any]) -> str:
    if not (caution := cell["caution"]):
        return ""
    some = f" in {caution['runs']} runs" if caution["runs"] < cell["count"] else ""
    return f"{caution['flaw']}{some}; guessing errs on {caution['guessing_error']:.1%}"


def differences(answer: dict[str, Any]) -> dict[str, Rows]:
    """Return the rows of each kind of difference, beginning with the one that leads the report.

    A row's `label` names its cell or value. It and `against` include their counts of diverged runs.
    """
    found: dict[str, Rows] = {}
    effects = sorted(answer["effects"], key=lambda row: methods_first(row["key"]))
    for kind in _DIFFERENCES:
        for row in effects if kind == "effects" else answer[kind]:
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
    heading = _name_heading(row["label"] for row in found)
    rows = [
        {
            heading: row["label"],
            "Against": row["against"],
            "Test set": row["test_set"],
            "Difference": percent(row["difference"]),
            "95% interval": percent.span(*row["interval"]),
            "Error is": row["verdict"],
            "Lower in": f"{row['lower_in']} of {row['pairs']}",
            "Runs only": percent.span(*row["runs_only_interval"]),
            "Advice": row["remedy"] or "",
        }
        for row in found
    ]
    optional = {"Runs only": "“Runs only” takes the test set as fixed; the verdict does not."}
    optional |= {"Advice": "", "Lower in": "“Lower in” counts pairs of runs."}
    shared = "Against", "Test set"
    return table_of(name, *_DIFFERENCES[name], rows, shared=shared, optional=optional)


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
            "Error": percent(row.error),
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


def grid_table(results: "Results") -> TextTable | None:
    """Tabulate one key's values against the other keys, with the lowest error of each in bold."""
    design = results.design
    varied = [key for key, values in design.factors.items() if len(set(values.values())) > 1]
    if not varied or not results.runs.error.count():
        return None
    compared, *others = sorted(varied, key=methods_first)
    has_sets = not others or not results.runs.is_own.all()
    lines: dict[tuple[str, ...], dict[str, pd.DataFrame]] = {}
    for (cell, test_set), rows in results.runs.groupby(["cell", "test_set"], sort=False):
        place = [design.level(key, cell) for key in others]
        place += [design.value_name("data.source", test_set)] if has_sets else []
        lines.setdefault(tuple(place), {})[design.bare_level(compared, cell)] = rows
    if WEIGHT in others:  # a cell without a penalty has no weight, so it stands beside each one
        at, unset = others.index(WEIGHT), f"no {design.key_name(WEIGHT)}"
        lines = {
            place: lines.get((*place[:at], unset, *place[at + 1 :]), {}) | line
            for place, line in lines.items()
            if place[at] != unset
        } or lines
    percent = Percent(results.runs.error)
    entries = [_grid_entries(line, percent) for line in lines.values()]
    values = list(dict.fromkeys(design.bare_level(compared, cell) for cell in design.labels))
    key = "method" if compared == CASE else design.key_name(compared)
    body = [[key, *values]] + [
        [", ".join(place), *(texts.get(value, "–") for value in values)]
        for place, (texts, _) in zip(lines, entries, strict=True)
    ]
    bold = {(i, values.index(value) + 1) for i, (_, best) in enumerate(entries) for value in best}
    if is_turned := len(values) > max(3, len(lines)):  # many methods fit better as rows
        body = [list(column) for column in zip(*body, strict=True)]
        bold = {(j - 1, i + 1) for i, j in bold}
    title = f"{results.error_name.capitalize()} by {key}"
    caption = (
        f"{title}, in percent: the mean ± the standard deviation of the runs. The lowest mean of "
        f"each {'column' if is_turned else 'row'} is in bold."
    )
    if (results.runs.status == "diverged").any():
        caption += " Runs that diverged are not in the mean, and their cell is never in bold."
    return TextTable("grid", title, caption, body[0], body[1:], bold)


def _grid_entries(
    cells: dict[str, pd.DataFrame], percent: Percent
) -> tuple[dict[str, str], list[str]]:
    """Return each cell's text, and the cells with the lowest error and no diverged run."""
    texts, means = {}, {}
    for name, rows in cells.items():
        statuses, mean = rows.status.value_counts().to_dict(), rows.error.mean()
        texts[name] = with_diverged(percent.spread(mean, rows.error.std()), statuses)
        if rows.error.count() and "diverged" not in statuses:
            means[name] = mean
    lowest = [name for name, mean in means.items() if percent(mean) == percent(min(means.values()))]
    return texts, lowest if len(cells) > 1 else []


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
