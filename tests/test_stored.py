"""Files that earlier releases wrote must open in this one. stored/ has a folder per format."""

import csv
import json
import shutil
from pathlib import Path

import pytest
import torch
from torch import nn

from exaid_agd import Classifier, Guard
from exaid_agd.report import figures, write_report

FORMATS = sorted(Path(__file__).with_name("stored").iterdir())


def waves(*shape):
    """Numbers that follow from no random generator, which a release of torch could change."""
    places = torch.arange(torch.Size(shape).numel())
    return (places**2 % 1009 / 1009).view(shape)


def classifier():
    layers = [nn.Conv2d(1, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16, 3)]
    for layer in layers[::3]:
        layer.weight.data = waves(*layer.weight.shape) - 0.5
        layer.bias.data.zero_()
    return Classifier(nn.Sequential(*layers), 0.5, 0.25, precision="float32")


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_guard_gives_the_verdicts_that_it_gave(folder):
    guard = Guard.load(folder / "lid.guard", classifier())
    verdict = guard(waves(12, 1, 4, 4).flip(2))
    for name, expected in json.loads((folder / "verdict.json").read_text()).items():
        assert getattr(verdict, name).tolist() == pytest.approx(expected, rel=1e-3)
    assert "Used 200 of 200 images" in str(guard.card)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
def test_a_stored_result_gives_the_row_that_it_gave(folder, tmp_path, monkeypatch):
    def row(sweep):
        with (sweep / "results.csv").open(newline="") as file:
            return next(csv.DictReader(file))

    monkeypatch.setattr(figures, "KINDS", ())
    shutil.copytree(folder / "sweep/0", tmp_path / "0")
    write_report(tmp_path, compare=["margin", "margin"])  # That reads the scores too.
    assert row(folder / "sweep").items() <= row(tmp_path).items()
