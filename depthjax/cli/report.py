"""`depthjax report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from depthjax.cli.options import Json
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working

_MOST_ROWS = 30  # of each table of differences
_FOR_THE_PAGE = ("Runs only", "Caution")  # a terminal is narrow, and the notices have the cautions


def report(
    folders: Annotated[list[Path], Argument(metavar="DIR...", help="One run folder, or several.")],
    everything: Annotated[
        bool, Option("--all", help="Cover every run, not only the latest config's.")
    ] = False,
    baseline: Annotated[
        str | None, Option(metavar="NAME", help="The case, value or KEY=VALUE to compare with.")
    ] = None,
    out: Annotated[Path | None, Option(help="Write into this folder instead.")] = None,
    examples: Annotated[
        bool | None, Option("--examples/--no-examples", help="Show examples and mistakes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write report.html, figures and tables for whatever has finished."""
    with working():
        from depthjax.commands import report as workflow

        answer = workflow.report(
            folders, everything=everything, baseline=baseline, out=out, examples=examples
        )
    show(answer, as_json, _print_report)


def _print_report(answer: Answer) -> None:
    print_cells(answer)
    say(f"Wrote {answer['report']}")


def print_cells(answer: Answer) -> None:
    """The results, the differences between them, and the notices."""
    from depthjax.report import tables

    for table in tables.of_answer(answer):
        rows = table.aligned(" ")
        if table.name != "results":
            say("", f"{table.title}, in points:")
            rows = rows[:_MOST_ROWS]
        kept = [at for at, name in enumerate(table.header) if name not in _FOR_THE_PAGE]
        header, *rows = ([row[at] for at in kept] for row in [table.header, *rows])
        print_table(header, rows)
        if len(rows) < len(table.rows):
            say(f"The report has {len(table.rows) - len(rows):,} more rows.")
    say(*[""] * bool(answer["notices"]), *answer["notices"])
