"""A table of text, and the formats that it is written in."""

import csv
import io
import math
import re
from dataclasses import dataclass

from tabulate import tabulate

from exaid_agd.text import printable, spreadsheet_cell


@dataclass(frozen=True)
class Table:
    name: str  # Of its files.
    title: str
    note: str
    header: list[str]
    rows: list[list[str]]

    def transposed(self, corner: str) -> "Table":
        (_, *header), *rows = map(list, zip(self.header, *self.rows, strict=True))
        return Table(self.name, self.title, self.note, [corner, *header], rows)

    def as_text(self) -> str:
        return self._tabulated("github", r"(?!)")

    def as_markdown(self) -> str:
        body = self._tabulated("github", r"[\\`*<>|&$]|\](?=[(\[:])|(?<!\w)_|_(?!\w)")
        return f"{body}\n\n{self.title}. {self.note}\n"

    def as_latex(self) -> str:
        """Needs the booktabs package."""
        return f"% {self.title}. {self.note}\n{self._tabulated('latex_booktabs', r'(?!)')}\n"

    def as_csv(self) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(spreadsheet_cell, row) for row in (self.header, *self.rows))
        return text.getvalue()

    def _tabulated(self, form: str, escaped: str) -> str:
        header, *rows = (
            [re.sub(escaped, r"\\\g<0>", printable(cell)) for cell in row]
            for row in (self.header, *self.rows)
        )
        return tabulate(rows, header, form, disable_numparse=True)


def percent(value: float, form: str = "z.1f") -> str:
    return "n/a" if math.isnan(value) else format(100 * value, form)
