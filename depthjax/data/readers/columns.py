"""Read a table's column as numbers, dates or categories."""

import contextlib
import re
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from depthjax import host
from depthjax.data.dataset import Column
from depthjax.data.labels import in_order
from depthjax.data.readers.table_files import Table
from depthjax.data.spelling import GAPS, boolean, clean, number
from depthjax.errors import InputError

_SAMPLE = 1000  # distinct cells, by which a column is judged if its first rows leave it open
_OTHER_MARK = {".": ",", ",": "."}
_DAY_AND_MONTH = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b(?!\.\d)"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\d{{4}}([-/.])\d\d?\1\d\d?\b|\d{{4}}-\d\d-\d\dT|{_DAY_AND_MONTH}"
    rf"|(\w+,? )?(\d\d?\w*\.?[- /]{_MONTH}|{_MONTH}[- /]\d\d?\w*),?[- /]+\d\d",
    re.IGNORECASE,
)


class ColumnReader:
    """Reads the columns of one table, which are taken to share a way of writing numbers and dates.

    `remembered` is how the training table was written. It settles what this table leaves open.
    `found` collects what this table shows, to be remembered in turn.
    """

    def __init__(self, table: Table, names: Collection[str], remembered: dict[str, Any]) -> None:
        self.table, self.notes, self.found = table, list[str](), dict[str, Any]()
        sep = table.read.get("sep")
        is_alike = remembered.get("sep", sep) == sep
        self._remembered = remembered if is_alike else {"dayfirst": remembered.get("dayfirst")}
        texts = [name for name in names if table.holds_text(name)]
        with ThreadPoolExecutor(host.cores()) as pool:
            self._plain = {name: pool.submit(_plain_numbers, table.frame[name]) for name in texts}
            self._marks = {name: _decimal_marks(table, name) for name in texts}
        self._shown = {min(marks) for marks, _ in self._marks.values() if len(marks) == 1}
        if sep and self._shown == {","}:
            self.found = {"decimal": ",", "thousands": "."}
        elif sep and self._shown == {"."}:
            self.found = {"decimal": "."}

    def read(
        self, name: str, kind: str | None, known: Collection[str]
    ) -> tuple[Column, np.ndarray]:
        """Return a column and its values. `kind` is inferred if it is None.

        `known` are the categories that training had, which are never taken for gaps.
        """
        stored = self.table.frame[name].dtype.pyarrow_dtype
        is_numeric = pa.types.is_integer(stored) or pa.types.is_floating(stored)
        if is_numeric and kind in (None, "number"):
            return Column(name), self.table.frame[name].to_numpy(float, na_value=np.nan)
        may_infer = kind is None and not pa.types.is_dictionary(stored)
        sample = _sample(self.table, name) if may_infer else []
        if kind == "date" or sum(map(_is_date, sample)) > 0.8 * len(sample):
            return Column(name, is_date=True), self._days(name)
        if kind == "number" or (may_infer and self._may_be_numbers(name, sample)):
            values = self._numbers(name, is_declared=kind == "number")
            if values is not None:
                return Column(name), values
        return self._categories(name, known)

    def refusal(self, name: str, rows: Any, why: str) -> InputError:
        """Return an error about the first of the marked rows."""
        row = int(np.argmax(rows))
        text = self.table.text(name).iloc[row]
        return InputError(f"{self.table.place(row)}: {text!r} in {name!r} {why}")

    def _categories(self, name: str, known: Collection[str]) -> tuple[Column, np.ndarray]:
        """Return a column's categories, whatever their case, and each row's index into them."""
        gaps = GAPS - {"none", "-", *map(str.casefold, filter(None, known))}
        if self.table.is_typed and not known:  # the format marks its gaps, so "NA" is text
            gaps = {""}
        codes, texts = self.table.text(name).factorize()
        spellings = {text.casefold(): text for text in sorted(texts, reverse=True)}
        categories = in_order(text for folded, text in spellings.items() if folded not in gaps)
        code_of = {text.casefold(): code for code, text in enumerate(categories)}
        values = np.array([code_of.get(text.casefold(), np.nan) for text in texts.tolist()])
        return Column(name, categories), values[codes]

    def _may_be_numbers(self, name: str, sample: list[str]) -> bool:
        if self.table.is_typed and self.table.holds_text(name) and not self._marks[name][0]:
            return False  # digits that were stored as text, such as postcodes
        numerals = sum(number(cell) is not None or number(cell, ",") is not None for cell in sample)
        return 2 * numerals >= len(sample)

    def _numbers(self, name: str, is_declared: bool) -> np.ndarray | None:
        """Return a column's numbers, or None if it turns out to hold categories."""
        mark = self._decimal_mark(name)
        if mark == "." and name in self._plain:
            values = self._plain.pop(name).result()
            if values is not None:
                return values
        cells = self.table.text(name)
        with contextlib.suppress(pa.ArrowInvalid):
            return _numbers_with_gaps(pa.array(cells), mark)
        codes, texts = cells.factorize()
        parsed = [number(text, mark) for text in texts.tolist()]
        if is_declared and all(boolean(t) is not None or t.casefold() in GAPS for t in texts):
            parsed = [np.nan if t.casefold() in GAPS else boolean(t) for t in texts]
        values, is_odd = np.array(parsed, float), np.array([value is None for value in parsed])
        if not is_odd.any():
            return values[codes]
        numerals, odd = texts[~np.isnan(values)], texts[is_odd]
        if all(number(text, _OTHER_MARK[mark]) is not None for text in odd):
            why = f"is not a number with the decimal mark {mark!r}, which `read` sets."
            raise self.refusal(name, is_odd[codes], why)
        are_whole = numerals.str.isdigit().all()
        are_many = len(numerals) > max(10 if are_whole else 0, 2 * len(odd))
        if is_declared or (are_many and not (are_whole and _are_codes(numerals, odd))):
            fix = f'Correct it or empty it, or set columns = {{ "{name}" = "category" }}.'
            why = "is not a number. " + ("Correct it, or empty it." if is_declared else fix)
            raise self.refusal(name, is_odd[codes], why)
        if len(numerals) > len(odd):
            self.notes.append(
                f"{self.table.origin.name}: read {name!r} as categories, since {odd[0]!r} is not a "
                "number. `columns` sets a column's type, and `drop` leaves it out."
            )
        return None

    def _decimal_mark(self, name: str) -> str:
        """Return a column's decimal mark. Refuse a column such as 950, 1.200 if nothing tells."""
        read, (marks, example) = self.table.read, self._marks.get(name, (set(), ""))
        if name not in self._marks:  # the column has a type of its own, such as decimals
            return "."
        if declared := read.get("decimal") or _OTHER_MARK.get(read.get("thousands", "")):
            return declared
        for settled in (marks, self._shown):
            if len(settled) == 1:
                return min(settled)
        mark = "," if "," in example else "."
        if not marks or self._remembered.get("decimal") == mark:
            return mark
        if self._remembered.get("thousands") == mark:
            return _OTHER_MARK[mark]
        # Whoever writes decimals pads all of them with zeros, or none.
        cells = self.table.text(name)
        is_uneven = cells.str.fullmatch(r"[1-9]\d*").any() and cells.str.contains(r"\.\d\d0$").any()
        if mark == "." and not (self._shown or read.get("sep") == ";" or is_uneven):
            return mark
        fix = f'Set read = {{ decimal = "{mark}" }} or read = {{ thousands = "{mark}" }}.'
        raise self.refusal(name, cells == example, f"may have decimals or thousands. {fix}")

    def _days(self, name: str) -> np.ndarray:
        """Return dates as days since 1970, in UTC."""
        codes, distinct = self.table.text(name).factorize()
        texts = pd.Series(distinct.tolist(), dtype=object)
        parts = texts.str.extract(_DAY_AND_MONTH).dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        if (first != second).any():
            dayfirst = self._is_day_first(first, second, has_points=(parts[1] == ".").all())
            if dayfirst is None:
                why = "may have the day or the month first. Set read = { dayfirst = true } or false"
                raise self.refusal(name, codes == (first != second).idxmax(), f"{why}.")
            self.found["dayfirst"] = dayfirst
            month_first = r"\3/\1/\4" if dayfirst else r"\1/\3/\4"
            texts = texts.str.replace(_DAY_AND_MONTH, month_first, regex=True)
        written = texts.where(texts.map(_is_date))
        dates = pd.to_datetime(written, format="mixed", utc=True, errors="coerce")
        if (is_odd := (dates.isna() & ~texts.str.lower().isin(GAPS)).to_numpy()).any():
            fix = f'Correct it or empty it, or train with columns = {{ "{name}" = "category" }}.'
            raise self.refusal(name, is_odd[codes], f"is not a date such as 2024-01-31. {fix}")
        seconds = dates.dt.tz_localize(None).to_numpy("datetime64[s]") - np.datetime64(0, "s")
        return (seconds / np.timedelta64(1, "D"))[codes]

    def _is_day_first(self, first: pd.Series, second: pd.Series, has_points: bool) -> bool | None:
        """Return whether the first number of a column's dates is the day, or None if unknown."""
        if "dayfirst" in self.table.read:
            return self.table.read["dayfirst"]
        if first.max() > 12 or second.max() > 12:
            return None if min(first.max(), second.max()) > 12 else bool(first.max() > 12)
        hints = self.found.get("dayfirst"), self._remembered.get("dayfirst")
        return next((hint for hint in hints if hint is not None), True if has_points else None)


def _distinct(cells: Iterable[str]) -> list[str]:
    return [cell for cell in dict.fromkeys(cells) if cell.casefold() not in GAPS]


def _sample(table: Table, name: str) -> list[str]:
    """Return some of a column's distinct cells that are not gaps."""
    first = _distinct(table.head(name))
    return first if len(first) >= 10 else _distinct(table.text(name).unique()[:_SAMPLE].tolist())


def _is_date(cell: str) -> bool:
    return _DATE.match(cell) is not None


def _are_codes(numerals: pd.Index, odd: pd.Index) -> bool:
    """Return whether digits mixed with other text are codes, such as postcodes or tickets."""
    lengths = numerals.str.len().to_numpy(int)
    has_one_length = np.mean(lengths == np.median(lengths)) > 0.9
    are_alike = np.median(lengths) >= 4 and odd.str.contains(r"\d").to_numpy(bool).mean() > 0.5
    return bool(are_alike and (has_one_length or 10 * len(odd) > len(numerals)))


def _decimal_marks(table: Table, name: str) -> tuple[set[str], str]:
    """Return the decimal marks that fit a column's cells with a point or a comma, and one such."""

    def fitting(cells: list[str]) -> tuple[set[str], str]:
        marked = [cell for cell in _distinct(cells) if "." in cell or "," in cell]
        fits = {mark: sum(number(cell, mark) is not None for cell in marked) for mark in ".,"}
        if 2 * (most := max(fits.values())) <= len(marked):
            return set(), ""
        return {mark for mark in fits if fits[mark] == most}, marked[0]

    if len((found := fitting(table.head(name)))[0]) == 1:
        return found
    cells = pa.array(table.frame[name])
    cells = cells.filter(pc.or_(pc.match_substring(cells, "."), pc.match_substring(cells, ",")))
    return fitting([*map(clean, cells.unique()[:_SAMPLE].to_pylist())])


def _plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """Parse a column of bare numbers with decimal points, as most are. Return None for another."""
    try:
        pa.array(cells)[:_SAMPLE].cast(pa.float64())  # failing on a whole column is slow
        return np.asarray(pa.array(cells).cast(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _numbers_with_gaps(texts: pa.Array, mark: str) -> np.ndarray:
    """Parse digits, signs and gaps quickly. Raise `ArrowInvalid` if there is anything else."""
    is_gap = pc.is_in(pc.ascii_lower(texts), pa.array(GAPS))
    if mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", " "), ",", ".")
    return np.asarray(pc.if_else(is_gap, None, texts).cast(pa.float64()))
