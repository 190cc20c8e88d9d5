"""`depthjax data`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from depthjax.cli.options import (
    Grey,
    ImageSize,
    Json,
    Label,
    Set,
    Source,
    image_sides,
)
from depthjax.cli.printing import print_table, say
from depthjax.cli.process import Answer, show, working

_FORMS = {"vectors": "vectors of {:,}", "table": "rows of {:,} columns", "tokens": "{:,} token ids"}
_COPIES = {
    "overlaps": "are also in {}",
    "near_overlaps": "are near copies of examples in {}",
    "repeats": "repeat an earlier one",
    "near_repeats": "are near copies of an earlier one",
}


def data(
    source: Source,
    label: Label = None,
    group: Annotated[str | None, Option(help="A table's column of groups.")] = None,
    image_size: ImageSize = None,
    grey: Grey = None,
    sheet: Annotated[Path | None, Option(help="Write a contact sheet to this .png.")] = None,
    labelled: Annotated[
        bool, Option("--labelled/--unlabelled", help="Whether examples need labels.")
    ] = True,
    assignments: Set = None,
    as_json: Json = False,
) -> None:
    """Show what a data source holds."""
    with working():
        from depthjax.commands.data import describe
        from depthjax.config.loading import parse_overrides

        flags = {
            "label": label,
            "group": group,
            "grey": grey,
            "image_size": image_sides(image_size),
        }
        settings = {f"data.{key}": value for key, value in flags.items() if value is not None}
        answer = describe(source, settings | parse_overrides(assignments or []), labelled, sheet)
    show(answer, as_json, _print_inventory)


def _print_inventory(answer: Answer) -> None:
    splits = answer["splits"]
    rows = [
        [name, *(f"{s['counts'][name]:,}" for s in splits.values())] for name in answer["classes"]
    ]
    for key in ("unlabelled", "size", "groups", "folds"):
        name = key.replace("size", "all")
        if any(split[key] for split in splits.values()):
            rows.append([f"({name})", *(f"{split[key] or 0:,}" for split in splits.values())])
    print_table(["Class", *splits], rows)
    if answer["columns"]:
        say("")
        print_table(["Column", "Read as"], answer["columns"].items())
    kind, shape = answer["inputs"], answer["shape"]
    form = "×".join(map(str, shape)) if kind == "images" else _FORMS[kind].format(shape[-1])
    say(f"Examples are {form}, {answer['dtype']}.", *answer["notes"])
    for key, what in _COPIES.items():
        for found in answer[key]:
            names = answer["names"].get(found["split"], {})
            listed = [str(names.get(row, row)) for row in found["examples"][: 5 if names else 20]]
            more = ", …" if found["count"] > len(listed) else ""
            count = f"{found['count']:,} {found['split']} examples"
            say(f"{count} {what.format(found['also_in'])}: {', '.join(listed)}{more}")
    if len(splits) > 1 and not answer["overlaps"] and not answer["near_overlaps"]:
        say("No example is in two splits, exactly or nearly.")
    if answer["sheet"]:
        say(f"Wrote {answer['sheet']}")
