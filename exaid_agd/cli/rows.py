"""Printing a scan's rows as a table, as CSV or as JSON Lines."""

import csv
import io
import json
import sys
from collections.abc import Iterable
from dataclasses import asdict, fields

from tqdm import tqdm

from exaid_agd.guard.scanning import Row
from exaid_agd.text import printable, spreadsheet_cell

TABLE = "{:<8} {:>5} {:<14} {:>9} {:>8}  {:<14} {}"


class RowPrinter:
    """Flushes each row, so that a pipe gets it at once."""

    def __init__(self, form: str) -> None:
        self.form = form
        if form == "table":
            _write(
                TABLE.format("verdict", "label", "class", "score", "p-value", "evidence", "path")
            )
        elif form == "csv":
            _write(_csv_line(field.name for field in fields(Row)))

    def print(self, row: Row) -> None:
        if self.form == "json":
            _write(json.dumps(asdict(row) | {"error": row.error or None}))
        elif self.form == "csv":
            _write(_csv_line(asdict(row).values()))
        elif row.error:
            _write(printable(TABLE.format("ERROR", *[""] * 5, f"{row.path}: {row.error}")))
        else:
            numbers = (f"{value:.4f}" for value in (row.score, row.p_value))
            verdict = "FLAGGED" if row.flagged else "clean"
            cells = (verdict, row.label, row.class_name[:14], *numbers, row.evidence, row.path)
            _write(printable(TABLE.format(*cells)))


def _csv_line(cells: Iterable[object]) -> str:
    line = io.StringIO()
    csv.writer(line).writerow(map(spreadsheet_cell, cells))
    return line.getvalue().removesuffix("\r\n")


def _write(line: str) -> None:
    tqdm.write(line, sys.stdout)
    sys.stdout.flush()
