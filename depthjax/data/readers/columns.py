"""Read a table's column as numbers, dates or categories."""

import contextlib
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from depthjax.data.dataset import Column
from depthjax.data.labels import in_order
from depthjax.data.readers.tables import Table
from depthjax.data.spelling import GAPS, boolean, number
from depthjax.errors import InputError

_SAMPLE = 200  # cells from which a column's kind is guessed, before all of it is parsed
_DAY_AND_MONTH = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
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
        is_alike = remembered.get("sep") == table.read.get("sep")
        self._remembered = remembered if is_alike else {"dayfirst": remembered.get("dayfirst")}
        self._marks = {n: _decimal_marks(table.text(n)) for n in names if table.holds_text(n)}
        self._shown = {
            mark for marks, _ in self._marks.values() if len(marks) == 1 for mark in marks
        }
        if len(self._shown) == 1:
            self.found = (
                {"decimal": ",", "thousands": "."} if "," in self._shown else {"decimal": "."}
            )

    def read(
        self, name: str, kind: str | None, known: Collection[str]
    ) -> tuple[Column, np.ndarray]:
        """Return a column and its values. `kind` is inferred if it is None.

        `known` are the categories that training had, which are never taken for gaps.
        """
        stored = self.table.frame[name].dtype.pyarrow_dtype
        if (pa.types.is_integer(stored) or pa.types.is_floating(stored)) and kind in (
            None,
            "number",
        ):
            return Column(name), self.table.frame[name].to_numpy(float, na_value=np.nan)
        cells = self.table.text(name)
        may_infer = kind is None and not pa.types.is_dictionary(stored)
        if kind == "date" or (may_infer and _are_dates(cells)):
            return Column(name, is_date=True), self._days(name, cells)
        values = self._numbers(name, cells, bool(kind)) if kind == "number" or may_infer else None
        if values is not None:
            return Column(name), values
        keeps_text = self.table.is_typed and not known
        gaps = {""} if keeps_text else GAPS - {"none", "-", *map(str.casefold, filter(None, known))}
        codes, texts = cells.factorize()
        spellings = {
            t.casefold(): t for t in sorted(texts, reverse=True) if t.casefold() not in gaps
        }
        categories = in_order(spellings.values())
        code_of = {text.casefold(): code for code, text in enumerate(categories)}
        values = np.array([code_of.get(text.casefold(), np.nan) for text in texts.tolist()])
        return Column(name, categories), values[codes]

    def refusal(self, name: str, rows: Any, why: str) -> InputError:
        """Return an error about the first of the marked rows."""
        row = int(np.argmax(rows))
        text = self.table.text(name).iloc[row]
        return InputError(f"{self.table.place(row)}: {text!r} in {name!r} {why}")

    def _numbers(self, name: str, cells: pd.Series, is_declared: bool) -> np.ndarray | None:
        """Return a column's numbers, or None if it holds categories."""
        marks, example = self._marks.get(name, (set(), ""))
        if not is_declared and self.table.is_typed and not marks and self.table.holds_text(name):
            return None  # digits that were stored as text, such as postcodes
        if not is_declared and not _are_mostly_numbers(cells):
            return None
        mark = self._decimal_mark(name, cells, marks, example)
        with contextlib.suppress(pa.ArrowInvalid):
            return _plain_numbers(cells, mark)
        codes, texts = cells.factorize()
        parsed = [number(text, mark) for text in texts.tolist()]
        if is_declared and all(boolean(t) is not None or t.casefold() in GAPS for t in texts):
            parsed = [np.nan if t.casefold() in GAPS else boolean(t) for t in texts]
        values, is_odd = np.array(parsed, float), np.array([value is None for value in parsed])
        if not is_odd.any():
            return values[codes]
        numerals, odd = texts[~np.isnan(values)], texts[is_odd]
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

    def _decimal_mark(self, name: str, cells: pd.Series, marks: set[str], example: str) -> str:
        """Return a column's decimal mark. Refuse a column such as 950, 1.200 if nothing tells."""
        read, other = self.table.read, {".": ",", ",": "."}
        if declared := read.get("decimal") or other.get(read.get("thousands", "")):
            return declared
        for settled in (marks, self._shown):
            if len(settled) == 1:
                return min(settled)
        mark = "," if "," in example else "."
        if not marks or self._remembered.get("decimal") == mark:
            return mark
        if self._remembered.get("thousands") == mark:
            return other[mark]
        # Whoever writes decimals pads all of them with zeros, or none.
        is_uneven = cells.str.fullmatch(r"[1-9]\d*").any() and cells.str.contains(r"\.\d\d0$").any()
        if mark == "." and not (self._shown or read.get("sep") == ";" or is_uneven):
            return mark
        fix = f'Set read = {{ decimal = "{mark}" }} or read = {{ thousands = "{mark}" }}.'
        raise self.refusal(name, cells == example, f"may have decimals or thousands. {fix}")

    def _days(self, name: str, cells: pd.Series) -> np.ndarray:
        """Return dates as days since 1970, in UTC."""
        codes, distinct = cells.factorize()
        texts = pd.Series(distinct.tolist(), dtype=object)
        parts = texts.str.extract(_DAY_AND_MONTH).dropna()
        first, second = parts[0].astype(int), parts[2].astype(int)
        if (first != second).any():
            shown = {order for order, day in ((True, first), (False, second)) if (day > 12).any()}
            dayfirst = self.table.read.get("dayfirst", min(shown) if len(shown) == 1 else None)
            for hint in (
                self.found,
                self._remembered,
                {"dayfirst": (parts[1] == ".").all() or None},
            ):
                dayfirst = hint.get("dayfirst") if dayfirst is None and not shown else dayfirst
            if dayfirst is None:
                why = (
                    "may have the day or the month first. Set read = { dayfirst = true } or false."
                )
                raise self.refusal(name, codes == (first != second).idxmax(), why)
            self.found["dayfirst"] = bool(dayfirst)
            texts = texts.str.replace(
                _DAY_AND_MONTH, r"\3/\1/\4" if dayfirst else r"\1/\3/\4", regex=True
            )
        is_date = texts.map(_DATE.match).notna()
        dates = pd.to_datetime(texts.where(is_date), format="mixed", utc=True, errors="coerce")
        if (is_odd := (dates.isna() & ~texts.str.lower().isin(GAPS)).to_numpy()).any():
            fix = f'Correct it or empty it, or train with columns = {{ "{name}" = "category" }}.'
            raise self.refusal(name, is_odd[codes], f"is not a date such as 2024-01-31. {fix}")
        return ((dates - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(days=1)).to_numpy(float)[codes]


def _sample(cells: pd.Series) -> list[str]:
    """Return some of a column's distinct cells that are not gaps."""
    for some in (cells.iloc[:_SAMPLE], cells):
        if found := [c for c in some.unique()[:_SAMPLE].tolist() if c.casefold() not in GAPS]:
            break
    return found


def _are_dates(cells: pd.Series) -> bool:
    sample = _sample(cells)
    return sum(_DATE.match(cell) is not None for cell in sample) > 0.8 * len(sample)


def _are_mostly_numbers(cells: pd.Series) -> bool:
    sample = _sample(cells)
    return 2 * sum(number(c) is not None or number(c, ",") is not None for c in sample) >= len(
        sample
    )


def _are_codes(numerals: pd.Index, odd: pd.Index) -> bool:
    """Return whether digits mixed with other text are codes, such as postcodes or tickets."""
    lengths = numerals.str.len().to_numpy(int)
    has_one_length = np.mean(lengths == np.median(lengths)) > 0.9
    are_alike = np.median(lengths) >= 4 and odd.str.contains(r"\d").to_numpy(bool).mean() > 0.5
    return bool(are_alike and (has_one_length or 10 * len(odd) > len(numerals)))


def _decimal_marks(cells: pd.Series) -> tuple[set[str], str]:
    """Return the decimal marks that fit the cells with a point or a comma, and one such cell."""
    marked = []
    for mark in ",.":
        rows = np.flatnonzero(cells.str.contains(mark, regex=False).to_numpy(bool))
        marked += cells.iloc[rows[:: 1 + len(rows) // _SAMPLE]].tolist()
    marked = [cell for cell in marked if cell.casefold() not in GAPS]
    fits = {mark: sum(number(cell, mark) is not None for cell in marked) for mark in ".,"}
    if 2 * max(fits.values()) <= len(marked):
        return set(), ""
    return {mark for mark in fits if fits[mark] == max(fits.values())}, marked[0]


def _plain_numbers(cells: pd.Series, mark: str) -> np.ndarray:
    """Parse digits, signs and gaps quickly. Raise `ArrowInvalid` if there is anything else."""
    texts = pa.array(cells)
    is_gap = pc.is_in(pc.ascii_lower(texts), pa.array(GAPS))
    if mark == ",":
        texts = pc.replace_substring(pc.replace_substring(texts, ".", " "), ",", ".")
    if pc.any(is_gap).as_py():
        texts = pc.if_else(is_gap, None, texts)
    return texts.cast(pa.float64()).to_numpy(zero_copy_only=False)
