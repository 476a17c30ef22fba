"""Running `python -m exaid_agd`, and reading what it leaves."""

import csv
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

IDENTITY = ("dataset", "model", "attack", "noise", "stop", "rounded", "detector", "fit_attack")


@dataclass
class Sweep:
    done: subprocess.CompletedProcess
    folder: Path | None

    @property
    def rows(self):
        assert self.folder, self.done.stderr
        with (self.folder / "results.csv").open(newline="") as file:
            return list(csv.DictReader(file))

    @property
    def computed(self):
        results = (json.loads(path.read_text()) for path in self.folder.glob("*/result.json"))
        return [stage for result in results for stage in result["computed"]]

    @property
    def scores(self):
        return [(self.folder / row["folder"] / "scores.csv").read_text() for row in self.rows]


def sweep(runs, *overrides, wandb="disabled", **options):
    before = set(runs.glob("sweeps/*/results.csv"))
    settings = ["scale=smoke", f"runs_dir='{runs}'", f"wandb.mode={wandb}"]
    command = [sys.executable, "-m", "exaid_agd", *overrides, *settings]
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    made = set(runs.glob("sweeps/*/results.csv")) - before
    return Sweep(done, made.pop().parent if made else None)
