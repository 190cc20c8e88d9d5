"""`depthjax run`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from depthjax import host
from depthjax.cli.options import ConfigFile, Json, Set
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working
from depthjax.cli.report import print_cells


def run(
    config: ConfigFile,
    assignments: Set = None,
    out: Annotated[Path | None, Option(help="The run folder. [default: runs/NAME]")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check and plan, but do not train.")] = False,
    shard: Annotated[str | None, Option(metavar="I/N", help="Run one share of the cells.")] = None,
    report: Annotated[bool, Option(help="Write report.html and the figures.")] = True,
    as_json: Json = False,
) -> None:
    """Train a config's runs, or those of them that are still missing."""
    with working(resumable=not dry_run):
        from depthjax.config.loading import parse_overrides, read_config

        checked = read_config(config, parse_overrides(assignments or []))
        from depthjax.commands import run as workflow
        from depthjax.commands.report import summarise

        if dry_run:
            answer = workflow.dry_run(checked, out, shard)
        else:
            folder, manifest = workflow.train_config(checked, out, shard, report=report)
            answer = summarise(folder, manifest, write=report)
            if shard:  # the other shards' runs may still be missing
                answer["unfinished"] = 0
    show(answer, as_json, _print_plan if dry_run else _print_results)
    if answer.get("failed") or answer.get("unfinished"):
        raise typer.Exit(1)


def _print_plan(answer: Answer) -> None:
    counts = {"runs": "Runs", "done": "Done", "trials": "Tuning runs", "train_size": "Examples"}
    counts |= {"steps": "Steps", "parameters": "Parameters"}
    print_table(
        ["Cell", *counts.values(), "Memory a seed", "Data"],
        (
            [cell["name"] or "all"]
            + [f"{cell[key]:,}" for key in counts]
            + [host.in_bytes(cell[key]) for key in ("bytes_per_seed", "bytes_of_data")]
            for cell in answer["cells"]
        ),
    )
    say(
        f"Cells: {len(answer['cells'])}. "
        f"Runs: {answer['runs']}, of which {answer['done']} are done. "
        f"Tuning runs: {answer['trials']}, of which {answer['trials_done']} are done."
    )
    say(*(f"Skipped {cell['cell']}: {cell['reason']}" for cell in answer["skipped"]))


def _print_results(answer: Answer) -> None:
    print_cells(answer)
    say(*(f"Run {run_id} failed. {message}" for run_id, message in answer["failed"].items()))
    say(f"Results are in {answer['out']}")
