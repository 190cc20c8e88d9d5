"""A table of plain text, and how it is written as HTML, Markdown and LaTeX."""

import html
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import pandas as pd

_PAD = "\N{FIGURE SPACE}"
_NUMBER = r"−?[\d,]+(?:\.\d+)?"
_PAIR = re.compile(rf"({_NUMBER})( ± | to | of )({_NUMBER})")
_NUMERIC = re.compile(rf"(–|{_NUMBER}|{_PAIR.pattern}|)( \(.* diverged\))?")
_COLUMN = 60  # about as many characters as fit into one of a paper's two columns
_MOST_SCALED = 1.2  # a table that is up to this much wider is scaled down to fit
_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_LATEX = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
        **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"},
        **{"–": "--", "±": r"$\pm$", "−": "$-$", "×": r"$\times$", "≤": r"$\le$", "≥": r"$\ge$"},
        **{"“": "``", "”": "''", "²": "$^2$", "⁴": "$^4$", "\n": " ", "\r": " "},
        _PAD: r"\phantom{0}",
        **{c: f"$\\{name.title() if c.isupper() else name}$" for c, name in _GREEK.items()},
    }
)
_BOLD = r"\textbf{{\fontseries{{b}}\selectfont {}}}"  # bold, at the width of plain digits
_FLOAT = r"""% Needs booktabs and graphicx. Inside a table of your own, it gives the tabular alone.
\def\depthjaxtabular{{%
{tabular}}}%
\par\ifinner\depthjaxtabular\else
\begin{{{kind}}}[t]
\centering\small\setlength{{\tabcolsep}}{{4pt}}
\caption{{{caption}}}\label{{tab:{name}}}\medskip
\resizebox{{\ifdim\width>\linewidth\linewidth\else\width\fi}}{{!}}{{\depthjaxtabular}}
\end{{{kind}}}
\fi
"""


class TextTable(NamedTuple):
    """Rows of text. Each output format escapes them, so that users' names stay text.

    Attributes:
        bold: The row and column of each entry that is set in bold.
        optional: The columns that LaTeX leaves out, in this order, until the table fits one column
            of a paper.
    """

    name: str
    title: str
    caption: str
    header: list[str]
    rows: list[list[str]]
    bold: Collection[tuple[int, int]] = ()
    optional: Sequence[str] = ()

    def without(self, *columns: str) -> "TextTable":
        kept = [at for at, name in enumerate(self.header) if name not in columns]
        header, *rows = ([row[at] for at in kept] for row in [self.header, *self.rows])
        return self._replace(header=header, rows=rows)

    def aligned(self, pad: str = _PAD) -> list[list[str]]:
        """Return the rows, padded so that entries such as "a ± b" and "a to b" line up."""
        columns = []
        for column in zip(*self.rows, strict=True):
            pairs = [_PAIR.fullmatch(entry) for entry in column]
            width = max(len(pair[3]) if pair else 0 for pair in pairs)
            padded = (pair and pair[1] + pair[2] + pair[3].rjust(width, pad) for pair in pairs)
            columns.append([new or old for new, old in zip(padded, column, strict=True)])
        return [list(row) for row in zip(*columns, strict=True)]

    def text(self) -> str:
        table = pd.DataFrame(self.aligned(" "), columns=self.header)
        return f"{table.to_string(index=False)}\n{self.caption}"

    def html(self) -> str:
        sides = self._alignments("left", "right")
        lines: list[str] = []
        for row in self._escaped(self.aligned(), html.escape, "<b>{}</b>"):
            tag, entries = "td" if lines else "th", zip(sides, row, strict=True)
            lines.append("".join(f'<{tag} style="text-align:{s}">{e}</{tag}>' for s, e in entries))
        return "<table>\n" + "".join(f"<tr>{line}</tr>\n" for line in lines) + "</table>"

    def markdown(self) -> str:
        def escape(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", text).replace("\n", " ")

        header, *rows = (f"| {' | '.join(r)} |" for r in self._escaped(self.rows, escape, "**{}**"))
        rule = f"|{'|'.join(self._alignments('---', '---:'))}|"
        caption = ["", escape(self.caption)] if self.caption else []
        return "\n".join([header, rule, *rows, *caption]) + "\n"

    def latex(self) -> str:
        """Return a float for one column of a paper, or for both if the table is too wide."""
        fits_column = self._narrowed(_COLUMN)._width() <= _MOST_SCALED * _COLUMN
        table = self._narrowed(_COLUMN if fits_column else 2 * _COLUMN)
        header, *rows = (
            " & ".join(row) + r" \\" for row in table._escaped(table.aligned(), _latex, _BOLD)
        )
        begin = rf"\begin{{tabular}}{{{''.join(table._alignments('l', 'r'))}}}"
        lines = [begin, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return _FLOAT.format(
            tabular="\n".join(lines),
            kind="table" if fits_column else "table*",
            caption=_latex(table.caption),
            name=self.name,
        )

    def _width(self) -> int:
        return sum(max(map(len, c)) + 2 for c in zip(self.header, *self.rows, strict=True))

    def _narrowed(self, width: int) -> "TextTable":
        table = self
        for column in self.optional:
            if table._width() > width:
                table = table.without(column)
        return table

    def _alignments(self, text: str, numbers: str) -> list[str]:
        columns = zip(self.header, *self.rows, strict=True)
        return [numbers if all(map(_NUMERIC.fullmatch, c[1:])) else text for c in columns]

    def _escaped(
        self, rows: list[list[str]], escape: Callable[[str], str], bold: str
    ) -> list[list[str]]:
        return [
            [(bold if (i, j) in self.bold else "{}").format(escape(e)) for j, e in enumerate(row)]
            for i, row in enumerate([self.header, *rows], -1)
        ]


def as_text(parts: Sequence[str | TextTable]) -> str:
    """Join paragraphs and tables as text for a console."""
    return "\n\n".join(part if isinstance(part, str) else part.text() for part in parts)


def as_html(parts: Sequence[str | TextTable]) -> str:
    """Join paragraphs and tables as HTML for a notebook, with each caption below its table."""
    blocks = []
    for part in parts:
        table, text = ("", part) if isinstance(part, str) else (part.html(), part.caption)
        blocks.append(f"{table}<p>{html.escape(text)}</p>")
    return "\n".join(blocks)


def _latex(text: str) -> str:
    return text.translate(_LATEX)
