"""`depthjax report`."""

import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from depthjax.cli.options import Json, TrustCode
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
    trust_code: TrustCode = False,
    as_json: Json = False,
) -> None:
    """Write report.html, figures and tables for whatever has finished."""
    with working():
        from depthjax.commands import report as workflow

        answer = workflow.report(
            folders,
            everything=everything,
            baseline=baseline,
            out=out,
            examples=examples,
            trust_code=trust_code,
        )
    show(answer, as_json, print_report)


def print_report(answer: Answer) -> None:
    print_cells(answer)
    say(f"Wrote {answer['report']}")


def print_cells(answer: Answer) -> None:
    """Print the answer in words, the differences, the errors and the notices."""
    from depthjax.report import result_tables
    from depthjax.report.headline import headline

    say(*headline(answer))
    for kind, found in result_tables.differences(answer).items():
        table = result_tables.differences_table(kind, found)
        table = table.without("Error is", *table.optional)
        rows = [
            [*texts, _bar(row, found), ": ".join(filter(None, (row["verdict"], row["remedy"])))]
            for texts, row in zip(table.aligned(" "), found[:_MOST_ROWS], strict=False)
        ]
        say("", table.caption)
        print_table([*table.header, " " * _REACH + "0", "Error is"], rows)
        if len(found) > _MOST_ROWS:
            say(f"The report has {len(found) - _MOST_ROWS:,} more rows.")
    if (table := result_tables.errors_table(answer["cells"]).without("Caution")).rows:
        say("", table.caption)
        print_table(table.header, table.aligned(" "))
    for curves in answer["curves"]:
        say("", *curves["sentences"])
    if answer["agreement"]:
        say("", result_tables.agreement_table(answer["agreement"]).caption)
    if answer["notices"]:
        say("", *answer["notices"])


def _bar(row: dict[str, Any], rows: list[dict[str, Any]]) -> str:
    """Draw a difference and its interval against zero, on one scale for each baseline."""
    alike = [(r["difference"], *r["interval"]) for r in rows if r["against"] == row["against"]]
    step = max([1e-12, *(abs(x) for some in alike for x in some)]) / _REACH
    # Rounding away from zero keeps a decided interval off the line.
    values = [x for x in (row["difference"], *row["interval"]) if not math.isnan(x)]
    at = [int(math.copysign(min(_REACH, math.ceil(abs(x) / step)), x)) for x in values]
    marks = dict.fromkeys(range(min(at, default=1), max(at, default=0) + 1), "─")
    marks |= {0: "┼" if 0 in marks else "│"} | dict.fromkeys(at[:1], "●")
    return "".join(marks.get(x, " ") for x in range(-_REACH, _REACH + 1))
