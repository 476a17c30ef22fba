"""What sweeps cost: when cached, and as the images grow tenfold."""

import statistics
import sys
import tempfile
from itertools import pairwise

from tests.benchmarks.processes import measure, watch
from tests.benchmarks.subjects import data_folder, resnet18_weights

SIZES = {"reference": 2000, "fit": 20, "calibration": 20, "test": 20}


def run_sweep(runs, *overrides):
    return watch(
        *(sys.executable, "-m", "exaid_agd", "-m", f"runs_dir={runs}", "wandb.mode=disabled"),
        *(f"dataset.path={data_folder() / 'cifar10'}", f"model.weights={resnet18_weights()}"),
        *("dataset.rows.train=[0,20000]", "dataset.rows.reference=[20000,40000]", *overrides),
    )


def sweeps():
    grid = ("attack=fgsm", "detector=agd,exaid_unknown,second_opinion,margin", "fit_attack=same")
    runs = {}
    for factor in (1, 10):
        sizes = [f"scale.images.{split}={factor * size}" for split, size in SIZES.items()]
        job = (*grid, *sizes, f"scale.trunk_steps={16 * factor}")
        with tempfile.TemporaryDirectory() as scratch:
            runs[factor], cached = run_sweep(scratch, *job), run_sweep(scratch, *job)
    starts = [
        stamp for line, stamp in zip(cached.lines, cached.stamps, strict=True) if "\t#" in line
    ]
    per_job = statistics.median(later - earlier for earlier, later in pairwise(starts))
    yield measure("A cached job", f"{per_job:.2f} s", "0.3 s")
    yield measure("A cached sweep of four jobs, start to report", f"{cached.seconds:.1f} s")
    small, large = (runs[factor].seconds - cached.seconds for factor in (1, 10))
    figures = f"{small:.0f} s, {large:.0f} s ({large / small:.1f} times)"
    yield measure("2,060 and 20,600 images, without start-up", figures, "11 times")
    figures = f"{runs[1].megabytes:.0f} MB, {runs[10].megabytes:.0f} MB"
    yield measure("Peak memory of those sweeps", figures, "4,096 MB")
    with tempfile.TemporaryDirectory() as scratch:
        whole = run_sweep(scratch, "scale=paper", "attack=fgsm", "detector=margin")
    yield measure(
        "Peak memory with the paper's splits, margin", f"{whole.megabytes:.0f} MB", "4,096 MB"
    )
