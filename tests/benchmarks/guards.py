"""The `exaid-agd` command on CIFAR-10 files and ResNet-18."""

import statistics
import sys
import tempfile
from pathlib import Path

import torch

from exaid_agd import Guard
from tests.benchmarks.processes import COMMAND, measure, watch
from tests.benchmarks.racing import PRECISIONS, seconds_for
from tests.benchmarks.subjects import cifar, cifar_resnet18, resnet18_weights
from tests.folders import write_folder

MODEL = ("--model", "exaid_agd.models.architectures:resnet18")


def guards():
    with tempfile.TemporaryDirectory() as scratch:
        yield from _guards(Path(scratch))


def _guards(scratch):
    images = write_folder(scratch / "fit", cifar(20000, 25000))
    for detector in ("fused", "exaid_unknown", "agd"):
        fit = watch(
            *(
                COMMAND,
                "fit",
                *MODEL,
                "--weights",
                resnet18_weights(),
                "--mean",
                0.47,
                "--std",
                0.25,
            ),
            *("--images", images, "--detector", detector, "--seed", 0, "--out", scratch / detector),
        )
        print(*fit.lines, sep="\n", file=sys.stderr)
        figures = f"{fit.seconds / 60:.1f} min, {fit.megabytes:.0f} MB"
        yield measure(f"fit on 5,000 images, {detector}", figures, "10 min")

    few, many = cifar(25000, 26000), cifar(25000, 35000)
    folders = [write_folder(scratch / str(len(each)), each, flat=True) for each in (few, many)]
    for detector in ("fused", "agd"):
        for row in _scans(scratch / detector, few, *folders):
            yield row | {"Measure": f"{detector}: {row['Measure']}"}
    usage = statistics.median(watch(COMMAND, "--help").seconds for _ in range(5))
    yield measure("--help", f"{usage:.2f} s", "0.5 s")


def _scans(path, few, small_folder, large_folder):
    def scan(files):
        return watch(COMMAND, "scan", path, files, *MODEL, "--json", codes=(0, 1))

    small = scan(small_folder)
    guard, verdicts = Guard.load(path, cifar_resnet18().classifier("auto")), []
    python = len(few) / seconds_for(lambda: verdicts.append(guard(few.pixels)))
    command = (len(few) - 1) / (small.stamps[-1] - small.stamps[0])
    figures = f"{command:.1f} / {python:.1f} per s = {command / python:.0%}"
    yield measure("scan's rate over Python's", figures, "90%")

    large = scan(large_folder)
    growth = large.megabytes / small.megabytes - 1
    figures = f"{small.megabytes:.0f} MB, {large.megabytes:.0f} MB ({growth:+.1%})"
    yield measure("scan's peak memory, 1,000 and 10,000 files", figures, "10%")
    flagged = statistics.fmean('"flagged": true' in line for line in large.lines)
    yield measure("false alarms on those 10,000", f"{flagged:.2%}", "5% on average")

    first = statistics.median(scan(min(small_folder.iterdir())).stamps[0] for _ in range(5))
    yield measure("first verdict", f"{first:.2f} s", "3 s")

    if len(PRECISIONS) > 1:
        exact = Guard.load(path, cifar_resnet18().classifier("float32"))
        rates = torch.stack([verdicts[0].flagged, exact(few.pixels).flagged]).double().mean(1)
        figures = "{:.1%} in bfloat16, {:.1%} in float32".format(*rates)
        yield measure("false alarms on 1,000 images, fitted in bfloat16", figures, "the same")
