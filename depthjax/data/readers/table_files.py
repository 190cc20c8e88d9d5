"""Read a CSV, Excel, JSON Lines or Parquet file, or a DataFrame, into a typed table."""

import csv
import itertools
import json
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pandas.api.types import is_list_like
from pandas.io.common import get_handle

from depthjax import host, limits
from depthjax.data.assemble import selector
from depthjax.data.readers import headers
from depthjax.data.reading_options import ReadingOptions
from depthjax.data.spelling import clean, header_key
from depthjax.errors import InputError, in_words, suggest

TEXT = pd.ArrowDtype(pa.string())
_SUFFIX = r"\.(csv|tsv|tab|txt|data|dat|test|jsonl|xlsx|xlsm|parquet|pq)(\.(gz|bz2|xz|zip))?$"
_SAMPLE = 200  # rows from which the separator and the header are found
_HEAD = 20
_CELL_BYTES = 24  # of memory, as text and as a number


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells, and how it was written.

    Attributes:
        frame: The cells as they were stored, in Arrow types. The index numbers the rows as a
            spreadsheet does.
        origin: The file's path, for messages.
        read: The options of reading that the user gave, and those that were found.
        is_typed: Whether the columns' types were stored. If not, all hold text.
        index: The columns that held a DataFrame's index.
    """

    frame: pd.DataFrame
    origin: Path
    read: dict[str, Any] = field(default_factory=dict)
    is_typed: bool = False
    index: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.frame)

    def text(self, column: str) -> pd.Series:
        """Return a column's cells as `clean` text, with "" for a missing value."""
        cells = self.frame[column]
        try:
            return _cleaned(cells)
        except pa.ArrowException:
            raise InputError(
                f"{self.origin}: the column {column!r} holds {cells.dtype.pyarrow_dtype}, not "
                "numbers or text. Name it in `drop`, or give each of its parts a column."
            ) from None

    def head(self, column: str) -> list[str]:
        """Return the text of a column's first cells, from which its kind is guessed."""
        if not self.holds_text(column):
            return self.text(column).iloc[:_HEAD].tolist()
        return [clean(cell or "") for cell in pa.array(self.frame[column])[:_HEAD].to_pylist()]

    def holds_text(self, column: str) -> bool:
        return self.frame[column].dtype.type is str

    def take(self, rows: np.ndarray) -> "Table":
        return replace(self, frame=self.frame.iloc[selector(rows)])

    def place(self, row: int) -> str:
        return f"{self.origin}, row {self.frame.index[row]}"

    def find(self, names: Iterable[str | None]) -> str | None:
        """Return the column with the first of these names, whatever its case and spacing."""
        keys = (header_key(name) for name in names if name)
        return next((self._by_key[key] for key in keys if key in self._by_key), None)

    def require(self, name: str, option: str) -> str:
        """Return the column with this name, which the user gave in `option`."""
        if (column := self.find([name])) is None:
            hint = suggest(name, self.frame.columns[:40])
            raise InputError(f"{option}: {self.origin} has no column {name!r}. {hint}")
        return column

    @cached_property
    def _by_key(self) -> dict[str, str]:
        return {header_key(column): column for column in self.frame}


def is_table(source: Any) -> bool:
    """Return whether a source is a DataFrame, or a file with the suffix of a table."""
    if isinstance(source, Path):
        return re.search(_SUFFIX, source.name.lower()) is not None and not source.is_dir()
    return isinstance(source, pd.DataFrame)


def read_table(source: Path | pd.DataFrame, options: ReadingOptions) -> Table:
    """Read a table of any format."""
    origin = source if isinstance(source, Path) else Path("DataFrame")
    suffixes = origin.name.lower()
    try:
        if isinstance(source, pd.DataFrame):
            table = _from_frame(source, origin)
        elif suffixes.endswith((".parquet", ".pq")):
            table = _read_parquet(source, options.limit)
        elif suffixes.endswith((".xlsx", ".xlsm")):
            table = _read_excel(source, options)
        elif ".jsonl" in suffixes:
            table = _read_json_lines(source, options)
        else:
            table = _read_csv(source, options)
    except InputError:
        raise
    except Exception as error:  # each format and compression raises errors of its own
        if line := re.search(r"Expected \d+ fields in line (\d+)", str(error)):
            raise _too_many_cells(origin, int(line[1])) from None
        raise InputError(f"Cannot read {origin} as a table ({in_words(error)}).") from None
    if not len(table):
        raise InputError(f"{origin} has no rows below its header.")
    _check_size(origin, *table.frame.shape)
    return replace(table, read=table.read | dict(options.read))


def _read_csv(path: Path, options: ReadingOptions) -> Table:
    (encoding, lines), read = _encoding(path, options), options.read
    skipped, known = read.get("skiprows", 0), headers.known_names(options)
    with get_handle(path, "r", encoding=encoding, compression="infer") as file:
        sample = list(itertools.islice(file.handle, skipped, skipped + _SAMPLE))
    if sample and re.match(r'"?sep=', sample[0]):  # a line that Excel understands
        sample, skipped = sample[1:], skipped + 1

    def split(sep: str) -> list[list[str]]:
        lines = [re.sub(sep, " ", line.strip()) for line in sample] if len(sep) > 1 else sample
        cells = csv.reader(lines, delimiter=sep if len(sep) == 1 else " ", skipinitialspace=True)
        return [[clean(cell) for cell in row] for row in cells]

    usual = [",", ";", "\t", "|", r"\s+", options.like.read.get("sep", ",")]
    rows = {sep: split(sep) for sep in ([read["sep"]] if "sep" in read else usual)}
    sep = max(rows, key=lambda sep: headers.plausibility(rows[sep], known, len(sep) == 1))
    width = 1 + max(map(len, rows[sep]), default=0)  # a later row may end in a separator
    _check_size(path, lines - _SAMPLE, width - 1)
    _check_memory(path, _CELL_BYTES * lines * width, options.limit)
    grid = pd.read_csv(
        path,
        sep=sep,
        names=range(width),
        index_col=False,
        skiprows=skipped,
        encoding=encoding,
        dtype=TEXT,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
    )
    grid.index += skipped + 1
    table = _from_grid(grid, path, options)
    if "encoding" not in read and not encoding.startswith("utf"):
        note = f"{path.name} is not UTF-8. It was read as {encoding}; `read.encoding` sets that."
        table = replace(table, notes=(*table.notes, note))
    return replace(table, read=table.read | {"sep": sep, "encoding": encoding})


def _read_json_lines(path: Path, options: ReadingOptions) -> Table:
    records = []
    with get_handle(path, "r", encoding=_encoding(path, options)[0], compression="infer") as file:
        for number, line in enumerate(file.handle, start=1):
            try:
                records += [json.loads(line)] if line.strip() else []
            except json.JSONDecodeError as error:
                raise InputError(f"{path}, line {number} is not JSON: {error.msg}.") from None
    return _from_frame(pd.DataFrame(records), path)


def _encoding(path: Path, options: ReadingOptions) -> tuple[str, int]:
    """Return a text file's encoding and its count of lines. Refuse a file that is too large."""
    sample, size, lines = bytearray(), 0, 0
    with get_handle(path, "rb", compression="infer", is_text=False) as file:
        while block := file.handle.read(2**16):
            size += len(block)
            lines += int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            _check_memory(path, 2 * size, options.limit)
            if not sample or not block.isascii():
                sample += block
    # Text that is valid UTF-8 is UTF-8. On short texts the detector may prefer cp1252.
    wide = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if b"\0" in sample else ["utf_8"]
    for choices in (wide, [options.like.read.get("encoding", "cp1252")], ["cp1252"], ["latin_1"]):
        if found := charset_normalizer.from_bytes(sample, threshold=100, cp_isolation=choices):
            break
    encoding = found[0].encoding.replace("utf_8", "utf_8_sig")
    return options.read.get("encoding", encoding), lines


def _read_excel(path: Path, options: ReadingOptions) -> Table:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    _check_memory(path, 4 * size, options.limit)
    known, skipped = headers.known_names(options), options.read.get("skiprows", 0)
    chosen = [options.read["sheet_name"]] if "sheet_name" in options.read else None
    sheets = pd.read_excel(path, chosen, header=None, dtype=object, keep_default_na=False)
    grids = {name: sheet[skipped:].fillna("").map(str) for name, sheet in sheets.items()}
    rows = {name: grid[:_SAMPLE].to_numpy().tolist() for name, grid in grids.items()}
    name = max(
        grids, key=lambda name: (headers.plausibility(rows[name], known)[0], grids[name].size)
    )
    grid = grids[name].astype(TEXT).set_axis(grids[name].index + 1)
    table = _from_grid(grid, path, options)
    note = f"{path.name}: read the sheet {name!r}. `read.sheet_name` chooses another."
    return replace(table, notes=(*table.notes, note)) if len(sheets) > 1 else table


def _from_grid(grid: pd.DataFrame, path: Path, options: ReadingOptions) -> Table:
    """Find the header among rows of text, and drop titles, blank rows and repeats of the header."""
    kept = _are_filled(grid)
    if not kept.any():
        raise InputError(f"{path} has no rows.")
    sample = grid.iloc[np.flatnonzero(kept)[:_SAMPLE]].fillna("").to_numpy()
    rows, known = [[clean(cell) for cell in row] for row in sample], headers.known_names(options)
    first, found, notes = headers.first_row(rows, known), dict[str, Any](), tuple[str, ...]()
    kept[np.flatnonzero(kept)[:first]] = False

    def is_used(column: int) -> bool:
        return bool((_are_filled(grid[[column]]) & kept).any())

    width = 1 + next(filter(is_used, reversed(grid.columns)))
    if header := options.read.get("names"):
        if len(header) != width:
            raise InputError(f"read.names has {len(header)} names, but {path} has {width} columns.")
    elif headers.is_header(rows[first:], known):
        header = rows[first][: 1 + max(n for n, cell in enumerate(rows[first]) if cell)]
    else:
        header = headers.names_like(options.like, width) or [
            f"column {n + 1}" for n in range(width)
        ]
        named = f"Its columns were named {header[0]!r} to {header[-1]!r}; `read.names` sets that."
        found, notes = {"names": header}, (f"{path.name} has no header row. {named}",)
    if width > len(header):
        spilled = _are_filled(grid.iloc[:, len(header) :]) & kept
        raise _too_many_cells(path, grid.index[spilled.argmax()])
    start = next(n for n, name in enumerate(header) if name)  # pandas leaves an index unnamed
    # The header stands at the top, and again wherever tables were joined end to end.
    for row in np.flatnonzero((_cleaned(grid[start]) == header[start]).to_numpy(bool)):
        kept[row] &= [*map(clean, grid.iloc[row, : len(header)].fillna(""))] != header
    names = {n: name or f"column {n + 1}" for n, name in enumerate(header) if name or is_used(n)}
    frame = _named(grid.iloc[selector(kept), [*names]], names.values(), path)
    index = tuple(name for n, name in names.items() if n < start)
    return Table(frame, path, found, index=index, notes=notes)


def _read_parquet(path: Path, limit: int) -> Table:
    file = pq.ParquetFile(path)
    about = file.metadata
    _check_size(path, about.num_rows, len(file.schema_arrow))
    stored = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
    _check_memory(path, stored + _CELL_BYTES * about.num_rows * about.num_columns, limit)
    return _from_arrow(file.read(), path)


def _from_frame(frame: pd.DataFrame, origin: Path) -> Table:
    _check_size(origin, *frame.shape)
    frame = _named(frame, map(str, frame.columns), origin)
    for name, cells in frame.items():
        kind = pd.api.types.infer_dtype(getattr(cells.dtype, "categories", cells))
        if kind == "period":
            frame[name] = cells.dt.to_timestamp()
        elif kind == "interval" or (kind.startswith("mixed") and not cells.map(is_list_like).any()):
            frame[name] = cells.astype("string")  # Arrow has one plain type for each column
    return _from_arrow(pa.Table.from_pandas(frame), origin)


def _from_arrow(table: pa.Table, origin: Path) -> Table:
    """Keep the stored types. Hugging Face stores class names apart, and they are put back."""
    about = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}"))
    features, columns = about.get("info", {}).get("features", {}), {}
    for place, (name, cells) in enumerate(zip(table.column_names, table.columns, strict=True)):
        if isinstance(feature := features.get(name), dict) and "names" in feature:
            cells = pc.take(pa.array(feature["names"]), pc.if_else(pc.less(cells, 0), None, cells))
        columns[place] = pd.arrays.ArrowExtensionArray(cells)
    frame = pd.DataFrame(columns, pd.RangeIndex(1, len(table) + 1), copy=False)
    levels = (table.schema.pandas_metadata or {}).get("index_columns", [])
    index = tuple(clean(level) for level in levels if isinstance(level, str))
    return Table(_named(frame, table.column_names, origin), origin, is_typed=True, index=index)


def _named(frame: pd.DataFrame, names: Iterable[str], origin: Path) -> pd.DataFrame:
    names = [*map(clean, names)]
    keys = Counter(map(header_key, names))
    if twice := [name for name in names if keys[header_key(name)] > 1]:
        raise InputError(
            f"{origin} has two columns named {twice[0]!r}, apart from case and spacing. Rename one."
        )
    return frame.set_axis(names, axis=1)


def _cleaned(column: pd.Series) -> pd.Series:
    """Apply `clean` to a whole column."""
    cells = pc.utf8_trim_whitespace(pa.array(column).cast(pa.string()).fill_null(""))
    if not pc.all(pc.string_is_ascii(cells)).as_py():
        distinct = pc.unique(cells)
        composed = pa.array(map(clean, distinct.to_pylist()), pa.string())
        cells = composed.take(pc.index_in(cells, distinct))
    return pd.Series(cells, column.index, TEXT)


def _are_filled(grid: pd.DataFrame) -> np.ndarray:
    """Return whether each row has a cell with more than white space."""
    filled = np.zeros(len(grid), bool)
    for column in grid:
        if not filled.all():
            cells = pa.array(grid[column]).fill_null("")
            filled |= np.asarray(pc.and_not(pc.not_equal(cells, ""), pc.utf8_is_space(cells)))
    return filled


def _check_size(origin: Path, rows: int, columns: int) -> None:
    limits.at_most(f"The count of rows in {origin}", max(rows, 0), limits.TABLE_ROWS)
    limits.at_most(f"The count of columns in {origin}", columns, limits.TABLE_COLUMNS)


def _check_memory(path: Path, needed: int, limit: int) -> None:
    if needed > limit:
        raise InputError(
            f"{path} is too large to read within the limit of {host.in_bytes(limit)}. Save fewer "
            "rows or columns, or raise memory_gb."
        )


def _too_many_cells(path: Path, row: int) -> InputError:
    return InputError(
        f"{path}, row {row} has more cells than the header. Is a cell missing quotes? `read` can "
        "set the separator (sep), the columns' names (names) and the lines to skip (skiprows)."
    )
