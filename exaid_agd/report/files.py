"""Writing results.csv and report.html for the jobs below a folder."""

import csv
import json
import math
import shlex
from collections.abc import Sequence
from pathlib import Path

import jinja2
from tabulate import tabulate

from exaid_agd.atomic import atomic_path
from exaid_agd.errors import require
from exaid_agd.experiment.results import RESULT_FILE, Result
from exaid_agd.report.figures import noise_figure
from exaid_agd.report.tables import auroc_table, by_setting, paired_table, threshold_table
from exaid_agd.text import printable, spreadsheet_cell

METRICS = (
    *("auroc", "auroc_low", "auroc_high", "auroc_all_clean", "auroc_per_class", "auroc_harmless"),
    *("tpr", "fpr", "attack_success", "accuracy", "n_clean", "n_adversarial", "ms_per_image"),
)


def write_report(folder: Path) -> str:
    """Returns a summary for the terminal, ending with the report's path."""
    results = _collect(folder)
    _write_csv(results, folder)
    sections, summary = [], []
    for title, group in by_setting(results).items():
        tables = [auroc_table(group), threshold_table(group), paired_table(group)]
        sections.append(
            {"title": title, "tables": [t for t in tables if t.rows], "figure": noise_figure(group)}
        )
        main = tables[0]
        header, *rows = ([printable(cell) for cell in row] for row in (main.header, *main.rows))
        grid = tabulate(rows, header, "github", disable_numparse=True)
        summary += ["", f"{main.title}: {printable(title)}", "", grid]
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        name=folder.resolve().name,
        sections=sections,
        failures=[result for result in results if result.status == "failed"],
    )
    with atomic_path(folder / "report.html") as path:
        path.write_text(page, encoding="utf-8", errors="backslashreplace")
    return "\n".join([*summary, "", f"Report: {folder.resolve() / 'report.html'}"])


def _collect(folder: Path) -> list[Result]:
    """In job order. Of a job that ran in several sweeps, the latest."""
    paths = sorted(folder.rglob(RESULT_FILE), key=lambda p: (p.parents[1], p.parent.name.zfill(9)))
    require(paths, f"There are no results below {folder}.")
    results = (Result.read(path.parent) for path in paths)
    return list({json.dumps(result.identity): result for result in results}.values())


def _write_csv(results: Sequence[Result], folder: Path) -> None:
    rows = [
        result.identity
        | {"variant": shlex.join(result.identity["variant"]), "status": result.status}
        | {
            name: "" if math.isnan(v := result.metrics.get(name, math.nan)) else v
            for name in METRICS
        }
        | {"folder": str(result.folder.relative_to(folder)), "error": result.error}
        for result in results
    ]
    with (
        atomic_path(folder / "results.csv") as path,
        path.open("w", newline="", encoding="utf-8") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(rows[0])
        writer.writerows(map(spreadsheet_cell, row.values()) for row in rows)
