"""Read a folder in one of Hugging Face's layouts as one table."""

import contextlib
from dataclasses import replace
from pathlib import Path

import pandas as pd

from depthjax.data.dataset import split_named
from depthjax.data.readers.folders import list_folder
from depthjax.data.readers.table_files import TEXT, Table, read_table
from depthjax.data.reading_options import ReadingOptions
from depthjax.errors import InputError

_METADATA = ("metadata.jsonl", "metadata.csv", "metadata.parquet")
_SHARD = "*-?????-of-?????*.parquet"


def read_folder(folder: Path, options: ReadingOptions) -> Table | None:
    """Join the folder's metadata files or Parquet shards. Return None if it has neither."""
    files = [path for name in (*_METADATA, _SHARD) for path in sorted(folder.glob(name))]
    files = files or [
        path for name in (*_METADATA, _SHARD) for path in sorted(folder.glob(f"*/{name}"))
    ]
    with contextlib.suppress(InputError):  # beside class folders, metadata may be just captions
        if not files or (not options.label and len(list_folder(folder, True).classes) > 1):
            return None
    frames, left = [], options.limit
    for path in files:
        table = read_table(path, options.model_copy(update={"limit": left}))
        frame, within = table.frame, path.relative_to(folder)
        left -= frame.memory_usage().sum()
        if (name := table.find(["file_name"])) and within.parent.name:
            frame = frame.assign(**{name: f"{within.parent}/" + table.text(name)})
        if not table.find(["split"]):
            frame = frame.assign(split=split_named(str(within)) or "train").astype({"split": TEXT})
        frames.append(frame)
    joined = pd.concat(frames).set_axis(pd.RangeIndex(1, sum(map(len, frames)) + 1))
    return replace(table, frame=joined, origin=folder / files[0].name, is_typed=True)
