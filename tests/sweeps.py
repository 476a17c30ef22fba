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
        paths = (self.folder / row["folder"] / "scores.csv" for row in self.rows)
        return [path.read_text() if path.exists() else "" for path in paths]


def command_for(runs, *overrides, wandb="disabled"):
    settings = ["scale=smoke", f"runs_dir='{runs}'", f"wandb.mode={wandb}"]
    flags = [each for each in overrides if each.startswith("-")]
    rest = [each for each in overrides if each not in flags]
    return [sys.executable, "-m", "exaid_agd", *flags, *rest, *settings]


def sweep(runs, *overrides, wandb="disabled", **options):
    before = set(runs.glob("sweeps/*/results.csv"))
    command = command_for(runs, *overrides, wandb=wandb)
    done = subprocess.run(
        command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options
    )
    made = set(runs.glob("sweeps/*/results.csv")) - before
    return Sweep(done, made.pop().parent if made else None)
