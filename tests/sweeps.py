"""Running `python -m exaid_agd`, and reading what it leaves."""

import csv
import json
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

IDENTITY = ("dataset", "model", "attack", "noise", "stop", "rounded", "detector", "fit_attack")
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    [
        *("exaid_agd.cli.experiments", "exaid_agd.models.training", "exaid_agd.report.figures"),
        *("foolbox", "sklearn.datasets", "sklearn.ensemble", "torch._dynamo", "torchattacks"),
    ]
)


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


def _arguments(runs, overrides, wandb):
    flags = [each for each in overrides if each.startswith("-")]
    rest = [each for each in overrides if each not in flags]
    return [*flags, *rest, "scale=smoke", f"runs_dir='{runs}'", f"wandb.mode={wandb}"]


def _in_child(arguments, outputs, cwd, figures, file_limit):
    from exaid_agd.cli import experiments
    from exaid_agd.detectors.fused import combiner
    from exaid_agd.report import figures as drawing

    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(outputs / name, os.O_WRONLY | os.O_CREAT), descriptor)
    os.chdir(cwd)
    if file_limit:
        resource.setrlimit(resource.RLIMIT_FSIZE, (file_limit, file_limit))
    combiner.STEPS, drawing.KINDS = 30, drawing.KINDS * figures
    sys.argv, sys.dont_write_bytecode = ["exaid_agd", *arguments], True
    experiments.main()


def start(runs, *overrides, wandb="disabled", cwd=".", figures=False, file_limit=0):
    """A process of its own, forked from one that has done the slow imports."""
    runs.mkdir(parents=True, exist_ok=True)
    outputs = Path(tempfile.mkdtemp(dir=runs))
    arguments = (_arguments(runs, overrides, wandb), outputs, cwd, figures, file_limit)
    (process := _FORKS.Process(target=_in_child, args=arguments)).start()
    return process, outputs


def sweep(runs, *overrides, as_command=False, **options):
    before = set(runs.glob("sweeps/*/results.csv"))
    if as_command:
        command = [sys.executable, "-m", "exaid_agd", *_arguments(runs, overrides, "disabled")]
        done = subprocess.run(
            command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=240
        )
    else:
        process, outputs = start(runs, *overrides, **options)
        process.join()
        texts = ((outputs / name).read_text() for name in ("stdout", "stderr"))
        done = subprocess.CompletedProcess(overrides, process.exitcode, *texts)
    made = set(runs.glob("sweeps/*/results.csv")) - before
    return Sweep(done, made.pop().parent if made else None)
