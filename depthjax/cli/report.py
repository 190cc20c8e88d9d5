"""`depthjax report`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from depthjax.cli.options import Json
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working

_MOST_ROWS = 30  # of each table of differences
_REACH = 6  # characters of an interval's bar on each side of zero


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
    """Print the answer in words, the differences, the errors and the notices."""
    from depthjax.report import result_tables
    from depthjax.report.headline import headline

    say(*headline(answer))
    for kind, found in result_tables.differences(answer).items():
        table = result_tables.differences_table(kind, found).without("Runs only", "Lower in")
        rows = [list(table.header), *table.aligned(" ")[:_MOST_ROWS]]
        for row, bar in zip(rows, ["0".center(2 * _REACH + 1), *_bars(found)], strict=False):
            row.insert(table.header.index("Error is"), bar)
        say("", table.caption)
        print_table(rows[0], rows[1:])
        if len(found) > _MOST_ROWS:
            say(f"The report has {len(found) - _MOST_ROWS:,} more rows.")
    if (table := result_tables.errors_table(answer["cells"]).without("Caution")).rows:
        say("", table.caption)
        print_table(table.header, table.aligned(" "))
    if answer["notices"]:
        say("", *answer["notices"])


def _bars(rows: list[dict[str, Any]]) -> list[str]:
    """Draw each interval against a line at zero, on one scale for each baseline."""
    values = [[x for x in (r["difference"], *r["interval"]) if not math.isnan(x)] for r in rows]
    largest: dict[str, float] = {}
    for row, some in zip(rows, values, strict=True):
        largest[row["against"]] = max(largest.get(row["against"], 0), 1e-12, *map(abs, some))
    bars = []
    for row, some in zip(rows, values, strict=True):
        # Rounding away from zero keeps a decided interval off the line.
        at = [math.copysign(math.ceil(abs(x) / largest[row["against"]] * _REACH), x) for x in some]
        marks = {
            x: "─" if at and min(at) <= x <= max(at) else " " for x in range(-_REACH, _REACH + 1)
        }
        marks |= {0: "│" if marks[0] == " " else "┼"} | {int(x): "●" for x in at[:1]}
        bars.append("".join(marks.values()))
    return bars
