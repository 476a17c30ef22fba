"""The memory of a sweep over 1,000 and over 50,000 images of ImageNet's size."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow.parquet as pq
from torch import nn

from tests.benchmarks.processes import measure
from tests.benchmarks.subjects import data_folder

THOUSANDS = (1, 50)


def network():
    """Its share of memory does not grow with the images, so a tiny one stands in."""
    layers = [nn.Conv2d(3, 8, 16, 16), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(8, 2)).eval()


def own_megabytes(*command):
    """The peak, less the pages of files, which the system drops when it needs the room."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        used = process.memory_info()
        peak = max(peak, used.rss - used.shared)
        time.sleep(0.01)
    assert process.returncode == 0
    return peak / 2**20


def memory():
    table = pq.read_table(next((data_folder() / "imagenet-2k").glob("train-*.parquet")))
    labels = [[row % 2 for row in range(len(table))]]
    table = table.select(["image"]).append_column("label", labels)
    for thousands in THOUSANDS:
        with tempfile.TemporaryDirectory() as folder:
            (images := Path(folder, "images")).mkdir()
            for part in range(thousands):
                pq.write_table(table, images / f"train-{part:05}.parquet")
            peak = own_megabytes(
                *(sys.executable, "-m", "exaid_agd", "scale=paper", "scale.resamples=10"),
                *("dataset=imagenet", f"dataset.path={images}", "dataset.crop=null"),
                *(f"model.name={__name__}:network", "model.pretrained=true"),
                *("attack=fgsm", "detector=margin", f"runs_dir={folder}", "wandb.mode=disabled"),
            )
        yield measure(f"Peak memory on {thousands},000 images of 224x224", f"{peak:.0f} MB")
