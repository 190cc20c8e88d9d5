"""Assembling report.html, and the files of its figures and tables."""

import base64
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import jinja2

from depthjax.errors import InputError
from depthjax.report import complexity, result_tables
from depthjax.report.figures import (
    by_layer,
    data_factors,
    example_sheets,
    fonts,
    forest_plots,
    heatmaps,
    measure_scatter,
    run_curves,
    style,
    trends,
    tuning,
)
from depthjax.report.figures.style import NamedFigure
from depthjax.report.headline import headline
from depthjax.report.text_table import TextTable
from depthjax.results.table import Results
from depthjax.store import files, trust

Measures = Sequence[complexity.MeasureColumn]
Sheets = Sequence[example_sheets.Sheet]

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("depthjax.report", "."), autoescape=True, trim_blocks=True
)
# The figures and tables that are always open, by how their names begin. The others are details.
_MAIN = (
    *("effects", "differences", "comparisons", "shifts"),
    *("data_needed", "error_by", "layers_probe", "grid", "results"),
)


def user_style(results: Results, answer: dict[str, Any]) -> AbstractContextManager[None]:
    """Return a context that applies `report.style`. If it cannot be read, add a notice."""
    try:
        return style.applied(trust.style_settings(results.reader.folders[0], results.manifest))
    except InputError as error:
        answer["notices"].append(f"{error} The figures have the usual style.")
        return style.applied()


def draw_figures(
    results: Results, answer: dict[str, Any], measures: Measures = (), sheets: Sheets = ()
) -> list[NamedFigure]:
    """Draw every figure that applies, and add what went wrong to the answer's notices."""
    drawn = [
        *forest_plots.figures(results, answer),
        *data_factors.figures(results, answer),
        *trends.figures(results),
        *tuning.figures(results),
        *heatmaps.figures(results),
        *run_curves.figures(results, answer["notices"]),
        *by_layer.figures(results),
        *measure_scatter.figures(results, measures, answer.get("complexity", [])),
        *example_sheets.figures(sheets, results.manifest.report.width),
    ]
    answer["notices"] += fonts.notices(*(one.figure for one in drawn))
    return drawn


def render(
    results: Results, answer: dict[str, Any], measures: Measures = (), sheets: Sheets = ()
) -> dict[str, bytes | str]:
    """Return the contents of the page, the figures and the tables, by file name."""
    made: dict[str, bytes | str] = {}
    with user_style(results, answer):
        figures, images = draw_figures(results, answer, measures, sheets), {}
        for name, _, figure, _ in figures:
            made[f"figures/{name}.png"] = png = style.render(figure, "png")
            images[name] = base64.b64encode(png).decode()
            figure.set_layout_engine("none")  # the layout is the slow part, and is now known
            made[f"figures/{name}.pdf"] = style.render(figure, "pdf")
    for table in (tables := _tables(results, answer, sheets)):
        made[f"tables/{table.name}.md"] = table.markdown()
        made[f"tables/{table.name}.tex"] = table.latex()
    parts: list[NamedFigure | TextTable] = [*figures, *tables]
    starts = [start for start in _MAIN if start != "grid" or len(results.design.factors) > 1]
    main = [part for start in starts for part in parts if part.name.startswith(start)]
    machines = {
        ", ".join([record.device, *(f"{name} {v}" for name, v in record.versions.items())])
        for record in results.records.values()
    }
    made["report.html"] = _TEMPLATES.get_template("page.html").render(
        name=results.manifest.name,
        headline=headline(answer),
        notices=answer["notices"],
        main=main,
        details=[part for part in parts if part not in main],
        images=images,
        config={key: files.to_json(value, None) for key, value in results.manifest.config.items()},
        machines=sorted(machines),
    )
    return made


def _tables(results: Results, answer: dict[str, Any], sheets: Sheets) -> list[TextTable]:
    ranking = complexity.ranking_table(answer.get("complexity", []))
    tables = [
        *result_tables.answer_tables(answer),
        result_tables.grid_table(results),
        result_tables.agreement_table(answer["agreement"]),
        result_tables.certificates_table(answer.get("certificates", [])),
        ranking,
        complexity.missing_table(answer["missing_measures"]) if ranking.rows else None,
        example_sheets.mistakes_table(sheets),
    ]
    return [table for table in tables if table and table.rows]
