"""What sweeps cost: when cached, as the images grow tenfold, and with the paper's splits."""

import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import hydra

from exaid_agd.cli.catalogue import CONF
from exaid_agd.cli.sweeper import plain_config
from exaid_agd.experiment.run import run_job
from tests.benchmarks.processes import measure, watch
from tests.benchmarks.subjects import data_folder, resnet18_weights

SIZES = {"reference": 200, "fit": 20, "calibration": 20, "test": 20}
DETECTORS = ("agd", "exaid_unknown", "second_opinion", "margin")


def common(runs):
    return [
        *(f"runs_dir={runs}", "wandb.mode=disabled", "attack=fgsm", "fit_attack=same"),
        *(f"dataset.path={data_folder() / 'cifar10'}", "dataset.rows.train=[0,20000]"),
        "dataset.rows.reference=[20000,40000]",
    ]


def sized(factor):
    sizes = [f"scale.images.{split}={factor * size}" for split, size in SIZES.items()]
    return [*sizes, f"scale.trunk_steps={8 * factor}", f"model.weights={resnet18_weights()}"]


def seconds_in_process(runs, factor):
    """Here, so that imports do not pad the smaller sweep."""
    with hydra.initialize_config_dir(str(CONF)):
        jobs = [[*common(runs), *sized(factor), f"detector={name}"] for name in DETECTORS]
        configs = [plain_config(hydra.compose("config", overrides)) for overrides in jobs]
    start = time.perf_counter()
    for config in configs:
        run_job(config, Path(runs) / "job")
    return time.perf_counter() - start


def command(runs, *overrides):
    return watch(sys.executable, "-m", "exaid_agd", "-m", *common(runs), *overrides)


def sweeps():
    seconds = {}
    for factor in (1, 1, 10):
        with tempfile.TemporaryDirectory() as runs:
            seconds[factor] = seconds_in_process(runs, factor)
            cached = command(runs, *sized(factor), f"detector={','.join(DETECTORS)}")
    starts = [at for line, at in zip(cached.lines, cached.stamps, strict=True) if "\t#" in line]
    per_job = statistics.median(later - earlier for earlier, later in pairwise(starts))
    yield measure("A cached job", f"{per_job:.2f} s", "0.3 s")
    yield measure("A cached sweep of four jobs, start to report", f"{cached.seconds:.1f} s")
    figures = f"{seconds[1]:.1f} s, {seconds[10]:.1f} s ({seconds[10] / seconds[1]:.1f} times)"
    yield measure("Four detectors on 260 and on 2,600 images", figures, "11 times")

    # The network's share of memory does not grow with the images, so a small one stands in.
    large = {
        "ResNet-18, margin": [f"model.weights={resnet18_weights()}", "detector=margin"],
        "small model, AGD and EXAID": [
            *("model=small", "scale.epochs=1", "scale.trunk_steps=1", "scale.background.default=2"),
            "detector=agd,exaid_unknown",
        ],
    }
    for name, overrides in large.items():
        with tempfile.TemporaryDirectory() as runs:
            peak = command(runs, "scale=paper", *overrides).megabytes
        yield measure(f"Peak memory on all of CIFAR-10: {name}", f"{peak:.0f} MB", "4,096 MB")
