"""report.html, with its figures and tables as files beside it."""

import base64
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from depthjax.report.figures import style
from depthjax.report.figures.views import View
from depthjax.report.results import Results
from depthjax.report.tabular import Tabular
from depthjax.store import files

_PAGES = jinja2.Environment(
    loader=jinja2.PackageLoader("depthjax.report", "."), autoescape=True, trim_blocks=True
)


def render(
    results: Results,
    notices: list[str],
    tables: list[Tabular],
    views: Iterable[View],
    settings: Mapping[Any, Any],
) -> dict[str, bytes | str]:
    """The files by name. `views` are drawn as they are taken, with a style's `settings`."""
    made: dict[str, bytes | str] = {}
    for table in tables:
        made[f"tables/{table.name}.md"] = table.markdown()
        made[f"tables/{table.name}.tex"] = table.latex()
    shown = []
    with style.applied(settings):
        for view in views:
            png = style.render(view.figure, "png")
            view.figure.set_layout_engine("none")  # once is enough, and it is the slow part
            made[f"figures/{view.name}.png"] = png
            made[f"figures/{view.name}.pdf"] = style.render(view.figure, "pdf")
            shown.append((view, base64.b64encode(png).decode()))
    machines = {
        ", ".join([record.device, *(f"{name} {v}" for name, v in record.versions.items())])
        for record in results.records.values()
    }
    page = _PAGES.get_template("page.html").render(
        name=results.manifest.name,
        notices=notices,
        tables=tables,
        views=shown,
        config={key: files.to_json(value, None) for key, value in results.manifest.config.items()},
        machines=sorted(machines),
    )
    return made | {"report.html": page}
